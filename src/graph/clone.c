/* Copying nodes from one graph to another. */
#include "graph/builder.h"

/* A captured value keeps what the outer graph knows of it; the body's own inputs start afresh. */
static value *add_body_input(builder *b, const node *n, const graph *body, value *const *inputs,
                             int index) {
    int from_end = (int)body->inputs.count - index;
    value *captured = from_end <= n->capture_count ? inputs[n->input_count - from_end] : NULL;
    const port *p = &body->inputs.items[index];
    fact f = captured ? captured->fact : p->value->fact;
    for (int axis = 0; !captured && axis < f.rank; axis++) {
        f.shape[axis] = dim_is_fixed(f.shape[axis]) ? f.shape[axis] : dim_unknown();
    }
    if (!captured && n->op->body_shape && inputs[index]->fact.rank != RANK_UNKNOWN) {
        n->op->body_shape(n->attrs, index, &inputs[index]->fact, &f);
    }
    f.items = captured ? f.items : NULL;
    value *input = NULL;
    builder_check(b, graph_add_input(b->graph, p->name, &f, &input));
    return captured && captured->constant ? emit_tensor(b, captured->constant) : input;
}

static status fill_body(graph *copy, const node *n, const graph *body, value *const *outer) {
    value **inputs = arena_new(&copy->arena, value *, body->inputs.count);
    if (!inputs) {
        return fail_memory();
    }
    builder b = {.graph = copy};
    for (int i = 0; i < (int)body->inputs.count; i++) {
        inputs[i] = add_body_input(&b, n, body, outer, i);
    }
    return emit_graph_as_outputs(&b, body, inputs, NULL);
}

void emit_like(builder *b, const node *n, value *const *inputs, value **outputs) {
    node_spec spec = {.op = n->op,
                      .attrs = n->attrs,
                      .inputs = inputs,
                      .input_count = n->input_count,
                      .output_count = n->output_count,
                      .capture_count = n->capture_count};
    for (int i = 0; i < MAX_BODIES && n->bodies[i] && b->status == SPRAT_OK; i++) {
        if (builder_check(b, graph_create(b->graph, &spec.bodies[i]))) {
            builder_check(b, fill_body(spec.bodies[i], n, n->bodies[i], inputs));
        }
    }
    emit_node(b, &spec, outputs);
}

typedef struct cloner {
    builder builder;
    const copy_hook *hook;
    arena work;
    value **copies; /* by the source's ids */
    bool *needed;
} cloner;

static const char *copy_name(cloner *c, const char *name) {
    const char *copy = name ? arena_string(&c->builder.graph->arena, name) : NULL;
    if (name && !copy) {
        builder_fail_memory(&c->builder);
    }
    return copy;
}

static void record_copy(cloner *c, const value *v, value *copy) {
    c->copies[v->id] = copy;
    copy->name = copy->name ? copy->name : copy_name(c, v->name);
}

static value *copy_of(cloner *c, const value *v) {
    if (v && v->constant && !c->copies[v->id]) {
        record_copy(c, v, emit_tensor(&c->builder, v->constant));
    }
    return v ? c->copies[v->id] : NULL;
}

static bool is_needed(const cloner *c, const node *n) {
    for (int i = 0; i < n->output_count; i++) {
        if (c->needed[n->outputs[i]->id]) {
            return true;
        }
    }
    return false;
}

static void copy_node(cloner *c, const node *n) {
    value **ports = arena_new(&c->work, value *, n->input_count + n->output_count);
    if (!ports) {
        builder_fail_memory(&c->builder);
        return;
    }
    for (int i = 0; i < n->input_count; i++) {
        ports[i] = copy_of(c, n->inputs[i]);
    }
    c->builder.name = copy_name(c, n->name);
    if (c->hook) {
        c->hook->adjust(c->hook->context, &c->builder, n, ports);
    }
    emit_like(&c->builder, n, ports, ports + n->input_count);
    for (int i = 0; i < n->output_count; i++) {
        record_copy(c, n->outputs[i], ports[n->input_count + i]);
    }
}

static void copy_needed(cloner *c, const graph *source) {
    for (const node *n = source->last; n; n = n->previous) {
        bool needed = is_needed(c, n);
        for (int i = 0; needed && i < n->input_count; i++) {
            if (n->inputs[i]) {
                c->needed[n->inputs[i]->id] = true;
            }
        }
    }
    for (const node *n = source->first; n && c->builder.status == SPRAT_OK; n = n->next) {
        if (is_needed(c, n)) {
            copy_node(c, n);
        }
    }
}

static void copy_graph(builder *b, const graph *source, value *const *inputs, value *const *wanted,
                       size_t count, value **results, const copy_hook *hook) {
    cloner c = {.builder = *b, .hook = hook};
    c.copies = arena_new(&c.work, value *, source->value_count);
    c.needed = arena_new(&c.work, bool, source->value_count);
    if (c.copies && c.needed) {
        for (size_t i = 0; i < source->inputs.count; i++) {
            c.copies[source->inputs.items[i].value->id] = inputs[i];
        }
        for (size_t i = 0; i < count; i++) {
            c.needed[(wanted ? wanted[i] : source->outputs.items[i].value)->id] = true;
        }
        copy_needed(&c, source);
    } else {
        builder_fail_memory(&c.builder);
    }
    for (size_t i = 0; i < count; i++) {
        const value *v = wanted ? wanted[i] : source->outputs.items[i].value;
        results[i] = c.builder.status == SPRAT_OK ? copy_of(&c, v) : NULL;
        if (!results[i]) {
            results[i] = builder_fail(&c.builder, SPRAT_ERROR_MODEL, "an output is never computed");
        }
    }
    b->status = c.builder.status;
    arena_free(&c.work);
}

void emit_graph(builder *b, const graph *source, value *const *inputs, value *const *wanted,
                size_t count, value **results) {
    copy_graph(b, source, inputs, wanted, count, results, NULL);
}

status emit_graph_as_outputs(builder *b, const graph *source, value *const *inputs,
                             const copy_hook *hook) {
    value **outputs = arena_new(&b->graph->arena, value *, source->outputs.count);
    if (outputs) {
        copy_graph(b, source, inputs, NULL, source->outputs.count, outputs, hook);
    }
    builder_check(b, outputs ? SPRAT_OK : fail_memory());
    for (size_t i = 0; outputs && i < source->outputs.count && b->status == SPRAT_OK; i++) {
        b->status = graph_add_output(b->graph, source->outputs.items[i].name, outputs[i], NULL);
    }
    return b->status;
}

/* ---- A whole graph ---- */

/* Each size that is not fixed becomes a symbol of its own, in `g`. */
static fact with_fresh_symbols(graph *g, fact f) {
    for (int axis = 0; axis < f.rank; axis++) {
        dim size = f.shape[axis];
        f.shape[axis] = dim_is_fixed(size) ? size : dim_fresh(g->dims, dim_name(size));
    }
    return f;
}

static status copy_declared(graph *g, port *output, const fact *declared) {
    if (!declared) {
        return SPRAT_OK;
    }
    fact own = with_fresh_symbols(g, *declared);
    output->declared = arena_copy(&g->arena, &own, sizeof own);
    return output->declared ? SPRAT_OK : fail_memory();
}

static status name_values(graph *g) {
    for (const node *n = g->first; n; n = n->next) {
        for (int i = 0; i < n->output_count; i++) {
            value *v = n->outputs[i];
            TRY(v->name ? graph_name_value(g, v->name, v) : SPRAT_OK);
        }
    }
    return SPRAT_OK;
}

static status fill_copy(graph *copy, const graph *source) {
    value **inputs = arena_new(&copy->arena, value *, source->inputs.count);
    if (!inputs) {
        return fail_memory();
    }
    for (size_t i = 0; i < source->inputs.count; i++) {
        const port *p = &source->inputs.items[i];
        fact f = with_fresh_symbols(copy, p->value->fact);
        TRY(graph_add_input(copy, p->name, &f, &inputs[i]));
    }
    for (size_t i = 0; i < source->properties.count; i++) {
        const property *p = &source->properties.items[i];
        TRY(graph_add_property(copy, p->key, p->value));
    }
    copy->fingerprint = source->fingerprint;
    TRY(emit_graph_as_outputs(&(builder){.graph = copy}, source, inputs, NULL));
    for (size_t i = 0; i < source->outputs.count; i++) {
        TRY(copy_declared(copy, &copy->outputs.items[i], source->outputs.items[i].declared));
    }
    TRY(name_values(copy));
    return dim_pool_check(copy->dims);
}

status graph_copy(const graph *source, graph **result) {
    TRY(graph_create(NULL, result));
    status filled = fill_copy(*result, source);
    if (filled != SPRAT_OK) {
        graph_free(*result);
        *result = NULL;
    }
    return filled;
}
