/* The activations that have parameters, or are composed. */
#include <math.h>

#include "formats/onnx/ops/operands.h"
#include "ops/math/elementwise.h"

static void activate(onnx_node *n, unary_kind kind, float alpha, float beta) {
    onnx_accept_legacy_hint(n);
    n->out[0] = emit_unary_with(n->b, kind, n->in[0], alpha, beta);
}

static void import_leaky_relu(onnx_node *n) {
    activate(n, UNARY_LEAKY_RELU, onnx_float(n, "alpha", 0.01F), 0);
}

static void import_elu(onnx_node *n) {
    activate(n, UNARY_ELU, onnx_float(n, "alpha", 1), 1);
}

static void import_selu(onnx_node *n) {
    float alpha = onnx_float(n, "alpha", n->opset < 6 ? 1.6732F : 1.67326319F);
    float gamma = onnx_float(n, "gamma", n->opset < 6 ? 1.0507F : 1.05070102F);
    activate(n, UNARY_ELU, alpha * gamma, gamma);
}

static void import_celu(onnx_node *n) {
    builder *b = n->b;
    float alpha = onnx_float(n, "alpha", 1);
    value *x = n->in[0], *scaled = emit_binary_scalar(b, BINARY_DIV, x, alpha);
    if (alpha > 0) {
        n->out[0] = emit_unary_with(b, UNARY_ELU, scaled, alpha, alpha);
        return;
    }
    value *curve = emit_binary_scalar(b, BINARY_MUL, emit_unary(b, UNARY_EXPM1, scaled), alpha);
    n->out[0] = emit_where(b, emit_binary_scalar(b, BINARY_LESS, x, 0), curve, x);
}

static void import_hard_sigmoid(onnx_node *n) {
    activate(n, UNARY_HARD_SIGMOID, onnx_float(n, "alpha", 0.2F), onnx_float(n, "beta", 0.5F));
}

static void import_hard_swish(onnx_node *n) {
    activate(n, UNARY_HARD_SWISH, 1.0F / 6, 0.5F);
}

static void import_swish(onnx_node *n) {
    activate(n, UNARY_SWISH, onnx_float(n, "alpha", 1), 0);
}

static void import_quick_gelu(onnx_node *n) {
    activate(n, UNARY_SWISH, onnx_float(n, "alpha", 1.702F), 0);
}

static void import_gelu(onnx_node *n) {
    static const char *const approximations[] = {"none", "tanh", NULL};
    activate(n, onnx_choice(n, "approximate", approximations, 0) ? UNARY_GELU_TANH : UNARY_GELU, 0,
             0);
}

static void import_biased_gelu(onnx_node *n) {
    value *x = n->in[1] ? emit_binary(n->b, BINARY_ADD, n->in[0], n->in[1]) : n->in[0];
    n->out[0] = emit_unary(n->b, n->variant, x);
}

static void import_mish(onnx_node *n) {
    builder *b = n->b;
    value *gate = emit_unary(b, UNARY_TANH, emit_unary(b, UNARY_SOFTPLUS, n->in[0]));
    n->out[0] = emit_binary(b, BINARY_MUL, n->in[0], gate);
}

static void import_softsign(onnx_node *n) {
    builder *b = n->b;
    value *divisor = emit_binary_scalar(b, BINARY_ADD, emit_unary(b, UNARY_ABS, n->in[0]), 1);
    n->out[0] = emit_binary(b, BINARY_DIV, n->in[0], divisor);
}

static void import_thresholded_relu(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0];
    value *above = emit_binary_scalar(b, BINARY_GREATER, x, onnx_float(n, "alpha", 1));
    n->out[0] = emit_where(b, above, x, emit_scalar(b, x->fact.type, 0));
}

static void import_shrink(onnx_node *n) {
    builder *b = n->b;
    float bias = onnx_float(n, "bias", 0), limit = onnx_float(n, "lambd", 0.5F);
    dtype type = n->in[0]->fact.type;
    value *real = dtype_is_integer(type) ? emit_cast(b, n->in[0], SPRAT_F64) : n->in[0];
    bool exact = dtype_is_integer(type) && bias == floorf(bias);
    value *x = exact ? n->in[0] : real;
    value *shift = exact ? emit_wrapped(b, type, bias) : emit_scalar(b, x->fact.type, bias);
    value *y = emit_where(b, emit_binary_scalar(b, BINARY_GREATER, real, limit),
                          emit_binary(b, BINARY_SUB, x, shift), emit_scalar(b, x->fact.type, 0));
    y = emit_where(b, emit_binary_scalar(b, BINARY_LESS, real, -limit),
                   emit_binary(b, BINARY_ADD, x, shift), y);
    n->out[0] = emit_cast(b, y, type);
}

static const onnx_op ops[] = {
    {"Celu", .since = 12, .inputs = {1, 1}, .import = import_celu, .flags = ONNX_WIDEN},
    {"Elu", .since = 1, .inputs = {1, 1}, .import = import_elu, .flags = ONNX_WIDEN},
    {"Gelu", .since = 20, .inputs = {1, 1}, .import = import_gelu, .flags = ONNX_WIDEN},
    {"HardSigmoid", .since = 1, .inputs = {1, 1}, .import = import_hard_sigmoid,
     .flags = ONNX_WIDEN},
    {"HardSwish", .since = 14, .inputs = {1, 1}, .import = import_hard_swish, .flags = ONNX_WIDEN},
    {"LeakyRelu", .since = 1, .inputs = {1, 1}, .import = import_leaky_relu, .flags = ONNX_WIDEN},
    {"Mish", .since = 18, .inputs = {1, 1}, .import = import_mish, .flags = ONNX_WIDEN},
    {"Selu", .since = 1, .inputs = {1, 1}, .import = import_selu, .flags = ONNX_WIDEN},
    {"Shrink", .since = 9, .inputs = {1, 1}, .import = import_shrink, .flags = ONNX_WIDEN},
    {"Softsign", .since = 1, .inputs = {1, 1}, .import = import_softsign, .flags = ONNX_WIDEN},
    {"Swish", .since = 24, .inputs = {1, 1}, .import = import_swish, .flags = ONNX_WIDEN},
    {"ThresholdedRelu", .since = 1, .inputs = {1, 1}, .import = import_thresholded_relu,
     .flags = ONNX_WIDEN},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"BiasGelu", .since = 1, .inputs = {2, 2}, .import = import_biased_gelu, .flags = ONNX_WIDEN,
     .variant = UNARY_GELU},
    {"FastGelu", .since = 1, .inputs = {1, 2}, .import = import_biased_gelu, .flags = ONNX_WIDEN,
     .variant = UNARY_GELU_TANH},
    {"Gelu", .since = 1, .inputs = {1, 1}, .import = import_biased_gelu, .flags = ONNX_WIDEN,
     .variant = UNARY_GELU},
    {"QuickGelu", .since = 1, .inputs = {1, 1}, .import = import_quick_gelu, .flags = ONNX_WIDEN},
    {0},
};

const onnx_op_table onnx_activation_ops = {"", ops};
const onnx_op_table onnx_microsoft_activation_ops = {"com.microsoft", microsoft_ops};
