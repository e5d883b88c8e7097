/* The layers in which 8 bits would lose much.
 *
 * The error of a rounded product is a small part of its whole row. That is harmless unless the
 * quiet elements of a row matter as much as the loud ones, among its results or its inputs. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "passes/rounding/rounding.h"

enum { MOST_NODES = 64 }; /* how far each search goes */

/* What comes out of such a node has channels of like size. */
static bool mixes_channels(const node *n) {
    if (n->op == &op_matmul || n->op == &op_conv) { /* but a filter bank keeps quiet bands quiet */
        return !(n->op == &op_conv
                     ? survey_conv(n->op, n->attrs, n->inputs[1])
                     : survey_matmul(n->inputs[1], ((const matmul_attrs *)n->attrs)->transpose_b))
                    .one_signed;
    }
    return (n->op->flags & (OP_FLUSHES_DENORMALS | OP_SHAPE_ONLY)) || n->op == &op_layer_norm ||
           n->op == &op_softmax;
}

/* As a spectrum does on its way to decibels. Probabilities are made to have logarithms. */
static bool reaches_logarithm(const value *v, int *nodes_left) {
    for (const use *u = v->uses; u && --*nodes_left >= 0; u = u->next) {
        const node *n = u->node;
        unary_kind kind =
            n->op == &op_unary ? ((const unary_function *)n->attrs)->kind : UNARY_IDENTITY;
        bool stops = kind == UNARY_EXP || kind == UNARY_SIGMOID || mixes_channels(n);
        if (kind == UNARY_LOG || (!stops && reaches_logarithm(n->outputs[0], nodes_left))) {
            return true;
        }
    }
    return false;
}

static bool is_raw_input(const value *v, int *nodes_left) {
    const node *n = v->producer;
    if (!n) {
        return !v->constant && v->fact.type == SPRAT_F32;
    }
    for (int i = 0; i < n->input_count && --*nodes_left >= 0 && !mixes_channels(n); i++) {
        if (n->inputs[i] && is_raw_input(n->inputs[i], nodes_left)) {
            return true;
        }
    }
    return false;
}

/* Then so are the inputs, as the columns of a table are. */
static bool has_unlike_weights(const weight_layer *l) {
    enum { MOST_RATIO = 16 };
    float *importance = mem_calloc((size_t)l->inputs, sizeof(float)), least = INFINITY, most = 0;
    bool weighed = importance && weigh_inputs(l, importance) == SPRAT_OK;
    for (int64_t k = 0; weighed && k < l->inputs; k++) {
        least = importance[k] > 0 ? fminf(least, importance[k]) : least;
        most = fmaxf(most, importance[k]);
    }
    mem_free(importance);
    return !weighed || most > MOST_RATIO * least;
}

bool layer_is_fragile(const weight_layer *l) {
    return reaches_logarithm(l->node->outputs[0], &(int){MOST_NODES}) ||
           (is_raw_input(l->node->inputs[0], &(int){MOST_NODES}) && has_unlike_weights(l));
}
