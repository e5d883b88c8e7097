/* Softmax and normalisation that compute in f64. `to` may be the input. No length is 0. */
#pragma once

#include "kernels/norm.h"
#include "kernels/reduce.h"

typedef struct norm_f64_kernels {
    /* Along each row, or along each column. The result is laid out as the input is. */
    void (*softmax)(double *to, const matrix_span *from, bool along_rows, bool log);
    /* Rows [begin, end). They have no residual. */
    void (*layer_norm)(const norm_rows *job, int64_t begin, int64_t end);
    /* Divides each row, or each column, of f32 or f64 by its norm, unless that is 0. */
    void (*unit_lines)(row_norm norm, void *to, const matrix_span *from, bool along_rows);
} norm_f64_kernels;
DECLARE_KERNELS(norm_f64_kernels);
