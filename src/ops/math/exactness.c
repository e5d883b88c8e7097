#include "ops/math/exactness.h"

#include <math.h>

#include "kernels/cast.h"
#include "ops/math/elementwise.h"
#include "ops/ml/tabular.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"

/* ---- Exact sums ---- */

static const tensor *float_constant(const value *v) {
    const tensor *t = v->constant;
    return t && (t->type == SPRAT_F32 || t->type == SPRAT_F64) && t->count > 0 ? t : NULL;
}

static const weight_survey unknown_weights = {.integers = true, .largest = INFINITY};

/* The constant is a stack of row-major matrices [depth, columns], or of their transposes. Rounding
 * f64 to f32 leaves its integers such. */
static weight_survey survey_stack(const tensor *t, int64_t depth, int64_t columns,
                                  bool transposed) {
    float *rounded = t->type == SPRAT_F64 ? mem_calloc((size_t)t->count, sizeof(float)) : NULL;
    if (rounded) {
        cast_row(SPRAT_F32, rounded, SPRAT_F64, t->data, t->count);
    } else if (t->type == SPRAT_F64) {
        return unknown_weights;
    }
    weight_survey survey = {0};
    for (int64_t at = 0; at < t->count; at += depth * columns) {
        weight_columns w = {.data = (rounded ? rounded : (const float *)t->data) + at,
                            .depth = depth,
                            .columns = columns,
                            .row_stride = transposed ? 1 : columns,
                            .column_stride = transposed ? depth : 1};
        KERNELS(survey_kernels)->add_columns(&survey, &w);
    }
    mem_free(rounded);
    return survey;
}

weight_survey survey_matmul(const value *weights, bool transposed) {
    const tensor *t = float_constant(weights);
    if (!t || t->rank < 2) {
        return unknown_weights;
    }
    const int64_t *sizes = t->shape + t->rank - 2;
    return survey_stack(t, sizes[transposed], sizes[!transposed], transposed);
}

weight_survey survey_conv(const op *conv, const void *attrs, const value *weights) {
    const tensor *t = float_constant(weights);
    if (!t) {
        return unknown_weights;
    }
    int64_t inner = t->count / t->shape[0];
    if (conv == &op_conv) {
        return survey_stack(t, inner, t->shape[0], true);
    }
    return survey_stack(t, t->shape[0] / ((const conv_transpose_attrs *)attrs)->groups, inner,
                        false);
}

weight_survey survey_whole(const value *numbers) {
    const tensor *t = float_constant(numbers);
    return t ? survey_stack(t, t->count, 1, true) : unknown_weights;
}

/* ---- Denormals ---- */

enum { MOST_READERS = 32 }; /* how far the search for a sensitive reader goes */

static bool is_denormal(float x) {
    return fpclassify(x) == FP_SUBNORMAL;
}

static bool has_denormals(const value *v) {
    const tensor *t = float_constant(v);
    for (int64_t i = 0; t && i < t->count; i++) {
        if (t->type == SPRAT_F32 ? is_denormal(((const float *)t->data)[i])
                                 : fpclassify(((const double *)t->data)[i]) == FP_SUBNORMAL) {
            return true;
        }
    }
    return false;
}

/* Whether the reader's result for a denormal is far from its result for zero. */
static bool is_sensitive(const use *u) {
    const node *n = u->node;
    if (n->op == &op_unary) {
        unary_kind kind = ((const unary_function *)n->attrs)->kind;
        return (kind >= UNARY_SIGN && kind <= UNARY_RSQRT && kind != UNARY_ROUND) ||
               kind == UNARY_LOG;
    }
    if (n->op == &op_binary) {
        binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
        return kind == BINARY_DIV ? u->input == 1
                                  : kind > BINARY_DIV && kind != BINARY_MIN && kind != BINARY_MAX &&
                                        kind != BINARY_PRELU;
    }
    return n->bodies[0] || n->op == &op_normalize ||
           (n->op == &op_cast && n->outputs[0]->fact.type == SPRAT_BOOL);
}

/* Whether nothing of a denormal is left in the reader's result. */
static bool is_blind(const node *n) {
    bool squares = n->op == &op_binary && n->inputs[0] == n->inputs[1] &&
                   ((const binary_attrs *)n->attrs)->kind == BINARY_MUL;
    return squares || (n->op->flags & (OP_FLUSHES_DENORMALS | OP_SHAPE_ONLY)) ||
           n->op == &op_layer_norm || n->op == &op_softmax;
}

/* With `in_outputs`, it is enough that the graph gives the value out. */
static bool shows_denormals(const value *v, bool in_outputs, int *readers_left) {
    if (in_outputs && v->exports > 0) {
        return true;
    }
    for (const use *u = v->uses; u && *readers_left > 0; u = u->next) {
        --*readers_left;
        if (is_sensitive(u) || (!is_blind(u->node) &&
                                shows_denormals(u->node->outputs[0], in_outputs, readers_left))) {
            return true;
        }
    }
    return false;
}

bool node_may_flush_denormals(const node *n) {
    int readers_left = MOST_READERS;
    if (n->op == &op_unary) { /* those that make denormals of other numbers never flush */
        const unary_function *f = n->attrs;
        return !is_denormal(f->alpha) && !is_denormal(f->beta);
    }
    binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
    bool has_epsilon = has_denormals(n->inputs[0]) || has_denormals(n->inputs[1]);
    bool shifts = (kind == BINARY_ADD || kind == BINARY_SUB) &&
                  (n->inputs[0]->constant || n->inputs[1]->constant);
    return (shifts && !has_epsilon) || !shows_denormals(n->outputs[0], has_epsilon, &readers_left);
}
