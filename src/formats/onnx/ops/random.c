/* Random numbers, all made from uniform ones. */
#include "ops/math/random.h"

#include <math.h>
#include <string.h>

#include "formats/onnx/import.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/shape.h"

enum { UNIFORM, NORMAL };

static value *uniform_from(onnx_node *n, value *like, dtype type, int64_t seed) {
    random_attrs attrs = {.type = type == SPRAT_F64 ? SPRAT_F64 : SPRAT_F32,
                          .seeded = onnx_has(n, "seed"),
                          .seed = seed};
    return emit(n->b, &op_random, &attrs, INPUTS(like));
}

/* `series` sets apart the numbers that one node draws from one seed, which is a float. */
static value *uniform_like(onnx_node *n, value *like, dtype type, int series) {
    float seed = onnx_float(n, "seed", 0);
    uint32_t bits = 0;
    memcpy(&bits, &seed, sizeof bits);
    return uniform_from(n, like, type, (int64_t)bits * 2 + series);
}

static value *of_shape(builder *b, value *shape) {
    return emit_expand(b, emit_f32(b, 0), shape);
}

/* The Box-Muller transform. */
static value *normal_like(onnx_node *n, value *like, dtype type) {
    builder *b = n->b;
    value *first = uniform_like(n, like, type, 0);
    value *above_zero = emit_binary(b, BINARY_SUB, emit_scalar(b, first->fact.type, 1), first);
    value *square = emit_binary_scalar(b, BINARY_MUL, emit_unary(b, UNARY_LOG, above_zero), -2);
    value *angle = emit_binary_scalar(b, BINARY_MUL, uniform_like(n, like, type, 1), 2 * M_PI);
    return emit_binary(b, BINARY_MUL, emit_unary(b, UNARY_SQRT, square),
                       emit_unary(b, UNARY_COS, angle));
}

static value *random_like(onnx_node *n, value *like, dtype type) {
    builder *b = n->b;
    if (!dtype_is_float(type)) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "'dtype' must be a float type, not %s",
                            dtype_label(type).text);
    }
    bool normal = n->variant == NORMAL;
    double shift = onnx_float(n, normal ? "mean" : "low", 0);
    double scale = normal ? onnx_float(n, "scale", 1) : onnx_float(n, "high", 1) - shift;
    value *x = normal ? normal_like(n, like, type) : uniform_like(n, like, type, 0);
    x = emit_binary_scalar(b, BINARY_ADD, emit_binary_scalar(b, BINARY_MUL, x, scale), shift);
    return emit_cast(b, x, type);
}

static void import_random(onnx_node *n) {
    if (onnx_require(n, "shape")) {
        value *like = of_shape(n->b, onnx_constant(n, "shape"));
        n->out[0] = random_like(n, like, onnx_dtype(n, "dtype", SPRAT_F32));
    }
}

static void import_random_like(onnx_node *n) {
    n->out[0] = random_like(n, n->in[0], onnx_dtype(n, "dtype", n->in[0]->fact.type));
}

static void import_bernoulli(onnx_node *n) {
    builder *b = n->b;
    value *p = n->in[0];
    value *chance = uniform_like(n, p, p->fact.type, 0);
    value *drawn = emit_binary(b, BINARY_LESS, chance, emit_cast(b, p, chance->fact.type));
    n->out[0] = emit_cast(b, drawn, onnx_dtype(n, "dtype", p->fact.type));
}

static void import_multinomial(onnx_node *n) {
    builder *b = n->b;
    dtype type = onnx_dtype(n, "dtype", SPRAT_I32);
    int64_t samples = onnx_int(n, "sample_size", 1);
    if ((type != SPRAT_I32 && type != SPRAT_I64) || samples < 0) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "'dtype' must be int32 or int64, and 'sample_size' not negative");
        return;
    }
    value *shape =
        emit_concat(b, 0, INPUTS(emit_size_of_axis(b, n->in[0], 0), emit_i64s(b, I64S(samples))));
    value *chances = uniform_like(n, of_shape(b, shape), SPRAT_F64, 0);
    n->out[0] = emit_cast(b, emit(b, &op_draw, NULL, INPUTS(n->in[0], chances)), type);
}

/* The share that is dropped, which is 0 outside training. NULL if it is known to be 0. */
static value *dropout_ratio(onnx_node *n, dtype type) {
    builder *b = n->b;
    value *ratio = onnx_input_or_attribute(n, 1, "ratio", 12), *training = n->in[2];
    double known = 0;
    if (!training || (fact_scalar(&training->fact, &known) && known == 0) ||
        (ratio && fact_scalar(&ratio->fact, &known) && known == 0)) {
        return NULL;
    }
    ratio = ratio ? emit_cast(b, ratio, type) : emit_scalar(b, type, 0.5);
    ratio = emit_where(b, training, ratio, emit_scalar(b, type, 0));
    ratio = emit_reshape(b, ratio, emit_i64s(b, &(int64_t){0}, 0));
    value *valid = emit_binary(b, BINARY_AND, emit_binary_scalar(b, BINARY_GREATER_EQUAL, ratio, 0),
                               emit_binary_scalar(b, BINARY_LESS, ratio, 1));
    return emit_check(b, ratio, valid, "the ratio must be at least 0, and below 1");
}

static void import_dropout(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0];
    dtype type = x->fact.type, working = type == SPRAT_F64 ? SPRAT_F64 : SPRAT_F32;
    onnx_accept(n, "is_test");
    onnx_accept(n, "seed");
    value *ratio = dropout_ratio(n, working);
    if (!ratio) {
        value *kept =
            onnx_wants(n, 1) ? emit_scalar(b, n->opset >= 10 ? SPRAT_BOOL : type, 1) : NULL;
        n->out[0] = emit(b, &op_identity, NULL, INPUTS(x));
        n->out[1] = kept ? emit_expand(b, kept, emit_shape(b, x)) : NULL;
        return;
    }
    value *chances = uniform_from(n, x, working, onnx_int(n, "seed", 0));
    n->out[1] = emit_binary(b, BINARY_GREATER_EQUAL, chances, ratio);
    value *share = emit_binary(b, BINARY_SUB, emit_scalar(b, working, 1), ratio);
    value *factors = emit_binary(b, BINARY_DIV, emit_cast(b, n->out[1], working), share);
    n->out[0] = emit_cast(b, emit_binary(b, BINARY_MUL, emit_cast(b, x, working), factors), type);
}

static const onnx_op ops[] = {
    {"Bernoulli", .since = 15, .inputs = {1, 1}, .import = import_bernoulli},
    {"Dropout", .since = 1, .inputs = {1, 3}, .import = import_dropout},
    {"Multinomial", .since = 7, .inputs = {1, 1}, .import = import_multinomial,
     .flags = ONNX_WIDEN},
    {"RandomNormal", .since = 1, .inputs = {0, 0}, .import = import_random, .variant = NORMAL},
    {"RandomNormalLike", .since = 1, .inputs = {1, 1}, .import = import_random_like,
     .variant = NORMAL},
    {"RandomUniform", .since = 1, .inputs = {0, 0}, .import = import_random, .variant = UNIFORM},
    {"RandomUniformLike", .since = 1, .inputs = {1, 1}, .import = import_random_like,
     .variant = UNIFORM},
    {0},
};

const onnx_op_table onnx_random_ops = {"", ops};
