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
    cast_attrs attrs = {.to = to,
                        .saturate = onnx_flag(n, "saturate", true),
                        .rounding = onnx_choice(n, "round_mode", roundings, CAST_UP)};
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
    {"Abs", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ABS},
    {"Acos", .since = 7, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ACOS},
    {"Acosh", .since = 9, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ACOSH},
    {"Add", .since = 1, .inputs = {2, 2}, .import = import_binary, .flags = ONNX_WIDEN,
     .variant = BINARY_ADD},
    {"And", .since = 1, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_AND},
    {"Asin", .since = 7, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ASIN},
    {"Asinh", .since = 9, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ASINH},
    {"Atan", .since = 7, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ATAN},
    {"Atanh", .since = 9, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ATANH},
    {"BitCast", .since = 26, .inputs = {1, 1}, .import = import_bit_cast},
    {"BitShift", .since = 11, .inputs = {2, 2}, .import = import_bit_shift},
    {"BitwiseAnd", .since = 18, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_AND},
    {"BitwiseNot", .since = 18, .inputs = {1, 1}, .import = import_unary, .variant = UNARY_NOT},
    {"BitwiseOr", .since = 18, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_OR},
    {"BitwiseXor", .since = 18, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_XOR},
    {"Cast", .since = 1, .inputs = {1, 1}, .import = import_cast},
    {"CastLike", .since = 15, .inputs = {2, 2}, .import = import_cast_like},
    {"Ceil", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_CEIL},
    {"Clip", .since = 1, .inputs = {1, 1}, .import = import_clip, .flags = ONNX_WIDEN},
    {"Clip", .since = 11, .inputs = {1, 3}, .import = import_clip, .flags = ONNX_WIDEN},
    {"Cos", .since = 7, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_COS},
    {"Cosh", .since = 9, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_COSH},
    {"Div", .since = 1, .inputs = {2, 2}, .import = import_binary, .flags = ONNX_WIDEN,
     .variant = BINARY_DIV},
    {"Equal", .since = 1, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_EQUAL},
    {"Erf", .since = 9, .inputs = {1, 1}, .import = import_erf, .flags = ONNX_WIDEN},
    {"Exp", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_EXP},
    {"Expm1", .since = 29, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_EXPM1},
    {"Floor", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_FLOOR},
    {"Greater", .since = 1, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_GREATER},
    {"GreaterOrEqual", .since = 12, .inputs = {2, 2}, .import = import_binary,
     .variant = BINARY_GREATER_EQUAL},
    {"IsInf", .since = 10, .inputs = {1, 1}, .import = import_is_inf},
    {"IsNaN", .since = 9, .inputs = {1, 1}, .import = import_unary, .variant = UNARY_IS_NAN},
    {"Less", .since = 1, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_LESS},
    {"LessOrEqual", .since = 12, .inputs = {2, 2}, .import = import_binary,
     .variant = BINARY_LESS_EQUAL},
    {"Log", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_LOG},
    {"Log1p", .since = 29, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_LOG1P},
    {"Max", .since = 1, .inputs = {1, VARIADIC}, .import = import_variadic, .flags = ONNX_WIDEN,
     .variant = BINARY_MAX},
    {"Mean", .since = 1, .inputs = {1, VARIADIC}, .import = import_mean, .flags = ONNX_WIDEN,
     .variant = BINARY_ADD},
    {"Min", .since = 1, .inputs = {1, VARIADIC}, .import = import_variadic, .flags = ONNX_WIDEN,
     .variant = BINARY_MIN},
    {"Mod", .since = 10, .inputs = {2, 2}, .import = import_mod, .flags = ONNX_WIDEN},
    {"Mul", .since = 1, .inputs = {2, 2}, .import = import_binary, .flags = ONNX_WIDEN,
     .variant = BINARY_MUL},
    {"Neg", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_NEGATE},
    {"Not", .since = 1, .inputs = {1, 1}, .import = import_unary, .variant = UNARY_NOT},
    {"Or", .since = 1, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_OR},
    {"PRelu", .since = 1, .inputs = {2, 2}, .import = import_prelu, .flags = ONNX_WIDEN},
    {"Pow", .since = 1, .inputs = {2, 2}, .import = import_pow},
    {"Reciprocal", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_RECIPROCAL},
    {"Relu", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_RELU},
    {"Round", .since = 11, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_ROUND},
    {"Sigmoid", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_SIGMOID},
    {"Sign", .since = 9, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_SIGN},
    {"Sin", .since = 7, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_SIN},
    {"Sinh", .since = 9, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_SINH},
    {"Softplus", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_SOFTPLUS},
    {"Sqrt", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_SQRT},
    {"Sub", .since = 1, .inputs = {2, 2}, .import = import_binary, .flags = ONNX_WIDEN,
     .variant = BINARY_SUB},
    {"Sum", .since = 1, .inputs = {1, VARIADIC}, .import = import_variadic, .flags = ONNX_WIDEN,
     .variant = BINARY_ADD},
    {"Tan", .since = 7, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_TAN},
    {"Tanh", .since = 1, .inputs = {1, 1}, .import = import_unary, .flags = ONNX_WIDEN,
     .variant = UNARY_TANH},
    {"Where", .since = 9, .inputs = {3, 3}, .import = import_where, .flags = ONNX_WIDEN},
    {"Xor", .since = 1, .inputs = {2, 2}, .import = import_binary, .variant = BINARY_XOR},
    {0},
};

const onnx_op_table onnx_elementwise_ops = {"", ops};
