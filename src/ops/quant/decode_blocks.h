#pragma once

#include "graph/builder.h"

/* (bytes): a vector of whole GGUF blocks, as a vector of f32. */
extern const op op_decode_blocks;
typedef struct decode_blocks_attrs {
    int format; /* an index into gguf_formats */
} decode_blocks_attrs;
