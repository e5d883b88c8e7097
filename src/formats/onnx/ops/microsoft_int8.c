/* ONNX Runtime's 8-bit operators. Each is its float operator between conversions, which lowering
 * fuses as it does in any other graph. */
#include "formats/onnx/ops/attention.h"
#include "formats/onnx/ops/quantize.h"
#include "formats/onnx/window.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/quant/quantize.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* Scales may follow optional inputs, where the reader does not look for them. */
static value *required(onnx_node *n, int index) {
    return n->in[index] ? n->in[index]
                        : builder_fail(n->b, SPRAT_ERROR_MODEL, "input %d is missing", index);
}

static value *decoded(onnx_node *n, int first) {
    return emit_dequantize(n->b, required(n, first), required(n, first + 1), n->in[first + 2]);
}

/* With the scale and the zero point from input `first` on, in the type of input `like`. */
static value *encoded(onnx_node *n, value *y, int first, int like) {
    quantize_attrs attrs = {.to = required(n, like)->fact.type};
    return emit(n->b, &op_quantize, &attrs, INPUTS(y, required(n, first), n->in[first + 1]));
}

static value *plus(builder *b, value *x, value *bias) {
    return bias ? emit_binary(b, BINARY_ADD, x, bias) : x;
}

/* ---- Products ---- */

static void import_dynamic_matmul(onnx_node *n) {
    value *range[2];
    emit_node(n->b,
              &(node_spec){.op = &op_quantization_range,
                           .attrs = NULL,
                           .inputs = n->in,
                           .input_count = 1,
                           .output_count = 2},
              range);
    quantized x = {.codes = emit_quantize(n->b, n->in[0], range[0], range[1]),
                   .scale = range[0],
                   .zero = range[1]};
    n->out[0] = plus(n->b, emit_quantized_matmul(n->b, x, onnx_quantized(n, 1)), n->in[4]);
}

static void import_matmul_to_float(onnx_node *n) {
    quantized x = {.codes = n->in[0], .scale = n->in[2], .zero = n->in[4]},
              weights = {.codes = n->in[1], .scale = n->in[3], .zero = n->in[5]};
    n->out[0] = plus(n->b, emit_quantized_matmul(n->b, x, weights), n->in[6]);
}

static void import_gemm(onnx_node *n) {
    builder *b = n->b;
    quantized x = onnx_quantized(n, 0), w = onnx_quantized(n, 3);
    x.codes = onnx_flag(n, "transA", false) ? emit_transpose(b, x.codes, ORDER(1, 0)) : x.codes;
    w.codes = onnx_flag(n, "transB", false) ? emit_transpose(b, w.codes, ORDER(1, 0)) : w.codes;
    x.scale = emit_binary_scalar(b, BINARY_MUL, x.scale, onnx_float(n, "alpha", 1));
    value *y = emit_quantized_matmul(b, x, w);
    if (n->in[6]) {
        value *scale = emit_binary(b, BINARY_MUL, x.scale, w.scale);
        y = plus(b, y, emit_binary(b, BINARY_MUL, emit_cast(b, n->in[6], SPRAT_F32), scale));
    }
    n->out[0] = n->in[7] ? encoded(n, y, 7, n->in[8] ? 8 : 0) : y;
}

static void import_attention(onnx_node *n) {
    quantized x = {.codes = n->in[0], .scale = n->in[3], .zero = n->in[6]},
              weights = {.codes = n->in[1], .scale = n->in[4], .zero = n->in[7]};
    value *projection = plus(n->b, emit_quantized_matmul(n->b, x, weights), n->in[2]);
    onnx_packed_attention(n, projection, n->in[5], n->in[8], NULL);
}

/* ---- The QLinear family ---- */

static void import_binary(onnx_node *n) {
    value *y = emit_binary(n->b, (binary_kind)n->variant, decoded(n, 0), decoded(n, 3));
    n->out[0] = encoded(n, y, 6, 0);
}

static void import_unary(onnx_node *n) {
    float alpha = n->variant == UNARY_LEAKY_RELU ? onnx_float(n, "alpha", 0.01F) : 0;
    value *y = emit_unary_with(n->b, (unary_kind)n->variant, decoded(n, 0), alpha, 0);
    n->out[0] = encoded(n, y, 3, 0);
}

static value *emit_global_average(builder *b, value *x) {
    value *rank = emit_squeeze(b, emit_shape(b, emit_shape(b, x)), 0);
    return emit_reduce(b, REDUCE_MEAN, x, emit_range(b, emit_i64(b, 2), rank, emit_i64(b, 1)),
                       true);
}

enum { WINDOWED, GLOBAL };

static void import_average(onnx_node *n) {
    builder *b = n->b;
    bool channels_last = onnx_flag(n, "channels_last", false);
    value *x = channels_last ? emit_move_axis(b, decoded(n, 0), -1, 1) : decoded(n, 0), *y;
    if (n->variant == GLOBAL) {
        y = emit_global_average(b, x);
    } else {
        onnx_require(n, "kernel_shape");
        bool counts_pads = onnx_flag(n, "count_include_pad", false);
        pool_attrs attrs = {onnx_window(n), counts_pads ? POOL_AVERAGE_WITH_PADDING : POOL_AVERAGE};
        attrs.window.ceil_mode = onnx_flag(n, "ceil_mode", false);
        y = emit(b, &op_pool, &attrs, INPUTS(x));
    }
    n->out[0] = encoded(n, channels_last ? emit_move_axis(b, y, 1, -1) : y, 3, 0);
}

static void import_reduce_mean(onnx_node *n) {
    value *y = emit_reduce(n->b, REDUCE_MEAN, decoded(n, 0), onnx_constant(n, "axes"),
                           onnx_flag(n, "keepdims", true));
    n->out[0] = encoded(n, y, 3, 0);
}

static void import_softmax(onnx_node *n) {
    builder *b = n->b;
    int axis = onnx_axis(n, "axis", -1);
    value *x = decoded(n, 0), *y;
    onnx_require(n, "opset");
    if (onnx_int(n, "opset", 0) >= 13) {
        y = emit_softmax(b, x, axis);
    } else {
        value *rows =
            emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, axis), emit_i64s(b, I64S(-1))));
        y = emit_reshape(b, emit_softmax(b, emit_reshape(b, x, rows), -1), emit_shape(b, x));
    }
    n->out[0] = encoded(n, y, 3, 0);
}

static void import_where(onnx_node *n) {
    n->out[0] = encoded(n, emit_where(n->b, n->in[0], decoded(n, 1), decoded(n, 4)), 7, 1);
}

static void import_concat(onnx_node *n) {
    int count = (n->input_count - 2) / 3;
    if ((n->input_count - 2) % 3 != 0) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "each tensor needs a scale and a zero point");
        return;
    }
    value **parts = arena_new(&n->b->graph->arena, value *, count);
    if (!builder_check(n->b, parts ? SPRAT_OK : fail_memory()) || !parts) {
        return;
    }
    for (int i = 0; i < count; i++) {
        parts[i] = encoded(n, decoded(n, 2 + 3 * i), 0, 1);
    }
    onnx_require(n, "axis");
    n->out[0] = emit_concat(n->b, onnx_axis(n, "axis", 0), parts, count);
}

static const onnx_op ops[] = {
    {"DequantizeLinear", .since = 1, .inputs = {2, 3}, .import = onnx_import_dequantize},
    {"DynamicQuantizeMatMul", .since = 1, .inputs = {3, 5}, .import = import_dynamic_matmul},
    {"MatMulIntegerToFloat", .since = 1, .inputs = {4, 7}, .import = import_matmul_to_float,
     .flags = ONNX_WIDEN},
    {"QAttention", .since = 1, .inputs = {5, 9}, .import = import_attention, .flags = ONNX_WIDEN},
    {"QGemm", .since = 1, .inputs = {5, 9}, .import = import_gemm},
    {"QLinearAdd", .since = 1, .inputs = {2, 8}, .import = import_binary, .variant = BINARY_ADD},
    {"QLinearAveragePool", .since = 1, .inputs = {2, 5}, .import = import_average,
     .variant = WINDOWED},
    {"QLinearConcat", .since = 1, .inputs = {5, VARIADIC}, .import = import_concat},
    {"QLinearConv", .since = 1, .inputs = {8, 9}, .import = onnx_import_quantized_conv,
     .variant = true},
    {"QLinearGlobalAveragePool", .since = 1, .inputs = {5, 5}, .import = import_average,
     .variant = GLOBAL},
    {"QLinearLeakyRelu", .since = 1, .inputs = {2, 5}, .import = import_unary,
     .variant = UNARY_LEAKY_RELU},
    {"QLinearMul", .since = 1, .inputs = {2, 8}, .import = import_binary, .variant = BINARY_MUL},
    {"QLinearReduceMean", .since = 1, .inputs = {2, 5}, .import = import_reduce_mean},
    {"QLinearSigmoid", .since = 1, .inputs = {2, 5}, .import = import_unary,
     .variant = UNARY_SIGMOID},
    {"QLinearSoftmax", .since = 1, .inputs = {2, 5}, .import = import_softmax},
    {"QLinearWhere", .since = 1, .inputs = {9, 9}, .import = import_where},
    {"QuantizeLinear", .since = 1, .inputs = {2, 3}, .import = onnx_import_quantize},
    {0},
};

const onnx_op_table onnx_microsoft_int8_ops = {"com.microsoft", ops};
