#include "formats/onnx/reader.h"

level *onnx_level(const onnx_node *n) {
    return n->source->scope->level;
}

static status remember(level *here, const value *outer, value *inner) {
    const void *key = arena_copy(&here->b.graph->arena, (const void *)&outer, sizeof(void *));
    return key ? map_put(&here->borrowed, key, sizeof(void *), inner) : fail_memory();
}

/* Every body of a node has an input for each capture, whichever of them asked for it. */
static status add_captures(level *here) {
    for (; here->captured < here->captures->count; here->captured++) {
        const value *outer = here->captures->items[here->captured];
        value *inner = NULL;
        TRY(graph_add_input(here->b.graph, outer->name, &outer->fact, &inner));
        TRY(remember(here, outer, inner));
    }
    return SPRAT_OK;
}

static value *find_borrowed(const level *here, const value *outer) {
    return map_get(&here->borrowed, (const void *)&outer, sizeof(void *));
}

status level_reach(level *here, const level *home, value *v, value **result) {
    if (here == home) {
        *result = v;
        return SPRAT_OK;
    }
    value *outer = NULL;
    TRY(level_reach(here->outer, home, v, &outer));
    TRY(add_captures(here));
    if (!find_borrowed(here, outer)) {
        if (outer->constant) {
            TRY(remember(here, outer, emit_tensor(&here->b, outer->constant)));
        } else {
            TRY(list_push(here->captures, outer));
            TRY(add_captures(here));
        }
    }
    *result = find_borrowed(here, outer);
    return here->b.status;
}

value *body_capture(level *body, value *outer) {
    value *inner = NULL;
    if (body->b.status == SPRAT_OK) {
        builder_check(&body->b, level_reach(body, body->outer, outer, &inner));
    }
    return body->b.status == SPRAT_OK ? inner : emit_i64(&body->b, 0);
}

value **body_open(onnx_node *n, level *body, level *outer, capture_list *captures,
                  const fact *inputs, int input_count) {
    *body = (level){.outer = outer, .captures = captures};
    value **in = onnx_new(n, value *, input_count);
    if (!builder_check(&outer->b, n->b->status) ||
        !builder_check(&outer->b, graph_create(outer->b.graph, &body->b.graph))) {
        return NULL;
    }
    body->b.name = arena_string(&body->b.graph->arena, n->b->name);
    status result = body->b.name ? SPRAT_OK : fail_memory();
    for (int i = 0; i < input_count && result == SPRAT_OK; i++) {
        fact f = fact_unknown(inputs[i].type);
        fact_copy_shape(&f, &inputs[i]);
        result = graph_add_input(body->b.graph, NULL, &f, &in[i]);
    }
    if (!builder_check(&outer->b, result)) {
        body_discard(body);
        return NULL;
    }
    return in;
}

void body_discard(level *body) {
    graph_free(body->b.graph);
    map_free(&body->borrowed);
    body->b.graph = NULL;
}

static status finish(level *body, value *const *outputs, int output_count) {
    TRY(body->b.status);
    TRY(add_captures(body));
    for (int i = 0; i < output_count; i++) {
        TRY(graph_add_output(body->b.graph, "", outputs[i], NULL));
    }
    graph_prune(body->b.graph);
    return SPRAT_OK;
}

graph *body_close(level *body, value *const *outputs, int output_count) {
    graph *finished = NULL;
    if (builder_check(&body->outer->b, finish(body, outputs, output_count))) {
        finished = body->b.graph;
        body->b.graph = NULL;
    }
    body_discard(body);
    return finished;
}

void emit_with_bodies(onnx_node *n, level *at, node_spec spec, capture_list *captures,
                      value **outputs) {
    spec.capture_count = (int)captures->count;
    value **inputs = onnx_new(n, value *, spec.input_count + spec.capture_count);
    if (builder_check(&at->b, n->b->status)) {
        for (int i = 0; i < spec.input_count + spec.capture_count; i++) {
            inputs[i] =
                i < spec.input_count ? spec.inputs[i] : captures->items[i - spec.input_count];
        }
        spec.inputs = inputs;
        spec.input_count += spec.capture_count;
    }
    emit_node(&at->b, &spec, outputs);
    mem_free((void *)captures->items);
    *captures = (capture_list){0};
}

static status define_inputs(scope *s, span graph_message, value *const *inputs, int count) {
    int found = 0;
    for (span message; wire_next(&graph_message, GRAPH_INPUT, &message);) {
        span name = wire_bytes(message, VALUE_NAME);
        if (span_get(&s->values, name)) { /* old files list their weights among the inputs */
            continue;
        }
        if (found < count) {
            TRY(scope_define(s, name, inputs[found]));
        }
        found++;
    }
    return found == count
               ? SPRAT_OK
               : fail(SPRAT_ERROR_MODEL, "it must have %d inputs, but has %d", count, found);
}

static status find_outputs(const scope *s, span graph_message, value **outputs, int count) {
    size_t found = wire_count(graph_message, GRAPH_OUTPUT);
    if (found != (size_t)count) {
        return fail(SPRAT_ERROR_MODEL, "it must have %d outputs, but has %zu", count, found);
    }
    int index = 0;
    for (span message; wire_next(&graph_message, GRAPH_OUTPUT, &message); index++) {
        TRY(scope_find(s, wire_bytes(message, VALUE_NAME), &outputs[index]));
        if (!outputs[index]) {
            return fail(SPRAT_ERROR_MODEL, "output %d has no value", index);
        }
    }
    return SPRAT_OK;
}

static status import_graph(scope *s, span graph_message, value *const *inputs, int input_count) {
    size_t ports = input_count + (s->level->captures ? s->level->captures->count : 0);
    TRY(reader_spend(s->r, graph_message.size + ports * sizeof(value)));
    TRY(scope_read_initializers(s, graph_message));
    TRY(define_inputs(s, graph_message, inputs, input_count));
    return import_nodes(s, graph_message, GRAPH_NODE);
}

value **body_import(onnx_node *n, level *at, const char *name, value *const *inputs,
                    int input_count, int output_count) {
    const attribute *a = onnx_require(n, name) ? use_attribute(n, name, ATTRIBUTE_GRAPH) : NULL;
    value **outputs = onnx_new(n, value *, output_count);
    if (!builder_check(&at->b, n->b->status) || !a) {
        return NULL;
    }
    span message = wire_bytes(a->message, ATTRIBUTE_GRAPH);
    scope s = {.r = a->home->r, .level = at, .outer = a->home, .call = a->home->call};
    status result = import_graph(&s, message, inputs, input_count);
    if (result == SPRAT_OK) {
        result = find_outputs(&s, message, outputs, output_count);
    }
    map_free(&s.values);
    if (result != SPRAT_OK) {
        builder_check(&at->b, fail_within(result, "%s", name));
        return NULL;
    }
    return outputs;
}

fact body_declared_input(onnx_node *n, const char *name, int index) {
    const attribute *a = find_attribute(n->source, span_of(name));
    span rest = a ? wire_bytes(a->message, ATTRIBUTE_GRAPH) : (span){0};
    span input = {0};
    bool found = n->b->status == SPRAT_OK;
    for (int i = 0; i <= index && found; i++) {
        found = wire_next(&rest, GRAPH_INPUT, &input);
    }
    fact declared = fact_unknown(SPRAT_NONE);
    span type = wire_bytes(input, VALUE_TYPE);
    if (found && read_type(n->source->scope->r, type, n->b->graph->dims, &declared) != SPRAT_OK) {
        return fact_unknown(SPRAT_NONE);
    }
    return declared;
}
