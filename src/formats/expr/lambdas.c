/* Lambdas and generators, whose bodies are evaluated for all cells at once. */
#include <string.h>

#include "base/os/stack.h"
#include "formats/expr/walker.h"
#include "ops/math/elementwise.h"
#include "ops/math/random.h"
#include "ops/shape/shape.h"

frame push_axis(walker *w, value *size) {
    if (w->c.axis_count == MAX_AXES) {
        fail_over_limit(w, "the nesting of lambdas and generators is", MAX_AXES - 1);
        return 0;
    }
    w->c.axes[w->c.axis_count] = size;
    return 1U << w->c.axis_count++;
}

/* Evaluates a node's lambda for each row of its arguments' cells. */
static const term *call_lambda(walker *w, const syntax *n, const scope *s, term *arguments) {
    compiler *c = &w->c;
    frame own = push_axis(w, emit_size_of_axis(&c->b, arguments->cells, 0));
    binding bindings[2];
    for (int i = 0; i < n->name_count; i++) {
        arguments[i].frame = own;
        bindings[i] = (binding){.name = n->names[i], .value = term_keep(c, arguments[i])};
    }
    scope inner = {.bindings = bindings,
                   .count = n->name_count,
                   .outer = s,
                   .frame = own,
                   .in_lambda = true,
                   .hides = true,
                   .function = s->function,
                   .caller = s->caller};
    const term *result = compile_node(w, n->operands[n->operand_count - 1], &inner);
    if (result->frame & ~own) {
        result = term_fail(c, "a lambda sees only its own parameters");
    }
    if (n->kind == SYNTAX_FILTER_SUBSPACES) {
        result = term_reduce(c, result, AGGREGATE_SUM, type_all(&result->type));
    }
    result = lift(c, result, own);
    c->axis_count -= own != 0;
    return result;
}

/* The function that a lambda only passes its parameters to, or -1. */
static int plain_function(const syntax *n) {
    const syntax *body = n->operands[n->operand_count - 1], *call = body;
    const syntax *passed[2] = {0};
    if (body->kind == SYNTAX_CHAIN && body->operand_count == 2) {
        call = body->operands[1];
        passed[0] = body->operands[0];
        passed[1] = call->operands[0];
    } else if (body->kind == SYNTAX_APPLY) {
        memcpy((void *)passed, (const void *)body->operands,
               (size_t)body->operand_count * sizeof(syntax *));
    }
    bool plain = (passed[1] != NULL) == (n->name_count == 2);
    for (int i = 0; plain && i < n->name_count; i++) {
        plain = passed[i] && passed[i]->kind == SYNTAX_NAME &&
                strcmp(passed[i]->name, n->names[i]) == 0;
    }
    return plain ? call->choice : -1;
}

/* Applies a node's lambda to every cell, or pair of cells, of `p`. */
static value *map_cells(walker *w, const syntax *n, const scope *s, const pairing *p) {
    builder *b = &w->c.b;
    term arguments[2];
    value *filled = NULL;
    for (int i = 0; i < n->name_count; i++) {
        filled = fill_cells(&w->c, emit_cast(b, p->cells[i], SPRAT_F64), row_count(&w->c, &p->rows),
                            &p->rows.type);
        arguments[i] =
            (term){.type = SCALAR_TYPE, .frame = 0, .cells = emit_reshape_to(b, filled, I64S(-1))};
    }
    const term *result = call_lambda(w, n, s, arguments);
    if (result->type.count > 0) {
        term_fail(&w->c, "the lambda must give a scalar, not %s", type_label(&result->type).text);
    }
    return emit_reshape(b, result->cells, emit_shape(b, filled));
}

static OWN_FRAME const term *join_terms(walker *w, const syntax *n, const scope *s, const term *x,
                                        const term *y) {
    compiler *c = &w->c;
    bool merges = n->kind == SYNTAX_MERGE && has_index(x);
    if (n->kind == SYNTAX_MERGE && !type_same_dimensions(&x->type, &y->type)) {
        return term_fail(c, "merge needs the same dimensions on both sides, not %s and %s",
                         type_label(&x->type).text, type_label(&y->type).text);
    }
    if (plain_function(n) >= 0 && !merges) {
        return term_apply(c, (scalar_function)plain_function(n), x, y);
    }
    tensor_type type = x->type;
    if (has_failed(c) || (y && !builder_check(&c->b, type_unite(&x->type, &y->type, &type)))) {
        return &c->failed;
    }
    type.cell = decayed(type.cell);
    value *has[2];
    pairing p = merges ? unite_rows(c, x, y, has)
                : y    ? pair_rows(c, x, y, &type)
                       : (pairing){*x, {x->cells}};
    for (int i = 0; y && i < 2; i++) {
        p.cells[i] = spread_cells(c, p.cells[i], &(i ? y : x)->type, &type);
    }
    value *cells = map_cells(w, n, s, &p);
    for (int i = 0; merges && i < 2; i++) {
        cells = emit_where(&c->b, spread_cells(c, has[i], &SCALAR_TYPE, &type), cells,
                           emit_cast(&c->b, p.cells[1 - i], SPRAT_F64));
    }
    return term_keep(c, term_over(c, &p.rows, &type, cells));
}

const term *compile_join(walker *w, const syntax *n, const scope *s) {
    const term *x = compile_node(w, n->operands[0], s);
    return join_terms(w, n, s, x,
                      n->kind == SYNTAX_MAP ? NULL : compile_node(w, n->operands[1], s));
}

static OWN_FRAME const term *map_subspaces(walker *w, const syntax *n, const scope *s,
                                           const term *t) {
    compiler *c = &w->c;
    if (n->kind == SYNTAX_FILTER_SUBSPACES && !has_index(t)) {
        return term_fail(c, "filter_subspaces needs a mapped dimension, which %s lacks",
                         type_label(&t->type).text);
    }
    term subspace = {.type = type_select(&t->type, type_indexed(&t->type))};
    subspace.cells = emit_cast(&c->b, t->cells, subspace.type.cell);
    const term *result = call_lambda(w, n, s, &subspace);
    if (n->kind == SYNTAX_FILTER_SUBSPACES) {
        return keep_rows(c, t, emit_truth(&c->b, result->cells));
    }
    tensor_type mapped = type_select(&t->type, type_mapped(&t->type)), type;
    if (has_index(result) || type_shared(&mapped, &result->type)) {
        return term_fail(c, "the subspaces of %s cannot become %s", type_label(&t->type).text,
                         type_label(&result->type).text);
    }
    if (has_failed(c) || !builder_check(&c->b, type_unite(&mapped, &result->type, &type))) {
        return &c->failed;
    }
    type.cell = result->type.count ? result->type.cell : decayed(type.cell);
    return term_keep(c, term_over(c, t, &type, result->cells));
}

const term *compile_subspaces(walker *w, const syntax *n, const scope *s) {
    return map_subspaces(w, n, s, compile_node(w, n->operands[0], s));
}

/* The body's values along the generator's own axis, for each item of the result's frame. */
static const term *generate_cells(walker *w, const syntax *n, const scope *s,
                                  const tensor_type *type) {
    compiler *c = &w->c;
    builder *b = &c->b;
    frame own = push_axis(w, emit_i64s(b, I64S(type_subspace(type))));
    binding *bindings = arena_new(&c->memory, binding, type->count);
    if (!builder_check(b, bindings ? SPRAT_OK : fail_memory())) {
        return &c->failed;
    }
    for (int i = 0; i < type->count; i++) {
        tensor_type one = type_select(type, 1U << type_find(type, spelled_name(s, n->names[i])));
        value *index = count_to(c, emit_i64s(b, I64S(type_subspace(&one))));
        index = spread_cells(c, emit_unsqueeze(b, emit_cast(b, index, SPRAT_F64), 0), &one, type);
        index = emit_reshape_to(b, fill_cells(c, index, frame_size(c, 0), type), I64S(-1));
        bindings[i] = (binding){
            .name = n->names[i],
            .value = term_keep(c, (term){.type = SCALAR_TYPE, .frame = own, .cells = index})};
    }
    scope inner = {.bindings = bindings,
                   .count = type->count,
                   .outer = s,
                   .frame = s->frame | own,
                   .in_lambda = s->in_lambda,
                   .hides = false,
                   .function = s->function,
                   .caller = s->caller};
    const term *body = compile_scalar(w, n->operands[0], &inner);
    term result = *lift(c, body, body->frame | own);
    result.frame &= ~own;
    c->axis_count--;
    return term_keep(c, result);
}

const term *compile_generator(walker *w, const syntax *n, const scope *s) {
    compiler *c = &w->c;
    tensor_type type = {.cell = n->type->cell};
    for (int i = 0; i < n->type->count && !has_failed(c); i++) {
        sprat_dimension d = {spelled_name(s, n->names[i]), n->type->dimensions[i].size};
        builder_check(&c->b, type_append(&type, d));
    }
    if (has_failed(c) || type_subspace(&type) > MAX_CELLS / w->generated) {
        return fail_over_limit(w, "the cells of nested generators are", MAX_CELLS);
    }
    type = type_sorted(&type);
    if (n->kind == SYNTAX_RANDOM) {
        value *like = fill_cells(c, emit_f32(&c->b, 0), frame_size(c, s->frame), &type);
        value *cells = emit(&c->b, &op_random, &(random_attrs){.type = SPRAT_F64}, INPUTS(like));
        return term_keep(c, (term){.type = type, .frame = s->frame, .cells = cells});
    }
    w->generated *= type_subspace(&type);
    const term *flat = generate_cells(w, n, s, &type);
    note_growth(c, flat->frame ? flat->cells : NULL, w->generated);
    w->generated /= type_subspace(&type);
    int64_t shape[MAX_RANK];
    value *cells = emit_reshape_to(&c->b, flat->cells, shape, type_shape(&type, -1, shape));
    return term_keep(c, term_over(c, flat, &type, cells));
}
