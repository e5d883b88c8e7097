/* Products of dequantised operands become integer products, and take in the work that follows. */
#include "cpu/fusion/int8.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

enum { SAFE_DEPTH = INT32_MAX / (UINT8_MAX * UINT8_MAX) }; /* no sum this long can wrap */

const op op_int8_product = {
    .name = "int8_product",
    .min_inputs = 2,
    .max_inputs = INTEGER_INPUTS,
    .outputs = 1,
    .attrs_size = sizeof(integer_form),
    .infer = integer_product_infer,
    .arrange = integer_product_arrange,
    .prepare = integer_product_prepare,
    .run = integer_product_run,
    .cost = integer_product_cost,
    .map_axis = integer_product_map_axis,
};

/* A node in the making. */
typedef struct fusion {
    integer_form form;
    value *in[INTEGER_INPUTS];
} fusion;

static value *emit_fusion(builder *b, const fusion *f) {
    return emit(b, &op_int8_product, &f->form, f->in, INTEGER_INPUTS);
}

static value *as_vector(builder *b, value *x) {
    return x->fact.rank == 0 || x->fact.rank == 1 ? x : emit_reshape_to(b, x, I64S(-1));
}

/* ---- Products of dequantised operands ---- */

const node *int8_decoder(const value *v) {
    const node *n = value_from(v, &op_dequantize);
    return n && dtype_is_int8(n->inputs[0]->fact.type) &&
                   fact_is_single(node_input_fact(n, QUANTIZE_SCALE))
               ? n
               : NULL;
}

bool is_int8_encoder(const node *n) {
    return dtype_is_int8(n->outputs[0]->fact.type) &&
           fact_is_single(node_input_fact(n, QUANTIZE_SCALE));
}

/* Weights may also have a scale for each position on `channel_axis`. */
static const node *weight_decoder(const value *v, int channel_axis) {
    const node *n = value_from(v, &op_dequantize);
    if (!n || int8_decoder(v) || !dtype_is_int8(n->inputs[0]->fact.type)) {
        return int8_decoder(v);
    }
    const quantize_attrs *attrs = n->attrs;
    int rank = v->fact.rank;
    bool by_channel = attrs->block == 0 && rank >= 2 &&
                      axis_from_front(attrs->axis, rank) == axis_from_front(channel_axis, rank);
    return by_channel ? n : NULL;
}

static bool start_fusion(builder *b, const node *n, int channel_axis, dim depth, fusion *f) {
    const node *x = int8_decoder(n->inputs[0]), *w = weight_decoder(n->inputs[1], channel_axis);
    if (!x || !w || dim_less(dim_of(SAFE_DEPTH), depth)) {
        return false;
    }
    value *scale = emit_binary(b, BINARY_MUL, as_vector(b, x->inputs[QUANTIZE_SCALE]),
                               as_vector(b, w->inputs[QUANTIZE_SCALE]));
    *f = (fusion){.form.to = SPRAT_F32,
                  .in = {x->inputs[0], w->inputs[0], x->inputs[QUANTIZE_ZERO],
                         w->inputs[QUANTIZE_ZERO], scale}};
    return true;
}

static value *swapped_if(builder *b, bool swaps, value *x) {
    return swaps ? emit_move_axis(b, x, -1, -2) : x;
}

static void select_matmul(builder *b, node *n) {
    const matmul_attrs *attrs = n->attrs;
    const fact *w = &n->inputs[1]->fact;
    fusion f;
    if (n->inputs[0]->fact.rank < 2 || w->rank < 2 ||
        !start_fusion(b, n, attrs->transpose_b ? -2 : -1, fact_dim(w, attrs->transpose_b ? -1 : -2),
                      &f)) {
        return;
    }
    f.in[INTEGER_X] = swapped_if(b, attrs->transpose_a, f.in[INTEGER_X]);
    f.in[INTEGER_WEIGHTS] = swapped_if(b, attrs->transpose_b, f.in[INTEGER_WEIGHTS]);
    builder_replace(b, n->outputs[0], swapped_if(b, attrs->transpose_result, emit_fusion(b, &f)));
}

static void select_conv(builder *b, node *n) {
    const fact *w = &n->inputs[1]->fact;
    fusion f;
    if (w->rank >= 2 && start_fusion(b, n, 0, fact_span(w, 1, w->rank), &f)) {
        f.form.convolves = true;
        f.form.conv = *(const conv_attrs *)n->attrs;
        f.in[INTEGER_BIAS] = n->inputs[2];
        builder_replace(b, n->outputs[0], emit_fusion(b, &f));
    }
}

/* ---- Epilogues ---- */

static fusion fusion_of(const node *product) {
    fusion f = {.form = integer_form_of(product)};
    for (int i = 0; i < product->input_count; i++) {
        f.in[i] = product->inputs[i];
    }
    return f;
}

/* Whether input `index` of n is a product in floats that only n reads. */
static bool follows_product(const node *n, int index, fusion *f) {
    const node *product = value_from(n->inputs[index], &op_int8_product);
    if (!product || value_sole_reader(n->inputs[index]) != n) {
        return false;
    }
    *f = fusion_of(product);
    return f->form.to == SPRAT_F32;
}

static void fuse_cast(builder *b, node *n) {
    const node *product = n->inputs[0]->producer;
    if (product && (product->op == &op_matmul_integer || product->op == &op_conv_integer) &&
        n->outputs[0]->fact.type == SPRAT_F32 && value_sole_reader(n->inputs[0]) == n) {
        fusion f = fusion_of(product);
        f.form.to = SPRAT_F32;
        builder_replace(b, n->outputs[0], emit_fusion(b, &f));
    }
}

/* Whether an operand broadcasts over the product `y` with at most a number for each channel. */
static bool is_by_channel(const fusion *f, const fact *y, const fact *operand) {
    if (y->rank == RANK_UNKNOWN || operand->rank == RANK_UNKNOWN || operand->rank > y->rank) {
        return false;
    }
    bool has_channels = f->in[INTEGER_WEIGHTS]->fact.rank >= 2;
    int channel_axis = f->form.convolves ? 1 - y->rank : -1;
    for (int axis = -operand->rank; axis < 0; axis++) {
        dim size = fact_dim(operand, axis);
        if (!dim_is(size, 1) &&
            !(has_channels && axis == channel_axis && dim_equal(size, fact_dim(y, axis)))) {
            return false;
        }
    }
    return true;
}

/* Multiplies, or adds to, an input that may be left out so far. */
static void combine_into(builder *b, binary_kind kind, value **input, value *operand) {
    operand = as_vector(b, operand);
    *input = *input ? emit_binary(b, kind, *input, operand) : operand;
}

static bool absorb_operand(builder *b, fusion *f, binary_kind kind, const fact *y, value *operand) {
    bool by_channel = is_by_channel(f, y, &operand->fact);
    if (f->form.activation.kind != UNARY_IDENTITY) {
        return false;
    }
    if (kind == BINARY_MUL && by_channel && !f->in[INTEGER_RESIDUAL]) {
        combine_into(b, kind, &f->in[INTEGER_SCALE], operand);
        if (f->in[INTEGER_BIAS]) {
            combine_into(b, kind, &f->in[INTEGER_BIAS], operand);
        }
        return true;
    }
    if (kind == BINARY_ADD && by_channel) {
        combine_into(b, kind, &f->in[INTEGER_BIAS], operand);
        return true;
    }
    if (kind == BINARY_ADD && !f->in[INTEGER_RESIDUAL] && fact_same_shape(y, &operand->fact)) {
        f->in[INTEGER_RESIDUAL] = operand;
        return true;
    }
    return false;
}

static void fuse_binary(builder *b, node *n) {
    binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
    for (int side = 0; side < 2; side++) {
        fusion f;
        if (follows_product(n, side, &f) &&
            absorb_operand(b, &f, kind, &n->inputs[side]->fact, n->inputs[1 - side])) {
            builder_replace(b, n->outputs[0], emit_fusion(b, &f));
            return;
        }
    }
}

static void fuse_unary(builder *b, node *n) {
    const unary_function *function = n->attrs;
    fusion f;
    if (function->kind < UNARY_NOT && follows_product(n, 0, &f) &&
        f.form.activation.kind == UNARY_IDENTITY) {
        f.form.activation = *function;
        builder_replace(b, n->outputs[0], emit_fusion(b, &f));
    }
}

static void fuse_quantize(builder *b, node *n) {
    fusion f;
    if (is_int8_encoder(n) && follows_product(n, 0, &f)) {
        f.form.to = n->outputs[0]->fact.type;
        f.in[INTEGER_OUT_SCALE] = n->inputs[QUANTIZE_SCALE];
        f.in[INTEGER_OUT_ZERO] = n->inputs[QUANTIZE_ZERO];
        builder_replace(b, n->outputs[0], emit_fusion(b, &f));
    }
}

bool takes_row_flags(const node *n) {
    bool is_product =
        n->op == &op_block_matmul || (n->op == &op_int8_product && !integer_form_of(n).convolves &&
                                      n->inputs[INTEGER_WEIGHTS]->fact.rank == 2);
    return is_product && n->outputs[0]->fact.type == SPRAT_F32 && !n->inputs[n->input_count - 1];
}

value *emit_with_row_flags(builder *b, const node *n, value *flags) {
    value *inputs[INTEGER_INPUTS];
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = n->inputs[i];
    }
    inputs[n->input_count - 1] = emit_expand(b, flags, emit_shape_range(b, n->inputs[0], 0, -1));
    return emit(b, n->op, n->attrs, inputs, n->input_count);
}

const rewrite int8_product_rewrites[] = {
    {&op_matmul, select_matmul},
    {&op_conv, select_conv},
    {&op_cast, fuse_cast},
    {&op_binary, fuse_binary},
    {&op_unary, fuse_unary},
    {&op_quantize, fuse_quantize},
    {0},
};
