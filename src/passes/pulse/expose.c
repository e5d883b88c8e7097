#include "passes/pulse/expose.h"

#include "ops/nn/conv.h"
#include "ops/nn/pool.h"
#include "ops/shape/delay.h"
#include "ops/shape/shape.h"

/* A border may stand between. */
static bool is_read_channels_last(const value *v, bool behind_border) {
    for (const use *u = v->uses; u; u = u->next) {
        const op *reader = u->node->op;
        if (reader == &op_conv || reader == &op_conv_transpose || reader == &op_pool ||
            (reader == &op_border && !behind_border &&
             is_read_channels_last(u->node->outputs[0], true))) {
            return true;
        }
    }
    return false;
}

static status check_shape_follows_inputs(const node *n) {
    const fact *f = &n->inputs[0]->fact;
    bool follows = f->rank != RANK_UNKNOWN;
    for (int axis = 0; follows && axis < f->rank; axis++) {
        follows = dim_is_fixed(f->shape[axis]) || dim_name(f->shape[axis]) ||
                  axis == axis_from_front(((const delay_attrs *)n->attrs)->axis, f->rank);
    }
    return follows ? SPRAT_OK
                   : fail_at_node(
                         n, NULL,
                         fail(SPRAT_ERROR_UNSUPPORTED,
                              "the sizes of a delay's frames must be fixed, or those of an input"));
}

static status expose(graph *g, node *n, exposed_delays *result) {
    const delay_attrs *attrs = n->attrs;
    builder b = {.graph = g, .before = n, .name = n->name};
    value *x = n->inputs[0], *kept = NULL;
    if (attrs->delay + attrs->overlap == 0) {
        builder_replace(&b, n->outputs[0], x);
        return SPRAT_OK;
    }
    TRY(check_shape_follows_inputs(n));
    fact f = fact_unknown(x->fact.type);
    fact_copy_shape(&f, &x->fact);
    int axis = axis_from_front(attrs->axis, f.rank);
    f.shape[axis] = dim_of(attrs->delay + attrs->overlap);
    TRY(graph_add_input(g, n->name, &f, &kept));
    value *joined = emit_concat(&b, axis, INPUTS(kept, x));
    value *emitted = attrs->delay ? emit_slice(&b, joined, axis, 0, -attrs->delay) : joined;
    TRY(b.status);
    TRY(graph_add_output(g, n->name, joined, NULL));
    TRY(list_push(result, (exposed_delay){axis, is_read_channels_last(n->outputs[0], false)}));
    builder_replace(&b, n->outputs[0], emitted);
    return SPRAT_OK;
}

status expose_delays(graph *g, exposed_delays *result) {
    for (node *n = g->first, *next = NULL; n; n = next) {
        next = n->next;
        for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
            TRY(expose_delays(n->bodies[i], result));
        }
        if (n->op == &op_delay && g->depth > 0) {
            return fail_at_node(n, NULL,
                                fail(SPRAT_ERROR_UNSUPPORTED, "a delay cannot be in a subgraph"));
        }
        TRY(n->op == &op_delay ? expose(g, n, result) : SPRAT_OK);
    }
    return SPRAT_OK;
}
