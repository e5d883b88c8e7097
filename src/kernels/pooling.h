/* Pooling, on pixels whose channels are contiguous. */
#pragma once

#include "kernels/dispatch.h"

/* Neighbouring outputs whose windows have the same taps. Distances count elements. */
typedef struct pooling_run {
    void *y;
    const void *x;
    int64_t pixels, channels;
    int64_t y_step, x_step; /* from one output, and its window, to the next */
    const int64_t *offsets; /* of the first window's taps in x */
    int64_t taps;
    double divisor; /* of a sum; its reciprocal would not give an exact mean */
} pooling_run;

typedef void pooling_fn(const pooling_run *r);

/* The maximum of no taps is the type's lowest value, and a NaN wins. */
typedef struct pooling_kernels {
    pooling_fn *max_f32, *sum_f32, *max_f64, *sum_f64, *max_u8, *max_i8;
} pooling_kernels;
DECLARE_KERNELS(pooling_kernels);
