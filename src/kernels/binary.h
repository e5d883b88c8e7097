/* Functions of two or three operands, on rows in memory. `to` may be one of the operands, if their
 * elements have one size. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/functions.h"
#include "kernels/number_size.h"

/* A row, or one element that stands for a whole row. */
typedef struct operand {
    const void *data;
    bool repeats;
} operand;

static inline operand operand_from(operand x, int64_t size, int64_t first) {
    return (operand){(const char *)x.data + (x.repeats ? 0 : first * size), x.repeats};
}

static inline bool binary_compares(binary_kind kind) {
    return kind >= BINARY_EQUAL;
}

static inline bool binary_is_bitwise(binary_kind kind) {
    return kind >= BINARY_AND && kind <= BINARY_XOR;
}

static inline bool binary_divides(binary_kind kind) {
    return kind >= BINARY_DIV && kind <= BINARY_FMOD;
}

/* Whether the kernels take that type as it is. They always take f32, f64, i64 and u64. */
static inline bool binary_has_kernel(binary_kind kind, sprat_dtype type) {
    bool is_cheap = kind <= BINARY_MUL || kind == BINARY_MIN || kind == BINARY_MAX;
    switch (type) {
    case SPRAT_F32:
    case SPRAT_F64:
    case SPRAT_I64:
    case SPRAT_U64:
        return true;
    case SPRAT_I32:
        is_cheap |= binary_divides(kind) || binary_compares(kind);
        break;
    case SPRAT_BOOL:
    case SPRAT_I8:
    case SPRAT_U8:
        is_cheap |= binary_compares(kind);
        break;
    case SPRAT_I16:
    case SPRAT_U16:
    case SPRAT_U32:
        break;
    default:
        is_cheap = false;
    }
    return is_cheap || binary_is_bitwise(kind);
}

typedef struct binary_kernels {
    /* The kinds before BINARY_AND. */
    void (*f32)(binary_kind kind, float *to, operand a, operand b, int64_t count);
    /* Any kind but a comparison. Integers wrap. False after a division by zero. */
    bool (*arithmetic)(binary_kind kind, sprat_dtype type, void *to, operand a, operand b,
                       int64_t count);
    /* from[0] * from[1] + from[2], rounded after each step, for numbers of 4 or 8 bytes. */
    void (*multiply_add)(sprat_dtype type, void *to, const operand from[3], int64_t count);
    /* Of signed integers of that size. The lowest stays as it is. */
    void (*magnitudes)(int64_t size, void *to, const void *from, int64_t count);
} binary_kernels;
DECLARE_KERNELS(binary_kernels);
