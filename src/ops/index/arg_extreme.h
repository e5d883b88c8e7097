#pragma once

#include "kernels/reduce.h"
#include "ops/math/reduce.h"

/* What op_arg_extreme gives for adjacent rows of any numeric type. */
void locate_in_rows(const arg_extreme_attrs *attrs, int64_t *to, matrix_span m);
