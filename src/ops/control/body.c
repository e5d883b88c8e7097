#include "ops/control/body.h"

status check_body(const inference *c, int body, int input_count, int output_count) {
    const graph *g = c->node->bodies[body];
    int captures = c->node->capture_count;
    if (!g || input_count < captures) {
        return fail(SPRAT_ERROR_MODEL, "%s is missing", g ? "an input" : "a subgraph");
    }
    if ((int)g->inputs.count != input_count || (int)g->outputs.count != output_count) {
        return fail(SPRAT_ERROR_MODEL, "the subgraph has %d inputs and %zu outputs, not %d and %d",
                    (int)g->inputs.count - captures, g->outputs.count, input_count - captures,
                    output_count);
    }
    for (int back = 1; back <= captures; back++) {
        if (c->in[c->input_count - back]->type !=
            body_input(c->node, body, input_count - back)->type) {
            return fail(SPRAT_ERROR_MODEL, "a captured value has another type in the subgraph");
        }
    }
    return SPRAT_OK;
}

const fact *body_input(const node *n, int body, int index) {
    return &n->bodies[body]->inputs.items[index].value->fact;
}

const fact *body_output(const node *n, int body, int index) {
    return &n->bodies[body]->outputs.items[index].value->fact;
}

status check_single(const fact *f, dtype type, const char *name) {
    bool several = fact_is_fixed(f) && !dim_is(fact_count(f), 1);
    if (fact_is_present(f) && (f->type != type || several)) {
        return fail(f->type != type ? SPRAT_ERROR_MODEL : SPRAT_ERROR_SHAPE,
                    "the %s must be one %s, not %s", name, dtype_name(type), fact_label(f).text);
    }
    return SPRAT_OK;
}
