#include "graph/graph.h"

#include <string.h>

#include "base/limits.h"
#include "graph/links.h"

status graph_create(const graph *parent, graph **result) {
    *result = NULL;
    TRY(limit_depth(parent ? parent->depth + 1 : 0, 1, "subgraphs"));
    graph *g = mem_calloc(1, sizeof *g);
    if (!g) {
        return fail_memory();
    }
    g->root = parent ? parent->root : g;
    g->foldable_elements = limit_of(SPRAT_LIMIT_FOLDING);
    if (parent) {
        g->dims = dim_pool_retain(parent->dims);
        g->depth = parent->depth + 1;
        g->target = parent->target;
    } else if (dim_pool_create(&g->dims) != SPRAT_OK) {
        mem_free(g);
        return SPRAT_ERROR_MEMORY;
    }
    *result = g;
    return SPRAT_OK;
}

static void free_bodies(node *n) {
    for (int i = 0; i < MAX_BODIES; i++) {
        graph_free(n->bodies[i]);
        n->bodies[i] = NULL;
    }
}

void graph_free(graph *g) {
    if (!g) {
        return;
    }
    for (node *n = g->first; n; n = n->next) {
        free_bodies(n);
    }
    for (size_t i = 0; i < g->constants.count; i++) {
        const value *v = g->constants.items[i];
        (v->unpinned ? tensor_release_unpinned : tensor_release)(v->constant);
    }
    mem_free(g->constants.items);
    mem_free(g->inputs.items);
    mem_free(g->outputs.items);
    mem_free(g->properties.items);
    map_free(&g->names);
    dim_pool_release(g->dims);
    arena_free(&g->arena);
    mem_free(g);
}

static bool refine_items(value *v, const fact *fresh) {
    int64_t count = fresh->items ? fact_count(fresh).value : 0;
    bool changed = false;
    for (int64_t i = 0; i < count; i++) {
        changed |=
            !dim_is_unknown(fresh->items[i]) && !dim_equal(fresh->items[i], fact_item(&v->fact, i));
    }
    v->fact.items = changed ? fresh->items : v->fact.items;
    return changed;
}

bool value_refine(graph *g, value *v, const fact *fresh) {
    fact *f = &v->fact;
    bool changed = fresh->rank != RANK_UNKNOWN && fresh->rank != f->rank;
    if (changed) {
        fact_set_rank(f, fresh->rank);
        f->items = NULL;
    }
    for (int axis = 0; axis < fresh->rank; axis++) {
        dim size = fresh->shape[axis];
        if (dim_is_unknown(size)) {
            size = dim_is_unknown(f->shape[axis]) ? dim_fresh(g->dims, NULL) : f->shape[axis];
        }
        if (!dim_is_fixed(f->shape[axis]) && !dim_equal(size, f->shape[axis])) {
            f->shape[axis] = size;
            changed = true;
        }
        /* A subgraph may never run, so its sizes prove nothing. */
        if (g->depth == 0) {
            dim_assume_size(size);
        }
    }
    return (fact_same_shape(f, fresh) && refine_items(v, fresh)) || changed;
}

value *graph_new_value(graph *g, const fact *f) {
    value *v = arena_new(&g->arena, value, 1);
    if (v) {
        v->id = g->value_count++;
        v->fact = fact_unknown(f->type);
        value_refine(g, v, f);
    }
    return v;
}

status graph_add_input(graph *g, const char *name, const fact *f, value **result) {
    fact own = *f;
    if (f->items) {
        own.items = arena_copy(&g->arena, f->items, (size_t)fact_count(f).value * sizeof(dim));
    }
    value *v = graph_new_value(g, &own);
    const char *kept = arena_string(&g->arena, name ? name : "");
    if (!v || !kept) {
        return fail_memory();
    }
    v->name = kept;
    *result = v;
    return list_push(&g->inputs, (port){.name = kept, .value = v, .declared = NULL});
}

void graph_export(graph *g, int output, value *v) {
    g->outputs.items[output].value = v;
    g->outputs.items[output].next_export = v->first_export;
    v->first_export = output;
    v->exports++;
}

status graph_add_output(graph *g, const char *name, value *v, const fact *declared) {
    port p = {.name = arena_string(&g->arena, name ? name : ""), .value = v, .declared = NULL};
    p.declared = declared ? arena_copy(&g->arena, declared, sizeof *declared) : NULL;
    if (!p.name || (declared && !p.declared)) {
        return fail_memory();
    }
    TRY(list_push(&g->outputs, p));
    graph_export(g, (int)g->outputs.count - 1, v);
    return SPRAT_OK;
}

status graph_add_property(graph *g, const char *key, const char *content) {
    property p = {arena_string(&g->arena, key), arena_string(&g->arena, content)};
    return p.key && p.value ? list_push(&g->properties, p) : fail_memory();
}

status graph_name_value(graph *g, const char *name, value *v) {
    const char *kept = arena_string(&g->arena, name);
    if (!kept) {
        return fail_memory();
    }
    v->name = v->name ? v->name : kept;
    return map_put(&g->names, kept, strlen(kept), v);
}

value *graph_find_value(const graph *g, const char *name) {
    return map_get(&g->names, name, strlen(name));
}

const char *graph_property(const graph *g, const char *key) {
    for (size_t i = 0; i < g->properties.count; i++) {
        if (strcmp(g->properties.items[i].key, key) == 0) {
            return g->properties.items[i].value;
        }
    }
    return NULL;
}

void node_set_input(node *n, int input, value *v) {
    use *u = &n->uses[input];
    if (n->inputs[input]) {
        *(u->previous ? &u->previous->next : &n->inputs[input]->uses) = u->next;
        if (u->next) {
            u->next->previous = u->previous;
        }
    }
    n->inputs[input] = v;
    if (v) {
        *u = (use){.node = n, .input = input, .next = v->uses, .previous = NULL};
        if (v->uses) {
            v->uses->previous = u;
        }
        v->uses = u;
    }
}

void graph_insert(graph *g, node *n, node *before) {
    n->next = before;
    n->previous = before ? before->previous : g->last;
    *(n->previous ? &n->previous->next : &g->first) = n;
    *(before ? &before->previous : &g->last) = n;
}

static bool is_in_use(const value *v) {
    return v->uses || v->exports;
}

/* From both ends, since a wide node loses its readers in one order or the other. */
static bool is_removable(const node *n) {
    for (int first = 0, last = n ? n->output_count - 1 : -1; first <= last; first++, last--) {
        if (is_in_use(n->outputs[first]) || is_in_use(n->outputs[last])) {
            return false;
        }
    }
    return n && !n->removed;
}

/* Unlinks the node, whose `next` then chains the nodes that still hold their inputs. */
static node *take_out(graph *g, node *n, node *pending) {
    *(n->previous ? &n->previous->next : &g->first) = n->next;
    *(n->next ? &n->next->previous : &g->last) = n->previous;
    n->removed = true;
    n->next = pending;
    free_bodies(n);
    return n;
}

void graph_remove_unused(graph *g, node *n) {
    node *pending = is_removable(n) ? take_out(g, n, NULL) : NULL;
    while (pending) {
        n = pending;
        pending = n->next;
        for (int i = 0; i < n->input_count; i++) {
            value *input = n->inputs[i];
            node_set_input(n, i, NULL);
            n->inputs[i] = input; /* a rewrite may still look at what it has just replaced */
            if (input && is_removable(input->producer)) {
                pending = take_out(g, input->producer, pending);
            }
        }
    }
}

node *graph_node_after(const graph *g, const node *n) {
    while (n && n->removed) {
        n = n->previous;
    }
    return n ? n->next : g->first;
}

void graph_prune(graph *g) {
    for (node *n = g->last; n; n = n->previous) {
        graph_remove_unused(g, n);
    }
    graph_release_constants(g);
}

void graph_release_constants(graph *g) {
    size_t kept = 0;
    for (size_t i = 0; i < g->constants.count; i++) {
        value *v = g->constants.items[i];
        if (is_in_use(v)) {
            g->constants.items[kept++] = v;
        } else {
            tensor_release(v->constant);
            v->constant = NULL;
            v->fact.data = NULL;
        }
    }
    g->constants.count = kept;
}

/* Bodies hold the constants that they capture, so the node's own input then goes unread. */
static bool is_unread_capture(const use *u) {
    int back = u->node->input_count - u->input;
    bool unread = back <= u->node->capture_count;
    for (int i = 0; unread && i < MAX_BODIES && u->node->bodies[i]; i++) {
        const graph *body = u->node->bodies[i];
        const value *inner = body->inputs.items[body->inputs.count - (size_t)back].value;
        unread = !inner->uses && inner->exports == 0;
    }
    return unread;
}

static bool is_only_packed(const graph *g, const value *v) {
    for (const use *u = v->uses; u; u = u->next) {
        uint32_t packed = implementation_of(g->target.backend, u->node->op).packed_inputs;
        if ((u->input >= 32 || !(packed >> u->input & 1)) && !is_unread_capture(u)) {
            return false;
        }
    }
    return v->exports == 0;
}

void graph_unpin_constants(graph *g, bool all) {
    for (size_t i = 0; i < g->constants.count; i++) {
        value *v = g->constants.items[i];
        if (!v->unpinned && (all || is_only_packed(g, v))) {
            v->unpinned = true;
            tensor_unpin(v->constant);
        }
    }
    for (node *n = g->first; n; n = n->next) {
        for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
            graph_unpin_constants(n->bodies[i], all);
        }
    }
}

node *value_sole_reader(const value *v) {
    node *reader = NULL;
    for (const use *u = v->uses; u; u = u->next) {
        if (!(u->node->op->flags & OP_SHAPE_ONLY)) {
            if (reader) {
                return NULL;
            }
            reader = u->node;
        }
    }
    return v->exports ? NULL : reader;
}

bool graph_has_node(const graph *g, bool (*matches)(const node *n)) {
    bool found = false;
    for (const node *n = g->first; n && !found; n = n->next) {
        found = matches(n);
        for (int i = 0; !found && i < MAX_BODIES && n->bodies[i]; i++) {
            found = graph_has_node(n->bodies[i], matches);
        }
    }
    return found;
}
