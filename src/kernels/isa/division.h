#pragma once

#include "kernels/binary.h"
#include "kernels/isa/vec.h"

/* The kinds of binary_divides(), for i32, i64 and u64. False after a division by zero. */
bool ISA_NAME(divide_integers)(binary_kind kind, sprat_dtype type, void *to, operand a, operand b,
                               int64_t count);
