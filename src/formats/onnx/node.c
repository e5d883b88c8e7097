/* Importing one node: its inputs, the operator's own import, and the checks around it. */
#include <limits.h>

#include "formats/onnx/reader.h"
#include "ops/math/elementwise.h"

enum {
    NODE_BYTES = 512, /* about what a node costs in the graph */
    LAST_OPSET_WITH_CONSUMED_INPUTS = 5,
};

bool onnx_wants(const onnx_node *n, int output) {
    return output >= 0 && output < n->output_count && n->source->wanted[output];
}

static status find_inputs(onnx_node *n) {
    int index = 0;
    for (span rest = n->source->message, name; wire_next(&rest, NODE_INPUT, &name); index++) {
        TRY(scope_find(n->source->scope, name, &n->in[index]));
    }
    while (n->input_count > 0 && !n->in[n->input_count - 1]) {
        n->input_count--;
    }
    index = 0;
    for (span rest = n->source->message, name; wire_next(&rest, NODE_OUTPUT, &name); index++) {
        n->source->wanted[index] = name.size > 0;
    }
    return SPRAT_OK;
}

static status check_inputs(const onnx_node *n, const onnx_op *row) {
    if (row->inputs.most != VARIADIC && n->input_count > row->inputs.most) {
        return fail(SPRAT_ERROR_MODEL, "it takes at most %d inputs, but has %d", row->inputs.most,
                    n->input_count);
    }
    for (int i = 0; i < row->inputs.least; i++) {
        if (!n->in[i]) {
            return fail(SPRAT_ERROR_MODEL, "it needs %d inputs, but input %d is missing",
                        row->inputs.least, i);
        }
    }
    return SPRAT_OK;
}

/* Returns the type of the first input that it widened, or SPRAT_NONE. */
static dtype widen_inputs(onnx_node *n) {
    dtype narrow = SPRAT_NONE;
    for (int i = 0; i < n->input_count; i++) {
        dtype type = n->in[i] ? n->in[i]->fact.type : SPRAT_NONE;
        if (dtype_is_half(type)) {
            narrow = narrow ? narrow : type;
            n->in[i] = emit_cast(n->b, n->in[i], SPRAT_F32);
        }
    }
    return narrow;
}

static void narrow_outputs(onnx_node *n, dtype narrow) {
    cast_attrs attrs = {.to = narrow, .skippable = true};
    for (int i = 0; i < n->output_count; i++) {
        if (onnx_wants(n, i) && n->out[i] && n->out[i]->fact.type == SPRAT_F32) {
            n->out[i] = emit(n->b, &op_cast, &attrs, INPUTS(n->out[i]));
        }
    }
}

static status check_attributes_used(const onnx_node *n) {
    for (size_t i = 0; i < n->source->attribute_count; i++) {
        const attribute *a = &n->source->attributes[i];
        /* ONNX leaves names that start with two underscores to tools, for their own notes. */
        bool note = a->name.size >= 2 && memcmp(a->name.data, "__", 2) == 0;
        if (!a->used && !note) {
            return fail(SPRAT_ERROR_UNSUPPORTED, "it has no attribute '%.*s' at opset %d",
                        SPAN_TEXT(a->name), n->opset);
        }
    }
    return SPRAT_OK;
}

static status import_built_in(onnx_node *n, const onnx_op *row) {
    TRY(check_inputs(n, row));
    n->variant = row->variant;
    if (n->opset <= LAST_OPSET_WITH_CONSUMED_INPUTS) {
        onnx_accept(n, "consumed_inputs");
    }
    dtype narrow = row->flags & ONNX_WIDEN ? widen_inputs(n) : SPRAT_NONE;
    TRY(n->b->status);
    row->import(n);
    if (narrow) {
        narrow_outputs(n, narrow);
    }
    TRY(n->b->status);
    return check_attributes_used(n);
}

static status define_outputs(onnx_node *n) {
    int index = 0;
    for (span rest = n->source->message, name; wire_next(&rest, NODE_OUTPUT, &name); index++) {
        if (name.size == 0) {
            continue;
        }
        if (!n->out[index]) {
            return fail(SPRAT_ERROR_MODEL, "it has no output %d, which the model calls '%.*s'",
                        index, SPAN_TEXT(name));
        }
        TRY(scope_define(n->source->scope, name, n->out[index]));
    }
    return SPRAT_OK;
}

/* A node of a function or a body may be imported many times, so all that it adds is counted. */
static status import_and_count(onnx_node *n, const onnx_op *row) {
    const graph *g = n->b->graph;
    int values = g->value_count;
    size_t constants = g->constants.count;
    TRY(import_built_in(n, row));
    size_t bytes = (size_t)(g->value_count - values) * NODE_BYTES;
    for (size_t i = constants; i < g->constants.count; i++) {
        const tensor *t = g->constants.items[i]->constant;
        bytes += t->references == 1 ? tensor_bytes(t) : 0;
    }
    return reader_spend(n->source->scope->r, bytes);
}

static status run_import(onnx_node *n) {
    const meaning *m = n->source->meaning;
    TRY(read_attributes(n->source));
    TRY(find_inputs(n));
    if (m->row) {
        bool repeatable = n->source->scope->r->depth > 1;
        TRY(repeatable ? import_and_count(n, m->row) : import_built_in(n, m->row));
    } else if (m->function) {
        import_function_call(n);
    } else {
        import_custom_call(n);
    }
    TRY(n->b->status);
    return define_outputs(n);
}

/* A node with no name goes by its first output. In a function, the caller's name comes first. */
static const char *name_node(const scope *s, span message) {
    span name = wire_bytes(message, NODE_NAME);
    if (name.size == 0) {
        wire_next(&message, NODE_OUTPUT, &name);
    }
    arena *lasting = &s->level->b.graph->arena;
    const char *caller = s->call ? s->call->scope->level->b.name : NULL;
    return caller ? arena_format(lasting, "%.200s/%.*s", caller, SPAN_TEXT(name))
                  : span_copy(lasting, name);
}

/* The builder's message already names the core node, which has the same name as this one. */
static status blame(const onnx_node *n, status code) {
    const char *name = n->b->name;
    const char *message = error_message();
    size_t opening = strlen("node '");
    if (strncmp(message, "node '", opening) == 0 &&
        strncmp(message + opening, name, strlen(name)) == 0) {
        const char *rest = message + opening + strlen(name);
        const char *closing = strncmp(rest, "' (", 3) == 0 ? strchr(rest, ')') : NULL;
        if (closing) {
            return fail(code, "node '%.200s' (%.200s)%s", name, n->op_type, closing + 1);
        }
    }
    return fail_within(code, "node '%.200s' (%.200s)", name, n->op_type);
}

status import_node(scope *s, span message) {
    meaning *m = NULL;
    TRY(reader_spend(s->r, NODE_BYTES + message.size));
    TRY(find_meaning(s->r, s->call ? s->call->meaning->function : NULL, message, &m));
    size_t inputs = wire_count(message, NODE_INPUT);
    size_t outputs = wire_count(message, NODE_OUTPUT);
    size_t attributes = wire_count(message, NODE_ATTRIBUTE);
    if (inputs + outputs > INT_MAX / 4) {
        return fail(SPRAT_ERROR_LIMIT, "a node has too many inputs and outputs");
    }
    TRY(reader_spend(s->r, inputs * sizeof(use) + outputs * sizeof(value)));

    size_t ports = inputs + outputs + (size_t)2 * ONNX_PADDED_PORTS;
    const char *name = name_node(s, message);
    attribute *block =
        mem_calloc(1, attributes * sizeof(attribute) + ports * sizeof(value *) + outputs);
    if (!name || !block) {
        mem_free(block);
        return fail_memory();
    }
    value **in = (value **)(block + attributes);
    onnx_node_source source = {.scope = s,
                               .message = message,
                               .meaning = m,
                               .attributes = block,
                               .attribute_count = 0,
                               .wanted = (bool *)(in + ports)};
    onnx_node n = {.b = &s->level->b,
                   .op_type = m->name,
                   .opset = m->opset,
                   .in = in,
                   .out = in + inputs + ONNX_PADDED_PORTS,
                   .input_count = (int)inputs,
                   .output_count = (int)outputs,
                   .source = &source};
    const char *outer_name = n.b->name;
    n.b->name = name;
    status result = run_import(&n);
    if (result != SPRAT_OK) {
        result = blame(&n, result);
    }
    n.b->name = outer_name;
    mem_free(block);
    return result;
}
