/* ONNX's Attention and RotaryEmbedding. */
#include "formats/onnx/ops/attention.h"

#include <math.h>

#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/rotary.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/shape.h"

int64_t onnx_heads(onnx_node *n, const char *name) {
    int64_t heads = onnx_require(n, name) ? onnx_int(n, name, 1) : 1;
    if (heads < 1 || heads > INT32_MAX) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "'%s' must be a positive number of heads", name);
        return 1;
    }
    return heads;
}

value *emit_split_heads(builder *b, value *x, int64_t heads) {
    value *depth = emit_binary_scalar(b, BINARY_DIV, emit_size_of_axis(b, x, -1), (double)heads);
    x = emit_reshape_last(b, x, emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(heads)), depth)));
    return emit_transpose(b, x, ORDER(0, 2, 1, 3));
}

value *emit_join_heads(builder *b, value *x) {
    x = emit_transpose(b, x, ORDER(0, 2, 1, 3));
    value *width =
        emit_binary(b, BINARY_MUL, emit_size_of_axis(b, x, 2), emit_size_of_axis(b, x, 3));
    return emit_reshape(b, x, emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, 2), width)));
}

value *emit_rotary_heads(builder *b, value *x, value *cosines, value *sines, int64_t width,
                         bool interleaved) {
    if (width < 0 || width % 2 != 0) {
        return builder_fail(b, SPRAT_ERROR_MODEL,
                            "the rotated size must be even, and not negative");
    }
    int pair_axis = interleaved ? -1 : -2;
    value *part = width ? emit_slice(b, x, -1, 0, width) : x;
    value *half = emit_size_of_axis(b, cosines, -1), *two = emit_i64s(b, I64S(2));
    value *fits = emit_binary(b, BINARY_EQUAL, emit_binary(b, BINARY_MUL, half, two),
                              emit_size_of_axis(b, part, -1));
    part = emit_check(b, part, fits, "the cosines' last axis must be half the rotated size");
    fits =
        emit_binary(b, BINARY_EQUAL, emit_size_of_axis(b, cosines, -2), emit_size_of_axis(b, x, 2));
    part = emit_check(b, part, fits, "there must be one position for each token");
    cosines = emit_unsqueeze(b, emit_unsqueeze(b, cosines, 1), pair_axis);
    sines = emit_unsqueeze(b, emit_unsqueeze(b, sines, 1), pair_axis);
    rotary_tables tables = {
        .cosines = cosines, .sines = {sines, sines}, .interleaved = interleaved};
    value *rotated = emit_rotary(b, part, &tables);
    return width ? emit_concat(b, -1, INPUTS(rotated, emit_slice(b, x, -1, width, INT64_MAX)))
                 : rotated;
}

/* Whether the heads have their own axis, or are joined in the last one. Only the rank can tell. */
typedef enum head_layout { HEADS_APART, HEADS_JOINED, HEADS_EITHER } head_layout;

static head_layout find_layout(onnx_node *n, const char *heads_attribute) {
    int rank = n->in[0]->fact.rank;
    if (rank == RANK_UNKNOWN) {
        return onnx_int(n, heads_attribute, 0) != 0 ? HEADS_EITHER : HEADS_APART;
    }
    if (rank != 3 && rank != 4) {
        builder_fail(n->b, SPRAT_ERROR_SHAPE, "the first input must have 3 or 4 axes, not %d",
                     rank);
    }
    return rank == 3 ? HEADS_JOINED : HEADS_APART;
}

/* The size of the axis of the heads, or 1 if x lacks it. */
static value *heads_apart(builder *b, value *x) {
    value *size = emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, 1, -2), NULL, false);
    return emit_unsqueeze(b, size, 0);
}

static value *reshape_to_rank(builder *b, value *x, value *shape, int rank) {
    return emit_reshape(b, x, emit_reshape_to(b, shape, I64S(rank)));
}

/* Both layouts are [batch, heads apart, length, heads joined, depth], with one of the two at 1. */
static value *split_either(builder *b, value *x, int64_t count) {
    value *batch = emit_size_of_axis(b, x, 0), *length = emit_size_of_axis(b, x, -2);
    value *heads = emit_i64s(b, I64S(count)), *apart = heads_apart(b, x);
    value *joined = emit_binary(b, BINARY_DIV, heads, apart);
    value *depth = emit_binary(b, BINARY_DIV, emit_size_of_axis(b, x, -1), joined);
    x = reshape_to_rank(b, x, emit_concat(b, 0, INPUTS(batch, apart, length, joined, depth)), 5);
    x = emit_transpose(b, x, ORDER(0, 1, 3, 2, 4));
    return reshape_to_rank(b, x, emit_concat(b, 0, INPUTS(batch, heads, length, depth)), 4);
}

static value *join_like(builder *b, value *y, value *like) {
    value *apart = heads_apart(b, like);
    value *joined = emit_binary(b, BINARY_DIV, emit_size_of_axis(b, y, 1), apart);
    value *width = emit_binary(b, BINARY_MUL, joined, emit_size_of_axis(b, y, 3));
    y = emit_reshape(
        b, y,
        emit_concat(
            b, 0, INPUTS(emit_size_of_axis(b, y, 0), apart, joined, emit_shape_range(b, y, 2, 4))));
    y = emit_transpose(b, y, ORDER(0, 1, 3, 2, 4));
    return emit_reshape(b, y, emit_concat(b, 0, INPUTS(emit_shape_range(b, like, 0, -1), width)));
}

/* An input as [batch, heads, length, depth]. */
static value *with_heads(onnx_node *n, int input, head_layout layout, const char *heads_attribute) {
    if (layout == HEADS_APART) {
        onnx_accept(n, heads_attribute); /* the shape says it */
        return emit_transpose(n->b, n->in[input], ORDER(0, 1, 2, 3));
    }
    int64_t heads = onnx_heads(n, heads_attribute);
    return layout == HEADS_JOINED ? emit_split_heads(n->b, n->in[input], heads)
                                  : split_either(n->b, n->in[input], heads);
}

static value *in_first_layout(onnx_node *n, value *y, head_layout layout) {
    if (layout == HEADS_EITHER) {
        return join_like(n->b, y, n->in[0]);
    }
    return layout == HEADS_JOINED ? emit_join_heads(n->b, y) : y;
}

static void import_rotary(onnx_node *n) {
    builder *b = n->b;
    head_layout layout = find_layout(n, "num_heads");
    value *cosines = n->in[3] ? emit_gather(b, n->in[1], n->in[3], 0) : n->in[1];
    value *sines = n->in[3] ? emit_gather(b, n->in[2], n->in[3], 0) : n->in[2];
    value *y = emit_rotary_heads(b, with_heads(n, 0, layout, "num_heads"), cosines, sines,
                                 onnx_int(n, "rotary_embedding_dim", 0),
                                 onnx_flag(n, "interleaved", false));
    n->out[0] = in_first_layout(n, y, layout);
}

/* A mask that is shorter than the keys hides the rest. Before opset 24, one of length 1 broadcasts.
 */
static value *full_mask(onnx_node *n, value *mask, value *k) {
    builder *b = n->b;
    if (mask->fact.type != SPRAT_BOOL) {
        mask = emit_cast(b, mask, k->fact.type);
    }
    if (mask->fact.rank == 0 || dim_equal(fact_dim(&mask->fact, -1), fact_dim(&k->fact, 2))) {
        return mask;
    }
    value *length = emit_size_of_axis(b, mask, -1);
    value *missing = emit_binary(b, BINARY_SUB, emit_size_of_axis(b, k, 2), length);
    if (n->opset < 24) {
        missing =
            emit_where(b, emit_binary_scalar(b, BINARY_EQUAL, length, 1), emit_i64(b, 0), missing);
    }
    value *pads = emit_concat(
        b, 0, INPUTS(emit_i64s(b, I64S(0)), emit_binary_scalar(b, BINARY_MAX, missing, 0)));
    value *fill = mask->fact.type == SPRAT_BOOL ? NULL : emit_scalar(b, mask->fact.type, -INFINITY);
    return emit_pad(b, PAD_CONSTANT, mask, pads, fill, emit_i64s(b, I64S(-1)));
}

static attention_attrs read_attention_attrs(onnx_node *n) {
    attention_attrs attrs = {
        .scale_by_depth = !onnx_has(n, "scale"),
        .scale = onnx_float(n, "scale", 1),
        .softcap = onnx_float(n, "softcap", 0),
        .left_window = n->opset >= 25 ? onnx_int(n, "left_window_size", WINDOW_OPEN) : WINDOW_OPEN,
        .right_window =
            n->opset >= 25 ? onnx_int(n, "right_window_size", WINDOW_OPEN) : WINDOW_OPEN,
        .empty_rows = EMPTY_ROWS_ZERO,
    };
    if (attrs.left_window < WINDOW_OPEN || attrs.right_window < WINDOW_OPEN) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "a window size must be -1, or 0 or more");
    }
    if (onnx_flag(n, "is_causal", false)) {
        attrs.right_window = 0;
    }
    return attrs;
}

enum { IN_MASK = 3, IN_PAST_KEY, IN_PAST_VALUE, IN_LENGTHS };

static void place_queries(onnx_node *n, value *in[ATTENTION_INPUTS]) {
    builder *b = n->b;
    if (!n->in[IN_PAST_KEY] != !n->in[IN_PAST_VALUE] || (n->in[IN_PAST_KEY] && n->in[IN_LENGTHS])) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "past_key and past_value go together, and not with nonpad_kv_seqlen");
    } else if (n->in[IN_PAST_KEY]) {
        in[ATTENTION_OFFSETS] = emit_size_of_axis(b, n->in[IN_PAST_KEY], 2);
        in[ATTENTION_K] = emit_concat(b, 2, INPUTS(n->in[IN_PAST_KEY], in[ATTENTION_K]));
        in[ATTENTION_V] = emit_concat(b, 2, INPUTS(n->in[IN_PAST_VALUE], in[ATTENTION_V]));
    } else if (n->in[IN_LENGTHS]) {
        in[ATTENTION_LENGTHS] = emit_unsqueeze(b, n->in[IN_LENGTHS], -1);
        in[ATTENTION_OFFSETS] = emit_binary(b, BINARY_SUB, in[ATTENTION_LENGTHS],
                                            emit_size_of_axis(b, in[ATTENTION_Q], 2));
    }
}

static void import_attention(onnx_node *n) {
    builder *b = n->b;
    /* The values have a type of their own, and so has the mask. */
    dtype type = n->in[0]->fact.type, value_type = n->in[2]->fact.type;
    for (int i = 0; i < n->input_count; i++) {
        n->in[i] = emit_widen(b, n->in[i]);
    }
    attention_attrs attrs = read_attention_attrs(n);
    head_layout layout = find_layout(n, "q_num_heads");
    value *in[ATTENTION_INPUTS] = {with_heads(n, 0, layout, "q_num_heads"),
                                   with_heads(n, 1, layout, "kv_num_heads"),
                                   with_heads(n, 2, layout, "kv_num_heads")};
    place_queries(n, in);
    n->out[1] = emit_narrow(b, in[ATTENTION_K], type);
    n->out[2] = emit_narrow(b, in[ATTENTION_V], value_type);
    bool doubles = onnx_dtype(n, "softmax_precision", type) == SPRAT_F64 || type == SPRAT_F64;
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
        in[i] = emit_cast(b, in[i], doubles ? SPRAT_F64 : SPRAT_F32);
    }
    in[ATTENTION_MASK] = n->in[IN_MASK] ? full_mask(n, n->in[IN_MASK], in[ATTENTION_K]) : NULL;
    value *y = doubles ? emit_attention_stage(b, &attrs, in, STAGE_RESULT)
                       : emit(b, &op_attention, &attrs, in, ATTENTION_INPUTS);
    n->out[0] = emit_narrow(b, in_first_layout(n, y, layout), type);
    int64_t stage = onnx_int(n, "qk_matmul_output_mode", STAGE_SCORES);
    if (stage < STAGE_SCORES || stage > STAGE_WEIGHTS) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'qk_matmul_output_mode' must be from 0 to 3");
    } else if (onnx_wants(n, 3)) {
        n->out[3] =
            emit_narrow(b, emit_attention_stage(b, &attrs, in, (attention_stage)stage), type);
    }
}

static const onnx_op ops[] = {
    {"Attention", .since = 23, .inputs = {3, 6}, .import = import_attention},
    {"Attention", .since = 24, .inputs = {3, 7}, .import = import_attention},
    {"RotaryEmbedding", .since = 23, .inputs = {3, 4}, .import = import_rotary,
     .flags = ONNX_WIDEN},
    {0},
};

const onnx_op_table onnx_attention_ops = {"", ops};
