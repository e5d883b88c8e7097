/* Reducing a matrix of f32. A mean is only summed. No length is 0. Minima and maxima keep NaN. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/functions.h"

enum { LOCATE_SLACK = 16 };

/* Rounding moves the mean of equal numbers by less than this part of it, unless their sum
 * overflows. It holds for running sums of up to 2^14 terms. */
#define MEAN_ERROR_BOUND 0x1p-10F

typedef struct reduce_kernels {
    /* One result for each of the adjacent rows. */
    void (*rows)(reduce_kind kind, float *to, const float *from, int64_t rows, int64_t length);
    /* One result for each column. */
    void (*columns)(reduce_kind kind, float *to, const float *from, int64_t pitch, int64_t rows,
                    int64_t columns);
    /* Passes over whole vectors of means that equal firsts[i * pitch], or that lie beyond
     * MEAN_ERROR_BOUND from it. Gives how many means those are. */
    int64_t (*skip_settled)(const float *means, const float *firsts, int64_t pitch, int64_t count);
    /* Where the largest or smallest of each row lies, or a NaN: the first, or the `last`. */
    void (*locate_in_rows)(int64_t *to, const float *from, int64_t rows, int64_t length,
                           bool smallest, bool last);
    /* Likewise for each column. There are under 2^31 rows. */
    void (*locate_in_columns)(int64_t *to, const float *from, int64_t pitch, int64_t rows,
                              int64_t columns, bool smallest, bool last);
    /* Lists the positions in [*begin, end) of what is larger, or smaller, than `bound`, and of NaN
     * on either side. Stops once it has `wanted`, or up to LOCATE_SLACK more, and moves `*begin`.
     */
    int64_t (*locate_beyond)(int64_t *to, int64_t wanted, const float *from, int64_t *begin,
                             int64_t end, float bound, bool smaller);
} reduce_kernels;
DECLARE_KERNELS(reduce_kernels);
