/* Moves a rectifier into the convolutions that read it. */
#include "cpu/fusion/rules.h"
#include "ops/math/elementwise.h"

enum { MOST_READERS = 4 };

bool f32_conv_of(const node *n, fused *result) {
    return fused_of(n, result) && result->attrs.core == &op_conv &&
           n->outputs[0]->fact.type == SPRAT_F32 && !result->in[FUSED_GAINS];
}

bool conv_is_pointwise(const fused *conv) {
    const conv_attrs *a = &conv->attrs.conv;
    const value *weights = conv->in[FUSED_WEIGHTS];
    bool holds = a->groups == 1 && weights->constant && weights->constant->count > 0 &&
                 conv->attrs.fusion.input_activation.kind == UNARY_IDENTITY;
    for (int axis = 2; holds && axis < weights->fact.rank; axis++) {
        holds = window_map_axis(&a->window, &weights->fact, axis, false) == axis;
    }
    return holds;
}

static bool can_activate_input(const node *n, fused *conv) {
    /* The method for a few outputs reads its input in place. */
    return f32_conv_of(n, conv) && conv->attrs.conv.groups == 1 &&
           dim_less(dim_of(8), fact_dim(&n->outputs[0]->fact, 1)) &&
           conv->attrs.fusion.input_activation.kind == UNARY_IDENTITY;
}

/* A rectifier that only convolutions read need not go through memory. That saves nothing if it
 * would join a pass of other elementwise work. */
static void fuse_input_activation(builder *b, node *n) {
    fused conv;
    const node *unary = f32_conv_of(n, &conv) ? value_from(n->inputs[0], &op_unary) : NULL;
    if (!unary || n->inputs[0]->exports > 0) {
        return;
    }
    const unary_function *f = unary->attrs;
    value *x = unary->inputs[0];
    if (!(f->kind == UNARY_RELU || f->kind == UNARY_LEAKY_RELU) ||
        (value_sole_reader(x) && x->producer && x->producer->op->flags & OP_ELEMENTWISE)) {
        return;
    }
    int readers = 0;
    for (const use *u = n->inputs[0]->uses; u; u = u->next) {
        if (++readers > MOST_READERS || u->input != 0 || !can_activate_input(u->node, &conv)) {
            return;
        }
    }
    f32_conv_of(n, &conv);
    conv.attrs.fusion.input_activation = *f;
    conv.in[FUSED_X] = x;
    builder_replace(b, n->outputs[0], emit_fused(b, &conv));
}

const rewrite conv_input_rewrites[] = {{NULL, fuse_input_activation}, {0}};
