/* Elementwise operators. Operands broadcast by NumPy's rule, and have one type unless noted. */
#pragma once

#include "graph/builder.h"
#include "kernels/cast.h"
#include "kernels/functions.h"

/* (x), with a unary_function as its attributes. */
extern const op op_unary;

/* (a, b) */
extern const op op_binary;
typedef struct binary_attrs {
    binary_kind kind;
} binary_attrs;

/* (condition, a, b), for any element type. */
extern const op op_where;

/* (x), between any two element types. */
extern const op op_cast;
typedef struct cast_attrs {
    dtype to;
    bool saturate;          /* to an 8-bit float */
    cast_rounding rounding; /* to SPRAT_F8E8M0 */
    /* It narrows a result that was computed in f32 for want of a half-precision kernel, so a reader
     * that widens it again may take the f32 value. */
    bool skippable;
} cast_attrs;

/* A cast of the caller's own elements, whose bools may be any byte. It does not saturate. */
void convert_elements(dtype to_type, void *to, dtype from_type, const void *from, int64_t count);

/* (x): the same bits as another numeric type of the same width. */
extern const op op_bit_cast;
typedef struct bit_cast_attrs {
    dtype to;
} bit_cast_attrs;

/* Roughly what one element costs, in additions: it decides when threads pay. */
int unary_weight(unary_kind kind);
int binary_weight(binary_kind kind);

value *emit_unary(builder *b, unary_kind kind, value *x);
value *emit_unary_with(builder *b, unary_kind kind, value *x, float alpha, float beta);
value *emit_binary(builder *b, binary_kind kind, value *x, value *y);
value *emit_where(builder *b, value *condition, value *x, value *y);
value *emit_cast(builder *b, value *x, dtype to); /* gives x itself if it has that type */
value *emit_widen(builder *b, value *x); /* f16 and bf16 to f32; else x, which may be NULL */
value *emit_narrow(builder *b, value *x, dtype to);        /* the way back, as a `skippable` cast */
value *emit_scalar(builder *b, dtype type, double number); /* a constant of any numeric type */
value *emit_binary_scalar(builder *b, binary_kind kind, value *x, double y);
