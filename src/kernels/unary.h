/* Functions of one operand, on rows in memory. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/functions.h"

typedef struct unary_kernels {
    /* to[r * to_pitch + c] = f(from[r * from_pitch + c]), in place if the two are the same. For
     * every kind before UNARY_NOT. An element's result does not depend on where it lies. */
    void (*apply)(const unary_function *f, float *to, int64_t to_pitch, const float *from,
                  int64_t from_pitch, int64_t rows, int64_t columns);
    /* The same for one row of f64. */
    void (*f64)(const unary_function *f, double *to, const double *from, int64_t count);
} unary_kernels;
DECLARE_KERNELS(unary_kernels);
