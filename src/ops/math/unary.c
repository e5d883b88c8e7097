#include <math.h>

#include "kernels/cast.h"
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

/* ---- The types that have no vector kernel ---- */

static int64_t evaluate_integer(unary_kind kind, dtype type, int64_t x) {
    bool negative = x < 0 && type != SPRAT_U64;
    int64_t negated = (int64_t)(0 - (uint64_t)x);
    switch (kind) {
    case UNARY_ABS:
        return negative ? negated : x;
    case UNARY_NEGATE:
        return negated;
    case UNARY_SIGN:
        return negative ? -1 : x != 0;
    case UNARY_RELU:
        return negative ? 0 : x;
    case UNARY_NOT:
        return ~x;
    default:
        return x;
    }
}

static void classify(const unary_function *f, uint8_t *restrict to, const double *restrict x,
                     int64_t count) {
    bool nan = f->kind == UNARY_IS_NAN;
    bool positive = !nan && f->alpha != 0, negative = !nan && f->beta != 0;
    for (int64_t i = 0; i < count; i++) {
        to[i] = isnan(x[i]) ? nan : isinf(x[i]) && (x[i] > 0 ? positive : negative);
    }
}

static void apply_staged(const unary_function *f, dtype type, void *to, const void *from,
                         int64_t count) {
    dtype working = gives_bool(f->kind) ? SPRAT_F64 : working_type(type);
    stage x;
    cast_row(working, &x, type, from, count);
    if (gives_bool(f->kind)) {
        classify(f, to, x.f64, count);
        return;
    }
    if (working == SPRAT_F32) {
        KERNELS(unary_kernels)->apply(f, x.f32, 0, x.f32, 0, 1, count);
    }
    for (int64_t i = 0; working != SPRAT_F32 && i < count; i++) {
        if (working == SPRAT_F64) {
            x.f64[i] = unary_f64(f, x.f64[i]);
        } else {
            x.i64[i] = evaluate_integer(f->kind, type, x.i64[i]);
        }
    }
    cast_row(type, to, working, &x, count);
}

/* ---- The operator ---- */

static bool unary_block(const void *context, const block *b) {
    const step *s = context;
    const unary_function *f = s->attrs;
    dtype type = s->in[0].type;
    const void *x = b->from[0].data;
    if (type == SPRAT_F32 && f->kind < UNARY_NOT) {
        KERNELS(unary_kernels)->apply(f, b->to, 0, x, 0, 1, b->count);
    } else if (type == SPRAT_F32 && f->kind == UNARY_IS_NAN) {
        KERNELS(binary_kernels)->compare(BINARY_NOT_EQUAL, type, b->to, x, x, b->count);
    } else if (type == SPRAT_BOOL) {
        KERNELS(binary_kernels)->invert(b->to, x, b->count);
    } else {
        for (int64_t i = 0; i < b->count; i += STAGE_ELEMENTS) {
            apply_staged(f, type, element_at(s->out[0].type, b->to, i), element_at(type, x, i),
                         min_i64(STAGE_ELEMENTS, b->count - i));
        }
    }
    return true;
}

int unary_weight(unary_kind kind) {
    if (kind >= UNARY_ASIN && kind <= UNARY_EXPM1 && kind != UNARY_ATAN && kind != UNARY_TANH) {
        return 100; /* these call the C library */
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
