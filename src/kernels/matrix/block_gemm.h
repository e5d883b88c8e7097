/* Products with weights of 2, 4 or 8 bits that have a scale and a zero for each block of a column:
 *
 *     out[m][n] = bias[n] + sum over k of A[m][k] * (code[n][k] - zero[n][b]) * scale[n][b]
 *
 * where b = k / block. With a codebook, its entry for the code takes the difference's place. */
#pragma once

#include "kernels/dispatch.h"

/* Panels of columns, each one stream of blocks. A block holds rows of 32-bit words, then a row of
 * scales, and then a row of one-byte zeros if there are any. The fields of a word are ordered so
 * that one shift and mask leaves four neighbouring codes in its bytes. */
typedef struct block_weights {
    uint8_t *data;
    int64_t columns, blocks;
    int64_t block; /* a multiple of 16 */
    int bits;
    bool has_zeros; /* else each is 2^(bits - 1) */
    /* NULL, or 16 numbers. It takes 4 bits, no zeros and float activations, and `pack` then reads
     * the high half of each byte first. */
    const float *codebook;
} block_weights;

static inline int64_t block_words(const block_weights *w) {
    return w->block * w->bits / 32;
}

/* The bytes of one block of one column. */
static inline int64_t block_bytes(const block_weights *w) {
    return 4 * block_words(w) + (int64_t)sizeof(float) + w->has_zeros;
}

/* What goes with each block of activations that were rounded to int8. */
typedef struct block_terms {
    float scale;
    int32_t sum;
} block_terms;

/* Some rows of A, padded with zeros to whole blocks, by one panel. */
typedef struct block_product {
    block_weights w;
    int64_t rows, column;
    const void *a;            /* floats, or int8 with `terms` */
    const block_terms *terms; /* [rows][blocks] */
    const float *bias;        /* or NULL */
    float *out;               /* [rows][columns] */
    bool native;              /* cpu()->vnni */
} block_product;

typedef struct block_kernels {
    int64_t panel;
    /* Packs a panel from codes [columns][blocks * block], lowest bits first, and from scales and
     * zeros [columns][blocks]. */
    void (*pack)(const block_weights *w, int64_t column, const uint8_t *codes, const float *scales,
                 const uint8_t *zeros);
    /* Some blocks of a panel, as rows of `panel` floats. */
    void (*expand)(const block_weights *w, int64_t column, int64_t first, int64_t count, float *to);
    /* Reads the weights once for each row. */
    void (*multiply_floats)(const block_product *p);
    /* Rounds one row of `depth` floats, each block to its own scale. */
    void (*round_row)(const block_weights *w, const float *from, int64_t depth, int8_t *to,
                      block_terms *terms);
    void (*multiply_rounded)(const block_product *p);
} block_kernels;
DECLARE_KERNELS(block_kernels);
