/* The tensor functions that need no lambda and reduce nothing. */
#include "formats/expr/term.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/shape.h"
#include "ops/sparse/segment.h"

const term *term_number(compiler *c, double number) {
    return term_keep(c, (term){.type = SCALAR_TYPE,
                               .frame = 0,
                               .cells = emit_data(&c->b, SPRAT_F64, 1, (int64_t[]){1}, &number)});
}

bool term_is_number(const term *t, double number) {
    double known = 0;
    return t->type.count == 0 && t->frame == 0 && fact_scalar(&t->cells->fact, &known) &&
           known == number;
}

/* Whether computing in f32 loses nothing of this operand that the function could show. */
static bool fits_floats(scalar_function f, const term *t) {
    double number = 0;
    if (t->type.count > 0) {
        return t->type.cell != SPRAT_F64;
    }
    return function_narrows_scalars(f) ||
           (fact_scalar(&t->cells->fact, &number) && (float)number == number);
}

const term *term_apply(compiler *c, scalar_function f, const term *x, const term *y) {
    builder *b = &c->b;
    tensor_type type = x->type;
    if (has_failed(c) || (y && !builder_check(b, type_unite(&x->type, &y->type, &type)))) {
        return &c->failed;
    }
    type.cell = decayed(type.cell);
    pairing p = y ? pair_rows(c, x, y, &type) : (pairing){*x, {x->cells}};
    dtype working = y && !(fits_floats(f, x) && fits_floats(f, y)) ? SPRAT_F64 : type.cell;
    for (int i = 0; i < (y ? 2 : 1); i++) {
        p.cells[i] = spread_cells(c, emit_cast(b, p.cells[i], working), &(i ? y : x)->type, &type);
    }
    /* A square must keep the shape that its exponent adds. */
    if (f == FUNCTION_POW && y && y->type.count > 0) {
        p.cells[0] = fill_cells(c, p.cells[0], row_count(c, &p.rows), &type);
    }
    term result = term_over(c, &p.rows, &type, emit_function(b, f, p.cells[0], p.cells[1]));
    result.origin = (origin){.kind = ORIGIN_APPLY, .choice = (int)f, .operands = {x, y}};
    return term_keep(c, result);
}

value *term_truth(compiler *c, const term *t) {
    return emit_truth(&c->b, term_reduce(c, t, AGGREGATE_SUM, type_all(&t->type))->cells);
}

const term *term_choose(compiler *c, const term *condition, const term *x, const term *y) {
    builder *b = &c->b;
    if (!type_equal(&x->type, &y->type)) {
        return term_fail(c, "the branches must have one type, but are %s and %s",
                         type_label(&x->type).text, type_label(&y->type).text);
    }
    value *holds = term_truth(c, condition);
    pairing p = {.rows = {.type = x->type, .frame = condition->frame | x->frame | y->frame}};
    if (has_index(x)) {
        value *fails = emit_unary(b, UNARY_NOT, holds), *has[2];
        x = keep_items(c, x, holds, condition->frame);
        y = keep_items(c, y, fails, condition->frame);
        p = unite_rows(c, x, y, has);
        holds = has[0];
    } else {
        holds = condition->frame ? lift_items(c, holds, condition->frame, p.rows.frame) : holds;
        p.cells[0] = x->frame ? lift(c, x, p.rows.frame)->cells : x->cells;
        p.cells[1] = y->frame ? lift(c, y, p.rows.frame)->cells : y->cells;
    }
    holds = spread_cells(c, holds, &SCALAR_TYPE, &x->type);
    return term_keep(c,
                     term_over(c, &p.rows, &x->type, emit_where(b, holds, p.cells[0], p.cells[1])));
}

const term *term_rename(compiler *c, const term *t, const char *const *from, const char *const *to,
                        int count) {
    tensor_type renamed = t->type, checked = {.cell = t->type.cell};
    dimension_set seen = 0;
    for (int i = 0; i < count; i++) {
        int found = type_find(&t->type, from[i]);
        if (found < 0 || seen >> found & 1) {
            return term_fail(c, "cannot rename '%s' %sin %s", from[i], found < 0 ? "" : "twice ",
                             type_label(&t->type).text);
        }
        seen |= 1U << found;
        renamed.dimensions[found].name = to[i];
    }
    for (int i = 0; i < renamed.count; i++) {
        if (has_failed(c) || !builder_check(&c->b, type_append(&checked, renamed.dimensions[i]))) {
            return &c->failed;
        }
    }
    tensor_type type = type_sorted(&renamed);
    term result = term_over(c, t, &type, permute_cells(c, t->cells, &renamed, &type));
    tensor_type before = type_select(&renamed, type_mapped(&renamed)), after = type_sorted(&before);
    if (!type_same_dimensions(&before, &after)) {
        int64_t columns[MAX_DIMENSIONS];
        for (int i = 0; i < after.count; i++) {
            columns[i] = type_find(&before, after.dimensions[i].name);
        }
        result.labels = emit_gather(&c->b, t->labels, emit_i64s(&c->b, columns, after.count), 1);
    }
    return term_keep(c, result);
}

/* The size of a dimension to concatenate along; 1 if it is absent. */
static int64_t concat_size(const tensor_type *t, const char *name, tensor_type *others) {
    int found = type_find(t, name);
    *others = *t;
    if (found >= 0) {
        others->dimensions[found].size = 1;
    }
    return found < 0 ? 1 : t->dimensions[found].size;
}

const term *term_concat(compiler *c, const term *x, const term *y, const char *dimension) {
    builder *b = &c->b;
    tensor_type others[2], both;
    int64_t sizes[2] = {concat_size(&x->type, dimension, &others[0]),
                        concat_size(&y->type, dimension, &others[1])};
    if (sizes[0] == 0 || sizes[1] == 0) {
        return term_fail(c, "cannot concatenate %s and %s along the mapped dimension '%s'",
                         type_label(&x->type).text, type_label(&y->type).text, dimension);
    }
    if (has_failed(c) || !builder_check(b, type_unite(&others[0], &others[1], &both))) {
        return &c->failed;
    }
    int found = type_find(&both, dimension);
    tensor_type type = type_select(&both, found < 0 ? ~0U : ~(1U << found));
    type.cell = both.cell;
    if (!builder_check(b, type_append(&type, (sprat_dimension){dimension, sizes[0] + sizes[1]}))) {
        return &c->failed;
    }
    type = type_sorted(&type);
    found = type_find(&type, dimension);
    pairing p = pair_rows(c, x, y, &type);
    for (int i = 0; i < 2; i++) {
        tensor_type part = type;
        part.dimensions[found].size = sizes[i];
        value *cells =
            spread_cells(c, emit_cell_cast(b, p.cells[i], type.cell), &(i ? y : x)->type, &part);
        p.cells[i] = fill_cells(c, cells, row_count(c, &p.rows), &part);
    }
    int axis = 1 + __builtin_popcount(type_indexed(&type) & ((1U << found) - 1));
    return term_keep(c, term_over(c, &p.rows, &type, emit_concat(b, axis, p.cells, 2)));
}

const term *term_order(compiler *c, const term *t, bool largest_first) {
    builder *b = &c->b;
    tensor_type type = t->type;
    type.cell = decayed(type.cell);
    value *bounds = has_index(t)
                        ? t->bounds
                        : count_to(c, emit_binary_scalar(b, BINARY_ADD, row_count(c, t), 1));
    bounds = emit_binary_scalar(b, BINARY_MUL, bounds, (double)type_subspace(&type));
    value *flat = emit_reshape_to(b, emit_cast(b, t->cells, SPRAT_F64), I64S(-1));
    value *ranks =
        emit(b, &op_segment_rank, &(segment_rank_attrs){largest_first}, INPUTS(flat, bounds));
    return term_keep(c, term_over(c, t, &type, emit_reshape(b, ranks, emit_shape(b, t->cells))));
}

const term *term_unpack(compiler *c, const term *t, dtype cell, bit_order order) {
    builder *b = &c->b;
    if (t->type.cell != SPRAT_I8 || !type_indexed(&t->type)) {
        return term_fail(c, "unpack_bits needs int8 cells and an indexed dimension, not %s",
                         type_label(&t->type).text);
    }
    if (type_subspace(&t->type) > MAX_CELLS / 8) {
        builder_fail(b, SPRAT_ERROR_LIMIT, "the indexed dimensions may span at most %d cells",
                     MAX_CELLS);
        return &c->failed;
    }
    tensor_type type = t->type;
    type.cell = cell;
    type.dimensions[31 - __builtin_clz(type_indexed(&type))].size *= 8;
    int8_t bits[256][8];
    for (int byte = 0; byte < 256; byte++) {
        for (int k = 0; k < 8; k++) {
            bits[byte][k] = (int8_t)(byte >> (order == BITS_BIG ? 7 - k : k) & 1);
        }
    }
    /* A negative byte counts from the table's end, which is where it belongs. */
    value *table = emit_cast(b, emit_data(b, SPRAT_I8, 2, (int64_t[]){256, 8}, bits), cell);
    value *cells = emit_gather(b, table, emit_cast(b, t->cells, SPRAT_I32), 0);
    term result = term_over(c, t, &type, permute_cells(c, cells, &type, &type));
    result.origin = (origin){.kind = ORIGIN_UNPACK, .choice = (int)order, .operands = {t}};
    return term_keep(c, result);
}

/* ---- Slices ---- */

static frame frame_of_indexes(const term *const *indexes, dimension_set chosen) {
    frame f = 0;
    for (int i = 0; i < MAX_DIMENSIONS; i++) {
        f |= chosen >> i & 1 ? indexes[i]->frame : 0;
    }
    return f;
}

static value *whole_index(compiler *c, const term *index, frame f) {
    value *number = index->cells;
    if (number->fact.type != SPRAT_I64) {
        /* Anything lower would be the code of a word. */
        number = emit_binary_scalar(&c->b, BINARY_MAX, emit_cast(&c->b, number, SPRAT_I64),
                                    (double)-LABEL_REACH);
    }
    return lift_items(c, number, index->frame, f);
}

static const term *slice_mapped(compiler *c, const term *t, const term *const *indexes,
                                dimension_set chosen) {
    builder *b = &c->b;
    frame f = t->frame | frame_of_indexes(indexes, chosen);
    value *columns[MAX_DIMENSIONS], *found[2];
    int count = 0;
    for (int i = 0; i < t->type.count; i++) {
        if (chosen >> i & 1) {
            columns[count++] = emit_unsqueeze(b, whole_index(c, indexes[i], f), 1);
        }
    }
    tensor_type type = type_select(&t->type, ~chosen);
    bool dense = !type_mapped(&type);
    find_rows(c, t, chosen, f, emit_concat(b, 1, columns, count), dense, found);
    if (dense) {
        return term_keep(
            c, (term){.type = type,
                      .frame = f,
                      .cells = emit_cast(b, take_or_zero(c, t->cells, found[1]), type.cell)});
    }
    return term_keep(c,
                     (term){.type = type,
                            .frame = f,
                            .cells = emit_gather(b, t->cells, found[1], 0),
                            .bounds = found[0],
                            .labels = emit_gather(b, select_labels(c, t, ~chosen), found[1], 0)});
}

/* For each item, a place among the cells that the chosen dimensions span. It is 0 where an index is
 * out of range, and `valid` tells. */
static value *place_of_indexes(compiler *c, const tensor_type *t, const term *const *indexes,
                               dimension_set chosen, value **valid) {
    builder *b = &c->b;
    frame f = frame_of_indexes(indexes, chosen);
    value *position = emit_i64(b, 0);
    *valid = emit_scalar(b, SPRAT_BOOL, 1);
    for (int i = 0; i < t->count; i++) {
        if (chosen >> i & 1) {
            double size = (double)t->dimensions[i].size;
            value *index = whole_index(c, indexes[i], f);
            value *inside =
                emit_binary(b, BINARY_AND, emit_binary_scalar(b, BINARY_GREATER_EQUAL, index, 0),
                            emit_binary_scalar(b, BINARY_LESS, index, size));
            *valid = emit_binary(b, BINARY_AND, *valid, inside);
            position = emit_binary(b, BINARY_ADD, emit_binary_scalar(b, BINARY_MUL, position, size),
                                   emit_where(b, inside, index, emit_i64(b, 0)));
        }
    }
    return position;
}

static const term *slice_indexed(compiler *c, const term *t, const term *const *indexes,
                                 dimension_set chosen) {
    builder *b = &c->b;
    frame own = frame_of_indexes(indexes, chosen), f = t->frame | own;
    value *valid = NULL, *position = place_of_indexes(c, &t->type, indexes, chosen, &valid),
          *rows = NULL;
    bool sure = fact_is_all_true(&valid->fact);
    tensor_type type = type_select(&t->type, ~chosen), order = dimensions_first(&t->type, chosen);
    int64_t span = type_subspace(&t->type) / type_subspace(&type), shape[MAX_RANK];
    position = lift_items(c, position, own, f);
    if (has_index(t)) {
        t = sure ? lift(c, t, f) : keep_items(c, t, valid, own);
        position = emit_gather(b, position, row_owners(c, t), 0);
        rows = count_to(c, row_count(c, t));
    } else {
        rows = lift_items(c, count_to(c, row_count(c, t)), t->frame, f);
    }
    if (has_failed(c)) {
        return &c->failed;
    }
    position =
        emit_binary(b, BINARY_ADD, emit_binary_scalar(b, BINARY_MUL, rows, (double)span), position);
    value *cells = permute_cells(c, t->cells, &t->type, &order);
    cells =
        emit_gather(b, emit_reshape_to(b, cells, shape, type_shape(&type, -1, shape)), position, 0);
    if (!has_index(t) && !sure) {
        valid = spread_cells(c, lift_items(c, valid, own, f), &SCALAR_TYPE, &type);
        cells = emit_where(b, valid, cells, emit_scalar(b, t->type.cell, 0));
    }
    return term_keep(c, (term){.type = type,
                               .frame = f,
                               .cells = emit_cast(b, cells, type.cell),
                               .bounds = t->bounds,
                               .labels = t->labels});
}

const term *term_slice(compiler *c, const term *t, const term *const *indexes) {
    const term *remaining[MAX_DIMENSIONS] = {0};
    dimension_set mapped = 0, indexed = 0;
    for (int i = 0, kept = 0; i < t->type.count; i++) {
        if (indexes[i] && is_mapped(t->type.dimensions[i])) {
            mapped |= 1U << i;
        } else {
            indexed |= (dimension_set)(indexes[i] != NULL) << kept;
            remaining[kept++] = indexes[i];
        }
    }
    t = mapped ? slice_mapped(c, t, indexes, mapped) : t;
    return indexed && !has_failed(c) ? slice_indexed(c, t, remaining, indexed) : t;
}
