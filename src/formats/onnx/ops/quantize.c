/* ONNX's own quantised operators. */
#include "formats/onnx/ops/quantize.h"

#include "formats/onnx/window.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

static value *as_f32(builder *b, value *x) {
    return x ? emit_cast(b, x, SPRAT_F32) : NULL;
}

/* ---- Conversions ---- */

static quantize_attrs read_granularity(onnx_node *n, dtype to) {
    /* Converters write an axis that does not exist where one scale serves the whole tensor. */
    int64_t axis = clamp_i64(onnx_int(n, "axis", 1), -MAX_RANK - 1, MAX_RANK);
    return (quantize_attrs){.axis = (int)axis, .block = onnx_int(n, "block_size", 0), .to = to};
}

/* x / scale as f32, which holds the whole quotients of every type of code. */
static value *steps_in_f64(builder *b, const quantize_attrs *attrs, value *x, value *scale,
                           bool whole) {
    value *ones = emit_expand(b, emit_f32(b, 1), emit_shape(b, x));
    value *divisors = emit_cast(b, emit(b, &op_dequantize, attrs, INPUTS(ones, scale)), SPRAT_F64);
    value *steps = emit_binary(b, BINARY_DIV, emit_cast(b, x, SPRAT_F64), divisors);
    return as_f32(b, whole ? emit_unary(b, UNARY_ROUND, steps) : steps);
}

void onnx_import_quantize(onnx_node *n) {
    builder *b = n->b;
    value *zero = n->in[2];
    dtype to = onnx_dtype(n, "output_dtype", zero ? zero->fact.type : SPRAT_U8);
    dtype precision = onnx_dtype(n, "precision", n->opset >= 23 ? n->in[1]->fact.type : SPRAT_F32);
    cast_attrs narrow = {.to = to, .saturate = onnx_flag(n, "saturate", true)};
    if (zero && zero->fact.type != to) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'output_dtype' must be the zero point's type");
    }
    quantize_attrs attrs = read_granularity(n, SPRAT_F32);
    value *x = as_f32(b, n->in[0]), *scale = as_f32(b, n->in[1]);
    if (dtype_is_half(precision)) {
        x = as_f32(b, emit_cast(b, x, precision));
        scale = as_f32(b, emit_cast(b, scale, precision));
        x = as_f32(b, emit_cast(b, emit(b, &op_quantize, &attrs, INPUTS(x, scale)), precision));
        scale = emit_expand(b, emit_f32(b, 1), emit_shape(b, scale));
    } else if (precision == SPRAT_F64) {
        x = steps_in_f64(b, &attrs, n->in[0], scale, dtype_is_integer(to));
        scale = emit_expand(b, emit_f32(b, 1), emit_shape(b, scale));
    }
    if (dtype_is_float(to)) {
        value *steps = emit(b, &op_quantize, &attrs, INPUTS(x, scale, as_f32(b, zero)));
        n->out[0] = emit(b, &op_cast, &narrow, INPUTS(steps));
    } else {
        attrs.to = to;
        n->out[0] = emit(b, &op_quantize, &attrs, INPUTS(x, scale, zero));
    }
}

void onnx_import_dequantize(onnx_node *n) {
    builder *b = n->b;
    quantized x = onnx_quantized(n, 0);
    if (dtype_is_float(x.codes->fact.type)) {
        x.codes = as_f32(b, x.codes);
        x.zero = as_f32(b, x.zero);
    }
    quantize_attrs attrs = read_granularity(n, SPRAT_F32);
    value *y = emit(b, &op_dequantize, &attrs, INPUTS(x.codes, as_f32(b, x.scale), x.zero));
    dtype scale_type = x.scale->fact.type == SPRAT_F8E8M0 ? SPRAT_F32 : x.scale->fact.type;
    n->out[0] = emit_cast(b, y, onnx_dtype(n, "output_dtype", scale_type));
}

static void import_dynamic_quantize(onnx_node *n) {
    emit_node(n->b,
              &(node_spec){.op = &op_quantization_range,
                           .attrs = NULL,
                           .inputs = n->in,
                           .input_count = 1,
                           .output_count = 2},
              n->out + 1);
    n->out[0] = emit_quantize(n->b, n->in[0], n->out[1], n->out[2]);
}

/* ---- Matrix products ---- */

/* A vector with an item for each row becomes a column, and one item a scalar. */
static value *by_rows(builder *b, value *parameter) {
    if (parameter && parameter->fact.rank == RANK_UNKNOWN) {
        value *shape = emit_shape(b, parameter);
        value *is_vector = emit_binary_scalar(b, BINARY_EQUAL, emit_shape(b, shape), 1);
        value *column = emit_expand(b, emit_i64(b, 1), emit_cast(b, is_vector, SPRAT_I64));
        return emit_reshape(b, parameter, emit_concat(b, 0, INPUTS(shape, column)));
    }
    if (!parameter || parameter->fact.rank != 1) {
        return parameter;
    }
    return fact_is_single(&parameter->fact) ? emit_squeeze(b, parameter, 0)
                                            : emit_unsqueeze(b, parameter, 1);
}

static value *centred(builder *b, value *codes, value *zero, dtype type) {
    value *wide = emit_cast(b, codes, type);
    return zero ? emit_binary(b, BINARY_SUB, wide, emit_cast(b, zero, type)) : wide;
}

static value *emit_sums(builder *b, quantized x, quantized w) {
    bool floats = dtype_is_float(x.codes->fact.type) || dtype_is_float(w.codes->fact.type);
    if (!floats && (!x.zero || fact_is_single(&x.zero->fact)) &&
        (!w.zero || w.zero->fact.rank == 1 || fact_is_single(&w.zero->fact))) {
        return emit(b, &op_matmul_integer, NULL, INPUTS(x.codes, w.codes, x.zero, w.zero));
    }
    dtype type = floats ? SPRAT_F32 : SPRAT_I32;
    return emit_matmul(b, centred(b, x.codes, by_rows(b, x.zero), type),
                       centred(b, w.codes, w.zero, type));
}

static value *emit_rescale(builder *b, value *sums, value *x_scale, value *weight_scale) {
    value *scale = emit_binary(b, BINARY_MUL, as_f32(b, x_scale), as_f32(b, weight_scale));
    return emit_binary(b, BINARY_MUL, as_f32(b, sums), scale);
}

value *emit_quantized_matmul(builder *b, quantized x, quantized weights) {
    value *weight_scale =
        fact_is_single(&weights.scale->fact) ? by_rows(b, weights.scale) : weights.scale;
    return emit_rescale(b, emit_sums(b, x, weights), by_rows(b, x.scale), weight_scale);
}

static void import_matmul_integer(onnx_node *n) {
    if (!dtype_is_int8(n->in[0]->fact.type) || !dtype_is_int8(n->in[1]->fact.type)) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "the operands must be int8 or uint8");
    }
    n->out[0] = emit_sums(n->b, (quantized){.codes = n->in[0], .scale = NULL, .zero = n->in[2]},
                          (quantized){.codes = n->in[1], .scale = NULL, .zero = n->in[3]});
}

static void import_quantized_matmul(onnx_node *n) {
    builder *b = n->b;
    value *y = emit_quantized_matmul(b, onnx_quantized(n, 0), onnx_quantized(n, 3));
    value *scale = as_f32(b, n->in[6]), *zero = n->in[7];
    if (dtype_is_float(zero->fact.type)) {
        cast_attrs narrow = {.to = zero->fact.type, .saturate = true};
        n->out[0] = emit(b, &op_cast, &narrow, INPUTS(emit_quantize(b, y, scale, as_f32(b, zero))));
    } else {
        n->out[0] = emit_quantize(b, y, scale, zero);
    }
}

/* ---- Convolutions ---- */

static value *emit_conv_sums(onnx_node *n, quantized x, quantized w) {
    conv_attrs attrs = {onnx_window(n), onnx_int(n, "group", 1)};
    return emit(n->b, &op_conv_integer, &attrs, INPUTS(x.codes, w.codes, x.zero, w.zero));
}

static void import_conv_integer(onnx_node *n) {
    n->out[0] = emit_conv_sums(n, (quantized){.codes = n->in[0], .scale = NULL, .zero = n->in[2]},
                               (quantized){.codes = n->in[1], .scale = NULL, .zero = n->in[3]});
}

/* A vector as [channels, 1, ...], with an axis for each spatial axis of the weights. */
static value *by_channels(builder *b, value *vector, value *weights) {
    value *spatial = emit_shape_range(b, weights, 2, MAX_RANK);
    value *ones = emit_expand(b, emit_i64(b, 1), emit_shape(b, spatial));
    return emit_reshape(b, vector, emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(-1)), ones)));
}

void onnx_import_quantized_conv(onnx_node *n) {
    builder *b = n->b;
    quantized x = onnx_quantized(n, 0), w = onnx_quantized(n, 3);
    bool channels_last = n->variant && onnx_flag(n, "channels_last", false);
    x.codes = channels_last ? emit_move_axis(b, x.codes, -1, 1) : x.codes;
    value *scale = by_channels(b, w.scale, w.codes);
    value *y = emit_rescale(b, emit_conv_sums(n, x, w), x.scale, scale);
    if (n->in[8]) {
        value *bias = emit_rescale(b, by_channels(b, n->in[8], w.codes), x.scale, scale);
        y = emit_binary(b, BINARY_ADD, y, bias);
    }
    y = emit_quantize(b, y, n->in[6], n->in[7]);
    n->out[0] = channels_last ? emit_move_axis(b, y, 1, -1) : y;
}

static const onnx_op ops[] = {
    {"ConvInteger", .since = 10, .inputs = {2, 4}, .import = import_conv_integer},
    {"DequantizeLinear", .since = 10, .inputs = {2, 3}, .import = onnx_import_dequantize},
    {"DynamicQuantizeLinear", .since = 11, .inputs = {1, 1}, .import = import_dynamic_quantize},
    {"MatMulInteger", .since = 10, .inputs = {2, 4}, .import = import_matmul_integer},
    {"QLinearConv", .since = 10, .inputs = {8, 9}, .import = onnx_import_quantized_conv},
    {"QLinearMatMul", .since = 10, .inputs = {8, 8}, .import = import_quantized_matmul},
    {"QuantizeLinear", .since = 10, .inputs = {2, 3}, .import = onnx_import_quantize},
    {0},
};

const onnx_op_table onnx_quantize_ops = {"", ops};
