/* Calls: of the file's fragments, of built-in operations and of core operators. */
#include <string.h>

#include "formats/nnef/operation.h"
#include "ops/catalogue.h"
#include "ops/math/elementwise.h"

/* What a node and its small constants may take up. */
enum { VALUE_BYTES = 2048 };

const operation *const operation_tables[] = {
    elementwise_operations,
    tensor_operations,
    shape_operations,
    product_operations,
    window_operations,
    reduce_operations,
    indexing_operations,
    sampling_operations,
    attribute_operations,
    scan_operations,
    pulse_operations,
    transformer_operations,
    onnx_operations,
    region_operations,
    carried_operations,
    extra_operations,
    NULL,
};

typedef struct callee {
    const fragment *fragment;
    const operation *row; /* NULL for a fragment of the file */
    const op *core;       /* for sprat_<name>, in the place of both */
} callee;

static const operation *find_row(const char *name) {
    size_t length = strlen(name);
    for (const operation *const *table = operation_tables; *table; table++) {
        for (const operation *row = *table; row->definition; row++) {
            if (strncmp(row->definition, name, length) == 0 && row->definition[length] == '(') {
                return row;
            }
        }
    }
    return NULL;
}

static bool is_ours(const char *name) {
    return strncmp(name, GENERIC_PREFIX, strlen(GENERIC_PREFIX)) == 0;
}

static const op *find_core(const char *name) {
    return is_ours(name) ? core_op_named(name + strlen(GENERIC_PREFIX)) : NULL;
}

static const fragment *find_defined(const reader *r, const char *name) {
    const fragment *f = map_get(&r->module->fragments, name, strlen(name));
    return f && f->body ? f : NULL;
}

static status refuse_unknown(const reader *r) {
    enum { MOST_LISTED = 24 };
    text listed = {0};
    map seen = {0};
    bool ours = false;
    for (expression *e = r->module->document.calls; e && seen.count < MOST_LISTED;
         e = e->next_call) {
        const char *name = e->text;
        if (!map_get(&seen, name, strlen(name)) && !find_defined(r, name) && !find_core(name) &&
            !find_row(name) && map_put(&seen, name, strlen(name), e) == SPRAT_OK) {
            text_format(&listed, "%s%.100s", listed.size ? ", " : "", name);
            ours = ours || is_ours(name);
        }
    }
    error_set("unsupported operations: %s%s", text_string(&listed),
              ours ? "; the file may be from a newer version of sprat" : "");
    text_free(&listed);
    map_free(&seen);
    return SPRAT_ERROR_UNSUPPORTED;
}

/* Leaves the callee empty if there is none. */
static status find_builtin(reader *r, const char *name, callee *result) {
    const callee *known = map_get(&r->builtins, name, strlen(name));
    if (known) {
        *result = *known;
        return SPRAT_OK;
    }
    fragment *parsed = NULL;
    const operation *row = find_row(name);
    TRY(row ? parse_builtin(row->definition, &r->arena, &parsed) : SPRAT_OK);
    *result = (callee){.fragment = parsed, .row = row, .core = find_core(name)};
    callee *kept = arena_copy(&r->arena, result, sizeof *result);
    return kept ? map_put(&r->builtins, name, strlen(name), kept) : fail_memory();
}

/* A definition in the file overrides a built-in one, except for sprat's own operations. */
static status find_callee(reader *r, const scope *s, const char *name, callee *result) {
    TRY(find_builtin(r, name, result));
    bool is_builtin = result->row || result->core;
    const fragment *defined = s->file ? find_defined(r, name) : NULL;
    if (defined && !(is_builtin && is_ours(name))) {
        *result = (callee){.fragment = defined};
    }
    return defined || is_builtin ? SPRAT_OK : refuse_unknown(r);
}

/* ---- Arguments ---- */

/* tract looks up the parameters that it knows, and ignores all other arguments. But its own
 * operators gain parameters from release to release, and it does not ignore those. */
static bool ignores_surplus(const reader *r, const callee *target) {
    const char *name = target->fragment->name;
    bool is_tracts = target->row && strncmp(name, "tract_", strlen("tract_")) == 0;
    return r->module->is_tract && !is_ours(name) &&
           (!is_tracts || (target->row->flags & OPERANDS_ONLY));
}

/* `given` holds the positional arguments, and then one for each named part of `e`. */
static status bind(reader *r, const callee *target, const datum *given, int count,
                   const expression *named, datum **result) {
    const fragment *f = target->fragment;
    const datum **bound = (const datum **)arena_new(&r->arena, datum *, f->parameter_count);
    TRY(bound ? datum_items(r, (size_t)f->parameter_count, result) : fail_memory());
    if (count > f->parameter_count && !ignores_surplus(r, target)) {
        return fail(SPRAT_ERROR_MODEL, "%s takes %d arguments, not %d", f->name, f->parameter_count,
                    count);
    }
    for (int i = 0; i < count && i < f->parameter_count; i++) {
        bound[i] = &given[i];
    }
    for (given += count; named; named = named->next, given++) {
        int index = 0;
        const parameter *p = f->parameters;
        for (; p && strcmp(p->name, named->label) != 0; p = p->next) {
            index++;
        }
        TRY(allowance_spend(&r->allowance, (size_t)index * sizeof(datum)));
        if (!p && ignores_surplus(r, target)) {
            continue;
        }
        if (!p || bound[index]) {
            return fail(SPRAT_ERROR_MODEL,
                        p ? "%s is given '%s' twice" : "%s has no parameter '%s'", f->name,
                        named->label);
        }
        bound[index] = given;
    }
    int index = 0;
    for (const parameter *p = f->parameters; p; p = p->next, index++) {
        if (bound[index]) {
            (*result)[index] = *bound[index];
        } else if (p->fallback) {
            TRY(evaluate_expression(r, &(scope){0}, p->fallback, &(*result)[index]));
        } else {
            return fail(SPRAT_ERROR_MODEL, "%s needs the argument '%s'", f->name, p->name);
        }
    }
    return SPRAT_OK;
}

/* ---- Fragments ---- */

static status fill_and_run(reader *r, const fragment *f, scope *s, const datum *arguments,
                           datum *results) {
    for (const parameter *p = f->parameters; p; p = p->next) {
        datum d = *arguments++;
        if (p->is_tensor && d.kind == DATUM_LIST) {
            TRY(allowance_spend(&r->allowance,
                                VALUE_BYTES * (d.level ? d.weight : 1) + d.weight * 8));
            d = datum_tensor(r->level, datum_value(r->level, &d, SPRAT_NONE));
            TRY(r->level->b.status);
        }
        TRY(scope_assign(r, s, p->name, d));
    }
    TRY(run_statements(r, s, f->body));
    for (const parameter *p = f->results; p; p = p->next) {
        const datum *d = map_get(&s->names, p->name, strlen(p->name));
        if (!d) {
            return fail(SPRAT_ERROR_MODEL, "%s never assigns its result '%s'", f->name, p->name);
        }
        *results++ = *d;
    }
    return SPRAT_OK;
}

status run_fragment(reader *r, const fragment *f, scope *s, const datum *arguments,
                    datum *results) {
    const char *node_name = r->node_name;
    status ran = fill_and_run(r, f, s, arguments, results);
    r->node_name = node_name;
    map_free(&s->names);
    return ran;
}

/* What `?` stands for in a call that does not say. */
static const char *implied_type(const fragment *f, const datum *argument) {
    for (const parameter *p = f->parameters; p && !f->default_type; p = p->next, argument++) {
        if (p->is_generic && (argument->kind != DATUM_LIST || argument->count > 0)) {
            dtype type = datum_type(argument);
            return type == SPRAT_BOOL       ? "logical"
                   : type == SPRAT_STRING   ? "string"
                   : dtype_is_integer(type) ? "integer"
                                            : "scalar";
        }
    }
    return f->default_type;
}

static status call_fragment(reader *r, const callee *target, const char *type,
                            const datum *arguments, datum *result) {
    const fragment *f = target->fragment;
    scope s = {.file = target->row ? NULL : NNEF_GRAPH_FILE,
               .type = type ? type : implied_type(f, arguments)};
    datum *results = NULL;
    TRY(datum_items(r, (size_t)f->result_count, &results));
    TRY(run_fragment(r, f, &s, arguments, results));
    *result = f->result_count == 1 ? results[0] : *result;
    return f->result_count == 1 ? SPRAT_OK : datum_list(results, (size_t)f->result_count, result);
}

/* ---- Loaders ---- */

static void narrow(call *c, datum *result) {
    const datum *first = &c->arguments[0];
    dtype type = datum_type(first);
    if (result->kind == DATUM_TENSOR && result->value->fact.type == SPRAT_F32 &&
        dtype_is_half(type)) {
        result->value = emit_narrow(c->b, result->value, type);
    }
}

/* A step of a scan leaves to the outside what is the same in every step. */
static level *level_for(reader *r, const datum *all_arguments, const op *core) {
    level *at = r->level;
    bool movable = all_arguments->level && !(core && (core->flags & OP_IMPURE));
    while (movable && at->hoists && at != all_arguments->level) {
        at = at->outer;
    }
    return at;
}

static status call_loader(call *c, int count, const op *core, const expression *e, datum *result) {
    reader *r = c->r;
    datum all;
    TRY(datum_list(c->arguments, (size_t)count, &all));
    TRY(allowance_spend(&r->allowance, all.weight * (all.level ? VALUE_BYTES / 8 : sizeof(datum))));
    level *caller = r->level;
    r->level = c->level = level_for(r, &all, core);
    c->b = &c->level->b;
    c->b->name = r->node_name;
    int values_before = c->b->graph->value_count;
    *result = core ? load_generic(c, core, e) : c->row->load(c);
    if (c->b->status == SPRAT_OK && (c->row->flags & WIDENS)) {
        narrow(c, result);
    }
    r->level = caller;
    TRY(c->b->status);
    return allowance_spend(&r->allowance,
                           (size_t)(c->b->graph->value_count - values_before) * VALUE_BYTES);
}

static status call_bound(reader *r, const callee *target, const char *type, const datum *arguments,
                         datum *result) {
    const fragment *f = target->fragment;
    call c = {.r = r, .row = target->row, .signature = f, .arguments = arguments, .type = type};
    return target->row && target->row->load
               ? call_loader(&c, f->parameter_count, NULL, NULL, result)
               : call_fragment(r, target, type, arguments, result);
}

status invoke_builtin(reader *r, const char *name, const datum *arguments, int count,
                      datum *result) {
    callee target;
    datum *bound = NULL;
    TRY(find_builtin(r, name, &target));
    TRY(bind(r, &target, arguments, count, NULL, &bound));
    return call_bound(r, &target, NULL, bound, result);
}

static status evaluate_arguments(reader *r, const scope *s, const expression *e, datum *given,
                                 int *positional, const expression **named) {
    for (const expression *part = e->first; part; part = part->next) {
        if (*named && !part->label) {
            return fail(SPRAT_ERROR_MODEL, "an argument without a name follows one with a name");
        }
        *named = !*named && part->label ? part : *named;
        *positional += !part->label;
        TRY(evaluate_expression(r, s, part, given++));
    }
    return SPRAT_OK;
}

status invoke(reader *r, const scope *s, const expression *e, const datum *leading, datum *result) {
    static const operation plain_row = {.definition = ""};
    callee target;
    datum *given = NULL;
    TRY(find_callee(r, s, e->text, &target));
    TRY(datum_items(r, (size_t)e->count + 1, &given));
    int positional = leading != NULL;
    const expression *named = NULL;
    given[0] = leading ? *leading : given[0];
    bool was_declaring = r->declaring;
    r->declaring = target.row && (target.row->flags & DECLARES);
    status done = evaluate_arguments(r, s, e, given + positional, &positional, &named);
    r->declaring = was_declaring;
    TRY(done);

    const char *type = e->type && e->type[0] == '?' ? s->type : e->type;
    datum *bound = NULL;
    if (target.core && !leading) {
        call c = {.r = r, .row = &plain_row, .arguments = given};
        done = call_loader(&c, e->count, target.core, e, result);
    } else {
        TRY(target.fragment ? bind(r, &target, given, positional, named, &bound)
                            : fail(SPRAT_ERROR_MODEL, "%s does not quantise", e->text));
        done = call_bound(r, &target, type, bound, result);
    }
    return done == SPRAT_OK || r->located || !s->file ? done : fail_within(done, "%s", e->text);
}
