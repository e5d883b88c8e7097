/* Attention spelt out, for the models that ask for its scores, and for doubles. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/nn/attention.h"
#include "ops/nn/norm.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* Gives keys or values as many heads as the queries have. */
static value *repeat_heads(builder *b, value *x, value *q) {
    if (dim_equal(fact_dim(&x->fact, 1), fact_dim(&q->fact, 1))) {
        return x;
    }
    value *heads = emit_size_of_axis(b, q, 1);
    value *group = emit_binary(b, BINARY_DIV, heads, emit_size_of_axis(b, x, 1));
    value *repeated = emit_expand(b, emit_unsqueeze(b, x, 2),
                                  emit_concat(b, 0, INPUTS(group, emit_i64s(b, I64S(1, 1)))));
    value *shape =
        emit_concat(b, 0, INPUTS(emit_size_of_axis(b, x, 0), heads, emit_shape_range(b, x, 2, 4)));
    return emit_reshape(b, repeated, shape);
}

static value *hide_unless(builder *b, value *visible, value *scores) {
    return emit_where(b, visible, scores, emit_scalar(b, scores->fact.type, -INFINITY));
}

static value *over_scores(builder *b, value *per_head) {
    return emit_unsqueeze(b, emit_unsqueeze(b, per_head, -1), -1);
}

static value *mask_scores(builder *b, const attention_attrs *attrs, value *const *in,
                          value *scores) {
    value *mask = in[ATTENTION_MASK], *keys = emit_positions(b, scores, -1);
    if (mask) {
        scores = mask->fact.type == SPRAT_BOOL ? hide_unless(b, mask, scores)
                                               : emit_binary(b, BINARY_ADD, scores, mask);
    }
    if (in[ATTENTION_LENGTHS]) {
        scores = hide_unless(
            b, emit_binary(b, BINARY_LESS, keys, over_scores(b, in[ATTENTION_LENGTHS])), scores);
    }
    value *queries = emit_unsqueeze(b, emit_positions(b, scores, -2), -1);
    if (in[ATTENTION_OFFSETS]) {
        queries = emit_binary(b, BINARY_ADD, queries, over_scores(b, in[ATTENTION_OFFSETS]));
    }
    for (int right = 0; right < 2; right++) {
        int64_t window = right ? attrs->right_window : attrs->left_window;
        if (window != WINDOW_OPEN) {
            value *distance =
                emit_binary(b, BINARY_SUB, right ? keys : queries, right ? queries : keys);
            scores = hide_unless(
                b, emit_binary(b, BINARY_LESS_EQUAL, distance, emit_i64(b, window)), scores);
        }
    }
    return scores;
}

static value *scaled_scores(builder *b, const attention_attrs *attrs, value *q, value *k) {
    value *scores =
        emit(b, &op_matmul, &(matmul_attrs){.transpose_b = true}, INPUTS(q, repeat_heads(b, k, q)));
    value *scale = emit_scalar(b, q->fact.type, attrs->scale);
    if (attrs->scale_by_depth) {
        value *depth = emit_cast(b, emit_size_of_axis(b, q, -1), q->fact.type);
        scale = emit_binary(b, BINARY_DIV, scale, emit_unary(b, UNARY_SQRT, depth));
    }
    return emit_binary(b, BINARY_MUL, scores, scale);
}

value *emit_attention_stage(builder *b, const attention_attrs *attrs,
                            value *const inputs[ATTENTION_INPUTS], attention_stage stage) {
    value *q = inputs[ATTENTION_Q];
    value *x = scaled_scores(b, attrs, q, inputs[ATTENTION_K]);
    if (stage >= STAGE_CAPPED && attrs->softcap > 0) {
        x = emit_unary(b, UNARY_TANH, emit_binary_scalar(b, BINARY_DIV, x, attrs->softcap));
        x = emit_binary_scalar(b, BINARY_MUL, x, attrs->softcap);
    }
    if (stage >= STAGE_MASKED) {
        x = mask_scores(b, attrs, inputs, x);
    }
    if (stage >= STAGE_WEIGHTS) {
        value *best = emit_reduce(b, REDUCE_MAX, x, emit_i64s(b, I64S(-1)), true);
        value *empty = emit_binary_scalar(b, BINARY_EQUAL, best, -INFINITY);
        x = emit_softmax(b, x, -1);
        if (attrs->empty_rows != EMPTY_ROWS_NAN) {
            x = emit_where(b, empty, emit_scalar(b, q->fact.type, 0), x);
        }
    }
    return stage == STAGE_RESULT ? emit_matmul(b, x, repeat_heads(b, inputs[ATTENTION_V], q)) : x;
}
