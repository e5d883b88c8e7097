#include "cpu/fusion/rules.h"
#include "ops/math/along.h"
#include "ops/math/elementwise.h"
#include "ops/nn/norm.h"

/* (x, residual, scale?, bias?) -> (normalised, sum?), over the last axis of two f32 tensors of one
 * shape. Scale and bias are one row each. */

static status infer_residual_norm(inference *c) {
    for (int axis = 0; axis < c->in[0]->rank; axis++) {
        if (dim_differ(c->in[0]->shape[axis], fact_dim(c->in[1], axis))) {
            return fail(SPRAT_ERROR_SHAPE, "the residual must have the shape of the input");
        }
    }
    for (int i = 0; i < c->output_count; i++) {
        fact_copy_shape(&c->out[i], c->in[0]);
    }
    return SPRAT_OK;
}

static void arrange_residual_norm(step *s) {
    int order[MAX_RANK];
    put_innermost(&s->in[0], s->in[0].rank - 1);
    arrange_like_input(s, 0);
    view_order(&s->in[0], order);
    view_set_order(&s->in[1], order);
}

static status run_residual_norm(const step *s, const run_context *c) {
    const layer_norm_attrs *attrs = s->attrs;
    const view *x = &s->in[0];
    norm_rows job = {.to = s->out[0].data,
                     .from = x->data,
                     .residual = s->in[1].data,
                     .sum = s->out[s->output_count - 1].data,
                     .scale = s->in[2].type == SPRAT_NONE ? NULL : s->in[2].data,
                     .bias = s->in[3].type == SPRAT_NONE ? NULL : s->in[3].data,
                     .length = x->shape[x->rank - 1],
                     .epsilon = attrs->epsilon,
                     .rms = attrs->rms};
    run_norm_rows(&job, view_span(x, 0, x->rank - 1), c->pool);
    return SPRAT_OK;
}

static int map_residual_norm_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    return input < 2 && axis < c->in[0]->rank - 1 ? axis : AXIS_NONE;
}

static const op op_residual_norm = {
    .name = "residual_norm",
    .flags = OP_IN_PLACE,
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = VARIADIC,
    .attrs_size = sizeof(layer_norm_attrs),
    .infer = infer_residual_norm,
    .arrange = arrange_residual_norm,
    .run = run_residual_norm,
    .map_axis = map_residual_norm_axis,
};

static bool is_constant_row(const value *v, dim length) {
    return !v || (v->constant && dim_is(length, v->constant->count) &&
                  dim_equal(fact_dim(&v->fact, -1), length));
}

static bool normalises_rows_of(const node *n, const value *x) {
    dim length = fact_dim(&x->fact, -1);
    return n->op == &op_layer_norm && n->inputs[0] == x && dim_is_fixed(length) &&
           length.value <= LONGEST_NORM_ROW &&
           axis_from_front(((const layer_norm_attrs *)n->attrs)->axis, x->fact.rank) ==
               x->fact.rank - 1 &&
           is_constant_row(n->inputs[1], length) && is_constant_row(n->inputs[2], length);
}

/* It starts from the addition, so that the new node comes before every other reader of the sum. */
static void fuse_residual(builder *b, node *n) {
    value *sum = n->outputs[0];
    if (((const binary_attrs *)n->attrs)->kind != BINARY_ADD || sum->fact.type != SPRAT_F32 ||
        !fact_same_shape(&n->inputs[0]->fact, &n->inputs[1]->fact)) {
        return;
    }
    const use *u = sum->uses;
    while (u && !normalises_rows_of(u->node, sum)) {
        u = u->next;
    }
    if (!u) {
        return;
    }
    const node *norm = u->node;
    int output_count = value_sole_reader(sum) ? 1 : 2;
    value *outputs[2];
    emit_node(
        b,
        &(node_spec){.op = &op_residual_norm,
                     .attrs = norm->attrs,
                     .inputs = INPUTS(n->inputs[0], n->inputs[1], norm->inputs[1], norm->inputs[2]),
                     .output_count = output_count},
        outputs);
    builder_replace(b, norm->outputs[0], outputs[0]);
    if (output_count == 2) {
        builder_replace(b, sum, outputs[1]);
    }
}

const rewrite residual_norm_rewrites[] = {{&op_binary, fuse_residual}, {0}};
