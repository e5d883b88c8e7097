/* Expressions and statements. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "base/os/stack.h"
#include "formats/nnef/reader.h"

enum { CALLS_PER_LEVEL = 8, STEP_BYTES = 16 };

status fail_at_place(reader *r, const scope *s, position at, status code) {
    if (code == SPRAT_OK || r->located || !s->file) {
        return code;
    }
    r->located = true;
    return fail_at(code, s->file, at);
}

status scope_assign(reader *r, scope *s, const char *name, datum d) {
    datum *kept = NULL;
    TRY(datum_items(r, 1, &kept));
    *kept = d;
    return map_put(&s->names, name, strlen(name), kept);
}

static const datum *find_name(const scope *s, const char *name) {
    const datum *found = NULL;
    for (; s && !found; s = s->outer) {
        found = map_get(&s->names, name, strlen(name));
    }
    return found;
}

static status evaluate_name(reader *r, const scope *s, const char *name, datum *result) {
    const datum *found = find_name(s, name);
    if (found) {
        *result = *found;
        return SPRAT_OK;
    }
    if (strcmp(name, "inf") == 0 || strcmp(name, "nan") == 0 || strcmp(name, "NaN") == 0) {
        *result = datum_scalar(name[0] == 'i' ? INFINITY : NAN);
        return SPRAT_OK;
    }
    return symbol_evaluate(r, name, result);
}

static status evaluate_list(reader *r, const scope *s, const expression *e, datum *result) {
    datum *items = NULL;
    TRY(datum_items(r, (size_t)e->count, &items));
    datum *item = items;
    for (const expression *part = e->first; part; part = part->next) {
        TRY(evaluate_expression(r, s, part, item++));
    }
    return datum_list(items, (size_t)e->count, result);
}

static status evaluate_condition(reader *r, const scope *s, const expression *e, bool *holds) {
    datum condition = datum_logical(true);
    int64_t whole = 0;
    TRY(e->kind == EXPRESSION_OMITTED ? SPRAT_OK : evaluate_expression(r, s, e, &condition));
    if (!datum_whole(&condition, &whole)) {
        return fail(SPRAT_ERROR_MODEL, "a condition must be a logical, not %s",
                    datum_description(&condition));
    }
    *holds = whole != 0;
    return SPRAT_OK;
}

static status evaluate_choice(reader *r, const scope *s, const expression *e, datum *result) {
    bool holds = false;
    TRY(evaluate_condition(r, s, e->first->next, &holds));
    return evaluate_expression(r, s, holds ? e->first : e->first->next->next, result);
}

static status evaluate_index(reader *r, const scope *s, const expression *e, int64_t *index) {
    datum d = datum_integer(*index);
    TRY(e->kind == EXPRESSION_OMITTED ? SPRAT_OK : evaluate_expression(r, s, e, &d));
    return datum_whole(&d, index) ? SPRAT_OK
                                  : fail(SPRAT_ERROR_MODEL, "an index must be an integer, not %s",
                                         datum_description(&d));
}

static OWN_FRAME status evaluate_subscript(reader *r, const scope *s, const expression *e,
                                           datum *result) {
    datum parts[2];
    TRY(evaluate_expression(r, s, e->first, &parts[0]));
    const datum *whole = &parts[0];
    if (whole->kind == DATUM_TENSOR && e->kind == EXPRESSION_SUBSCRIPT) {
        TRY(evaluate_expression(r, s, e->first->next, &parts[1]));
        return invoke_builtin(r, "gather", parts, 2, result);
    }
    if (whole->kind != DATUM_LIST && whole->kind != DATUM_STRING) {
        return fail(SPRAT_ERROR_MODEL, "%s has no items", datum_description(whole));
    }
    int64_t length = (int64_t)(whole->kind == DATUM_LIST ? whole->count : strlen(whole->string));
    int64_t begin = 0;
    int64_t end = length;
    TRY(evaluate_index(r, s, e->first->next, &begin));
    begin += begin < 0 ? length : 0;
    if (e->kind == EXPRESSION_RANGE) {
        TRY(evaluate_index(r, s, e->first->next->next, &end));
        end = max_i64(end < 0 ? end + length : end, begin);
    } else {
        end = min_i64(begin, length) + 1;
    }
    if (begin < 0 || end > length) {
        return fail(SPRAT_ERROR_MODEL, "an index is out of range for %" PRId64 " items", length);
    }
    bool scans = whole->kind == DATUM_STRING || e->kind == EXPRESSION_RANGE;
    TRY(allowance_spend(&r->allowance, scans ? (size_t)length * STEP_BYTES : 0));
    if (whole->kind == DATUM_STRING) {
        *result = datum_string(arena_text(&r->arena, whole->string + begin, (size_t)(end - begin)));
        return result->string ? SPRAT_OK : fail_memory();
    }
    *result = end > begin ? whole->items[begin] : *whole;
    return scans ? datum_list(whole->items + begin, (size_t)(end - begin), result) : SPRAT_OK;
}

static status assign(reader *r, scope *s, const expression *target, datum d);

/* The loop's variables run side by side. */
static status run_comprehension(reader *r, scope *inner, const expression *e, const datum *arrays,
                                datum *result) {
    int variables = e->count / 2 - 1;
    for (int i = 0; i < variables; i++) {
        if (arrays[i].kind != DATUM_LIST || arrays[i].count != arrays[0].count) {
            return fail(SPRAT_ERROR_MODEL, "a comprehension runs over arrays of one length");
        }
    }
    datum *items = NULL;
    size_t count = 0;
    TRY(datum_items(r, arrays[0].count, &items));
    for (size_t turn = 0; turn < arrays[0].count; turn++) {
        const expression *part = e->first;
        for (int i = 0; i < variables; i++, part = part->next->next) {
            TRY(assign(r, inner, part, arrays[i].items[turn]));
        }
        bool wanted = false;
        TRY(evaluate_condition(r, inner, part, &wanted));
        TRY(wanted ? evaluate_expression(r, inner, part->next, &items[count++]) : SPRAT_OK);
    }
    return datum_list(items, count, result);
}

static OWN_FRAME status evaluate_comprehension(reader *r, const scope *s, const expression *e,
                                               datum *result) {
    datum *arrays = NULL;
    TRY(datum_items(r, (size_t)e->count, &arrays));
    const expression *part = e->first;
    for (int i = 0; i < e->count / 2 - 1; i++, part = part->next->next) {
        TRY(evaluate_expression(r, s, part->next, &arrays[i]));
    }
    scope inner = {.outer = s, .file = s->file, .type = s->type};
    status ran = run_comprehension(r, &inner, e, arrays, result);
    map_free(&inner.names);
    return ran;
}

static bool gives_attribute(const char *function) {
    static const char *const names[] = {"length_of", "range_of", "integer",
                                        "scalar",    "logical",  "string"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(function, names[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* Tells without evaluating it. When `steps_left` runs out, the answer is no. */
static bool is_attribute(const scope *s, const expression *e, int *steps_left) {
    if (--*steps_left < 0 || e->kind == EXPRESSION_CALL) {
        return *steps_left >= 0 && gives_attribute(e->text);
    }
    if (e->kind == EXPRESSION_NAME) {
        const datum *found = find_name(s, e->text);
        return found && !found->level;
    }
    const expression *part = e->first;
    while (part && is_attribute(s, part, steps_left)) {
        part = part->next;
    }
    return !part;
}

/* As in Khronos' parser, && and || leave alone an attribute that cannot change the result. */
static bool is_decided(const scope *s, const expression *e, const datum *left) {
    enum { MOST_STEPS = 64 };
    return left->kind == DATUM_LOGICAL && strcmp(e->text, left->integer ? "or" : "and") == 0 &&
           is_attribute(s, e->first->next, &(int){MOST_STEPS});
}

/* `result` holds the first operand. */
static status finish_operator(reader *r, const scope *s, const expression *e, datum *result) {
    datum operands[2] = {*result};
    if (is_decided(s, e, operands)) {
        return SPRAT_OK;
    }
    TRY(e->count == 2 ? evaluate_expression(r, s, e->first->next, &operands[1]) : SPRAT_OK);
    return apply_operator(r, e->text, operands, e->count, result);
}

/* A long sum nests to the left. Its operators are listed, so that its length takes no stack. */
static OWN_FRAME status evaluate_operator(reader *r, const scope *s, const expression *e,
                                          datum *result) {
    size_t count = 0;
    for (const expression *inner = e; inner->kind == EXPRESSION_OPERATOR; inner = inner->first) {
        count++;
    }
    TRY(allowance_spend(&r->allowance, count * STEP_BYTES));
    const expression **operators = arena_new(&r->arena, const expression *, count);
    TRY(operators ? SPRAT_OK : fail_memory());
    for (size_t i = count; i-- > 0; e = e->first) {
        operators[i] = e;
    }
    TRY(evaluate_expression(r, s, e, result));
    for (size_t i = 0; i < count; i++) {
        TRY(fail_at_place(r, s, operators[i]->at, finish_operator(r, s, operators[i], result)));
    }
    return SPRAT_OK;
}

static status evaluate_by_kind(reader *r, const scope *s, const expression *e, datum *result) {
    switch (e->kind) {
    case EXPRESSION_NAME:
        return evaluate_name(r, s, e->text, result);
    case EXPRESSION_ARRAY:
    case EXPRESSION_TUPLE:
        return evaluate_list(r, s, e, result);
    case EXPRESSION_OPERATOR:
        return evaluate_operator(r, s, e, result);
    case EXPRESSION_CHOICE:
        return evaluate_choice(r, s, e, result);
    case EXPRESSION_SUBSCRIPT:
    case EXPRESSION_RANGE:
        return evaluate_subscript(r, s, e, result);
    case EXPRESSION_COMPREHENSION:
        return evaluate_comprehension(r, s, e, result);
    case EXPRESSION_CALL:
        return invoke(r, s, e, NULL, result);
    default:
        *result = e->kind == EXPRESSION_STRING    ? datum_string(e->text)
                  : e->kind == EXPRESSION_SCALAR  ? datum_scalar(e->scalar)
                  : e->kind == EXPRESSION_LOGICAL ? datum_logical(e->integer)
                                                  : datum_integer(e->integer);
        return SPRAT_OK;
    }
}

status evaluate_expression(reader *r, const scope *s, const expression *e, datum *result) {
    *result = datum_integer(0);
    size_t text_size = e->text ? strlen(e->text) : 0;
    status done = limit_depth(++r->depth, CALLS_PER_LEVEL, "calls and expressions");
    done = done == SPRAT_OK ? allowance_spend(&r->allowance, STEP_BYTES + text_size) : done;
    done = done == SPRAT_OK ? evaluate_by_kind(r, s, e, result) : done;
    r->depth--;
    return fail_at_place(r, s, e->at, done);
}

/* ---- Statements ---- */

/* In a file that sprat saved, an identifier that starts with _ stands for no name. */
static status name_tensor(reader *r, const char *identifier, const datum *d) {
    const char *name = saved_name(&r->names.tensors, identifier);
    bool nameless = r->names.present && name == identifier && name[0] == '_';
    return d->kind == DATUM_TENSOR && r->module->depth == 0 && !nameless
               ? graph_name_value(r->graph, name, d->value)
               : SPRAT_OK;
}

static status assign(reader *r, scope *s, const expression *target, datum d) {
    if (target->kind == EXPRESSION_NAME) {
        size_t length = strlen(target->text);
        TRY(allowance_spend(&r->allowance, length));
        /* A loop's variables take one value after another, and tract lets any name do so. */
        if (!s->outer && !r->module->is_tract && map_get(&s->names, target->text, length)) {
            return fail(SPRAT_ERROR_MODEL, "'%.200s' has a value already", target->text);
        }
        TRY(s->is_graph ? apply_quantisation(r, target->text, &d) : SPRAT_OK);
        TRY(s->is_graph ? name_tensor(r, target->text, &d) : SPRAT_OK);
        return scope_assign(r, s, target->text, d);
    }
    if (target->kind != EXPRESSION_ARRAY && target->kind != EXPRESSION_TUPLE) {
        return fail(SPRAT_ERROR_MODEL, "expected a name to assign to");
    }
    size_t count = d.kind == DATUM_LIST ? d.count : 1;
    if (count != (size_t)target->count) {
        return fail(SPRAT_ERROR_MODEL, "%d names are given %zu values", target->count, count);
    }
    const datum *item = d.kind == DATUM_LIST ? d.items : &d;
    for (const expression *part = target->first; part; part = part->next) {
        TRY(assign(r, s, part, *item++));
    }
    return SPRAT_OK;
}

static status name_nodes(reader *r, const scope *s, const expression *target) {
    r->target = s->is_graph && target->kind == EXPRESSION_NAME ? target->text : NULL;
    while (target->first) {
        target = target->first;
    }
    const char *name = saved_name(&r->names.nodes, target->text ? target->text : "");
    TRY(allowance_spend(&r->allowance, strlen(name)));
    r->node_name = arena_string(&r->graph->arena, name);
    return r->node_name ? SPRAT_OK : fail_memory();
}

status run_statements(reader *r, scope *s, const statement *first) {
    for (const statement *line = first; line; line = line->next) {
        datum d;
        TRY(s->names_nodes ? name_nodes(r, s, line->target) : SPRAT_OK);
        TRY(evaluate_expression(r, s, line->source, &d));
        TRY(fail_at_place(r, s, line->target->at, assign(r, s, line->target, d)));
    }
    return SPRAT_OK;
}
