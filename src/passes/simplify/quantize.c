/* Keeping tensors quantised for as long as possible: codes are a quarter of the size, and lowering
 * looks for them right in front of products. */
#include "ops/quant/quantize.h"

#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/nn/pool.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/pack.h"
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

enum { MOST_INPUTS = 5 }; /* of the operators that only move elements */

/* The scale of a conversion, if it is one constant that loses nothing on the way there and back. */
static bool has_plain_scale(const node *conversion, double *scale) {
    return fact_scalar(node_input_fact(conversion, QUANTIZE_SCALE), scale) && *scale > 1e-30 &&
           *scale < 1e30;
}

static bool has_known_zero(const node *conversion, double *zero) {
    *zero = 0;
    return !conversion->inputs[QUANTIZE_ZERO] ||
           fact_scalar(node_input_fact(conversion, QUANTIZE_ZERO), zero);
}

static void cancel_round_trip(builder *b, node *n) {
    const node *decoder = value_from(n->inputs[0], &op_dequantize);
    dtype type = n->outputs[0]->fact.type;
    double scale, zero, first_scale, first_zero;
    if (decoder && dtype_is_int8(type) && decoder->inputs[0]->fact.type == type &&
        has_plain_scale(n, &scale) && has_plain_scale(decoder, &first_scale) &&
        has_known_zero(n, &zero) && has_known_zero(decoder, &first_zero) && scale == first_scale &&
        zero == first_zero) {
        builder_replace(b, n->outputs[0], decoder->inputs[0]);
    }
}

/* The node that decodes n's first input, if nothing is decoded twice when it moves behind n. */
static const node *movable_decoder(const node *n) {
    const node *decoder = value_from(n->inputs[0], &op_dequantize);
    return decoder && (value_sole_reader(n->inputs[0]) == n || decoder->inputs[0]->constant)
               ? decoder
               : NULL;
}

static void decode_after(builder *b, node *n, const node *decoder, const quantize_attrs *attrs) {
    value *inputs[MOST_INPUTS] = {decoder->inputs[0]}, *moved;
    for (int i = 1; i < n->input_count; i++) {
        inputs[i] = n->inputs[i];
    }
    emit_like(b, n, inputs, &moved);
    builder_replace(
        b, n->outputs[0],
        emit(b, &op_dequantize, attrs,
             INPUTS(moved, decoder->inputs[QUANTIZE_SCALE], decoder->inputs[QUANTIZE_ZERO])));
}

static void move_codes(builder *b, node *n) {
    const node *decoder = movable_decoder(n);
    if (decoder && fact_is_single(node_input_fact(decoder, QUANTIZE_SCALE))) {
        decode_after(b, n, decoder, decoder->attrs);
    }
}

/* A scale for each channel follows its axis. */
static void transpose_codes(builder *b, node *n) {
    const node *decoder = movable_decoder(n);
    int rank = n->inputs[0]->fact.rank;
    if (!decoder || fact_is_single(node_input_fact(decoder, QUANTIZE_SCALE))) {
        move_codes(b, n);
        return;
    }
    quantize_attrs attrs = *(const quantize_attrs *)decoder->attrs;
    if (attrs.block == 0 && rank > 0 && attrs.axis >= -rank && attrs.axis < rank) {
        attrs.axis = node_map_axis(n, 0, axis_from_front(attrs.axis, rank), 0);
        if (attrs.axis != AXIS_NONE) {
            decode_after(b, n, decoder, &attrs);
        }
    }
}

static void pool_codes(builder *b, node *n) {
    const node *decoder = movable_decoder(n);
    double scale;
    if (decoder && ((const pool_attrs *)n->attrs)->kind == POOL_MAX &&
        dtype_is_int8(decoder->inputs[0]->fact.type) && has_plain_scale(decoder, &scale)) {
        decode_after(b, n, decoder, decoder->attrs);
    }
}

static value *by_columns(builder *b, value *matrix, bool transposed) {
    return transposed ? matrix : emit_transpose(b, matrix, ORDER(1, 0));
}

/* Codes as uint8, with a signed type's lowest at 0. */
static value *as_unsigned(builder *b, value *codes) {
    dtype type = codes->fact.type;
    value *bytes =
        emit_cast(b, dtype_is_signed(type) ? emit_cast(b, codes, SPRAT_I8) : codes, SPRAT_U8);
    return dtype_is_signed(type)
               ? emit_binary_scalar(b, BINARY_ADD, bytes, 1 << (dtype_bits(type) - 1))
               : bytes;
}

/* Weights with a scale for each block of their depth stay packed. */
static void multiply_blocks(builder *b, node *n) {
    const matmul_attrs *product = n->attrs;
    const node *decoder = value_from(n->inputs[1], &op_dequantize);
    if (!decoder || product->transpose_a || product->transpose_result ||
        !decoder->inputs[0]->constant || n->inputs[1]->fact.rank != 2 ||
        fact_is_single(node_input_fact(decoder, QUANTIZE_SCALE))) {
        return;
    }
    const quantize_attrs *coding = decoder->attrs;
    value *codes = decoder->inputs[0], *scales = decoder->inputs[QUANTIZE_SCALE];
    value *zeros = decoder->inputs[QUANTIZE_ZERO];
    bool transposed = product->transpose_b;
    block_matmul_attrs attrs = {.depth = codes->constant->shape[transposed],
                                .columns = codes->constant->shape[!transposed],
                                .block = coding->block,
                                .bits = dtype_bits(codes->fact.type)};
    if (!block_matmul_takes(attrs.bits, attrs.block) || attrs.depth == 0 ||
        attrs.depth % attrs.block != 0 || axis_from_front(coding->axis, 2) != transposed ||
        !scales->constant || (zeros && (!zeros->constant || zeros->fact.rank != 2))) {
        return;
    }
    if (!zeros && !dtype_is_signed(codes->fact.type)) {
        zeros = emit_expand(b, emit_scalar(b, SPRAT_U8, 0), emit_shape(b, scales));
    }
    pack_attrs packing_attrs = {
        .radix = (int64_t)1 << attrs.bits, .group_size = 1, .word = SPRAT_U8};
    codes =
        emit(b, &op_pack, &packing_attrs, INPUTS(as_unsigned(b, by_columns(b, codes, transposed))));
    zeros = zeros ? as_unsigned(b, by_columns(b, zeros, transposed)) : NULL;
    builder_replace(b, n->outputs[0],
                    emit(b, &op_block_matmul, &attrs,
                         INPUTS(n->inputs[0], codes, by_columns(b, scales, transposed), zeros)));
}

const rewrite quantize_rewrites[] = {
    {&op_matmul, multiply_blocks}, {&op_quantize, cancel_round_trip},
    {&op_gather, move_codes},      {&op_reshape, move_codes},
    {&op_slice, move_codes},       {&op_squeeze, move_codes},
    {&op_unsqueeze, move_codes},   {&op_transpose, transpose_codes},
    {&op_pool, pool_codes},        {0},
};
