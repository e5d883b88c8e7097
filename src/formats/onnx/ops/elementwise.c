/* Arithmetic, comparisons, logic and casts. */
#include "formats/onnx/ops/operands.h"

#include <float.h>
#include <math.h>

#include "ops/math/arithmetic.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

void onnx_accept_legacy_hint(onnx_node *n) {
    if (n->opset < 6) {
        onnx_accept(n, "consumed_inputs");
    }
}

value *emit_aligned_at_axis(builder *b, value *y, value *x, int axis) {
    value *y_shape = emit_shape(b, y);
    value *past = emit_binary_scalar(b, BINARY_ADD, emit_shape(b, y_shape), axis);
    value *trailing =
        emit_slice_between(b, emit_shape(b, x), 0, past, emit_i64s(b, I64S(MAX_RANK)));
    value *zeros = emit_binary_scalar(b, BINARY_MUL, trailing, 0);
    value *ones = emit_binary_scalar(b, BINARY_ADD, zeros, 1);
    return emit_reshape(b, y, emit_concat(b, 0, INPUTS(y_shape, ones)));
}

value *emit_with_leading_ones(builder *b, value *sizes, int length) {
    value *missing = emit_binary(b, BINARY_SUB, emit_i64(b, length), emit_shape(b, sizes));
    value *ones = emit_expand(b, emit_i64(b, 1), missing);
    return emit_reshape_to(b, emit_concat(b, 0, INPUTS(ones, sizes)), I64S(length));
}

value *emit_wrapped(builder *b, dtype type, float whole) {
    return emit_cast(b, emit_scalar(b, SPRAT_I64, whole), type);
}

/* ---- One operand ---- */

static void import_unary(onnx_node *n) {
    onnx_accept_legacy_hint(n);
    n->out[0] = emit_unary(n->b, n->variant, n->in[0]);
}

static void import_erf(onnx_node *n) {
    dtype type = n->in[0]->fact.type;
    value *x = dtype_is_integer(type) ? emit_cast(n->b, n->in[0], SPRAT_F64) : n->in[0];
    n->out[0] = emit_cast(n->b, emit_unary(n->b, UNARY_ERF, x), type);
}

static void import_is_inf(onnx_node *n) {
    bool positive = onnx_flag(n, "detect_positive", true);
    bool negative = onnx_flag(n, "detect_negative", true);
    n->out[0] = emit_unary_with(n->b, UNARY_IS_INF, n->in[0], positive, negative);
}

/* ---- Two operands ---- */

/* Before opset 7 only the second operand broadcasts, from an axis of choice. */
static value *second_operand(onnx_node *n) {
    if (n->opset >= 7) {
        return n->in[1];
    }
    onnx_accept_legacy_hint(n);
    bool has_axis = onnx_has(n, "axis");
    int axis = onnx_axis(n, "axis", 0);
    if (!onnx_flag(n, "broadcast", false) || !has_axis || axis == -1) {
        return n->in[1];
    }
    if (axis < 0) {
        return builder_fail(n->b, SPRAT_ERROR_MODEL, "the axis must not be negative");
    }
    return emit_aligned_at_axis(n->b, n->in[1], n->in[0], axis);
}

static void import_binary(onnx_node *n) {
    n->out[0] = emit_binary(n->b, n->variant, n->in[0], second_operand(n));
}

static void import_mod(onnx_node *n) {
    binary_kind kind = onnx_flag(n, "fmod", false) ? BINARY_FMOD : BINARY_MOD;
    n->out[0] = emit_binary(n->b, kind, n->in[0], n->in[1]);
}

static void import_bit_shift(onnx_node *n) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    onnx_require(n, "direction");
    binary_kind kind = BINARY_SHIFT_LEFT + onnx_choice(n, "direction", directions, 0);
    n->out[0] = emit_binary(n->b, kind, n->in[0], n->in[1]);
}

/* Whether f32 is known to hold every element. It loses the parity of integers past 2^24. */
static bool fits_f32(const fact *f) {
    if (f->type == SPRAT_F32 || dtype_bits(f->type) <= 16) {
        return true;
    }
    bool fits = f->data != NULL;
    for (int64_t i = 0; fits && i < fact_count(f).value; i++) {
        double number = element_f64(f->type, f->data, i);
        fits = (float)number == number;
    }
    return fits;
}

/* The exponent may have another type than the base, whose type the result has. */
static void import_pow(onnx_node *n) {
    builder *b = n->b;
    value *base = emit_widen(b, n->in[0]), *exponent = second_operand(n);
    dtype type = base->fact.type, other = exponent->fact.type;
    if (dtype_is_integer(type) && other != type) {
        type = dtype_is_float(other) ? SPRAT_F64 : SPRAT_I64;
    } else if (type == SPRAT_F32 && dtype_is_number(other) && !fits_f32(&exponent->fact)) {
        type = SPRAT_F64;
    }
    value *power =
        emit_binary(b, BINARY_POW, emit_cast(b, base, type), emit_cast(b, exponent, type));
    n->out[0] = emit_narrow(b, power, n->in[0]->fact.type);
}

static void import_prelu(onnx_node *n) {
    onnx_accept_legacy_hint(n);
    value *x = n->in[0], *slope = n->in[1];
    bool per_channel = n->opset < 7 && (slope->fact.rank == 1 || slope->fact.rank == RANK_UNKNOWN);
    n->out[0] = emit_binary(n->b, BINARY_PRELU, x,
                            per_channel ? emit_aligned_at_axis(n->b, slope, x, 1) : slope);
}

/* ---- More operands ---- */

static void import_variadic(onnx_node *n) {
    onnx_accept_legacy_hint(n);
    n->out[0] = n->in[0];
    for (int i = 1; i < n->input_count; i++) {
        n->out[0] = emit_binary(n->b, n->variant, n->out[0], n->in[i]);
    }
}

static void import_mean(onnx_node *n) {
    import_variadic(n);
    n->out[0] = emit_binary_scalar(n->b, BINARY_DIV, n->out[0], n->input_count);
}

static void import_clip(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0], *low = n->in[1], *high = n->in[2];
    if (n->opset < 11) {
        onnx_accept_legacy_hint(n);
        float widest = n->opset < 6 ? INFINITY : FLT_MAX;
        low = emit_scalar(b, x->fact.type, onnx_float(n, "min", -widest));
        high = emit_scalar(b, x->fact.type, onnx_float(n, "max", widest));
    }
    x = low ? emit_binary(b, BINARY_MAX, x, low) : x;
    n->out[0] = high ? emit_binary(b, BINARY_MIN, x, high) : x;
}

static void import_where(onnx_node *n) {
    n->out[0] = emit_where(n->b, n->in[0], n->in[1], n->in[2]);
}

/* ---- Casts ---- */

enum { LARGEST_E5M2 = 57344 };

static void cast_to(onnx_node *n, dtype to) {
    static const char *const roundings[] = {"up", "down", "nearest", NULL};
    cast_attrs attrs = {to, onnx_flag(n, "saturate", true),
                        onnx_choice(n, "round_mode", roundings, CAST_UP)};
    value *x = n->in[0];
    if (x->fact.type == SPRAT_F8E5M2 && to == SPRAT_F8E5M2 &&
        attrs.saturate) { /* it has infinities */
        x = emit_binary_scalar(n->b, BINARY_MIN, x, LARGEST_E5M2);
        x = emit_binary_scalar(n->b, BINARY_MAX, x, -LARGEST_E5M2);
    }
    n->out[0] = x->fact.type == to ? x : emit(n->b, &op_cast, &attrs, INPUTS(x));
}

static void import_cast(onnx_node *n) {
    static const char *const names[] = {"FLOAT",  "UINT8",  "INT8",   "UINT16", "INT16",
                                        "INT32",  "INT64",  "STRING", "BOOL",   "FLOAT16",
                                        "DOUBLE", "UINT32", "UINT64", NULL};
    onnx_require(n, "to");
    cast_to(n, n->opset < 6 ? (dtype)(SPRAT_F32 + onnx_choice(n, "to", names, 0))
                            : onnx_dtype(n, "to", SPRAT_NONE));
}

static void import_cast_like(onnx_node *n) {
    cast_to(n, n->in[1]->fact.type);
}

static void import_bit_cast(onnx_node *n) {
    onnx_require(n, "to");
    bit_cast_attrs attrs = {onnx_dtype(n, "to", SPRAT_NONE)};
    n->out[0] = emit(n->b, &op_bit_cast, &attrs, INPUTS(n->in[0]));
}

static const onnx_op ops[] = {
    {"Abs", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ABS},
    {"Acos", 7, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ACOS},
    {"Acosh", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ACOSH},
    {"Add", 1, {2, 2}, import_binary, ONNX_WIDEN, BINARY_ADD},
    {"And", 1, {2, 2}, import_binary, 0, BINARY_AND},
    {"Asin", 7, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ASIN},
    {"Asinh", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ASINH},
    {"Atan", 7, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ATAN},
    {"Atanh", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ATANH},
    {"BitCast", 26, {1, 1}, import_bit_cast},
    {"BitShift", 11, {2, 2}, import_bit_shift},
    {"BitwiseAnd", 18, {2, 2}, import_binary, 0, BINARY_AND},
    {"BitwiseNot", 18, {1, 1}, import_unary, 0, UNARY_NOT},
    {"BitwiseOr", 18, {2, 2}, import_binary, 0, BINARY_OR},
    {"BitwiseXor", 18, {2, 2}, import_binary, 0, BINARY_XOR},
    {"Cast", 1, {1, 1}, import_cast},
    {"CastLike", 15, {2, 2}, import_cast_like},
    {"Ceil", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_CEIL},
    {"Clip", 1, {1, 1}, import_clip, ONNX_WIDEN},
    {"Clip", 11, {1, 3}, import_clip, ONNX_WIDEN},
    {"Cos", 7, {1, 1}, import_unary, ONNX_WIDEN, UNARY_COS},
    {"Cosh", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_COSH},
    {"Div", 1, {2, 2}, import_binary, ONNX_WIDEN, BINARY_DIV},
    {"Equal", 1, {2, 2}, import_binary, 0, BINARY_EQUAL},
    {"Erf", 9, {1, 1}, import_erf, ONNX_WIDEN},
    {"Exp", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_EXP},
    {"Expm1", 29, {1, 1}, import_unary, ONNX_WIDEN, UNARY_EXPM1},
    {"Floor", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_FLOOR},
    {"Greater", 1, {2, 2}, import_binary, 0, BINARY_GREATER},
    {"GreaterOrEqual", 12, {2, 2}, import_binary, 0, BINARY_GREATER_EQUAL},
    {"IsInf", 10, {1, 1}, import_is_inf},
    {"IsNaN", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_IS_NAN},
    {"Less", 1, {2, 2}, import_binary, 0, BINARY_LESS},
    {"LessOrEqual", 12, {2, 2}, import_binary, 0, BINARY_LESS_EQUAL},
    {"Log", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_LOG},
    {"Log1p", 29, {1, 1}, import_unary, ONNX_WIDEN, UNARY_LOG1P},
    {"Max", 1, {1, VARIADIC}, import_variadic, ONNX_WIDEN, BINARY_MAX},
    {"Mean", 1, {1, VARIADIC}, import_mean, ONNX_WIDEN, BINARY_ADD},
    {"Min", 1, {1, VARIADIC}, import_variadic, ONNX_WIDEN, BINARY_MIN},
    {"Mod", 10, {2, 2}, import_mod, ONNX_WIDEN},
    {"Mul", 1, {2, 2}, import_binary, ONNX_WIDEN, BINARY_MUL},
    {"Neg", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_NEGATE},
    {"Not", 1, {1, 1}, import_unary, 0, UNARY_NOT},
    {"Or", 1, {2, 2}, import_binary, 0, BINARY_OR},
    {"PRelu", 1, {2, 2}, import_prelu, ONNX_WIDEN},
    {"Pow", 1, {2, 2}, import_pow},
    {"Reciprocal", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_RECIPROCAL},
    {"Relu", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_RELU},
    {"Round", 11, {1, 1}, import_unary, ONNX_WIDEN, UNARY_ROUND},
    {"Sigmoid", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_SIGMOID},
    {"Sign", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_SIGN},
    {"Sin", 7, {1, 1}, import_unary, ONNX_WIDEN, UNARY_SIN},
    {"Sinh", 9, {1, 1}, import_unary, ONNX_WIDEN, UNARY_SINH},
    {"Softplus", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_SOFTPLUS},
    {"Sqrt", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_SQRT},
    {"Sub", 1, {2, 2}, import_binary, ONNX_WIDEN, BINARY_SUB},
    {"Sum", 1, {1, VARIADIC}, import_variadic, ONNX_WIDEN, BINARY_ADD},
    {"Tan", 7, {1, 1}, import_unary, ONNX_WIDEN, UNARY_TAN},
    {"Tanh", 1, {1, 1}, import_unary, ONNX_WIDEN, UNARY_TANH},
    {"Where", 9, {3, 3}, import_where, ONNX_WIDEN},
    {"Xor", 1, {2, 2}, import_binary, 0, BINARY_XOR},
    {NULL},
};

const onnx_op_table onnx_elementwise_ops = {"", ops};
