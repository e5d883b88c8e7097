#include "graph/builder.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/limits.h"
#include "base/watch.h"
#include "graph/links.h"

/* Enough for shapes, scales and small tables. The simplifier folds the rest. */
enum { EAGER_FOLD_ELEMENTS = 1024 };

/* One for each thread, because callers go on to name it and to count its uses. */
static value *placeholder(void) {
    static _Thread_local value instance;
    instance = (value){.fact = {.type = SPRAT_F32, .rank = RANK_UNKNOWN}};
    return &instance;
}

bool builder_check(builder *b, status result) {
    b->status = b->status == SPRAT_OK ? result : b->status;
    return b->status == SPRAT_OK;
}

value *builder_fail(builder *b, status code, const char *format, ...) {
    if (b->status == SPRAT_OK) {
        char message[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        b->status = fail(code, "%s", message);
    }
    return placeholder();
}

value *builder_fail_memory(builder *b) {
    b->status = b->status == SPRAT_OK ? fail_memory() : b->status;
    return placeholder();
}

static status check_ports(const node_spec *spec) {
    const op *o = spec->op;
    for (int i = 0; i < spec->input_count || i < o->min_inputs; i++) {
        bool given = i < spec->input_count && spec->inputs[i];
        if (!given && i < o->min_inputs) {
            return fail(SPRAT_ERROR_MODEL, "input %d of %s is missing", i, o->name);
        }
        if (given && o->max_inputs != VARIADIC && i >= o->max_inputs) {
            return fail(SPRAT_ERROR_MODEL, "%s takes at most %d inputs", o->name, o->max_inputs);
        }
    }
    if (o->outputs != VARIADIC && o->outputs != spec->output_count) {
        return fail(SPRAT_ERROR_MODEL, "%s has %d outputs, not %d", o->name, o->outputs,
                    spec->output_count);
    }
    return SPRAT_OK;
}

static node *allocate_node(graph *g, const node_spec *spec) {
    const op *o = spec->op;
    node *n = arena_new(&g->arena, node, 1);
    if (!n) {
        return NULL;
    }
    n->op = o;
    n->input_count = o->max_inputs == VARIADIC ? spec->input_count : o->max_inputs;
    n->output_count = spec->output_count;
    n->capture_count = spec->capture_count;
    n->attrs = spec->attrs ? arena_copy(&g->arena, spec->attrs, o->attrs_size)
                           : arena_alloc(&g->arena, 1, o->attrs_size);
    n->inputs = arena_new(&g->arena, value *, n->input_count);
    n->uses = arena_new(&g->arena, use, n->input_count);
    n->outputs = arena_new(&g->arena, value *, n->output_count);
    if (!n->attrs || !n->inputs || !n->uses || !n->outputs) {
        return NULL;
    }
    const fact nothing_yet = fact_unknown(SPRAT_NONE);
    for (int i = 0; i < n->output_count; i++) {
        n->outputs[i] = graph_new_value(g, &nothing_yet);
        if (!n->outputs[i]) {
            return NULL;
        }
        n->outputs[i]->producer = n;
        n->outputs[i]->output = i;
    }
    return n;
}

/* Patches do not count, since they replace what has been counted. */
static status count_node(const builder *b) {
    if (!b->before && ++b->graph->root->appended_nodes > limit_of(SPRAT_LIMIT_NODES)) {
        return fail_limit(SPRAT_LIMIT_NODES, "the graph has too many nodes");
    }
    return watch_spend(NODE_WORK);
}

static node *add_node(builder *b, const node_spec *spec) {
    bool ready = b->status == SPRAT_OK && builder_check(b, check_ports(spec)) &&
                 builder_check(b, count_node(b));
    node *n = ready ? allocate_node(b->graph, spec) : NULL;
    for (int i = 0; i < MAX_BODIES; i++) {
        if (n) {
            n->bodies[i] = spec->bodies[i];
        } else {
            graph_free(spec->bodies[i]);
        }
    }
    if (!n) {
        builder_fail_memory(b);
        return NULL;
    }
    n->name = b->name;
    for (int i = 0; i < n->input_count && i < spec->input_count; i++) {
        node_set_input(n, i, spec->inputs[i]);
    }
    graph_insert(b->graph, n, b->before);
    builder_check(b, node_refresh(b->graph, n));
    return n;
}

/* Removes this node alone: the caller may still hold the values that it read. */
static void discard(graph *g, node *n) {
    for (int i = 0; i < n->input_count; i++) {
        node_set_input(n, i, NULL);
    }
    graph_remove_unused(g, n);
}

void emit_node(builder *b, const node_spec *spec, value **outputs) {
    node *n = add_node(b, spec);
    bool folded = n && b->status == SPRAT_OK && !(n->op->flags & OP_FOLD_LATE) &&
                  emit_folded(b, n, EAGER_FOLD_ELEMENTS, outputs);
    if (n && (folded || b->status != SPRAT_OK)) {
        discard(b->graph, n);
    }
    for (int i = 0; i < spec->output_count; i++) {
        if (!n || b->status != SPRAT_OK) {
            outputs[i] = placeholder();
        } else if (!folded) {
            outputs[i] = n->outputs[i];
        }
    }
}

value *emit(builder *b, const op *o, const void *attrs, value *const *inputs, int input_count) {
    value *output = NULL;
    emit_node(b,
              &(node_spec){.op = o,
                           .attrs = attrs,
                           .inputs = inputs,
                           .input_count = input_count,
                           .output_count = 1},
              &output);
    return output;
}

value *emit_tensor(builder *b, tensor *t) {
    if (b->status != SPRAT_OK) {
        return placeholder();
    }
    fact f = fact_of_shape(t->type, t->rank, t->shape);
    value *v = graph_new_value(b->graph, &f);
    if (!v || list_push(&b->graph->constants, v) != SPRAT_OK) {
        return builder_fail_memory(b);
    }
    v->constant = tensor_retain(t);
    v->fact.data = t->data;
    return v;
}

value *emit_data(builder *b, dtype type, int rank, const int64_t *shape, const void *data) {
    tensor *t = NULL;
    if (b->status != SPRAT_OK ||
        !builder_check(b, tensor_from(&(sprat_tensor){type, rank, shape, (void *)data}, &t))) {
        return placeholder();
    }
    value *v = emit_tensor(b, t);
    tensor_release(t);
    return v;
}

value *emit_i64(builder *b, int64_t scalar) {
    return emit_data(b, SPRAT_I64, 0, NULL, &scalar);
}

value *emit_i64s(builder *b, const int64_t *vector, int count) {
    return emit_data(b, SPRAT_I64, 1, (int64_t[]){count}, vector);
}

value *emit_f32(builder *b, float scalar) {
    return emit_data(b, SPRAT_F32, 0, NULL, &scalar);
}

void builder_replace(builder *b, value *old, value *replacement) {
    if (b->status != SPRAT_OK || old == replacement) {
        return;
    }
    ASSERT(old->fact.type == replacement->fact.type);
    graph *g = b->graph;
    /* A new value inherits the symbols that the rest of the graph already speaks in. */
    if (replacement->producer && !replacement->uses && !replacement->exports) {
        value_refine(g, replacement, &old->fact);
    }
    replacement->name = replacement->name ? replacement->name : old->name;
    while (old->uses) {
        node *reader = old->uses->node;
        reader->stale = true;
        node_set_input(reader, old->uses->input, replacement);
    }
    for (; old->exports > 0; old->exports--) {
        int output = old->first_export;
        old->first_export = g->outputs.items[output].next_export;
        graph_export(g, output, replacement);
    }
    graph_remove_unused(g, old->producer);
    if (b->before && b->before->removed) {
        b->before = graph_node_after(g, b->before);
    }
    b->replacements++;
}

void builder_replace_input(builder *b, node *n, int input, value *replacement) {
    if (b->status == SPRAT_OK) {
        node *producer = n->inputs[input]->producer;
        node_set_input(n, input, replacement);
        graph_remove_unused(b->graph, producer);
        b->replacements++;
    }
}
