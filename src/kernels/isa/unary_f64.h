/* What unary.c takes from unary_f64.c. */
#pragma once

#include "kernels/isa/vec_f64.h"
#include "kernels/unary.h"

void ISA_NAME(unary_f64)(const unary_function *f, double *to, const double *from, int64_t count);

/* For the rarer functions of floats, which need no code of their own that way. */
vf ISA_NAME(unary_through_f64)(unary_kind kind, vf x);
