/* Finds the weights on which plain arithmetic gives more than a small error: exact sums, a certain
 * sign, or no effect at all. Fast algorithms and folds would lose that. */
#pragma once

#include "kernels/dispatch.h"

/* A column is the weights of one output. Columns of nothing but zeros do not count. */
typedef struct weight_survey {
    /* A column holds integers, or short ones times a power of two, so its sums may be exact. */
    bool integers;
    /* A column has one sign, and weights so small that the others' rounding could outweigh them. */
    bool one_signed;
    int64_t zeros;
    bool finer_than_f16; /* a weight is no multiple of the least f16 */
    float largest;       /* magnitude */
} weight_survey;

/* Rounding trained weights to f16 flushes about one in a million to zero. More are a mask. */
static inline bool has_few_zeros(const weight_survey *survey, int64_t weights) {
    return survey->zeros <= weights / 16384;
}

/* Weight k of column n is data[k * row_stride + n * column_stride]. One of the strides is 1. */
typedef struct weight_columns {
    const float *data;
    int64_t depth, columns, row_stride, column_stride;
} weight_columns;

typedef struct survey_kernels {
    /* Adds what it finds to `survey`. */
    void (*add_columns)(weight_survey *survey, const weight_columns *w);
    /* sums[i] += weights[i] squared. */
    void (*add_squares)(float *sums, const float *weights, int64_t count);
    /* Adds each weight's share of the energy of all `count` to `shares`. */
    void (*add_shares)(float *shares, const float *weights, int64_t count);
} survey_kernels;
DECLARE_KERNELS(survey_kernels);
