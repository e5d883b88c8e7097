/* MurmurHash3, in its 32-bit form. */
#pragma once

#include "graph/builder.h"

/* (x): a uint32 for each element. It hashes a string's bytes, or the little-endian ones of a number
 * of 32 or 64 bits. */
extern const op op_murmur_hash;
typedef struct murmur_hash_attrs {
    int64_t seed; /* its low 32 bits count */
} murmur_hash_attrs;
