#include <string.h>

#include "kernels/cast.h"
#include "kernels/masks.h"
#include "kernels/unary.h"
#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"

static const char *const unary_names[] = {
    "identity",   "abs",        "negate",    "sign",    "floor",        "ceil",       "round",
    "reciprocal", "sqrt",       "rsqrt",     "exp",     "log",          "erf",        "sin",
    "cos",        "tan",        "asin",      "acos",    "atan",         "sinh",       "cosh",
    "tanh",       "asinh",      "acosh",     "atanh",   "log1p",        "expm1",      "relu",
    "clip",       "leaky_relu", "elu",       "sigmoid", "hard_sigmoid", "hard_swish", "swish",
    "softplus",   "gelu",       "gelu_tanh", "not",     "is_nan",       "is_inf",     NULL,
};

static bool gives_bool(unary_kind kind) {
    return kind == UNARY_IS_NAN || kind == UNARY_IS_INF;
}

static bool accepts(unary_kind kind, dtype type) {
    if (kind == UNARY_NOT) {
        return type == SPRAT_BOOL || dtype_is_integer(type);
    }
    bool keeps_integers = kind <= UNARY_ROUND || kind == UNARY_RELU;
    return dtype_is_float(type) || (keeps_integers && dtype_is_integer(type));
}

static dim unary_item(unary_kind kind, dtype type, dim x) {
    dim zero = dim_of(0);
    if (type == SPRAT_BOOL) {
        return dim_sub(dim_of(1), x);
    }
    if (type != SPRAT_I64) {
        return dim_unknown();
    }
    switch (kind) {
    case UNARY_NEGATE:
        return dim_sub(zero, x);
    case UNARY_ABS:
        return dim_max(x, dim_sub(zero, x));
    case UNARY_RELU:
        return dim_max(x, zero);
    default:
        return dim_unknown();
    }
}

static status infer_unary(inference *c) {
    const unary_function *f = c->attrs;
    const fact *x = c->in[0];
    c->out[0].type = gives_bool(f->kind) ? SPRAT_BOOL : x->type;
    if (!accepts(f->kind, x->type)) {
        return fail(SPRAT_ERROR_MODEL, "%s is not defined for %s", unary_names[f->kind],
                    dtype_label(x->type).text);
    }
    fact_copy_shape(&c->out[0], x);
    dim *items = x->items ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(x).value; i++) {
        items[i] = unary_item(f->kind, x->type, x->items[i]);
    }
    return SPRAT_OK;
}

/* ---- Rows ---- */

/* A small number is the first operand, and x the second. */
static void combine_with(binary_kind kind, dtype type, void *to, const void *x, int64_t number,
                         int64_t count) {
    int64_t element;
    cast_row(type, &element, SPRAT_I64, &number, 1);
    binary_row(kind, type, to, (operand){&element, true}, (operand){.data = x}, count);
}

static void apply_to_integers(unary_kind kind, dtype type, void *to, const void *x, int64_t count) {
    int64_t size = number_size(type);
    bool is_signed = dtype_is_signed(type);
    if (kind == UNARY_NOT) {
        combine_with(BINARY_XOR, type, to, x, -1, count);
    } else if (kind == UNARY_NEGATE) {
        combine_with(BINARY_SUB, type, to, x, 0, count);
    } else if (kind == UNARY_RELU) {
        combine_with(BINARY_MAX, type, to, x, 0, count);
    } else if (kind == UNARY_SIGN) {
        combine_with(BINARY_MIN, type, to, x, 1, count);
        combine_with(BINARY_MAX, type, to, to, -(int64_t)is_signed, count);
    } else if (kind == UNARY_ABS && is_signed && dtype_bits(type) >= 8) {
        KERNELS(binary_kernels)->magnitudes(size, to, x, count);
    } else if (kind == UNARY_ABS && is_signed) {
        for (int64_t i = 0; i < count; i++) {
            uint8_t code = ((const uint8_t *)x)[i], sign = 1U << (dtype_bits(type) - 1);
            ((uint8_t *)to)[i] = code & sign ? -code & (2 * sign - 1) : code;
        }
    } else {
        memmove(to, x, (size_t)(count * size));
    }
}

/* For the floats that have infinities as IEEE 754 has them. */
static void classify(const unary_function *f, dtype type, uint8_t *to, const void *x,
                     int64_t count) {
    int64_t size = number_size(type), magnitude = INT64_MAX >> (64 - 8 * size);
    int64_t infinity = type == SPRAT_F64   ? 0x7FF0000000000000
                       : type == SPRAT_F32 ? 0x7F800000
                       : type == SPRAT_F16 ? 0x7C00
                                           : 0x7F80;
    bit_test test = {.mask = magnitude, .bits = infinity, .above = f->kind == UNARY_IS_NAN};
    if (!test.above && (f->alpha == 0 || f->beta == 0)) {
        test.mask = f->alpha == 0 && f->beta == 0 ? 0 : -1;
        test.bits |= f->beta == 0 ? 0 : ~magnitude;
    }
    KERNELS(mask_kernels)->test_bits(size, test, to, x, count);
}

static void apply_in_f32(const unary_function *f, dtype type, void *to, const void *from,
                         int64_t count) {
    for (int64_t i = 0; i < count; i += STAGE_ELEMENTS) {
        int64_t part = min_i64(STAGE_ELEMENTS, count - i);
        stage x;
        cast_row(SPRAT_F32, &x, type, element_at(type, from, i), part);
        if (gives_bool(f->kind)) {
            classify(f, SPRAT_F32, (uint8_t *)to + i, &x, part);
        } else {
            KERNELS(unary_kernels)->apply(f, x.f32, 0, x.f32, 0, 1, part);
            cast_row(type, element_at(type, to, i), SPRAT_F32, &x, part);
        }
    }
}

void unary_row(const unary_function *f, dtype type, void *to, const void *from, int64_t count) {
    if (type == SPRAT_F32 && f->kind < UNARY_NOT) {
        KERNELS(unary_kernels)->apply(f, to, 0, from, 0, 1, count);
    } else if (!dtype_is_float(type)) {
        apply_to_integers(f->kind, type, to, from, count);
    } else if (gives_bool(f->kind) && number_size(type) > 1) {
        classify(f, type, to, from, count);
    } else if (type == SPRAT_F64) {
        KERNELS(unary_kernels)->f64(f, to, from, count);
    } else {
        apply_in_f32(f, type, to, from, count);
    }
}

/* ---- The operator ---- */

static bool unary_block(const void *context, const block *b) {
    const step *s = context;
    unary_row(s->attrs, s->in[0].type, b->to, b->from[0].data, b->count);
    return true;
}

int unary_weight(unary_kind kind) {
    if (kind >= UNARY_SINH && kind <= UNARY_EXPM1 && kind != UNARY_TANH) {
        return 16; /* these go through f64 */
    }
    bool piecewise_linear = kind <= UNARY_ROUND || kind == UNARY_HARD_SIGMOID ||
                            (kind >= UNARY_RELU && kind <= UNARY_LEAKY_RELU);
    return piecewise_linear ? 1 : 4;
}

static status prepare_unary(step *s, arena *plan) {
    const unary_function *f = s->attrs;
    return prepare_broadcast(s, plan, (loop_options){.weight = unary_weight(f->kind)});
}

static status run_unary(const step *s, const run_context *c) {
    run_broadcast(s, c, unary_block);
    return SPRAT_OK;
}

const op op_unary = {
    .name = "unary",
    .flags = OP_ELEMENTWISE | OP_IN_PLACE,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(unary_function),
    .fields = (const field[]){ENUM_FIELD(unary_function, kind, unary_names),
                              FIELD(unary_function, alpha),
                              FIELD(unary_function, beta),
                              {0}},
    .infer = infer_unary,
    .arrange = arrange_broadcast,
    .prepare = prepare_unary,
    .run = run_unary,
    .map_axis = map_axis_broadcast,
};

value *emit_unary_with(builder *b, unary_kind kind, value *x, float alpha, float beta) {
    return emit(b, &op_unary, &(unary_function){.kind = kind, .alpha = alpha, .beta = beta},
                INPUTS(x));
}

value *emit_unary(builder *b, unary_kind kind, value *x) {
    return emit_unary_with(b, kind, x, 0, 0);
}
