/* Weighted sums of long rows, with a vector along them. That keeps the lanes full in products and
 * convolutions that have too few outputs for the tiles of the matrix layer. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/number_size.h"

/* y[j][i] = bias[j] + the sum over t of weights[j][t] * x[t][i], in f32 or f64. Pitches, steps and
 * offsets count elements. y does not overlap x. */
typedef struct row_mix {
    sprat_dtype type;
    int64_t outputs, terms, length;
    void *y;
    int64_t y_pitch;
    const void *x;
    int64_t x_pitch;
    const int64_t *offsets; /* if not NULL, where each row of x starts instead */
    const void *weights;
    int64_t weight_pitch, weight_step; /* from one output to the next, and from one term */
    const void *bias;                  /* or NULL */
} row_mix;

typedef struct mix_kernels {
    void (*rows)(const row_mix *m);
} mix_kernels;
DECLARE_KERNELS(mix_kernels);
