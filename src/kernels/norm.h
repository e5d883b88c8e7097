/* Softmax and normalisation in f32. `to` may be `from`. No length is 0. */
#pragma once

#include "kernels/binary.h"

/* Adjacent rows, each normalised by itself. */
typedef struct norm_rows {
    void *to;
    const void *from;
    const float *residual;    /* NULL, or rows that are added first */
    float *sum;               /* where that sum goes: it may be `to` */
    const void *scale, *bias; /* one row each, or NULL */
    int64_t period;           /* if not 0, they have one element for each of so many rows instead */
    int64_t length;
    float epsilon;
    bool rms;
} norm_rows;

/* The operands of (x - mean) * factor * scale + bias. */
enum { NORM_X, NORM_MEAN, NORM_FACTOR, NORM_SCALE, NORM_BIAS, NORM_OPERANDS };

typedef struct norm_kernels {
    void (*softmax_rows)(float *to, const float *from, int64_t rows, int64_t length, bool log);
    void (*softmax_columns)(float *to, const float *from, int64_t pitch, int64_t rows,
                            int64_t columns, bool log);
    /* Rows [begin, end). */
    void (*layer_norm)(const norm_rows *job, int64_t begin, int64_t end);
    /* For each column, its mean (0 with `rms`) and the sum of squared distances from that. */
    void (*moments)(float *means, float *squares, const float *from, int64_t pitch, int64_t rows,
                    int64_t columns, bool rms);
    void (*normalize)(float *to, const operand from[NORM_OPERANDS], int64_t count);
} norm_kernels;
DECLARE_KERNELS(norm_kernels);
