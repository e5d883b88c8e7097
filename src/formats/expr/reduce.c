/* Reductions, and sums of products as matrix products. */
#include "ops/math/reduce.h"

#include "formats/expr/term.h"
#include "ops/index/gather.h"
#include "ops/math/einsum.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"
#include "ops/sparse/segment.h"

grouping group_rows(compiler *c, const term *t, dimension_set reduced) {
    dimension_set mapped = type_mapped(&t->type);
    grouping g = {.rows = {.type = type_select(&t->type, ~reduced), .frame = t->frame}};
    if (!(reduced & mapped)) {
        g.rows.bounds = t->bounds;
        g.rows.labels = t->labels;
    } else if (!(mapped & ~reduced)) {
        g.bounds = t->bounds;
    } else {
        value *labels = select_labels(c, t, ~reduced), *found[4];
        emit_node(&c->b,
                  &(node_spec){.op = &op_label_group,
                               .attrs = NULL,
                               .inputs = INPUTS(t->bounds, labels),
                               .output_count = 4},
                  found);
        g.rows.bounds = found[0];
        g.rows.labels = emit_gather(&c->b, labels, found[3], 0);
        g.order = found[1];
        g.bounds = found[2];
    }
    return g;
}

static value *reduce_segments(builder *b, aggregator a, value *cells, value *bounds) {
    return emit(b, &op_segment_reduce, &(segment_reduce_attrs){(segment_kind)a},
                INPUTS(cells, bounds));
}

/* A median cannot be taken in steps, so the indexed dimensions that go become further rows. */
static value *median_of(compiler *c, const term *t, value *cells, dimension_set reduced,
                        const grouping *g) {
    builder *b = &c->b;
    tensor_type order = dimensions_first(&t->type, reduced);
    int64_t span = type_subspace(&t->type) / type_subspace(&g->rows.type), shape[MAX_RANK];
    cells =
        permute_cells(c, g->order ? emit_gather(b, cells, g->order, 0) : cells, &t->type, &order);
    cells = emit_reshape_to(b, cells, shape, type_shape(&g->rows.type, -1, shape));
    value *bounds =
        g->bounds ? g->bounds : count_to(c, emit_binary_scalar(b, BINARY_ADD, row_count(c, t), 1));
    return reduce_segments(b, AGGREGATE_MEDIAN, cells,
                           emit_binary_scalar(b, BINARY_MUL, bounds, (double)span));
}

static const term *reduce_plainly(compiler *c, const term *t, aggregator a, dimension_set reduced,
                                  const tensor_type *type) {
    static const reduce_kind kinds[] = {REDUCE_SUM, REDUCE_MEAN, REDUCE_PRODUCT, REDUCE_MIN,
                                        REDUCE_MAX};
    builder *b = &c->b;
    grouping g = group_rows(c, t, reduced);
    /* As in Vespa, dot products and squared distances keep the precision of their cells. */
    bool products = a == AGGREGATE_SUM && t->origin.kind == ORIGIN_APPLY && !g.bounds &&
                    (t->origin.choice == FUNCTION_MULTIPLY || t->origin.choice == FUNCTION_POW);
    value *cells = products ? t->cells : emit_cast(b, t->cells, type->cell);
    if (a == AGGREGATE_MEDIAN) {
        return term_keep(c, term_over(c, &g.rows, type, median_of(c, t, cells, reduced, &g)));
    }
    if (a == AGGREGATE_COUNT) {
        cells = fill_cells(c, emit_scalar(b, type->cell, 1), row_count(c, t), &t->type);
        a = AGGREGATE_SUM;
    }
    int64_t axes[MAX_DIMENSIONS];
    int count = 0;
    for (int i = 0, axis = 1; i < t->type.count; axis += !is_mapped(t->type.dimensions[i++])) {
        if ((reduced & type_indexed(&t->type)) >> i & 1) {
            axes[count++] = axis;
        }
    }
    cells = count ? emit_reduce(b, kinds[a], cells, emit_i64s(b, axes, count), false) : cells;
    cells = g.order ? emit_gather(b, cells, g.order, 0) : cells;
    cells = g.bounds ? reduce_segments(b, a, cells, g.bounds) : cells;
    return term_keep(c, term_over(c, &g.rows, type, cells));
}

/* ---- Sums of products ---- */

const term *outer_term(compiler *c, const term *x, const term *y, value *cells,
                       const tensor_type *type) {
    builder *b = &c->b;
    term sides[2] = {*x, *y};
    tensor_type listed = SCALAR_TYPE;
    value *shape[4];
    for (size_t i = 0; i < 2; i++) {
        shape[2 * i] = row_count(c, &sides[i]);
        shape[2 * i + 1] = emit_i64s(b, I64S(type_subspace(&sides[i].type)));
        sides[i].cells = NULL;
        for (int k = 0; k < sides[i].type.count; k++) {
            if (sides[i].type.dimensions[k].size > 1) {
                listed.dimensions[listed.count++] = sides[i].type.dimensions[k];
            }
        }
    }
    cells =
        emit_transpose(b, emit_reshape(b, cells, emit_concat(b, 0, shape, 4)), ORDER(0, 2, 1, 3));
    cells = emit_reshape_to(b, cells, I64S(-1, type_subspace(type)));

    pairing p = pair_rows(c, &sides[0], &sides[1], type);
    return term_keep(c, term_over(c, &p.rows, type, permute_cells(c, cells, &listed, type)));
}

/* Appends a letter for each indexed dimension of `t`: the one of its place in `all`. */
static void spell(text *equation, const char *before, const tensor_type *t,
                  const tensor_type *all) {
    text_format(equation, "%s", before);
    for (int i = 0; i < t->count; i++) {
        if (!is_mapped(t->dimensions[i])) {
            text_format(equation, "%c", 'a' + type_find(all, t->dimensions[i].name));
        }
    }
}

static value *contract(compiler *c, text *equation, value *x, value *y, dtype cell) {
    builder *b = &c->b;
    builder_check(b, equation->failed ? fail_memory() : SPRAT_OK);
    x = emit_cast(b, x, cell);
    y = emit_cast(b, y, cell);
    value *result = has_failed(c) ? x : emit_einsum(b, text_string(equation), INPUTS(x, y));
    text_free(equation);
    return result;
}

/* Sums the product `t` over indexed dimensions that both factors have. NULL if no matrix product
 * would gain from it. */
static const term *sum_products(compiler *c, const term *t, dimension_set summed) {
    const term *x = t->origin.operands[0], *y = t->origin.operands[1];
    if ((y->frame != 0 || has_index(y)) && x->frame == 0 && (y->frame != 0 || !has_index(x))) {
        x = t->origin.operands[1];
        y = t->origin.operands[0];
    }
    tensor_type type = type_select(&t->type, ~summed);
    dimension_set shared = type_shared(&t->type, &x->type) & type_shared(&t->type, &y->type);
    text equation = {0};
    spell(&equation, "r", &x->type, &t->type);
    if (y->frame == 0 && has_index(y) && shared == summed) {
        term rows = *x, columns = *y;
        tensor_type gone = type_select(&t->type, summed);
        rows.type = type_select(&x->type, ~type_shared(&x->type, &gone));
        columns.type = type_select(&y->type, ~type_shared(&y->type, &gone));
        spell(&equation, ",s", &y->type, &t->type);
        spell(&equation, "->r", &rows.type, &t->type);
        spell(&equation, "s", &columns.type, &t->type);
        value *cells = contract(c, &equation, x->cells, y->cells, t->type.cell);
        note_growth(c, cells, USUAL_SUBSPACES * type_subspace(&type));
        return outer_term(c, &rows, &columns, cells, &type);
    }
    bool single = y->frame == 0 && !has_index(y);
    if (!single && (type_indexed(&t->type) & ~shared) == 0) {
        text_free(&equation);
        return NULL;
    }
    pairing p = pair_rows(c, x, y, &t->type);
    spell(&equation, single ? "," : ",r", &y->type, &t->type);
    spell(&equation, "->r", &type, &t->type);
    value *right = single ? emit_squeeze(&c->b, p.cells[1], 0) : p.cells[1];
    return term_keep(
        c, term_over(c, &p.rows, &type, contract(c, &equation, p.cells[0], right, t->type.cell)));
}

static const term *fuse_products(compiler *c, const term *t, dimension_set reduced) {
    if (t->origin.kind != ORIGIN_APPLY || t->origin.choice != FUNCTION_MULTIPLY) {
        return NULL;
    }
    dimension_set summed = reduced & type_indexed(&t->type) &
                           type_shared(&t->type, &t->origin.operands[0]->type) &
                           type_shared(&t->type, &t->origin.operands[1]->type);
    const term *sums = summed ? sum_products(c, t, summed) : NULL;
    if (!sums || summed == reduced || has_failed(c)) {
        return sums;
    }
    tensor_type rest = type_select(&t->type, reduced);
    return term_reduce(c, sums, AGGREGATE_SUM, type_shared(&sums->type, &rest));
}

const term *term_reduce(compiler *c, const term *t, aggregator a, dimension_set reduced) {
    if (has_failed(c) || (t->type.count == 0 && a != AGGREGATE_COUNT)) {
        return t;
    }
    tensor_type type = type_select(&t->type, ~reduced);
    type.cell = decayed(type.cell);
    const term *made = c->result->plain ? NULL : fuse_similarity(c, t, a, reduced, &type);
    if (!made && !c->result->plain && a == AGGREGATE_SUM) {
        made = fuse_products(c, t, reduced);
    }
    term result = *(made ? made : reduce_plainly(c, t, a, reduced, &type));
    result.origin =
        (origin){.kind = ORIGIN_REDUCE, .choice = (int)a, .operands = {t}, .reduced = reduced};
    return term_keep(c, result);
}
