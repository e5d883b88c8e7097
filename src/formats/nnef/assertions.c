/* tract's assertions about symbols. It simplifies a graph by them before it writes it, so the graph
 * may be wrong at sizes that break one. Such a size fails the run. */
#include <string.h>

#include "formats/nnef/lexer.h"
#include "formats/nnef/reader.h"
#include "ops/shape/check.h"

/* Nothing can break an assertion about a symbol that is no tensor's size. */
static bool is_decidable(const module *m, source_text source) {
    bool known = true;
    for (lexer l = lexer_start(source, NULL); known && l.kind != TOKEN_END;) {
        lexer name = l;
        lexer_advance(&l);
        known = name.kind != TOKEN_NAME || lexer_is(&l, "(") ||
                map_get(&m->symbols, name.start, name.size);
    }
    return known;
}

static status evaluate_assertion(reader *r, const char *assertion, datum *holds) {
    source_text source = {.file = "tract_assert", .data = assertion, .size = strlen(assertion)};
    expression *e = NULL;
    *holds = datum_logical(true);
    if (!is_decidable(r->module, source)) {
        return SPRAT_OK;
    }
    if (strchr(assertion, '#') || strstr(assertion, "broadcast")) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "broadcasting is not supported here");
    }
    TRY(parse_lone_expression(source, &r->arena, &e));
    TRY(evaluate_expression(r, &(scope){0}, e, holds));
    return datum_type(holds) == SPRAT_BOOL ? SPRAT_OK
                                           : fail(SPRAT_ERROR_MODEL, "expected a comparison");
}

static status guard(reader *r, const datum *holds, const char *message, datum *outputs,
                    size_t count) {
    builder *b = &r->level->b;
    TRY(message ? SPRAT_OK : fail_memory());
    value *condition = datum_value(r->level, holds, SPRAT_NONE);
    for (datum *d = outputs; d < outputs + count && !fact_is_all_true(&condition->fact); d++) {
        TRY(allowance_spend(&r->allowance, 4 * sizeof(value) + strlen(message)));
        value *codes = d->kind == DATUM_TENSOR ? d->codes : NULL;
        codes = codes ? level_borrow(r->level, d->level, codes) : NULL;
        *d = datum_tensor(r->level,
                          emit_check(b, datum_value(r->level, d, SPRAT_NONE), condition, message));
        d->codes = codes ? emit_check(b, codes, condition, message) : NULL;
    }
    return b->status;
}

static status combine(reader *r, const char *operation, datum *so_far, datum other) {
    return apply_operator(r, operation, (datum[]){*so_far, other}, 2, so_far);
}

typedef struct scenarios {
    map by_name;
    LIST(datum *) conditions;
} scenarios;

static status add_to_scenario(reader *r, scenarios *all, const char *name, datum holds) {
    size_t length = strcspn(name, " :");
    datum *condition = map_get(&all->by_name, name, length);
    if (condition) {
        return combine(r, "and", condition, holds);
    }
    TRY(datum_items(r, 1, &condition));
    *condition = holds;
    TRY(list_push(&all->conditions, condition));
    return map_put(&all->by_name, name, length, condition);
}

static status guard_all(reader *r, scenarios *all, datum *outputs, size_t count) {
    for (const extension *e = r->module->document.extensions; e; e = e->next) {
        if (strcmp(e->name, "tract_assert") != 0) {
            continue;
        }
        const char *colon = strchr(e->argument, ':');
        datum holds;
        status read = evaluate_assertion(r, colon ? colon + 1 : e->argument, &holds);
        if (read != SPRAT_OK) {
            return fail_within(read, "the assertion '%.200s'", e->argument);
        }
        const char *message = arena_format(&r->arena, "the model asserts %.200s", e->argument);
        TRY(colon ? add_to_scenario(r, all, e->argument, holds)
                  : guard(r, &holds, message, outputs, count));
    }
    datum any = datum_logical(all->conditions.count == 0);
    for (size_t i = 0; i < all->conditions.count; i++) {
        TRY(combine(r, "or", &any, *all->conditions.items[i]));
    }
    return guard(r, &any, "the sizes fit none of the scenarios that the model asserts", outputs,
                 count);
}

status guard_by_assertions(reader *r, datum *outputs, size_t count) {
    if (!r->module->is_tract || r->is_pulsed) {
        return SPRAT_OK;
    }
    scenarios all = {0};
    r->level->b.name = r->node_name = "tract_assert";
    status guarded = guard_all(r, &all, outputs, count);
    map_free(&all.by_name);
    mem_free((void *)all.conditions.items);
    return guarded;
}
