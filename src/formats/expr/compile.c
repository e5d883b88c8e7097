#include <inttypes.h>

#include "base/limits.h"
#include "base/os/stack.h"
#include "formats/expr/walker.h"
#include "ops/index/gather.h"
#include "ops/shape/shape.h"

enum { CALLS_PER_LEVEL = 10, MAX_STEPS = 1 << 19 };

const term *fail_over_limit(walker *w, const char *what, int limit) {
    builder_fail(&w->c.b, SPRAT_ERROR_LIMIT, "%s limited to %d", what, limit);
    return &w->c.failed;
}

static OWN_FRAME const term *fail_on_type(walker *w, const char *before, const term *t,
                                          const char *after) {
    return term_fail(&w->c, "%s%s%s", before, type_label(&t->type).text, after);
}

const term *compile_scalar(walker *w, const syntax *n, const scope *s) {
    const term *t = compile_node(w, n, s);
    return t->type.count ? fail_on_type(w, "expected a scalar here, not ", t, "") : t;
}

/* ---- Literals and slices ---- */

/* Lays a literal's constant cells and its computed ones side by side, and picks from both. */
static const term *with_computed_cells(walker *w, const syntax *n, const term *const *computed,
                                       const term *constant) {
    compiler *c = &w->c;
    builder *b = &c->b;
    int64_t count = (int64_t)element_count(&n->literal->parts.cells), shape[MAX_RANK];
    value **columns = arena_new(&c->memory, value *, n->operand_count + 1);
    int64_t *sources = arena_new(&c->memory, int64_t, count);
    if (!builder_check(b, columns && sources ? SPRAT_OK : fail_memory())) {
        return &c->failed;
    }
    for (int64_t i = 0; i < count; i++) {
        sources[i] = i;
    }
    frame f = 0;
    for (int i = 0; i < n->operand_count; i++) {
        f |= computed[i]->frame;
        sources[n->positions[i]] = count + i;
    }
    columns[0] = lift_items(c, emit_reshape_to(b, constant->cells, I64S(1, count)), 0, f);
    for (int i = 0; i < n->operand_count; i++) {
        value *cells = emit_cell_cast(b, lift(c, computed[i], f)->cells, constant->type.cell);
        columns[i + 1] = emit_unsqueeze(b, cells, 1);
    }
    value *cells = emit_gather(b, emit_concat(b, 1, columns, n->operand_count + 1),
                               emit_data(b, SPRAT_I64, 1, &count, sources), 1);
    cells = emit_reshape_to(b, cells, shape, type_shape(&constant->type, -1, shape));
    return term_keep(c, term_over(c, lift(c, constant, f), &constant->type, cells));
}

static OWN_FRAME const term *emit_literal(walker *w, const syntax *n, const term *const *computed) {
    builder *b = &w->c.b;
    const sprat_value *v = n->literal;
    term t = {.type = v->type,
              .frame = 0,
              .cells =
                  emit_data(b, v->type.cell, v->parts.cells.rank, v->shape, v->parts.cells.data)};
    if (v->width) {
        t.bounds = emit_i64s(b, v->parts.offsets, 2);
        t.labels = emit_labels(&w->c, &v->words, v->parts.labels, v->shape[0] * v->width);
        t.labels = emit_reshape_to(b, t.labels, I64S(-1, v->width));
    }
    return n->operand_count ? with_computed_cells(w, n, computed, &t) : term_keep(&w->c, t);
}

static const term *compile_literal(walker *w, const syntax *n, const scope *s) {
    const term **computed = arena_new(&w->c.memory, const term *, n->operand_count);
    for (int i = 0; computed && i < n->operand_count; i++) {
        computed[i] = compile_scalar(w, n->operands[i], s);
    }
    return builder_check(&w->c.b, computed ? SPRAT_OK : fail_memory())
               ? emit_literal(w, n, computed)
               : &w->c.failed;
}

static OWN_FRAME const term *compile_label(walker *w, const syntax *n, sprat_dimension d) {
    compiler *c = &w->c;
    int64_t code = 0;
    if (has_failed(c) ||
        !builder_check(&c->b, vocabulary_code(&c->result->words, n->label, &code))) {
        return &c->failed;
    }
    if (!is_mapped(d) && (code < 0 || code >= d.size)) {
        return term_fail(c,
                         "'%s' takes an index from 0 to %" PRId64 ", or a formula in parentheses",
                         d.name, d.size - 1);
    }
    return term_keep(c, (term){.type = SCALAR_TYPE,
                               .frame = 0,
                               .cells = emit_labels(c, &c->result->words, &code, 1)});
}

/* The set that some of a node's names make in a type. */
static OWN_FRAME dimension_set named_dimensions(walker *w, const scope *s, const tensor_type *type,
                                                const char *const *names, int count) {
    dimension_set set = 0;
    for (int i = 0; i < count; i++) {
        int found = type_find(type, spelled_name(s, names[i]));
        if (found < 0) {
            term_fail(&w->c, "%s has no dimension '%s'", type_label(type).text,
                      spelled_name(s, names[i]));
        }
        set |= found < 0 ? 0 : 1U << found;
    }
    return set;
}

static const term *compile_slice(walker *w, const syntax *n, const scope *s) {
    const term *t = compile_node(w, n->operands[0], s), *indexes[MAX_DIMENSIONS] = {0};
    if (n->name_count == 0 && t->type.count != 1) {
        return fail_on_type(w, "a slice of ", t, " must name its dimensions");
    }
    for (int i = 1; i < n->operand_count; i++) {
        dimension_set one =
            n->name_count ? named_dimensions(w, s, &t->type, &n->names[i - 1], 1) : 1;
        int found = one ? __builtin_ctz(one) : 0;
        if (has_failed(&w->c) || indexes[found]) {
            return term_fail(&w->c, "a slice names a dimension twice");
        }
        indexes[found] = n->operands[i]->kind == SYNTAX_LABEL
                             ? compile_label(w, n->operands[i], t->type.dimensions[found])
                             : compile_scalar(w, n->operands[i], s);
    }
    return has_failed(&w->c) ? &w->c.failed : term_slice(&w->c, t, indexes);
}

/* ---- The rest ---- */

static const term *blame(walker *w, const syntax *n, const term *t) {
    if (has_failed(&w->c) && !w->blamed && n->place.source) {
        w->blamed = true;
        point_at(n->place, w->c.b.status);
    }
    return has_failed(&w->c) ? &w->c.failed : t;
}

static const term *compile_membership(walker *w, const term *x, const syntax *list,
                                      const scope *s) {
    const term *found = term_apply(&w->c, FUNCTION_AND, x, term_number(&w->c, 0));
    for (int i = 0; i < list->operand_count; i++) {
        const term *equal =
            term_apply(&w->c, FUNCTION_EQUAL, x, compile_scalar(w, list->operands[i], s));
        found = i == 0 ? equal : term_apply(&w->c, FUNCTION_OR, found, equal);
    }
    return found;
}

/* Java gives each operator a level of its own. Between + and -, or * and /, only the rounding shows
 * that. */
static bool is_ambiguous(scalar_function left, scalar_function right) {
    bool arithmetic = right == FUNCTION_ADD || right == FUNCTION_SUBTRACT ||
                      right == FUNCTION_MULTIPLY || right == FUNCTION_DIVIDE;
    return left != right && !arithmetic;
}

static const term *compile_chain(walker *w, const syntax *n, const scope *s) {
    const term *t = compile_node(w, n->operands[0], s);
    for (int i = 1; i < n->operand_count && !has_failed(&w->c); i++) {
        const syntax *link = n->operands[i], *right = link->operands[0];
        if (i > 1 && w->c.result->refuses_ambiguity &&
            is_ambiguous((scalar_function)n->operands[i - 1]->choice,
                         (scalar_function)link->choice)) {
            return blame(w, link,
                         term_fail(&w->c, "add parentheses: Vespa groups these operators "
                                          "otherwise in the global phase than before it"));
        }
        t = blame(w, link,
                  link->choice == FUNCTION_IN ? compile_membership(w, t, right, s)
                                              : term_apply(&w->c, (scalar_function)link->choice, t,
                                                           compile_node(w, right, s)));
    }
    return t;
}

static const term *compile_apply(walker *w, const syntax *n, const scope *s) {
    const term *x = compile_node(w, n->operands[0], s);
    const syntax *second = n->operand_count > 1 ? n->operands[1] : NULL;
    if ((n->choice == FUNCTION_MIN || n->choice == FUNCTION_MAX) && second &&
        second->kind == SYNTAX_NAME) {
        int found = type_find(&x->type, spelled_name(s, second->name));
        if (found >= 0) {
            return term_reduce(&w->c, x, n->choice == FUNCTION_MIN ? AGGREGATE_MIN : AGGREGATE_MAX,
                               1U << found);
        }
    }
    return term_apply(&w->c, (scalar_function)n->choice, x,
                      second ? compile_node(w, second, s) : NULL);
}

static const term *compile_branches(walker *w, const syntax *n, const scope *s) {
    const term *subject = n->kind == SYNTAX_SWITCH ? compile_node(w, n->operands[0], s) : NULL;
    const term *result = compile_node(w, n->operands[n->operand_count - 1], s);
    for (int i = n->operand_count - 3; i >= 0 && !has_failed(&w->c); i -= 2) {
        const term *condition = compile_node(w, n->operands[i], s);
        condition = subject ? term_apply(&w->c, FUNCTION_EQUAL, subject, condition) : condition;
        const term *chosen = compile_node(w, n->operands[i + 1], s);
        result = has_failed(&w->c) ? result : term_choose(&w->c, condition, chosen, result);
    }
    return result;
}

static const term *compile_rename(walker *w, const syntax *n, const scope *s, const term *t) {
    const char *names[2 * MAX_DIMENSIONS];
    if (n->name_count > 2 * MAX_DIMENSIONS) {
        return fail_over_limit(w, "a tensor's dimensions are", MAX_DIMENSIONS);
    }
    for (int i = 0; i < n->name_count; i++) {
        names[i] = spelled_name(s, n->names[i]);
    }
    return term_rename(&w->c, t, names, names + n->name_count / 2, n->name_count / 2);
}

/* The functions whose first operand is a tensor `t`, and that have no lambda. */
static OWN_FRAME const term *compile_on_tensor(walker *w, const syntax *n, const scope *s,
                                               const term *t) {
    compiler *c = &w->c;
    tensor_type type = t->type;
    switch (n->kind) {
    case SYNTAX_REDUCE:
        return term_reduce(c, t, (aggregator)n->choice,
                           n->name_count ? named_dimensions(w, s, &type, n->names, n->name_count)
                                         : type_all(&type));
    case SYNTAX_RENAME:
        return compile_rename(w, n, s, t);
    case SYNTAX_ORDER:
        return term_order(c, t, n->choice);
    case SYNTAX_UNPACK:
        return term_unpack(c, t, n->cell, (bit_order)n->choice);
    default:
        type.cell = n->cell;
        return type.count == 0 && type.cell != SPRAT_F64
                   ? term_fail(c, "a scalar can only be cast to double")
                   : term_keep(c, term_over(c, t, &type, t->cells));
    }
}

static const term *compile_by_kind(walker *w, const syntax *n, const scope *s) {
    static const term *(*const compilers[])(walker *, const syntax *, const scope *) = {
        [SYNTAX_NAME] = compile_name,
        [SYNTAX_APPLY] = compile_apply,
        [SYNTAX_CHAIN] = compile_chain,
        [SYNTAX_IF] = compile_branches,
        [SYNTAX_SWITCH] = compile_branches,
        [SYNTAX_CALL] = compile_call,
        [SYNTAX_MAP] = compile_join,
        [SYNTAX_JOIN] = compile_join,
        [SYNTAX_MERGE] = compile_join,
        [SYNTAX_MAP_SUBSPACES] = compile_subspaces,
        [SYNTAX_FILTER_SUBSPACES] = compile_subspaces,
        [SYNTAX_GENERATE] = compile_generator,
        [SYNTAX_RANDOM] = compile_generator,
        [SYNTAX_LITERAL] = compile_literal,
        [SYNTAX_SLICE] = compile_slice,
    };
    if (n->kind == SYNTAX_NUMBER) {
        return term_number(&w->c, n->number);
    }
    if (n->kind < COUNT_OF(compilers) && compilers[n->kind]) {
        return compilers[n->kind](w, n, s);
    }
    const term *t = compile_node(w, n->operands[0], s);
    if (has_failed(&w->c)) {
        return t;
    }
    return n->kind == SYNTAX_CONCAT ? term_concat(&w->c, t, compile_node(w, n->operands[1], s),
                                                  spelled_name(s, n->names[0]))
                                    : compile_on_tensor(w, n, s, t);
}

const term *compile_node(walker *w, const syntax *n, const scope *s) {
    if (has_failed(&w->c)) {
        return &w->c.failed;
    }
    if (!builder_check(&w->c.b,
                       limit_depth(w->depth + 1, CALLS_PER_LEVEL, "expressions and calls"))) {
        return &w->c.failed;
    }
    if (++w->steps > MAX_STEPS || w->c.b.graph->value_count > MAX_STEPS) {
        return fail_over_limit(
            w, "the operations of an expression, with its calls written out, are", MAX_STEPS);
    }
    w->depth++;
    const term *t = compile_by_kind(w, n, s);
    w->depth--;
    return blame(w, n, t);
}

/* What pruning has left tells which labels are read, and how wide the rows get. */
static void measure(const compiler *c) {
    compiled *result = c->result;
    for (size_t i = 0; i < result->inputs.count; i++) {
        const value *labels = result->inputs.items[i].labels;
        result->inputs.items[i].reads_labels = labels && (labels->uses || labels->exports);
    }
    result->widest = 1;
    for (const node *n = result->graph->first; n; n = n->next) {
        const fact *f = &n->outputs[0]->fact;
        if (!(n->op->flags & OP_VIEW) && f->rank > 1 && !dim_is_fixed(f->shape[0])) {
            dim width = fact_span(f, 1, f->rank);
            result->widest = max_i64(result->widest, dim_is_fixed(width) ? width.value : 1);
        }
    }
    for (const growth *g = c->growths.items; g < c->growths.items + c->growths.count; g++) {
        bool needed = g->value->producer && !g->value->producer->removed;
        result->widest = max_i64(result->widest, needed ? g->cells : 1);
    }
}

status compile_expression(const library *l, const syntax *tree, feature_source features,
                          compiled *result) {
    TRY(graph_create(NULL, &result->graph));
    graph *g = result->graph;
    walker w = {.c = {.b = {.graph = g}, .result = result},
                .library = l,
                .features = features,
                .root = {.frame = result->batched ? DOCUMENT_FRAME : 0},
                .generated = 1};
    compiler *c = &w.c;
    c->failed = (term){.type = SCALAR_TYPE, .frame = 0, .cells = emit_f32(&c->b, 0)};
    value *documents = add_graph_input(&w, "documents", SPRAT_U8, 2, (int64_t[]){0, 0},
                                       dim_symbol(g->dims, "documents"));
    c->spelled_labels = add_graph_input(&w, "labels", SPRAT_I64, 1, (int64_t[]){0}, dim_unknown());
    push_axis(&w, emit_size_of_axis(&c->b, documents, 0));
    const term *t = compile_node(&w, tree, &w.root);
    value *outputs[] = {t->cells, t->bounds, t->labels};
    static const char *const names[] = {"cells", "offsets", "labels"};
    for (size_t i = 0; i < COUNT_OF(outputs) && outputs[i] && !has_failed(c); i++) {
        builder_check(&c->b, graph_add_output(g, names[i], outputs[i], NULL));
    }
    result->type = t->type;
    result->per_document = t->frame != 0;
    if (!has_failed(c)) {
        graph_prune(g);
        measure(c);
    }
    arena_free(&c->memory);
    mem_free(c->growths.items);
    map_free(&w.known);
    return c->b.status;
}

void compiled_free(compiled *c) {
    graph_free(c->graph);
    mem_free(c->inputs.items);
    mem_free(c->labels.items);
    vocabulary_free(&c->words);
    arena_free(&c->memory);
}
