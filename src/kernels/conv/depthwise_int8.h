/* Depthwise convolution of 8-bit integers, with a vector across the channels. */
#pragma once

#include "kernels/matrix/gemm.h"

enum { DEPTHWISE_INT8_CHANNELS = 16 }; /* a row of weights is padded to a multiple of this */

typedef struct depthwise_int8_run {
    int64_t rows, channels;
    gemm_a a;               /* unsigned, with a segment of all the channels for each tap */
    const int32_t *weights; /* signed bytes: a row for each tap, and then one of their sums */
    gemm_zero_points zeros;
    void *out;
    int64_t out_pitch;
    gemm_epilogue epilogue;
} depthwise_int8_run;

typedef struct depthwise_int8_kernels {
    void (*run)(const depthwise_int8_run *r);
} depthwise_int8_kernels;
DECLARE_KERNELS(depthwise_int8_kernels);
