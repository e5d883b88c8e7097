/* A model's graph, for people and tools. */
#include <inttypes.h>

#include "model/model_internal.h"

typedef struct description {
    sprat_description public;
    arena memory;
    bool failed;
} description;

/* Keeps the text, and frees the builder. */
static const char *keep(description *d, text *t) {
    const char *kept = t->failed ? NULL : arena_string(&d->memory, text_string(t));
    d->failed |= !kept;
    text_free(t);
    return kept;
}

static const char *keep_name(description *d, const char *name) {
    const char *kept = name ? arena_string(&d->memory, name) : NULL;
    d->failed |= name && !kept;
    return kept;
}

static sprat_amount amount_of(description *d, dim amount) {
    text formula = {0};
    dim_print(&formula, amount);
    return (sprat_amount){dim_is_fixed(amount) ? amount.value : -1, keep(d, &formula)};
}

static sprat_cost cost_of(description *d, cost c, int64_t parameter_bytes) {
    return (sprat_cost){.multiply_adds = amount_of(d, c.multiply_adds),
                        .parameter_bytes = amount_of(d, dim_of(parameter_bytes)),
                        .buffer_bytes = amount_of(d, c.buffer_bytes)};
}

static sprat_edge edge_of(description *d, const value *v) {
    text type = {0};
    fact absent = fact_unknown(SPRAT_NONE);
    fact_print(&type, v ? &v->fact : &absent);
    return (sprat_edge){.id = v ? v->id : -1,
                        .name = keep_name(d, v ? v->name : NULL),
                        .type = keep(d, &type),
                        .constant = v && v->constant};
}

static const sprat_edge *edges_of(description *d, value *const *values, int count) {
    sprat_edge *edges = arena_new(&d->memory, sprat_edge, count);
    d->failed |= !edges;
    for (int i = 0; edges && i < count; i++) {
        edges[i] = edge_of(d, values[i]);
    }
    return edges;
}

static const sprat_edge *edges_of_ports(description *d, const port *ports, size_t count) {
    sprat_edge *edges = arena_new(&d->memory, sprat_edge, count);
    d->failed |= !edges;
    for (size_t i = 0; edges && i < count; i++) {
        edges[i] = edge_of(d, ports[i].value);
        edges[i].name = keep_name(d, ports[i].name);
    }
    return edges;
}

/* The bytes of the constants that a node or its subgraphs read, less those in `seen`. */
static int64_t parameter_bytes(description *d, const node *n, map *seen) {
    int64_t total = 0;
    for (int i = 0; i < n->input_count; i++) {
        tensor *t = n->inputs[i] ? n->inputs[i]->constant : NULL;
        if (t && !map_get(seen, &t->data, sizeof t->data)) {
            d->failed |= map_put(seen, &t->data, sizeof t->data, t) != SPRAT_OK;
            total += (int64_t)tensor_bytes(t);
        }
    }
    for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
        for (const node *inner = n->bodies[i]->first; inner; inner = inner->next) {
            total += parameter_bytes(d, inner, seen);
        }
    }
    return total;
}

static sprat_node node_of(description *d, const node *n, cost c) {
    text attributes = {0};
    fields_print(&attributes, n->op->fields, n->attrs);
    map seen = {0};
    int64_t parameters = parameter_bytes(d, n, &seen);
    map_free(&seen);
    return (sprat_node){
        .name = keep_name(d, n->name ? n->name : ""),
        .op = n->op->name,
        .attributes = keep(d, &attributes),
        .inputs = edges_of(d, n->inputs, n->input_count),
        .input_count = (size_t)n->input_count,
        .outputs = edges_of(d, n->outputs, n->output_count),
        .output_count = (size_t)n->output_count,
        .cost = cost_of(d, c, parameters),
    };
}

/* Lowering makes each delay an input, after the model's own, for the frames that it keeps. */
static dim exposed_buffer_bytes(const graph *g, size_t own_inputs) {
    dim total = dim_of(0);
    for (size_t i = own_inputs; i < g->inputs.count; i++) {
        const fact *kept = &g->inputs.items[i].value->fact;
        total = dim_add(total, dim_mul(fact_count(kept), dim_of((int64_t)dtype_size(kept->type))));
    }
    return total;
}

static void describe(description *d, const graph *g, size_t own_inputs) {
    size_t count = 0;
    for (const node *n = g->first; n; n = n->next) {
        count++;
    }
    sprat_node *nodes = arena_new(&d->memory, sprat_node, count);
    d->failed |= !nodes;
    d->public =
        (sprat_description){.nodes = nodes,
                            .node_count = count,
                            .inputs = edges_of_ports(d, g->inputs.items, g->inputs.count),
                            .outputs = edges_of_ports(d, g->outputs.items, g->outputs.count)};
    cost total = {.multiply_adds = dim_of(0), .buffer_bytes = exposed_buffer_bytes(g, own_inputs)};
    int64_t parameters = 0;
    map seen = {0};
    for (const node *n = g->first; nodes && n; n = n->next) {
        cost own = node_cost(n);
        *nodes++ = node_of(d, n, own);
        total.multiply_adds = dim_add(total.multiply_adds, own.multiply_adds);
        total.buffer_bytes = dim_add(total.buffer_bytes, own.buffer_bytes);
        parameters += parameter_bytes(d, n, &seen);
    }
    map_free(&seen);
    d->public.cost = cost_of(d, total, parameters);
}

status model_describe(sprat_model *model, sprat_stage stage, sprat_description **result) {
    *result = NULL;
    /* A copy, because symbolic arithmetic changes a graph's pool. */
    graph *g = NULL;
    TRY(model_graph(model, stage, true, &g));
    description *d = mem_calloc(1, sizeof *d);
    if (d) {
        describe(d, g, model->input_count);
        d->failed |= dim_pool_check(g->dims) != SPRAT_OK;
    }
    graph_free(g);
    if (!d || d->failed) {
        description_free((sprat_description *)d);
        return fail_memory();
    }
    *result = &d->public;
    return SPRAT_OK;
}

void description_free(sprat_description *shown) {
    description *d = (description *)shown;
    if (d) {
        arena_free(&d->memory);
        mem_free(d);
    }
}
