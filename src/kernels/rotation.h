/* Rounding rows to 8 bits without calibration.
 *
 * A few loud channels would leave the others only a step or two. So both operands of a product are
 * first rotated, which spreads each channel over its neighbours and leaves the product as it is.
 * The rotation is a factor for each channel, and then a Walsh-Hadamard transform. */
#pragma once

#include "kernels/dispatch.h"

enum {
    ROTATION_BLOCK = 128, /* the most channels that are mixed */
    ROTATION_UNIT = 4,    /* the number of channels is a multiple of this */
    /* A buffer of rotated channels needs this many floats more. */
    ROTATION_SLACK = 64,
};

/* The channels are cut into blocks of 128, and what is left into blocks of 64, 32, 16 and 4. */
typedef struct rotation {
    const float *factors;
    int64_t channels;
} rotation;

/* How many channels are mixed with this one. The transform, done twice, multiplies by that. */
static inline int64_t rotation_size_at(int64_t channels, int64_t channel) {
    int64_t block = ROTATION_BLOCK;
    while (block > ROTATION_UNIT && round_up(channel + 1, block) > channels) {
        block = block == 16 ? ROTATION_UNIT : block / 2;
    }
    return block;
}

/* What follows the bytes of a rounded row. */
typedef struct row_terms {
    float step;         /* what a code of 1 stands for; NaN if the row was not finite */
    int32_t correction; /* what its sums start from, since the tiles take the weights as unsigned */
} row_terms;

/* Of a rounded row with its terms, in floats. */
static inline int64_t rounded_row_words(int64_t channels) {
    return (channels + (int64_t)sizeof(row_terms)) / (int64_t)sizeof(float);
}

typedef struct rotation_kernels {
    /* `to` has the slack, and may be `from`. */
    void (*rotate)(float *to, const float *from, const rotation *r);
    /* Rounds numbers in place to whole steps, up to `limit` of them, and gives the step. */
    float (*round_numbers)(float *numbers, int64_t count, float limit);
    /* Rotates and rounds rows for the format "rotated". `to` is dense, and `buffer` has the slack.
     */
    void (*round_rows)(float *to, const float *from, int64_t from_pitch, int64_t rows,
                       const rotation *r, float *buffer);
} rotation_kernels;
DECLARE_KERNELS(rotation_kernels);
