/* The product of f32 rows with weights that are quantised in blocks along the depth. */
#pragma once

#include "graph/builder.h"

/* (x [..., depth], codes, scales, zeros?, bias?) -> [..., columns]
 * The uint8 codes are [columns, blocks, block * bits / 8], with the lowest bits first. The f32
 * scales and the uint8 zeros are [columns, blocks]; without zeros, each is 2^(bits - 1). */
extern const op op_block_matmul;

/* The formats of bitsandbytes. Their 4-bit codes come with the high half of a byte first, and stand
 * for the entries of a table. They take no zeros, and the input is not rounded. */
typedef enum block_codebook { CODEBOOK_NONE, CODEBOOK_FP4, CODEBOOK_NF4 } block_codebook;
enum { CODEBOOK_SIZE = 16 };
const float *block_codebook_entries(block_codebook codebook); /* NULL for none */

typedef struct block_matmul_attrs {
    int64_t depth, columns, block;
    int bits;
    bool rounds_input; /* to int8, with a scale for each block */
    block_codebook codebook;
} block_matmul_attrs;

bool block_matmul_takes(int64_t bits, int64_t block);
