/* The losses. Scores are [batch, classes, ...], and targets lack the axis of the classes. */
#include "formats/onnx/import.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/norm.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

enum { NO_REDUCTION, SUM, MEAN };

/* The score of each target's class. */
static value *pick_scores(builder *b, value *scores, value *targets) {
    value *zero = emit_i64(b, 0);
    value *one = emit_i64(b, 1);
    value *classes = emit_squeeze(b, emit_size_of_axis(b, scores, 1), 0);
    /* Looking each target up refuses those that are out of range. */
    value *columns = emit_gather(b, emit_range(b, zero, classes, one), targets, 0);
    value *flat = emit_reshape_to(b, emit_move_axis(b, scores, 1, -1), I64S(-1));
    value *count = emit_squeeze(b, emit_shape(b, flat), 0);
    value *rows = emit_reshape(b, emit_range(b, zero, count, classes), emit_shape(b, targets));
    return emit_gather(b, flat, emit_binary(b, BINARY_ADD, rows, columns), 0);
}

static value *negative_log_likelihood(onnx_node *n, value *log_probabilities) {
    static const char *const reductions[] = {"none", "sum", "mean", NULL};
    builder *b = n->b;
    int reduction = onnx_choice(n, "reduction", reductions, MEAN);
    dtype type = log_probabilities->fact.type;
    value *targets = emit_cast(b, n->in[1], SPRAT_I64);
    value *ignored = NULL;
    if (onnx_has(n, "ignore_index")) {
        ignored =
            emit_binary(b, BINARY_EQUAL, targets, emit_i64(b, onnx_int(n, "ignore_index", 0)));
        targets = emit_where(b, ignored, emit_i64(b, 0), targets);
    }
    value *weights = n->in[2] ? emit_gather(b, n->in[2], targets, 0)
                              : emit_expand(b, emit_scalar(b, type, 1), emit_shape(b, targets));
    value *picked = pick_scores(b, log_probabilities, targets);
    value *losses = emit_binary(b, BINARY_MUL, emit_unary(b, UNARY_NEGATE, picked), weights);
    if (ignored) {
        losses = emit_where(b, ignored, emit_scalar(b, type, 0), losses);
        weights = emit_where(b, ignored, emit_scalar(b, type, 0), weights);
    }
    if (reduction == NO_REDUCTION) {
        return losses;
    }
    value *total = emit_reduce(b, REDUCE_SUM, losses, NULL, false);
    if (reduction == SUM) {
        return total;
    }
    return emit_binary(b, BINARY_DIV, total, emit_reduce(b, REDUCE_SUM, weights, NULL, false));
}

static void import_negative_log_likelihood(onnx_node *n) {
    n->out[0] = negative_log_likelihood(n, n->in[0]);
}

static void import_cross_entropy(onnx_node *n) {
    n->out[1] = emit(n->b, &op_softmax, &(softmax_attrs){.axis = 1, .log = true}, n->in, 1);
    n->out[0] = negative_log_likelihood(n, n->out[1]);
}

static const onnx_op ops[] = {
    {"NegativeLogLikelihoodLoss", .since = 12, .inputs = {2, 3},
     .import = import_negative_log_likelihood, .flags = ONNX_WIDEN},
    {"SoftmaxCrossEntropyLoss", .since = 12, .inputs = {2, 3}, .import = import_cross_entropy,
     .flags = ONNX_WIDEN},
    {0},
};

const onnx_op_table onnx_loss_ops = {"", ops};
