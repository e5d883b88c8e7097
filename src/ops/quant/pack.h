/* Small codes packed into a stream of bits, along the last axis. Each group of codes is one number,
 * of which they are the digits, lowest first; each row starts a new word. */
#pragma once

#include "graph/builder.h"

typedef struct pack_attrs {
    int64_t radix, group_size;
    dtype word; /* SPRAT_U8 or SPRAT_U32 */
} pack_attrs;

/* (codes): from uint8 to words. */
extern const op op_pack;

/* (words, count): gives `count` codes for each row. */
extern const op op_unpack;
