/* Variables, features and calls. */
#include <string.h>

#include "base/os/stack.h"
#include "formats/expr/walker.h"

static binding *find_binding(const scope *s, const char *name, bool arguments_only) {
    for (; s; arguments_only |= s->hides, s = s->outer) {
        for (binding *found = s->bindings; found < s->bindings + s->count; found++) {
            if (strcmp(found->name, name) == 0 && (found->argument || !arguments_only)) {
                return found;
            }
        }
    }
    return NULL;
}

const char *spelled_name(const scope *s, const char *name) {
    for (const binding *found; (found = find_binding(s, name, true)) != NULL; s = found->caller) {
        if (found->argument->kind != SYNTAX_NAME || strpbrk(found->argument->name, "(.")) {
            break;
        }
        name = found->argument->name;
    }
    return name;
}

value *add_graph_input(walker *w, const char *name, dtype type, int rank, const int64_t *shape,
                       dim rows) {
    builder *b = &w->c.b;
    fact f = fact_of_shape(type, rank, shape);
    f.shape[0] = rows;
    value *input = w->c.failed.cells;
    builder_check(b, has_failed(&w->c) ? SPRAT_OK : graph_add_input(b->graph, name, &f, &input));
    return input;
}

static OWN_FRAME const term *add_feature(walker *w, const char *name) {
    compiler *c = &w->c;
    arena *memory = &c->result->memory;
    const sprat_value *v = NULL;
    if (!builder_check(&c->b, w->features.find(w->features.context, name, &v))) {
        return &c->failed;
    }
    term t = {.type = v->type, .frame = v->parts.batch ? DOCUMENT_FRAME : 0};
    bool copied = (name = arena_string(memory, name)) != NULL;
    for (sprat_dimension *d = t.type.dimensions; d < t.type.dimensions + t.type.count; d++) {
        copied = copied && (d->name = arena_string(memory, d->name)) != NULL;
    }
    if (!builder_check(&c->b, copied ? SPRAT_OK : fail_memory())) {
        return &c->failed;
    }
    dim items = t.frame ? dim_symbol(c->b.graph->dims, "documents") : dim_of(1);
    t.cells = add_graph_input(w, name, t.type.cell, v->parts.cells.rank, v->shape,
                              v->width ? dim_unknown() : items);
    if (v->width) {
        t.bounds = add_graph_input(w, name, SPRAT_I64, 1, (int64_t[]){0},
                                   t.frame ? dim_unknown() : dim_of(2));
        t.labels = add_graph_input(w, name, SPRAT_I64, 2, (int64_t[]){0, v->width}, dim_unknown());
    }
    builder_check(&c->b, list_push(&c->result->inputs, (compiled_input){.name = name,
                                                                        .type = t.type,
                                                                        .batch = v->parts.batch,
                                                                        .labels = t.labels}));
    return term_keep(c, t);
}

static const term *enter_function(walker *w, const definition *d, scope inner, const scope *s) {
    for (const scope *caller = s; caller; caller = caller->caller) {
        if (caller->function == d) {
            return term_fail(&w->c, "the function '%s' calls itself", d->name);
        }
    }
    inner.function = d;
    inner.caller = s;
    return compile_node(w, d->body, &inner);
}

static const term *compile_global(walker *w, const char *name, const scope *s) {
    const term *t = map_get(&w->known, name, strlen(name));
    const definition *d = library_function(w->library, name);
    if (d && d->parameter_count > 0) {
        return term_fail(&w->c, "the function '%s' needs arguments", name);
    }
    if (!d && s->in_lambda) {
        return term_fail(&w->c, "a lambda sees only its own parameters, and '%s' is not one", name);
    }
    if (!t) {
        t = d ? enter_function(w, d, w->root, s) : add_feature(w, name);
        builder_check(&w->c.b, map_put(&w->known, name, strlen(name), (void *)t));
    }
    return t;
}

static const term *argument_value(walker *w, binding *found) {
    found->value = found->value ? found->value : compile_node(w, found->argument, found->caller);
    return found->value;
}

const term *compile_name(walker *w, const syntax *n, const scope *s) {
    binding *found = find_binding(s, n->name, false);
    if (found) {
        return argument_value(w, found);
    }
    /* A parameter may stand for a feature's argument, as in attribute(field). */
    const char *name = n->name, *open = strchr(name, '('), *close = strrchr(name, ')');
    if (open && s->function) {
        const char *inner = arena_text(&w->c.memory, open + 1, (size_t)(close - open - 1));
        name = inner ? arena_format(&w->c.memory, "%.*s(%s%s", (int)(open - name), name,
                                    spelled_name(s, inner), close)
                     : NULL;
    }
    return builder_check(&w->c.b, name ? SPRAT_OK : fail_memory()) ? compile_global(w, name, s)
                                                                   : &w->c.failed;
}

static OWN_FRAME void check_paired_vectors(walker *w, const scope *inner) {
    const char *name = spelled_name(inner, inner->bindings[2].name);
    for (int i = 0; i < 2; i++) {
        const tensor_type *type = &argument_value(w, &inner->bindings[i])->type;
        int found = type_find(type, name);
        if (found < 0 || is_mapped(type->dimensions[found])) {
            term_fail(&w->c, "%s has no indexed dimension '%s'", type_label(type).text, name);
        }
    }
}

const term *compile_call(walker *w, const syntax *n, const scope *s) {
    const definition *d = n->callee;
    if (d->parameter_count == 0) {
        return compile_global(w, d->name, s);
    }
    scope inner = {.bindings = arena_new(&w->c.memory, binding, d->parameter_count),
                   .count = d->parameter_count,
                   .frame = s->frame,
                   .in_lambda = s->in_lambda};
    if (!builder_check(&w->c.b, inner.bindings ? SPRAT_OK : fail_memory())) {
        return &w->c.failed;
    }
    for (int i = 0; i < inner.count; i++) {
        inner.bindings[i] = (binding){
            .name = d->parameters[i], .value = NULL, .argument = n->operands[i], .caller = s};
    }
    if (d->pairs_vectors) {
        check_paired_vectors(w, &inner);
    }
    return enter_function(w, d, inner, s);
}
