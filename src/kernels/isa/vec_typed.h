/* Arithmetic on vectors of any integer type of whole bytes, f32 or f64, whose bits a `vf` holds.
 * `type` is a constant wherever these are inlined. Integers wrap. */
#pragma once

#include "kernels/isa/vec_bytes.h"
#include "kernels/isa/vec_f64.h"
#include "kernels/isa/vec_rows.h"

typedef int8_t vb __attribute__((vector_size(sizeof(vf))));
typedef uint8_t vub __attribute__((vector_size(sizeof(vf))));

ALWAYS_INLINE int64_t lanes_of(sprat_dtype type) {
    return (int64_t)sizeof(vf) / number_size(type);
}

/* The element at `from`, in every lane. */
ALWAYS_INLINE vf typed_splat(int64_t size, const void *from) {
    switch (size) {
    case 1:
        return (vf)(*(const uint8_t *)from - (vub){0});
    case 2: {
        uint16_t half;
        memcpy(&half, from, sizeof half);
        return (vf)(half - (vus){0});
    }
    case 4:
        return (vf)vi_splat_quad(from);
    default: {
        uint64_t word;
        memcpy(&word, from, sizeof word);
        return (vf)(word - (vul){0});
    }
    }
}

#define AS(vector, a, operator, b) ((vf)((vector)(a) operator(vector)(b)))

/* For the operators that need not know an integer's sign. */
#define BY_WIDTH(type, a, operator, b)                  \
    ((type) == SPRAT_F32      ? AS(vf, a, operator, b)  \
     : (type) == SPRAT_F64    ? AS(vd, a, operator, b)  \
     : number_size(type) == 1 ? AS(vub, a, operator, b) \
     : number_size(type) == 2 ? AS(vus, a, operator, b) \
     : number_size(type) == 4 ? AS(vu, a, operator, b)  \
                              : AS(vul, a, operator, b))

ALWAYS_INLINE vf typed_equal(sprat_dtype type, vf a, vf b) {
    return BY_WIDTH(type, a, ==, b);
}

ALWAYS_INLINE vf typed_less(sprat_dtype type, vf a, vf b) {
    switch (type) {
    case SPRAT_I8:
        return AS(vb, a, <, b);
    case SPRAT_I16:
        return AS(vs, a, <, b);
    case SPRAT_I32:
        return AS(vi, a, <, b);
    case SPRAT_I64:
        return AS(vl, a, <, b);
    default:
        return BY_WIDTH(type, a, <, b);
    }
}

ALWAYS_INLINE vf typed_select(sprat_dtype type, vf holds, vf a, vf b) {
    /* In lanes of the comparison's own width, so that the compiler sees a blend. */
    switch (number_size(type)) {
    case 1:
        return (vf)(((vb)holds & (vb)a) | (~(vb)holds & (vb)b));
    case 2:
        return (vf)(((vs)holds & (vs)a) | (~(vs)holds & (vs)b));
    case 4:
        return vf_select((vi)holds, a, b);
    default:
        return (vf)vd_select((vl)holds, (vd)a, (vd)b);
    }
}

/* NaN if either is. */
ALWAYS_INLINE vf typed_extreme(sprat_dtype type, bool largest, vf a, vf b) {
    if (type == SPRAT_F32) {
        return largest ? vf_maximum(a, b) : vf_minimum(a, b);
    }
    if (type == SPRAT_F64) {
        return (vf)vd_select(vd_is_nan((vd)a), (vd)a, vd_extreme(largest, (vd)a, (vd)b));
    }
    return typed_select(type, largest ? typed_less(type, b, a) : typed_less(type, a, b), a, b);
}

/* Division and BINARY_PRELU are for floats, and shifts for i64 and u64. */
ALWAYS_INLINE vf typed_combine(binary_kind kind, sprat_dtype type, vf a, vf b) {
    switch (kind) {
    case BINARY_ADD:
        return BY_WIDTH(type, a, +, b);
    case BINARY_SUB:
        return BY_WIDTH(type, a, -, b);
    case BINARY_MUL:
        return BY_WIDTH(type, a, *, b);
    case BINARY_DIV:
        return type == SPRAT_F32 ? a / b : AS(vd, a, /, b);
    case BINARY_MIN:
    case BINARY_MAX:
        return typed_extreme(type, kind == BINARY_MAX, a, b);
    case BINARY_SHIFT_LEFT:
        return (vf)((vul)a << ((vul)b & 63) & (vul)((vul)b < 64));
    case BINARY_SHIFT_RIGHT:
        return type == SPRAT_U64 ? (vf)((vul)a >> ((vul)b & 63) & (vul)((vul)b < 64))
                                 : (vf)((vl)a >> (((vl)b | ((vul)b > 63)) & 63));
    case BINARY_AND:
        return AS(vi, a, &, b);
    case BINARY_OR:
        return AS(vi, a, |, b);
    case BINARY_XOR:
        return AS(vi, a, ^, b);
    default:
        return typed_select(type, typed_less(type, a, vf_zero()), BY_WIDTH(type, a, *, b), a);
    }
}

/* cursor_of() for elements of any size. */
ALWAYS_INLINE cursor typed_cursor(int64_t size, operand x, vf *room) {
    if (!x.repeats) {
        return (cursor){x.data, LANES};
    }
    *room = typed_splat(size, x.data);
    return (cursor){(const float *)room, 0};
}

/* Copies the `bytes` at `offset`, which end a row, into `room`: whole vectors may be read there. */
ALWAYS_INLINE cursor padded_cursor(cursor c, int64_t offset, int64_t bytes, vf *room, int vectors) {
    if (c.advance) {
        memset(room, 0, (size_t)vectors * sizeof *room);
        c.at = memcpy(room, (const char *)c.at + offset, (size_t)bytes);
    }
    return c;
}
