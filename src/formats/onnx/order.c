/* Importing nodes in an order that works, which is the file's own wherever that does. */
#include "base/limits.h"
#include "formats/onnx/reader.h"

typedef enum progress { UNSEEN, WAITING, IMPORTED } progress;

typedef struct listed_node {
    span message;
    progress progress;
} listed_node;

typedef LIST(span) span_list;

typedef struct ordering {
    scope *scope;
    listed_node *entries;
    size_t count;
    map producers; /* from a name to its entry; filled when a node is first found out of order */
    LIST(listed_node *) stack;
    span_list needs;
} ordering;

static status collect_needs(span node_message, span_list *needs);

static status add_names(map *names, span message, int list_field, int name_field) {
    for (span item; wire_next(&message, list_field, &item);) {
        TRY(span_put(names, name_field ? wire_bytes(item, name_field) : item, names));
    }
    return SPRAT_OK;
}

static status collect_uses(span graph_message, map *defined, span_list *needs) {
    TRY(add_names(defined, graph_message, GRAPH_INPUT, VALUE_NAME));
    TRY(add_names(defined, graph_message, GRAPH_INITIALIZER, TENSOR_NAME));
    for (span rest = graph_message, sparse; wire_next(&rest, GRAPH_SPARSE_INITIALIZER, &sparse);) {
        TRY(add_names(defined, sparse, SPARSE_VALUES, TENSOR_NAME));
    }
    for (span rest = graph_message, inner; wire_next(&rest, GRAPH_NODE, &inner);) {
        TRY(add_names(defined, inner, NODE_OUTPUT, 0));
        TRY(collect_needs(inner, needs));
    }
    for (span output; wire_next(&graph_message, GRAPH_OUTPUT, &output);) {
        TRY(list_push(needs, wire_bytes(output, VALUE_NAME)));
    }
    return SPRAT_OK;
}

/* The names that a subgraph uses and does not define. */
static status collect_free_names(span graph_message, span_list *needs) {
    map defined = {0};
    size_t kept = needs->count;
    status result = collect_uses(graph_message, &defined, needs);
    for (size_t i = kept; i < needs->count; i++) {
        if (!span_get(&defined, needs->items[i])) {
            needs->items[kept++] = needs->items[i];
        }
    }
    needs->count = kept;
    map_free(&defined);
    return result;
}

static status collect_needs(span node_message, span_list *needs) {
    for (span rest = node_message, name; wire_next(&rest, NODE_INPUT, &name);) {
        TRY(list_push(needs, name));
    }
    for (span item; wire_next(&node_message, NODE_ATTRIBUTE, &item);) {
        span subgraph = wire_bytes(item, ATTRIBUTE_GRAPH);
        if (subgraph.data) {
            TRY(collect_free_names(subgraph, needs));
        }
    }
    return SPRAT_OK;
}

static status index_producers(ordering *o) {
    TRY(span_put(&o->producers, span_of(""), NULL));
    for (size_t i = 0; i < o->count; i++) {
        for (span rest = o->entries[i].message, name; wire_next(&rest, NODE_OUTPUT, &name);) {
            TRY(span_put(&o->producers, name, &o->entries[i]));
        }
    }
    return SPRAT_OK;
}

/* A name that nothing defines is left for the node's import to report. */
static status push_producers(ordering *o, const listed_node *e) {
    o->needs.count = 0;
    TRY(collect_needs(e->message, &o->needs));
    for (size_t i = 0; i < o->needs.count; i++) {
        span name = o->needs.items[i];
        if (name.size == 0 || scope_has(o->scope, name)) {
            continue;
        }
        if (o->producers.count == 0) {
            TRY(index_producers(o));
        }
        listed_node *producer = span_get(&o->producers, name);
        if (producer && producer->progress == WAITING) {
            return fail(SPRAT_ERROR_MODEL, "the graph has a cycle: '%.*s' depends on itself",
                        SPAN_TEXT(name));
        }
        if (producer) {
            TRY(list_push(&o->stack, producer));
        }
    }
    return SPRAT_OK;
}

static status import_from(ordering *o, listed_node *first) {
    TRY(list_push(&o->stack, first));
    while (o->stack.count > 0) {
        listed_node *e = o->stack.items[o->stack.count - 1];
        if (e->progress == UNSEEN) {
            e->progress = WAITING;
            TRY(push_producers(o, e));
            continue;
        }
        o->stack.count--;
        if (e->progress == WAITING) {
            e->progress = IMPORTED;
            TRY(import_node(o->scope, e->message));
        }
    }
    return SPRAT_OK;
}

status import_nodes(scope *s, span message, int field_number) {
    TRY(limit_depth(s->r->depth, 1, "subgraphs and functions"));
    ordering o = {.scope = s, .count = wire_count(message, field_number)};
    o.entries = mem_calloc(o.count, sizeof(listed_node));
    if (!o.entries) {
        return fail_memory();
    }
    for (size_t i = 0; i < o.count; i++) {
        wire_next(&message, field_number, &o.entries[i].message);
    }
    status result = SPRAT_OK;
    s->r->depth++;
    for (size_t i = 0; i < o.count && result == SPRAT_OK; i++) {
        result = import_from(&o, &o.entries[i]);
    }
    s->r->depth--;
    mem_free(o.entries);
    mem_free((void *)o.stack.items);
    mem_free(o.needs.items);
    map_free(&o.producers);
    return result;
}
