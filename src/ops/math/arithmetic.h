/* Arithmetic on any element type, for the operators that are built on it. */
#pragma once

#include "kernels/binary.h"
#include "tensor/dim.h"
#include "tensor/dtype.h"

static inline bool dtype_is_number(dtype type) {
    return dtype_is_float(type) || dtype_is_integer(type);
}

static inline bool dtype_is_number_or_bool(dtype type) {
    return dtype_is_number(type) || type == SPRAT_BOOL;
}

/* Kernels exist for f32, f64, i64 and u64. This is the one of them that holds every value of a
 * numeric type or of bool, and from which a wrapped or rounded result is the right one. */
static inline dtype working_type(dtype type) {
    if (type == SPRAT_F64 || type == SPRAT_U64) {
        return type;
    }
    return dtype_is_float(type) ? SPRAT_F32 : SPRAT_I64;
}

/* Room for a piece of a row in its working type. */
enum { STAGE_ELEMENTS = 256 };
typedef union stage {
    float f32[STAGE_ELEMENTS];
    double f64[STAGE_ELEMENTS];
    int64_t i64[STAGE_ELEMENTS];
} stage;

static inline void *element_at(dtype type, const void *data, int64_t index) {
    return (char *)data + index * (int64_t)dtype_size(type);
}

/* An element of f64 if `wide`, else of f32. */
ALWAYS_INLINE double number_at(bool wide, const void *data, int64_t i) {
    return wide ? ((const double *)data)[i] : ((const float *)data)[i];
}

/* These two take every type that their operators do, but strings. False after a division by zero.
 */
void unary_row(const unary_function *f, dtype type, void *to, const void *from, int64_t count);
bool binary_row(binary_kind kind, dtype type, void *to, operand a, operand b, int64_t count);

/* ---- Symbolic elements ---- */

/* The types that models compute shapes in. */
static inline bool dtype_carries_sizes(dtype type) {
    return type == SPRAT_I64 || type == SPRAT_I32 || type == SPRAT_BOOL;
}

/* Forgets a number that wraps in i32. A formula is of sizes, and is taken to fit. */
static inline dim item_as(dtype type, dim item) {
    bool wraps = type == SPRAT_I32 && dim_is_fixed(item) && item.value != (int32_t)item.value;
    return wraps ? dim_unknown() : item;
}

dim binary_item(binary_kind kind, dtype type, dim a, dim b);
