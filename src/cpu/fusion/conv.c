#include "cpu/fusion/conv.h"

#include <string.h>

#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/nn/pool.h"

enum { RESIDUAL = 3, MOST_READERS = 4 };

/* ---- The operator ---- */

static const op *plain_op(const inference *c) {
    return ((const fused_conv_attrs *)c->attrs)->is_transposed ? &op_conv_transpose : &op_conv;
}

static status infer(inference *c) {
    return plain_op(c)->infer(c);
}

static void arrange(step *s) {
    const fused_conv_attrs *a = s->attrs;
    if (a->is_transposed) {
        conv_transpose_arrange(s);
    } else {
        conv_arrange(s, &a->conv, a->fusion);
    }
}

static status prepare(step *s, arena *plan) {
    const fused_conv_attrs *a = s->attrs;
    return a->is_transposed ? conv_transpose_prepare(s, &a->transposed, a->fusion, plan)
                            : conv_prepare(s, &a->conv, a->fusion, plan);
}

static void count_cost(const inference *c, cost *total) {
    plain_op(c)->cost(c, total);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    return input == RESIDUAL ? axis : plain_op(c)->map_axis(c, input, axis, output);
}

const op op_fused_conv = {
    .name = "fused_conv",
    .flags = OP_FLUSHES_DENORMALS | OP_PITCHED_CHANNELS,
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 1,
    .attrs_size = sizeof(fused_conv_attrs),
    .packed_inputs = 1 << 1,
    .pitched_inputs = 1 << RESIDUAL,
    .infer = infer,
    .arrange = arrange,
    .prepare = prepare,
    .run = conv_run,
    .cost = count_cost,
    .map_axis = map_axis,
};

/* ---- The rewrites ---- */

bool conv_parts_of(const node *n, conv_parts *parts) {
    bool convolves = n->op == &op_conv || n->op == &op_conv_transpose || n->op == &op_fused_conv;
    if (!convolves || n->outputs[0]->fact.type != SPRAT_F32) {
        return false;
    }
    *parts = (conv_parts){.attrs.is_transposed = n->op == &op_conv_transpose, .name = n->name};
    memcpy(&parts->attrs, n->attrs, n->op->attrs_size);
    for (int i = 0; i < n->input_count; i++) {
        parts->inputs[i] = n->inputs[i];
    }
    return true;
}

bool conv_is_pointwise(const conv_parts *parts) {
    const conv_attrs *a = &parts->attrs.conv;
    const value *weights = parts->inputs[1];
    bool holds = !parts->attrs.is_transposed && a->groups == 1 && weights->constant &&
                 weights->constant->count > 0 &&
                 parts->attrs.fusion.input_activation.kind == UNARY_IDENTITY;
    for (int axis = 2; holds && axis < weights->fact.rank; axis++) {
        holds = window_map_axis(&a->window, &weights->fact, axis, false) == axis;
    }
    return holds;
}

static bool feeds_only(const value *v, const node *reader, conv_parts *parts) {
    return v->producer && value_sole_reader(v) == reader && conv_parts_of(v->producer, parts);
}

static void replace(builder *b, node *n, const conv_parts *parts) {
    b->name = parts->name;
    builder_replace(b, n->outputs[0], emit(b, &op_fused_conv, &parts->attrs, parts->inputs, 4));
}

static void fuse_activation(builder *b, node *n) {
    const unary_function *f = n->attrs;
    conv_parts parts;
    if (f->kind < UNARY_NOT && feeds_only(n->inputs[0], n, &parts) &&
        parts.attrs.fusion.activation.kind == UNARY_IDENTITY && node_may_flush_denormals(n)) {
        parts.attrs.fusion.activation = *f;
        replace(b, n, &parts);
    }
}

static void fuse_residual(builder *b, node *n) {
    if (((const binary_attrs *)n->attrs)->kind != BINARY_ADD ||
        !fact_same_shape(&n->inputs[0]->fact, &n->inputs[1]->fact)) {
        return;
    }
    for (int side = 0; side < 2; side++) {
        conv_parts parts;
        if (feeds_only(n->inputs[side], n, &parts) && !parts.inputs[RESIDUAL] &&
            node_may_flush_denormals(n)) {
            parts.inputs[RESIDUAL] = n->inputs[1 - side];
            parts.attrs.fusion.residual_last = parts.attrs.fusion.activation.kind != UNARY_IDENTITY;
            replace(b, n, &parts);
            return;
        }
    }
}

static bool can_activate_input(const node *n, conv_parts *parts) {
    /* The method for a few outputs reads its input in place. */
    return conv_parts_of(n, parts) && !parts->attrs.is_transposed &&
           parts->attrs.conv.groups == 1 &&
           dim_less(dim_of(8), fact_dim(&n->outputs[0]->fact, 1)) &&
           parts->attrs.fusion.input_activation.kind == UNARY_IDENTITY;
}

/* A rectifier that only convolutions read need not go through memory. That saves nothing if it
 * would join a pass of other elementwise work. */
static void fuse_input_activation(builder *b, node *n) {
    const node *unary = value_from(n->inputs[0], &op_unary);
    if (!unary || n->inputs[0]->exports > 0) {
        return;
    }
    const unary_function *f = unary->attrs;
    value *x = unary->inputs[0];
    if (!(f->kind == UNARY_RELU || f->kind == UNARY_LEAKY_RELU) ||
        (value_sole_reader(x) && x->producer && x->producer->op->flags & OP_ELEMENTWISE)) {
        return;
    }
    conv_parts parts;
    int readers = 0;
    for (const use *u = n->inputs[0]->uses; u; u = u->next) {
        if (++readers > MOST_READERS || u->input != 0 || !can_activate_input(u->node, &parts)) {
            return;
        }
    }
    conv_parts_of(n, &parts);
    parts.attrs.fusion.input_activation = *f;
    parts.inputs[0] = x;
    replace(b, n, &parts);
}

/* A large window's maximum is that of its rows' maxima, which neighbouring windows share. */
static void split_max_pool(builder *b, node *n) {
    const pool_attrs *a = n->attrs;
    const window *w = &a->window;
    if (a->kind != POOL_MAX || w->rank != 2 || w->size[1] < 4 ||
        w->size[0] < 4 * window_stride(w, 0)) {
        return;
    }
    value *y = n->inputs[0];
    for (int whole = 0; whole < 2; whole++) {
        pool_attrs pass = *a;
        pass.window.size[whole] = pass.window.stride[whole] = 1;
        pass.window.pad_before[whole] = pass.window.pad_after[whole] = 0;
        y = emit(b, &op_pool, &pass, INPUTS(y));
    }
    builder_replace(b, n->outputs[0], y);
}

static bool shrinks_without_padding(const window *w) {
    bool shrinks = false, padded = w->padding != WINDOW_EXPLICIT;
    for (int axis = 0; axis < MAX_SPATIAL; axis++) {
        shrinks |= w->stride[axis] > 1;
        padded |= w->pad_before[axis] != 0 || w->pad_after[axis] != 0;
    }
    return shrinks && !padded;
}

/* Averages and pointwise layers commute, and the layer then has fewer pixels. */
static void average_first(builder *b, node *n) {
    const pool_attrs *a = n->attrs;
    conv_parts parts;
    if ((a->kind == POOL_AVERAGE || a->kind == POOL_AVERAGE_WITH_PADDING) &&
        shrinks_without_padding(&a->window) && value_from(n->inputs[0], &op_conv) &&
        feeds_only(n->inputs[0], n, &parts) && conv_is_pointwise(&parts) &&
        !survey_conv(n->inputs[0]->producer).integers) {
        parts.inputs[0] = emit(b, &op_pool, a, parts.inputs, 1);
        replace(b, n, &parts);
    }
}

const rewrite conv_selection_rewrites[] = {
    {&op_pool, average_first},
    {0},
};

const rewrite conv_epilogue_rewrites[] = {
    {&op_unary, fuse_activation},
    {&op_binary, fuse_residual},
    {&op_pool, split_max_pool},
    {&op_conv, fuse_input_activation},
    {0},
};
