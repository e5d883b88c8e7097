/* Reducing a matrix. A mean is only summed. No length is 0. Minima and maxima keep NaN. */
#pragma once

#include "kernels/binary.h"

/* Rounding moves the mean of equal numbers by less than this part of it, unless their sum
 * overflows. It holds for running sums of up to 2^14 terms. */
#define MEAN_ERROR_BOUND 0x1p-10F

static inline bool reduce_has_kernel(sprat_dtype type) {
    return type == SPRAT_F32 || type == SPRAT_I32 || number_size(type) == 8;
}

/* `rows` of `columns` elements, which start `pitch` elements apart. */
typedef struct matrix_span {
    sprat_dtype type;
    const void *data;
    int64_t rows, columns, pitch;
} matrix_span;

typedef struct reduce_kernels {
    /* One result for each row. The rows are adjacent. */
    void (*rows)(reduce_kind kind, void *to, const matrix_span *from);
    /* One result for each column. */
    void (*columns)(reduce_kind kind, void *to, const matrix_span *from);
    /* Passes over whole vectors of means that equal firsts[i * pitch], or that lie beyond
     * MEAN_ERROR_BOUND from it. Gives how many means those are. */
    int64_t (*skip_settled)(const float *means, const float *firsts, int64_t pitch, int64_t count);
} reduce_kernels;
DECLARE_KERNELS(reduce_kernels);
