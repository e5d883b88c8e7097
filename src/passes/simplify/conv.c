/* Folds padding, scales and shifts into convolutions and pools. */
#include "ops/nn/conv.h"

#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/nn/pool.h"
#include "ops/shape/pad.h"
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

/* ---- Padding ---- */

/* Adds what a pad node does to a window's own pads. False if a window cannot do that. */
static bool absorb_pads(const node *pad, window *w) {
    pad_amount amounts[MAX_RANK];
    int rank = pad->inputs[0]->fact.rank;
    if (w->padding != WINDOW_EXPLICIT || w->ceil_mode || !pad_amounts(pad, amounts)) {
        return false;
    }
    for (int axis = 0; axis < rank; axis++) {
        dim before = amounts[axis].before, after = amounts[axis].after;
        if (axis < 2) {
            if (!dim_is(before, 0) || !dim_is(after, 0)) {
                return false;
            }
            continue;
        }
        int64_t *own_before = &w->pad_before[axis - 2], *own_after = &w->pad_after[axis - 2];
        if (!dim_is_fixed(before) || !dim_is_fixed(after) || before.value < 0 || after.value < 0 ||
            before.value > WINDOW_LIMIT - *own_before || after.value > WINDOW_LIMIT - *own_after) {
            return false;
        }
        *own_before += before.value;
        *own_after += after.value;
    }
    w->rank = rank - 2;
    return true;
}

static void fold_pad_into_conv(builder *b, node *n) {
    const node *pad = value_from(n->inputs[0], &op_pad);
    conv_attrs attrs = *(const conv_attrs *)n->attrs;
    double fill = 0;
    if (pad && pad_fill(pad, &fill) && fill == 0 && absorb_pads(pad, &attrs.window)) {
        builder_replace(
            b, n->outputs[0],
            emit(b, &op_conv, &attrs, INPUTS(pad->inputs[0], n->inputs[1], n->inputs[2])));
    }
}

static bool has_pads(const window *w) {
    for (int axis = 0; axis < MAX_SPATIAL; axis++) {
        if (w->pad_before[axis] != 0 || w->pad_after[axis] != 0) {
            return true;
        }
    }
    return false;
}

/* Zeros cannot win where x has been through a ReLU, and every window meets it. */
static bool zeros_never_win(const value *x, const window *w) {
    const node *unary = value_from(x, &op_unary);
    bool holds = unary && ((const unary_function *)unary->attrs)->kind == UNARY_RELU;
    for (int axis = 0; holds && axis < w->rank; axis++) {
        holds = window_dilation(w, axis) == 1 && dim_less(dim_of(0), x->fact.shape[axis + 2]) &&
                max_i64(w->pad_before[axis], w->pad_after[axis]) < w->size[axis];
    }
    return holds;
}

static void fold_pad_into_pool(builder *b, node *n) {
    const node *pad = value_from(n->inputs[0], &op_pad);
    pool_attrs attrs = *(const pool_attrs *)n->attrs;
    if (attrs.kind == POOL_AVERAGE && !has_pads(&attrs.window)) {
        attrs.kind = POOL_AVERAGE_WITH_PADDING;
    }
    double fill = 0;
    if (attrs.kind == POOL_AVERAGE || !pad || !pad_fill(pad, &fill) ||
        !absorb_pads(pad, &attrs.window)) {
        return;
    }
    bool neutral =
        attrs.kind != POOL_MAX
            ? fill == 0
            : fill == -INFINITY || (fill == 0 && zeros_never_win(pad->inputs[0], &attrs.window));
    if (neutral) {
        builder_replace(b, n->outputs[0], emit(b, &op_pool, &attrs, pad->inputs, 1));
    }
}

/* ---- Scales and shifts ---- */

/* Whether `v` is a finite constant that has one number for all of x, or one for each channel. */
static bool is_per_channel(const value *v, const fact *x) {
    const tensor *t = v->constant;
    if (!t || x->rank == RANK_UNKNOWN || t->rank > x->rank) {
        return false;
    }
    int axis = t->rank - x->rank + 1;
    if (t->count != 1 &&
        (axis < 0 || t->shape[axis] != t->count || !dim_is(x->shape[1], t->count))) {
        return false;
    }
    return t->type == SPRAT_F32 && tensor_is_finite(t);
}

static bool has_zero(const tensor *t) {
    for (int64_t i = 0; i < t->count; i++) {
        if (element_f64(t->type, t->data, i) == 0) {
            return true;
        }
    }
    return false;
}

/* The side of a binary node that holds the per-channel constant of x + c, x - c, x * c or x / c, or
 * of the commuted sum or product; else -1. */
static int constant_side(const node *n) {
    binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
    bool commutes = kind == BINARY_ADD || kind == BINARY_MUL;
    if (!commutes && kind != BINARY_SUB && kind != BINARY_DIV) {
        return -1;
    }
    for (int side = 1; side >= (commutes ? 0 : 1); side--) {
        const fact *x = &n->inputs[1 - side]->fact;
        if (x->rank >= 3 && is_per_channel(n->inputs[side], x)) {
            return kind == BINARY_DIV && has_zero(n->inputs[side]->constant) ? -1 : side;
        }
    }
    return -1;
}

static int64_t groups_of(const node *conv) {
    return conv->op == &op_conv ? ((const conv_attrs *)conv->attrs)->groups
                                : ((const conv_transpose_attrs *)conv->attrs)->groups;
}

/* Weights are [groups, outer, inner, taps], and `factors` run along the groups and one of the next
 * two axes. */
static value *emit_scaled_weights(builder *b, const node *conv, binary_kind kind, value *factors,
                                  bool along_outer) {
    const tensor *w = conv->inputs[1]->constant;
    int64_t groups = groups_of(conv), outer = w->shape[0] / groups, inner = w->shape[1];
    if (factors->constant->count > 1) {
        factors = emit_reshape_to(
            b, factors, I64S(groups, along_outer ? outer : 1, along_outer ? 1 : inner, 1));
    } else {
        factors = emit_reshape_to(b, factors, I64S(1));
    }
    value *grouped = emit_reshape_to(b, conv->inputs[1], I64S(groups, outer, inner, -1));
    return emit_reshape_to(b, emit_binary(b, kind, grouped, factors), w->shape, w->rank);
}

/* Whether a binary node's constant can move into a convolution. No sum may be exact, and scaled
 * weights must stay clear of overflow and underflow. Only single outputs may vanish, as the dead
 * channels of a trained network do. */
static bool can_fold(const node *binary, int side, const node *conv, bool scales_input) {
    if (conv->inputs[2] && !conv->inputs[2]->constant) {
        return false;
    }
    weight_survey weights = survey_conv(conv->op, conv->attrs, conv->inputs[1]);
    binary_kind kind = ((const binary_attrs *)binary->attrs)->kind;
    if (weights.integers || (kind != BINARY_MUL && kind != BINARY_DIV)) {
        return !weights.integers;
    }
    const tensor *factors = binary->inputs[side]->constant;
    double least = INFINITY, most = 0;
    for (int64_t i = 0; i < factors->count; i++) {
        double factor = fabs(element_f64(factors->type, factors->data, i));
        double scaled = kind == BINARY_MUL ? weights.largest * factor : weights.largest / factor;
        least = factor > 0 ? fmin(least, scaled) : least;
        most = fmax(most, scaled);
    }
    return most < 0x1p90 && (scales_input ? least : most) > 0x1p-90;
}

static void fold_into_producer(builder *b, node *n) {
    int side = constant_side(n);
    value *x = side < 0 ? NULL : n->inputs[1 - side];
    const node *conv = value_from(x, &op_conv) ? x->producer : value_from(x, &op_conv_transpose);
    if (!conv || value_sole_reader(x) != n || !can_fold(n, side, conv, false) ||
        !node_may_flush_denormals(n)) {
        return;
    }
    binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
    value *weights = conv->inputs[1], *bias = conv->inputs[2];
    b->name = conv->name;
    if (kind == BINARY_MUL || kind == BINARY_DIV) {
        weights = emit_scaled_weights(b, conv, kind, n->inputs[side], conv->op == &op_conv);
    } else if (!bias) {
        value *channels = emit_i64s(b, &x->fact.shape[1].value, 1);
        bias = emit_expand(b, emit_scalar(b, x->fact.type, 0), channels);
    }
    if (bias) {
        bias = emit_binary(b, kind, bias, emit_reshape_to(b, n->inputs[side], I64S(-1)));
    }
    builder_replace(b, n->outputs[0],
                    emit(b, conv->op, conv->attrs, INPUTS(conv->inputs[0], weights, bias)));
}

/* A shift of the input cannot follow it: that would not reach the padding. */
static void fold_input_scale(builder *b, node *n) {
    const node *scale = value_from(n->inputs[0], &op_binary);
    if (!scale || value_sole_reader(n->inputs[0]) != n) {
        return;
    }
    binary_kind kind = ((const binary_attrs *)scale->attrs)->kind;
    int side = constant_side(scale);
    if (side >= 0 && (kind == BINARY_MUL || kind == BINARY_DIV) && can_fold(scale, side, n, true)) {
        value *weights = emit_scaled_weights(b, n, kind, scale->inputs[side], n->op != &op_conv);
        builder_replace(
            b, n->outputs[0],
            emit(b, n->op, n->attrs, INPUTS(scale->inputs[1 - side], weights, n->inputs[2])));
    }
}

const rewrite conv_rewrites[] = {
    {&op_conv, fold_pad_into_conv},         {&op_pool, fold_pad_into_pool},
    {&op_binary, fold_into_producer},       {&op_conv, fold_input_scale},
    {&op_conv_transpose, fold_input_scale}, {0},
};
