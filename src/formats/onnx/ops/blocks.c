/* Blocks of language models that are composed from core operators. */
#include <inttypes.h>

#include "formats/onnx/body.h"
#include "formats/onnx/ops/attention.h"
#include "ops/control/control.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "ops/shape/check.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

enum { STANDARD, MICROSOFT }; /* variants, by domain */

/* `shape` is a vector. */
static value *require_shape(builder *b, value *x, value *shape, const char *message) {
    value *ranks =
        emit_binary(b, BINARY_EQUAL, emit_shape(b, emit_shape(b, x)), emit_shape(b, shape));
    x = emit_check(b, x, ranks, message);
    return emit_check(b, x, emit_binary(b, BINARY_EQUAL, emit_shape(b, x), shape), message);
}

static value *gated(onnx_node *n, value *gate) {
    builder *b = n->b;
    value *linear =
        require_shape(b, n->in[1], emit_shape(b, n->in[0]), "its inputs must have the same shape");
    return emit_binary(b, BINARY_MUL, gate, linear);
}

static void import_swiglu(onnx_node *n) {
    float alpha = onnx_float(n, "alpha", 1);
    n->out[0] = gated(n, emit_unary_with(n->b, UNARY_SWISH, n->in[0], alpha, 0));
}

static void import_geglu(onnx_node *n) {
    static const char *const forms[] = {"none", "tanh", NULL};
    unary_kind kind = onnx_choice(n, "approximate", forms, 0) ? UNARY_GELU_TANH : UNARY_GELU;
    n->out[0] = gated(n, emit_unary(n->b, kind, n->in[0]));
}

/* A token at a time, so that only its own groups' weights are ever gathered. */
static void import_grouped_matmul(onnx_node *n) {
    builder *b = n->b;
    matmul_attrs attrs = {.transpose_b = onnx_flag(n, "transB", false)};
    value *groups = n->in[2];
    value *scanned[] = {n->in[0], groups};
    fact rows[] = {fact_of_row(&scanned[0]->fact), fact_of_row(&groups->fact)};
    capture_list captures = {0};
    level body;
    value **in = body_open(n, &body, onnx_level(n), &captures, rows, 2);
    if (!in) {
        return;
    }
    value *weights = emit_gather(&body.b, body_capture(&body, n->in[1]), in[1], 0);
    value *y =
        emit(&body.b, &op_matmul, &attrs, INPUTS(emit_unsqueeze(&body.b, in[0], 0), weights));
    node_spec spec = {.op = &op_scan,
                      .attrs = &(scan_attrs){0},
                      .inputs = scanned,
                      .input_count = 2,
                      .output_count = 1,
                      .bodies = {body_close(&body, &y, 1)}};
    emit_with_bodies(n, onnx_level(n), spec, &captures, &y);
    value *width = emit_size_of_axis(b, n->in[1], attrs.transpose_b ? 1 : 2);
    y = emit_reshape(b, y, emit_concat(b, 0, INPUTS(emit_shape(b, groups), width)));
    n->out[0] = n->in[3] ? emit_binary(b, BINARY_ADD, y, emit_gather(b, n->in[3], groups, 0)) : y;
}

/* A convolution's groups are an attribute, so this serves where the channels are not known yet. */
static value *sum_windows(onnx_node *n, value *padded, int64_t dilation) {
    builder *b = n->b;
    value *taps = emit_binary(b, BINARY_MUL, emit_positions(b, n->in[1], 2), emit_i64(b, dilation));
    value *places =
        emit_binary(b, BINARY_ADD, emit_unsqueeze(b, emit_positions(b, n->in[0], 2), 1), taps);
    value *shape = emit_concat(
        b, 0, INPUTS(emit_size_of_axis(b, padded, 1), emit_i64s(b, I64S(1)), emit_shape(b, taps)));
    value *weights = require_shape(b, n->in[1], shape, "the weights must be [channels, 1, taps]");
    value *terms = emit_binary(b, BINARY_MUL, emit_gather(b, padded, places, 2), weights);
    value *y = emit_reduce(b, REDUCE_SUM, terms, emit_i64s(b, I64S(-1)), false);
    return n->in[2] ? emit_binary(b, BINARY_ADD, y, emit_unsqueeze(b, n->in[2], 1)) : y;
}

static void import_causal_conv(onnx_node *n) {
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    builder *b = n->b;
    value *x = n->in[0];
    value *weights = n->in[1];
    int64_t dilation = onnx_int(n, "dilation", 1);
    dim channels = fact_dim(&weights->fact, 0);
    channels = dim_is_fixed(channels) ? channels : fact_dim(&x->fact, 1);
    if (dilation < 1 || dilation > WINDOW_LIMIT) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'dilation' is %" PRId64 ", which is out of range",
                     dilation);
    }

    value *taps = emit_binary_scalar(b, BINARY_SUB, emit_size_of_axis(b, weights, 2), 1);
    value *history = emit_binary_scalar(b, BINARY_MUL, taps, (double)dilation);
    value *state_shape = emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, 2), history));
    value *past = n->in[3] ? require_shape(b, n->in[3], state_shape,
                                           "'past_state' must be [batch, channels, history]")
                           : emit_expand(b, emit_scalar(b, x->fact.type, 0), state_shape);
    value *padded = emit_concat(b, 2, INPUTS(past, x));
    value *length = emit_size_of_axis(b, x, 2);
    n->out[1] = emit_slice_between(b, padded, 2, length, emit_i64s(b, I64S(INT64_MAX)));

    /* One output too many keeps the window inside when there are no new samples. */
    conv_attrs attrs = {{.rank = 1, .dilation = {dilation}, .pad_after = {1}}, channels.value};
    value *y = dim_is_fixed(channels) ? emit(b, &op_conv, &attrs, INPUTS(padded, weights, n->in[2]))
                                      : sum_windows(n, padded, dilation);
    if (onnx_choice(n, "activation", activations, 0)) {
        y = emit_unary_with(b, UNARY_SWISH, y, 1, 0);
    }
    n->out[0] = emit_slice_between(b, y, 2, emit_i64s(b, I64S(0)), length);
}

/* `scale`, or if that is 0, one over the root of `width`, which has shape [1]. */
static value *apply_scale(builder *b, value *x, float scale, value *width) {
    if (scale != 0) {
        return emit_binary_scalar(b, BINARY_MUL, x, scale);
    }
    value *root = emit_unary(b, UNARY_SQRT, emit_cast(b, width, x->fact.type));
    return emit_binary(b, BINARY_DIV, x, root);
}

/* Repeats each position of `axis`, up to `heads` of them. */
static value *share_heads(builder *b, value *x, int axis, value *heads) {
    value *own = emit_size_of_axis(b, x, axis);
    if (dim_equal(fact_item(&own->fact, 0), fact_item(&heads->fact, 0))) {
        return x;
    }
    value *before = emit_shape_range(b, x, 0, axis);
    value *after = emit_shape_range(b, x, axis + 1, INT64_MAX);
    value *times = emit_binary(b, BINARY_DIV, heads, own);
    x = emit_expand(b, emit_unsqueeze(b, x, axis + 1),
                    emit_concat(b, 0, INPUTS(before, own, times, after)));
    return emit_reshape(b, x, emit_concat(b, 0, INPUTS(before, heads, after)));
}

static value *widened(builder *b, value *x) {
    return x && x->fact.type != SPRAT_F64 ? emit_cast(b, x, SPRAT_F32) : x;
}

/* Passes x through the graph attribute of that name, if there is one, in the given type. */
static value *modified(onnx_node *n, const char *name, value *x, dtype type) {
    if (!onnx_has(n, name)) {
        return x;
    }
    value **out = body_import(n, onnx_level(n), name, INPUTS(emit_cast(n->b, x, type)), 1);
    return out ? emit_cast(n->b, out[0], x->fact.type) : x;
}

static void import_flex_attention(onnx_node *n) {
    builder *b = n->b;
    value *query = widened(b, n->in[0]);
    dtype precision = onnx_dtype(n, "softmax_precision", query->fact.type);
    value *heads = emit_size_of_axis(b, query, 1);
    value *keys = share_heads(b, widened(b, n->in[1]), 1, heads);
    value *scores = emit(b, &op_matmul, &(matmul_attrs){.transpose_b = true}, INPUTS(query, keys));
    scores = onnx_has(n, "scale")
                 ? emit_binary_scalar(b, BINARY_MUL, scores, onnx_float(n, "scale", 1))
                 : apply_scale(b, scores, 0, emit_size_of_axis(b, query, 3));
    if (precision == SPRAT_F64) {
        scores = emit_cast(b, scores, SPRAT_F64);
    }
    value *weights = emit_softmax(b, modified(n, "score_mod", scores, precision), -1);
    weights = modified(n, "prob_mod", weights, precision);
    value *values = share_heads(b, emit_cast(b, n->in[2], weights->fact.type), 1, heads);
    n->out[0] = emit_cast(b, emit_matmul(b, weights, values), n->in[0]->fact.type);
}

/* ---- LinearAttention ---- */

enum { STATE, QUERY, KEY, VALUE, FIRST_GATE, MOST_STEP_INPUTS = FIRST_GATE + 2 };

/* From [batch, time, heads * rows * width] to [time, batch, heads, rows, width]. */
static value *split_by_time(builder *b, value *x, value *heads, int64_t rows, value *width) {
    value *shape = emit_concat(
        b, 0, INPUTS(emit_shape_range(b, x, 0, 2), heads, emit_i64s(b, &rows, 1), width));
    return emit_transpose(b, emit_reshape(b, widened(b, x), shape), ORDER(1, 0, 2, 3, 4));
}

static value *by_time(builder *b, value *x, int64_t heads, int64_t rows) {
    value *size = emit_size_of_axis(b, x, 2);
    value *width = emit_binary_scalar(b, BINARY_DIV, size, (double)(heads * rows));
    return split_by_time(b, x, emit_i64s(b, &heads, 1), rows, width);
}

static value *as_columns(builder *b, value *rows) {
    return emit_move_axis(b, rows, -1, -2);
}

/* One token. The state is [batch, heads, key width, value width], and the rest are rows. */
static void linear_attention_step(builder *b, value *const *in, bool decays, bool corrects,
                                  value **out) {
    value *state = in[STATE];
    value *update = in[VALUE];
    value *const *gate = in + FIRST_GATE;
    if (decays) {
        state = emit_binary(b, BINARY_MUL, state, as_columns(b, *gate++));
    }
    if (corrects) {
        update = emit_binary(b, BINARY_SUB, update, emit_matmul(b, in[KEY], state));
        update = emit_binary(b, BINARY_MUL, update, *gate);
    }
    value *written = emit_binary(b, BINARY_MUL, as_columns(b, in[KEY]), update);
    state = emit_reshape(b, emit_binary(b, BINARY_ADD, state, written), emit_shape(b, in[STATE]));
    out[0] = state;
    out[1] = emit_matmul(b, in[QUERY], state);
    out[2] = state;
}

/* Fills in the query, key and value of `in`, and returns the number of the state's heads. */
static int64_t split_linear_heads(onnx_node *n, value **in) {
    builder *b = n->b;
    onnx_require(n, "q_num_heads");
    onnx_require(n, "kv_num_heads");
    int64_t queries = onnx_int(n, "q_num_heads", 1);
    int64_t keys = onnx_int(n, "kv_num_heads", 1);
    int64_t values = onnx_int(n, "v_num_heads", 0);
    if (keys < 1 || queries < 1 || max_i64(queries, values) > INT32_MAX || queries % keys != 0 ||
        values < 0 || (values > 0 && (queries != keys || values % keys != 0))) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "%" PRId64 " query, %" PRId64 " key and %" PRId64 " value heads do not fit",
                     queries, keys, values);
        queries = keys = values = 1;
    }
    int64_t heads = values ? values : keys;
    value *head_count = emit_i64s(b, I64S(heads));
    in[QUERY] = share_heads(b, by_time(b, n->in[0], keys, queries / keys), 2, head_count);
    in[KEY] = share_heads(b, by_time(b, n->in[1], keys, 1), 2, head_count);
    in[VALUE] = by_time(b, n->in[2], heads, 1);
    return heads;
}

/* Here 'kv_num_heads' counts the values' heads. The queries may have fewer, and so may the keys,
 * whose number follows from their width. */
static int64_t split_microsoft_heads(onnx_node *n, value **in) {
    builder *b = n->b;
    int64_t queries = onnx_heads(n, "q_num_heads"), heads = onnx_heads(n, "kv_num_heads");
    if (queries % heads != 0 && heads % queries != 0) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "one of 'q_num_heads' and 'kv_num_heads' must divide the other");
    }
    value *head_count = emit_i64s(b, &heads, 1);
    value *query = by_time(b, n->in[0], min_i64(queries, heads), ceil_div(queries, heads));
    value *width = emit_size_of_axis(b, query, 4);
    value *keys = emit_binary(b, BINARY_DIV, emit_size_of_axis(b, n->in[1], 2), width);
    in[QUERY] = share_heads(b, query, 2, head_count);
    in[KEY] = share_heads(b, split_by_time(b, n->in[1], keys, 1, width), 2, head_count);
    in[VALUE] = by_time(b, n->in[2], heads, 1);
    return heads;
}

static void scan_linear_attention(onnx_node *n, value **in, int count, value **out) {
    fact facts[MOST_STEP_INPUTS] = {in[STATE]->fact};
    for (int i = QUERY; i < count; i++) {
        facts[i] = fact_of_row(&in[i]->fact);
    }
    capture_list captures = {0};
    level body;
    node_spec spec = {.op = &op_scan,
                      .attrs = &(scan_attrs){1},
                      .inputs = in,
                      .input_count = count,
                      .output_count = onnx_wants(n, 2) ? 3 : 2};
    value **rows = body_open(n, &body, onnx_level(n), &captures, facts, count);
    if (rows) {
        linear_attention_step(&body.b, rows, n->in[4] != NULL, n->in[5] != NULL, out);
        spec.bodies[0] = body_close(&body, out, spec.output_count);
    }
    emit_with_bodies(n, onnx_level(n), spec, &captures, out);
}

static void import_linear_attention(onnx_node *n) {
    static const char *const rules[] = {"linear", "gated", "delta", "gated_delta", NULL};
    builder *b = n->b;
    value *past = n->in[3];
    value *decay = n->in[4];
    value *rate = n->in[5];
    int rule = onnx_choice(n, "update_rule", rules, 3);
    onnx_accept(n, "chunk_size");
    if (rule != (decay ? 1 : 0) + (rate ? 2 : 0)) {
        builder_fail(b, SPRAT_ERROR_MODEL, "the rule '%s' takes %s'decay' and %s'beta'",
                     rules[rule], rule % 2 ? "" : "no ", rule / 2 ? "" : "no ");
    }
    value *in[MOST_STEP_INPUTS];
    int64_t heads =
        n->variant == MICROSOFT ? split_microsoft_heads(n, in) : split_linear_heads(n, in);
    int count = FIRST_GATE;
    if (decay) {
        in[count++] = emit_unary(b, UNARY_EXP, by_time(b, decay, heads, 1));
    }
    if (rate) {
        in[count++] = emit_move_axis(b, by_time(b, rate, 1, 1), 4, 2);
    }
    value *key_width = emit_size_of_axis(b, in[KEY], 4);
    value *value_width = emit_size_of_axis(b, in[VALUE], 4);
    value *shape =
        emit_concat(b, 0, INPUTS(emit_shape_range(b, in[KEY], 1, 3), key_width, value_width));
    in[STATE] = past ? require_shape(b, widened(b, past), shape,
                                     "'past_state' must be [batch, heads, key width, value width]")
                     : emit_expand(b, emit_scalar(b, in[KEY]->fact.type, 0), shape);

    value *out[3];
    scan_linear_attention(n, in, count, out);
    value *output_heads =
        emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, in[QUERY], 2, 4), NULL, true);
    value *width = emit_binary(b, BINARY_MUL, output_heads, value_width);
    value *y = emit_reshape(b, out[1],
                            emit_concat(b, 0, INPUTS(emit_shape_range(b, in[QUERY], 0, 2), width)));
    y = apply_scale(b, emit_move_axis(b, y, 0, 1), onnx_float(n, "scale", 0), key_width);
    dtype state_type = (past ? past : n->in[0])->fact.type;
    n->out[0] = emit_cast(b, y, n->in[0]->fact.type);
    n->out[1] = emit_cast(b, out[0], state_type);
    if (onnx_wants(n, 2)) {
        shape = emit_concat(b, 0, INPUTS(emit_size_of_axis(b, in[KEY], 0), shape));
        n->out[2] =
            emit_cast(b, emit_move_axis(b, emit_reshape(b, out[2], shape), 0, 1), state_type);
    }
}

/* ---- com.microsoft ---- */

/* For attributes that ONNX Runtime itself takes at one value on a CPU. */
static void require_value(onnx_node *n, const char *name, int64_t only) {
    if (onnx_int(n, name, only) != only) {
        builder_fail(n->b, SPRAT_ERROR_UNSUPPORTED, "'%s' must be %" PRId64, name, only);
    }
}

static void import_microsoft_linear_attention(onnx_node *n) {
    require_value(n, "state_window", 0);
    import_linear_attention(n);
}

/* From [batch, length, channels...] to [batch, channels, length]. */
static value *channels_first(builder *b, value *x) {
    value *channels =
        emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, 2, MAX_RANK), NULL, true);
    x = emit_reshape(b, x, emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, 2), channels)));
    return emit_transpose(b, x, ORDER(0, 2, 1));
}

static void import_microsoft_causal_conv(onnx_node *n) {
    static const char *const unused[] = {"state_window", "state_update_capacity", "state_length",
                                         "input_channel_offset", "input_channels"};
    builder *b = n->b;
    for (size_t i = 0; i < COUNT_OF(unused); i++) {
        require_value(n, unused[i], 0);
    }
    require_value(n, "ndim", 1);
    require_value(n, "state_channels_last", -1);
    if (!onnx_flag(n, "channels_last", false)) {
        import_causal_conv(n);
        return;
    }
    value *channels = emit_shape_range(b, n->in[0], 2, MAX_RANK);
    n->in[0] = channels_first(b, n->in[0]);
    n->in[3] = n->in[3] ? channels_first(b, n->in[3]) : NULL;
    import_causal_conv(n);
    for (int i = 0; i < 2; i++) {
        value *y = emit_transpose(b, n->out[i], ORDER(0, 2, 1));
        n->out[i] =
            emit_reshape(b, y, emit_concat(b, 0, INPUTS(emit_shape_range(b, y, 0, 2), channels)));
    }
}

static void import_embed_layer_norm(onnx_node *n) {
    enum { TOKENS, SEGMENTS, WORDS, PLACES, KINDS, GAMMA, BETA, MASK, POSITIONS };
    builder *b = n->b;
    value **in = n->in;
    if (!in[WORDS] || !in[PLACES] || !in[GAMMA] || !in[BETA] || !in[SEGMENTS] != !in[KINDS]) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "it needs word and position embeddings, gamma and beta, and either both or "
                     "neither of the segments' ids and embeddings");
        return;
    }
    onnx_accept(n, "mask_index_type"); /* only says whether output 1 is read */
    value *positions = in[POSITIONS];
    if (!positions) {
        value *length = emit_squeeze(b, emit_size_of_axis(b, in[TOKENS], 1), 0);
        positions = emit_range(b, emit_i64(b, 0), length, emit_i64(b, 1));
    }
    value *sum = emit_binary(b, BINARY_ADD, widened(b, emit_gather(b, in[WORDS], in[TOKENS], 0)),
                             widened(b, emit_gather(b, in[PLACES], positions, 0)));
    if (in[SEGMENTS]) {
        sum =
            emit_binary(b, BINARY_ADD, sum, widened(b, emit_gather(b, in[KINDS], in[SEGMENTS], 0)));
    }
    layer_norm_attrs attrs = {.axis = -1, .epsilon = onnx_float(n, "epsilon", 1e-12F)};
    value *y =
        emit(b, &op_layer_norm, &attrs, INPUTS(sum, widened(b, in[GAMMA]), widened(b, in[BETA])));
    n->out[0] = emit_cast(b, y, in[WORDS]->fact.type);
    n->out[2] = onnx_wants(n, 2) ? emit_cast(b, sum, in[WORDS]->fact.type) : NULL;
    if (in[MASK]) {
        value *kept = emit_cast(b, emit_binary_scalar(b, BINARY_EQUAL, in[MASK], 1), SPRAT_I32);
        n->out[1] = emit_reduce(b, REDUCE_SUM, kept, emit_i64s(b, I64S(1)), false);
    } else {
        n->out[1] =
            emit_expand(b, emit_scalar(b, SPRAT_I32, 0), emit_size_of_axis(b, in[TOKENS], 0));
    }
}

static const onnx_op ops[] = {
    {"CausalConvWithState", .since = 27, .inputs = {2, 4}, .import = import_causal_conv,
     .flags = ONNX_WIDEN},
    {"GeGLU", .since = 29, .inputs = {2, 2}, .import = import_geglu, .flags = ONNX_WIDEN},
    {"GroupedMatMul", .since = 29, .inputs = {3, 4}, .import = import_grouped_matmul,
     .flags = ONNX_WIDEN},
    {"LinearAttention", .since = 27, .inputs = {3, 6}, .import = import_linear_attention},
    {"SwiGLU", .since = 28, .inputs = {2, 2}, .import = import_swiglu, .flags = ONNX_WIDEN},
    {0},
};

static const onnx_op preview_ops[] = {
    {"FlexAttention", .since = 1, .inputs = {3, 3}, .import = import_flex_attention},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"CausalConvWithState", .since = 1, .inputs = {2, 4}, .import = import_microsoft_causal_conv,
     .flags = ONNX_WIDEN},
    {"EmbedLayerNormalization", .since = 1, .inputs = {1, 9}, .import = import_embed_layer_norm},
    {"LinearAttention", .since = 1, .inputs = {3, 6}, .import = import_microsoft_linear_attention,
     .variant = MICROSOFT},
    {0},
};

const onnx_op_table onnx_block_ops = {"", ops};
const onnx_op_table onnx_preview_block_ops = {"ai.onnx.preview", preview_ops};
const onnx_op_table onnx_microsoft_block_ops = {"com.microsoft", microsoft_ops};
