/* Asking a node's operator about the facts in its graph. */
#include "graph/evaluate.h"
#include "graph/links.h"

const fact *node_input_fact(const node *n, int index) {
    static const fact absent = {.type = SPRAT_NONE, .rank = RANK_UNKNOWN};
    return index < n->input_count && n->inputs[index] ? &n->inputs[index]->fact : &absent;
}

status fail_at_node(const node *n, const fact *const *inputs, status code) {
    if (code == SPRAT_OK || code == SPRAT_ERROR_CANCELLED) {
        return code;
    }
    text shown = {0};
    for (int i = 0, count = 0; i < n->input_count - n->capture_count && i < BLAMED_INPUTS; i++) {
        const fact *f = inputs ? inputs[i] : node_input_fact(n, i);
        if (fact_is_present(f)) {
            text_format(&shown, "%s%s", count++ ? ", " : " on ", fact_label(f).text);
        }
    }
    if (n->name && n->name[0]) {
        error_prefix("node '%s' (%s)%s", n->name, n->op->name, text_string(&shown));
    } else {
        error_prefix("%s%s", n->op->name, text_string(&shown));
    }
    text_free(&shown);
    return code;
}

/* The facts around a node. Those of all but a very wide one need no allocation. */
typedef struct recollection {
    inference c;
    fact room[5];
} recollection;

/* False if memory runs out; else end with forget(). */
static bool recall(const node *n, recollection *r) {
    size_t bytes = (size_t)n->output_count * sizeof(fact) + (size_t)n->input_count * sizeof(fact *);
    fact *out = bytes <= sizeof r->room ? r->room : mem_alloc(bytes);
    if (!out) {
        return false;
    }
    const fact **in = (const fact **)(out + n->output_count);
    for (int i = 0; i < n->input_count; i++) {
        in[i] = node_input_fact(n, i);
    }
    for (int i = 0; i < n->output_count; i++) {
        out[i] = n->outputs[i]->fact;
    }
    r->c = (inference){.node = n,
                       .attrs = n->attrs,
                       .in = in,
                       .out = out,
                       .input_count = n->input_count,
                       .output_count = n->output_count,
                       .arena = NULL};
    return true;
}

static void forget(recollection *r) {
    if (r->c.out != r->room) {
        mem_free(r->c.out);
    }
}

static bool ranks_known(const node *n) {
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i] && n->inputs[i]->fact.rank == RANK_UNKNOWN) {
            return false;
        }
    }
    for (int i = 0; i < n->output_count; i++) {
        if (n->outputs[i]->fact.rank == RANK_UNKNOWN) {
            return false;
        }
    }
    return true;
}

status node_refresh(graph *g, node *n) {
    recollection r;
    if (!recall(n, &r)) {
        return fail_memory();
    }
    n->stale = false;
    status inferred = node_infer(n, r.c.in, r.c.out, &g->arena);
    /* In a subgraph, shapes that do not fit are an error only if it ever runs. */
    bool deferred = inferred == SPRAT_ERROR_SHAPE && g->depth > 0;
    for (int i = 0; i < n->output_count; i++) {
        value *v = n->outputs[i];
        v->fact.type = r.c.out[i].type;
        if (inferred == SPRAT_OK && value_refine(g, v, &r.c.out[i])) {
            for (const use *u = v->uses; u; u = u->next) {
                u->node->stale = true;
            }
        }
    }
    forget(&r);
    return deferred ? SPRAT_OK : inferred;
}

cost node_cost(const node *n) {
    cost total = {dim_of(0), dim_of(0)};
    recollection r;
    if (n->op->cost && ranks_known(n) && recall(n, &r)) {
        n->op->cost(&r.c, &total);
        forget(&r);
    } else if (n->op->cost) {
        total.multiply_adds = dim_unknown();
    }
    for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
        for (const node *inner = n->bodies[i]->first; inner; inner = inner->next) {
            cost part = node_cost(inner);
            total.multiply_adds = dim_add(total.multiply_adds, part.multiply_adds);
            total.buffer_bytes = dim_add(total.buffer_bytes, part.buffer_bytes);
        }
    }
    return total;
}

int node_map_axis(const node *n, int input, int axis, int output) {
    recollection r;
    if (!n->op->map_axis || !ranks_known(n) || !recall(n, &r)) {
        return AXIS_NONE;
    }
    int mapped = n->op->map_axis(&r.c, input, axis, output);
    forget(&r);
    return mapped;
}

void node_map_axes(const node *n, int *axes, int output) {
    recollection r;
    bool maps = n->op->map_axis && ranks_known(n) && recall(n, &r);
    for (int i = 0; i < n->input_count; i++) {
        axes[i] =
            maps && axes[i] != AXIS_NONE ? n->op->map_axis(&r.c, i, axes[i], output) : AXIS_NONE;
    }
    if (maps) {
        forget(&r);
    }
}
