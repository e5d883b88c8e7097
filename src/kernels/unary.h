/* Functions of one f32 operand, on rows in memory. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/functions.h"

typedef struct unary_kernels {
    /* to[r * to_pitch + c] = f(from[r * from_pitch + c]), in place if the two are the same. For
     * every kind before UNARY_NOT. An element's result does not depend on where it lies. */
    void (*apply)(const unary_function *f, float *to, int64_t to_pitch, const float *from,
                  int64_t from_pitch, int64_t rows, int64_t columns);
} unary_kernels;
DECLARE_KERNELS(unary_kernels);

/* The same for one f64. */
double unary_f64(const unary_function *f, double x);
