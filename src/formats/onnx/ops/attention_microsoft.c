/* The attention operators of ONNX Runtime's com.microsoft domain. */
#include "formats/onnx/ops/attention.h"
#include "ops/index/gather.h"
#include "ops/index/scatter.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/nn/norm.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

static void refuse(onnx_node *n, bool used, const char *what) {
    if (used) {
        builder_fail(n->b, SPRAT_ERROR_UNSUPPORTED, "%s is not supported", what);
    }
}

static attention_attrs read_attrs(onnx_node *n, bool causal) {
    float scale = onnx_float(n, "scale", 0);
    return (attention_attrs){
        .scale = scale == 0 ? 1 : scale,
        .scale_by_depth = scale == 0,
        .left_window = WINDOW_OPEN,
        .right_window = causal ? 0 : WINDOW_OPEN,
        .empty_rows = EMPTY_ROWS_ZERO,
    };
}

/* Cuts the last axis into the parts for Q, K and V. */
static void cut_in_three(builder *b, value *x, value *q_width, value *k_width, value *parts[3]) {
    value *bounds[] = {emit_i64s(b, I64S(0)), q_width, emit_binary(b, BINARY_ADD, q_width, k_width),
                       emit_i64s(b, I64S(INT64_MAX))};
    for (int i = 0; i < 3; i++) {
        parts[i] = emit_slice_between(b, x, -1, bounds[i], bounds[i + 1]);
    }
}

/* ---- Attention and MultiHeadAttention ---- */

/* A list with each item's end, and then perhaps each item's start. */
static value *visible_between(builder *b, value *bounds, value *k) {
    value *batch = emit_size_of_axis(b, k, 0), *count = emit_size_of_axis(b, bounds, 0);
    value *both = emit_binary(b, BINARY_ADD, batch, batch);
    value *valid = emit_binary(b, BINARY_OR, emit_binary(b, BINARY_EQUAL, count, batch),
                               emit_binary(b, BINARY_EQUAL, count, both));
    bounds = emit_check(b, emit_cast(b, bounds, SPRAT_I64), valid,
                        "a mask with one axis must hold one or two numbers for each item");
    bounds = emit_concat(b, 0, INPUTS(bounds, emit_expand(b, emit_i64(b, 0), batch)));
    value *ends = emit_slice_between(b, bounds, 0, emit_i64s(b, I64S(0)), batch);
    value *starts = emit_slice_between(b, bounds, 0, batch, both), *keys = emit_positions(b, k, 2);
    return emit_binary(b, BINARY_AND,
                       emit_binary(b, BINARY_LESS, keys, emit_unsqueeze(b, ends, -1)),
                       emit_binary(b, BINARY_GREATER_EQUAL, keys, emit_unsqueeze(b, starts, -1)));
}

/* Turns any form of the padding mask into one that is added to the scores. */
static value *padding_mask(builder *b, value *mask, value *k, float filter) {
    int rank = mask->fact.rank;
    if (rank < 1 || rank > 3) {
        return builder_fail(b, SPRAT_ERROR_UNSUPPORTED,
                            "the mask must have a known rank of 1, 2 or 3");
    }
    value *visible =
        rank == 1 ? visible_between(b, mask, k) : emit_binary_scalar(b, BINARY_GREATER, mask, 0);
    visible = emit_unsqueeze(b, rank < 3 ? emit_unsqueeze(b, visible, 1) : visible, 1);
    return emit_where(b, visible, emit_f32(b, 0), emit_f32(b, filter));
}

/* Adds the masks and the place of the queries, after any past keys were put in front. */
static attention_attrs add_masks(onnx_node *n, value *in[ATTENTION_INPUTS], value *mask,
                                 value *bias) {
    builder *b = n->b;
    attention_attrs attrs = read_attrs(n, onnx_flag(n, "unidirectional", false));
    float filter = onnx_float(n, "mask_filter_value", -10000);
    mask = mask ? padding_mask(b, mask, in[ATTENTION_K], filter) : NULL;
    in[ATTENTION_MASK] = mask && bias ? emit_binary(b, BINARY_ADD, mask, bias) : mask ? mask : bias;
    if (attrs.right_window == 0) {
        in[ATTENTION_OFFSETS] = emit_binary(b, BINARY_SUB, emit_size_of_axis(b, in[ATTENTION_K], 2),
                                            emit_size_of_axis(b, in[ATTENTION_Q], 2));
    }
    return attrs;
}

void onnx_packed_attention(onnx_node *n, value *projection, value *mask_index, value *past,
                           value *attention_bias) {
    builder *b = n->b;
    refuse(n, onnx_flag(n, "do_rotary", false), "'do_rotary'");
    refuse(n, onnx_flag(n, "past_present_share_buffer", false), "'past_present_share_buffer'");
    onnx_accept(n, "rotary_embedding_dim");
    const int64_t *sizes = NULL;
    size_t size_count = onnx_ints(n, "qkv_hidden_sizes", &sizes);
    if (size_count != 0 &&
        (size_count != 3 || sizes[0] != sizes[1] || sizes[0] < 1 || sizes[0] > MAX_ELEMENTS)) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "'qkv_hidden_sizes' must be three sizes, the first two equal");
        return;
    }
    value *width = size_count
                       ? emit_i64s(b, sizes, 1)
                       : emit_binary_scalar(b, BINARY_DIV, emit_size_of_axis(b, projection, -1), 3);
    value *in[ATTENTION_INPUTS] = {0};
    cut_in_three(b, projection, width, width, in);
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
        in[i] = emit_split_heads(b, in[i], onnx_heads(n, "num_heads"));
        if (past && i != ATTENTION_Q) {
            value *earlier = emit_squeeze(b, emit_slice(b, past, 0, i - ATTENTION_K, i), 0);
            in[i] = emit_concat(b, 2, INPUTS(earlier, in[i]));
        }
    }
    attention_attrs attrs = add_masks(n, in, mask_index, attention_bias);
    n->out[0] = emit_join_heads(b, emit(b, &op_attention, &attrs, in, ATTENTION_INPUTS));
    if (onnx_wants(n, 1)) {
        n->out[1] = emit_concat(
            b, 0,
            INPUTS(emit_unsqueeze(b, in[ATTENTION_K], 0), emit_unsqueeze(b, in[ATTENTION_V], 0)));
    }
}

static void import_attention(onnx_node *n) {
    refuse(n, n->in[6], "past_sequence_length");
    value *projection = emit_matmul(n->b, n->in[0], n->in[1]);
    projection = n->in[2] ? emit_binary(n->b, BINARY_ADD, projection, n->in[2]) : projection;
    onnx_packed_attention(n, projection, n->in[3], n->in[4], n->in[5]);
}

enum {
    MHA_BIAS = 3,
    MHA_MASK,
    MHA_ATTENTION_BIAS,
    MHA_PAST_KEY,
    MHA_PAST_VALUE,
    MHA_PAST_LENGTH,
    MHA_INDIRECTION
};

/* Part `index` of [batch, length, heads, parts, depth], with its heads joined. */
static value *unpacked(builder *b, value *packed, int index) {
    value *part = emit_squeeze(b, emit_slice(b, packed, 3, index, index + 1), 3);
    return emit_join_heads(b, emit_transpose(b, part, ORDER(0, 2, 1, 3)));
}

static void read_multi_head_operands(onnx_node *n, value *in[ATTENTION_INPUTS]) {
    builder *b = n->b;
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
        in[i] = !n->in[1]            ? unpacked(b, n->in[0], i)
                : !n->in[2] && i > 0 ? unpacked(b, n->in[1], i - 1)
                                     : n->in[i];
    }
    value *biases[3] = {0};
    if (n->in[MHA_BIAS]) {
        value *width = emit_size_of_axis(b, in[ATTENTION_Q], -1);
        cut_in_three(b, n->in[MHA_BIAS], width, width, biases);
    }
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
        /* Keys and values with their heads apart come from a cache, and have their bias already. */
        if (i == ATTENTION_Q || in[i]->fact.rank != 4) {
            in[i] = biases[i] ? emit_binary(b, BINARY_ADD, in[i], biases[i]) : in[i];
            in[i] = emit_split_heads(b, in[i], onnx_heads(n, "num_heads"));
        }
    }
}

static void import_multi_head(onnx_node *n) {
    builder *b = n->b;
    refuse(n, n->in[MHA_PAST_LENGTH] || n->in[MHA_INDIRECTION], "sharing the past's buffer");
    value *in[ATTENTION_INPUTS] = {0};
    read_multi_head_operands(n, in);
    for (int i = ATTENTION_K; i <= ATTENTION_V; i++) {
        value *past = n->in[MHA_PAST_KEY + i - ATTENTION_K];
        n->out[i] = in[i] = past ? emit_concat(b, 2, INPUTS(past, in[i])) : in[i];
    }
    attention_attrs attrs = add_masks(n, in, n->in[MHA_MASK], n->in[MHA_ATTENTION_BIAS]);
    n->out[0] = emit_join_heads(b, emit(b, &op_attention, &attrs, in, ATTENTION_INPUTS));
    if (onnx_wants(n, 3)) {
        n->out[3] = emit_attention_stage(b, &attrs, in, STAGE_MASKED);
    }
}

/* ---- Rotation ---- */

/* `positions` is [batch or 1, length]. */
static value *rotated(builder *b, value *x, value *positions, value *const tables[2], int64_t width,
                      bool interleaved) {
    dim half = fact_dim(&tables[0]->fact, -1);
    if (width == 0 && dim_is_fixed(half) && !dim_is(fact_dim(&x->fact, -1), 2 * half.value)) {
        width = 2 * half.value;
    }
    value *rows[2];
    for (int i = 0; i < 2; i++) {
        rows[i] = emit_gather(b, tables[i], positions, 0);
        rows[i] = width ? emit_slice(b, rows[i], -1, 0, width / 2) : rows[i];
    }
    return emit_rotary_heads(b, x, rows[0], rows[1], width, interleaved);
}

/* A gather would count these from the end. */
static value *checked_positions(builder *b, value *positions) {
    return emit_check(b, positions, emit_binary_scalar(b, BINARY_GREATER_EQUAL, positions, 0),
                      "'position_ids' holds a negative position");
}

static void import_rotary(onnx_node *n) {
    builder *b = n->b;
    refuse(n, onnx_float(n, "scale", 1) != 1, "a 'scale' other than 1");
    onnx_accept(n, "is_packed_batching"); /* it only lifts a check on the length */
    value *x = n->in[0], *positions = n->in[1];
    bool joined = x->fact.rank != 4;
    if (joined && onnx_int(n, "num_heads", 0) != 0) {
        x = emit_split_heads(b, x, onnx_heads(n, "num_heads"));
    } else if (joined) {
        value *depth = emit_binary_scalar(b, BINARY_MUL, emit_size_of_axis(b, n->in[2], 1), 2);
        value *heads = emit_binary(b, BINARY_DIV, emit_size_of_axis(b, x, 2), depth);
        x = emit_reshape(b, x,
                         emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, 2), heads, depth)));
        x = emit_transpose(b, x, ORDER(0, 2, 1, 3));
    }
    onnx_accept(n, "num_heads");
    if (positions->fact.rank == 0 || positions->fact.rank == 1) {
        value *first = emit_reshape_to(b, positions, I64S(1, 1));
        positions = emit_binary(b, BINARY_ADD, first, emit_positions(b, x, 2));
    } else if (positions->fact.rank == RANK_UNKNOWN) {
        value *is_offset =
            emit_binary_scalar(b, BINARY_LESS, emit_shape(b, emit_shape(b, positions)), 2);
        value *steps = emit_where(b, is_offset, emit_positions(b, x, 2), emit_i64(b, 0));
        positions = emit_binary(b, BINARY_ADD, positions, emit_unsqueeze(b, steps, 0));
    }
    value *y = rotated(b, x, checked_positions(b, positions), n->in + 2,
                       onnx_int(n, "rotary_embedding_dim", 0), onnx_flag(n, "interleaved", false));
    n->out[0] = joined ? emit_join_heads(b, y) : y;
}

/* ---- GroupQueryAttention ---- */

enum {
    GQA_PAST_KEY = 3,
    GQA_PAST_VALUE,
    GQA_LAST_KEYS,
    GQA_TOTAL,
    GQA_COSINES,
    GQA_SINES,
    GQA_POSITIONS,
    GQA_BIAS,
    GQA_SINKS,
    GQA_KEY_SCALE,
    GQA_VALUE_SCALE,
    GQA_QUERY_NORM,
    GQA_KEY_NORM,
    GQA_QUERY_LENGTHS,
    GQA_INPUTS,
};

static void read_grouped_operands(onnx_node *n, value *in[ATTENTION_INPUTS]) {
    builder *b = n->b;
    int64_t heads = onnx_heads(n, "num_heads"), shared = onnx_heads(n, "kv_num_heads");
    if (n->in[1] && n->in[2]) {
        for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
            in[i] = emit_split_heads(b, n->in[i], i == ATTENTION_Q ? heads : shared);
        }
    } else {
        value *all = emit_split_heads(b, n->in[0], heads + 2 * shared);
        in[ATTENTION_Q] = emit_slice(b, all, 1, 0, heads);
        in[ATTENTION_K] = emit_slice(b, all, 1, heads, heads + shared);
        in[ATTENTION_V] = emit_slice(b, all, 1, heads + shared, INT64_MAX);
    }
    float epsilon = onnx_float(n, "qk_norm_epsilon", 1e-6F);
    for (int i = ATTENTION_Q; i <= ATTENTION_K; i++) {
        layer_norm_attrs norm = {
            .axis = -1,
            .epsilon = onnx_float(n, i ? "k_norm_epsilon" : "q_norm_epsilon", epsilon),
            .rms = true};
        in[i] = n->in[GQA_QUERY_NORM + i]
                    ? emit_layer_norm(b, in[i], n->in[GQA_QUERY_NORM + i], NULL, norm)
                    : in[i];
    }
}

/* The cache, grown to `total` if it is shorter, with the new rows at `places`, [batch, length]. */
static value *updated_cache(builder *b, value *past, value *fresh, value *places, value *total) {
    past = past ? past : emit_slice(b, fresh, 2, 0, 0);
    value *missing = emit_binary(b, BINARY_SUB, total, emit_size_of_axis(b, past, 2));
    value *pads = emit_concat(
        b, 0, INPUTS(emit_i64s(b, I64S(0)), emit_binary_scalar(b, BINARY_MAX, missing, 0)));
    value *cache = emit_pad(b, PAD_CONSTANT, past, pads, NULL, emit_i64s(b, I64S(2)));
    places =
        emit_expand(b, emit_unsqueeze(b, emit_unsqueeze(b, places, 1), -1), emit_shape(b, fresh));
    return emit(b, &op_scatter_elements, &(scatter_attrs){SCATTER_ASSIGN, 2},
                INPUTS(cache, places, fresh));
}

/* A first prompt, which is as long as the total, counts on from the very first id in every item.
 * Later tokens take the ids in turn, however wide their rows are. */
static value *given_positions(builder *b, value *ids, value *q, value *total) {
    value *length = emit_size_of_axis(b, q, 2), *rows = emit_size_of_axis(b, ids, 0);
    ids = emit_slice_between(b, emit_reshape_to(b, ids, I64S(-1)), 0, emit_i64s(b, I64S(0)),
                             emit_binary(b, BINARY_MUL, rows, length));
    value *counted =
        emit_binary(b, BINARY_ADD, emit_slice(b, ids, 0, 0, 1), emit_positions(b, q, 2));
    value *own = emit_reshape(b, ids, emit_concat(b, 0, INPUTS(rows, length)));
    return checked_positions(
        b, emit_where(b, emit_binary(b, BINARY_EQUAL, length, total), counted, own));
}

static attention_attrs read_grouped_attrs(onnx_node *n) {
    static const char *const quantisations[] = {"NONE", "PER_TENSOR", "PER_CHANNEL", NULL};
    refuse(n,
           onnx_choice(n, "k_quant_type", quantisations, 0) ||
               onnx_choice(n, "v_quant_type", quantisations, 0) || n->in[GQA_KEY_SCALE] ||
               n->in[GQA_VALUE_SCALE],
           "a quantised cache");
    onnx_accept(n, "kv_cache_bit_width");
    refuse(n, onnx_flag(n, "sliding_window_cache", false), "'sliding_window_cache'");
    refuse(n, n->in[GQA_QUERY_LENGTHS], "query_seqlens");
    refuse(n, onnx_int(n, "qk_output", 0) != 0, "'qk_output'");
    attention_attrs attrs = read_attrs(n, onnx_flag(n, "causal", true));
    attrs.softcap = onnx_float(n, "softcap", 0);
    int64_t window = onnx_int(n, "local_window_size", -1); /* it counts the query's own key */
    refuse(n, window == 0 || window < -1, "a 'local_window_size' below 1, other than -1,");
    attrs.left_window = window > 0 ? window - 1 : WINDOW_OPEN;
    return attrs;
}

static void import_grouped(onnx_node *n) {
    builder *b = n->b;
    if (!n->in[GQA_LAST_KEYS] || !n->in[GQA_TOTAL]) {
        builder_fail(b, SPRAT_ERROR_MODEL, "it needs seqlens_k and total_sequence_length");
        return;
    }
    attention_attrs attrs = read_grouped_attrs(n);
    value *in[ATTENTION_INPUTS] = {0};
    read_grouped_operands(n, in);
    value *total = emit_reshape_to(b, emit_cast(b, n->in[GQA_TOTAL], SPRAT_I64), I64S(1));
    value *last_keys =
        emit_reshape_to(b, emit_cast(b, n->in[GQA_LAST_KEYS], SPRAT_I64), I64S(-1, 1));
    in[ATTENTION_LENGTHS] = emit_binary_scalar(b, BINARY_ADD, last_keys, 1);
    /* A first prompt is padded on the right, so it starts at 0 even where it is short. */
    value *earlier =
        emit_binary(b, BINARY_SUB, in[ATTENTION_LENGTHS], emit_size_of_axis(b, in[ATTENTION_Q], 2));
    in[ATTENTION_OFFSETS] = emit_binary_scalar(b, BINARY_MAX, earlier, 0);
    value *places =
        emit_binary(b, BINARY_ADD, in[ATTENTION_OFFSETS], emit_positions(b, in[ATTENTION_K], 2));
    bool rotates = onnx_flag(n, "do_rotary", false),
         interleaved = onnx_flag(n, "rotary_interleaved", false);
    if (rotates && !(n->in[GQA_COSINES] && n->in[GQA_SINES])) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'do_rotary' needs cos_cache and sin_cache");
        return;
    }
    value *ids = rotates ? n->in[GQA_POSITIONS] : NULL;
    value *positions =
        ids ? given_positions(b, emit_cast(b, ids, SPRAT_I64), in[ATTENTION_Q], total) : places;
    for (int i = ATTENTION_Q; i <= ATTENTION_K && rotates; i++) {
        in[i] = rotated(b, in[i], positions, n->in + GQA_COSINES, 0, interleaved);
    }
    for (int i = ATTENTION_K; i <= ATTENTION_V; i++) {
        n->out[i] = updated_cache(b, n->in[GQA_PAST_KEY + i - ATTENTION_K], in[i], places, total);
        in[i] = emit_slice_between(b, n->out[i], 2, emit_i64s(b, I64S(0)), total);
    }
    in[ATTENTION_MASK] = n->in[GQA_BIAS];
    bool smooth = onnx_int(n, "smooth_softmax", 0) == 1;
    in[ATTENTION_SINKS] = n->in[GQA_SINKS] || !smooth ? n->in[GQA_SINKS] : emit_f32(b, 0);
    n->out[0] = emit_join_heads(b, emit(b, &op_attention, &attrs, in, ATTENTION_INPUTS));
}

static const onnx_op ops[] = {
    {"Attention", .since = 1, .inputs = {2, 7}, .import = import_attention, .flags = ONNX_WIDEN},
    {"GroupQueryAttention", .since = 1, .inputs = {1, GQA_INPUTS}, .import = import_grouped,
     .flags = ONNX_WIDEN},
    {"MultiHeadAttention", .since = 1, .inputs = {1, MHA_INDIRECTION + 1},
     .import = import_multi_head, .flags = ONNX_WIDEN},
    {"RotaryEmbedding", .since = 1, .inputs = {4, 4}, .import = import_rotary, .flags = ONNX_WIDEN},
    {0},
};

const onnx_op_table onnx_microsoft_attention_ops = {"com.microsoft", ops};
