/* Frames and indexes: which row of an operand serves which row of a result. */
#include <stdarg.h>
#include <stdio.h>

#include "formats/expr/term.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"
#include "ops/sparse/segment.h"

const term *term_fail(compiler *c, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    builder_fail(&c->b, SPRAT_ERROR_ARGUMENT, "%s", message);
    return &c->failed;
}

const term *term_keep(compiler *c, term t) {
    const term *kept = has_failed(c) ? NULL : arena_copy(&c->memory, &t, sizeof t);
    if (!kept) {
        builder_fail_memory(&c->b);
    }
    return kept ? kept : &c->failed;
}

term term_over(compiler *c, const term *rows, const tensor_type *type, value *cells) {
    return (term){.type = *type,
                  .frame = rows->frame,
                  .cells = emit_cell_cast(&c->b, cells, type->cell),
                  .bounds = rows->bounds,
                  .labels = rows->labels};
}

/* The codes of words depend on the inputs of each run, so they are an input too. */
value *emit_labels(compiler *c, const vocabulary *words, const int64_t *labels, int64_t count) {
    bool numbers = true;
    for (int64_t i = 0; i < count; i++) {
        numbers = numbers && !label_is_word(labels[i]);
    }
    if (numbers) {
        return emit_data(&c->b, SPRAT_I64, 1, &count, labels);
    }
    int64_t first = (int64_t)c->result->labels.count;
    for (int64_t i = 0; i < count && !has_failed(c); i++) {
        int64_t code = 0;
        builder_check(&c->b, vocabulary_translate(&c->result->words, words, labels + i, 1, &code));
        builder_check(&c->b, list_push(&c->result->labels, code));
    }
    value *part = emit_slice(&c->b, c->spelled_labels, 0, first, first + count);
    return emit_reshape_to(&c->b, part, &count, 1);
}

void note_growth(compiler *c, const value *v, int64_t cells) {
    if (v && !has_failed(c)) {
        builder_check(&c->b, list_push(&c->growths, (growth){v, cells}));
    }
}

/* ---- Frames ---- */

value *frame_size(compiler *c, frame f) {
    value *size = NULL;
    for (int axis = 0; axis < MAX_AXES; axis++) {
        if (f >> axis & 1) {
            size = size ? emit_binary(&c->b, BINARY_MUL, size, c->axes[axis]) : c->axes[axis];
        }
    }
    return size ? size : emit_i64s(&c->b, I64S(1));
}

value *row_count(compiler *c, const term *t) {
    return has_index(t) ? emit_size_of_axis(&c->b, t->cells ? t->cells : t->labels, 0)
                        : frame_size(c, t->frame);
}

value *count_to(compiler *c, value *size) {
    builder *b = &c->b;
    return emit_range(b, emit_i64(b, 0), emit_squeeze(b, size, 0), emit_i64(b, 1));
}

/* Bounds that give each item one row. */
static value *unit_bounds(compiler *c, value *items) {
    return count_to(c, emit_binary_scalar(&c->b, BINARY_ADD, items, 1));
}

value *row_owners(compiler *c, const term *t) {
    return emit(&c->b, &op_segment_owner, NULL, INPUTS(t->labels, t->bounds));
}

value *lift_items(compiler *c, value *x, frame from, frame to) {
    builder *b = &c->b;
    if (from == to || has_failed(c)) {
        return x;
    }
    value *narrow[MAX_AXES + 1], *wide[MAX_AXES + 1], *one = emit_i64s(b, I64S(1));
    int rank = 0;
    for (int axis = 0; axis < MAX_AXES; axis++) {
        if (to >> axis & 1) {
            narrow[rank] = from >> axis & 1 ? c->axes[axis] : one;
            wide[rank++] = c->axes[axis];
        }
    }
    narrow[rank] = wide[rank] = emit_i64s(b, I64S(fact_span(&x->fact, 1, x->fact.rank).value));
    value *lifted = emit_expand(b, emit_reshape(b, x, emit_concat(b, 0, narrow, rank + 1)),
                                emit_concat(b, 0, wide, rank + 1));
    value *inner = emit_shape_range(b, x, 1, MAX_RANK);
    return emit_reshape(b, lifted, emit_concat(b, 0, INPUTS(frame_size(c, to), inner)));
}

static void join_indexes(compiler *c, join_kind kind, value *const *inputs, int count,
                         value *joined[3]) {
    emit_node(&c->b,
              &(node_spec){.op = &op_label_join,
                           .attrs = &(label_join_attrs){kind},
                           .inputs = inputs,
                           .input_count = count,
                           .output_count = 3},
              joined);
}

static value *with_owners(compiler *c, value *owners, value *labels) {
    value *column = emit_unsqueeze(&c->b, owners, 1);
    return labels ? emit_concat(&c->b, 1, INPUTS(column, labels)) : column;
}

void find_rows(compiler *c, const term *t, dimension_set keyed, frame f, value *keys, bool padded,
               value *found[2]) {
    value *bounds = t->bounds, *labels = select_labels(c, t, keyed), *joined[3];
    if (t->frame != 0 && t->frame != f) {
        /* Its items do not run along the frame's, so they become part of the address. */
        value *items = lift_items(c, count_to(c, frame_size(c, t->frame)), t->frame, f);
        keys = with_owners(c, items, keys);
        labels = with_owners(c, row_owners(c, t), labels);
        bounds = emit_concat(&c->b, 0, INPUTS(emit_i64s(&c->b, I64S(0)), row_count(c, t)));
    }
    join_indexes(c, padded ? JOIN_LEFT : JOIN_INNER,
                 INPUTS(unit_bounds(c, frame_size(c, f)), bounds, keys, labels), joined);
    found[0] = joined[0];
    found[1] = joined[2];
}

static const term *take_rows(compiler *c, const term *t, frame f, value *bounds, value *rows) {
    builder *b = &c->b;
    return term_keep(c, (term){.type = t->type,
                               .frame = f,
                               .cells = t->cells ? emit_gather(b, t->cells, rows, 0) : NULL,
                               .bounds = bounds,
                               .labels = emit_gather(b, t->labels, rows, 0)});
}

const term *lift(compiler *c, const term *t, frame to) {
    if (t->frame == to) {
        return t;
    }
    if (!has_index(t)) {
        return term_keep(
            c,
            (term){.type = t->type, .frame = to, .cells = lift_items(c, t->cells, t->frame, to)});
    }
    value *found[2];
    find_rows(c, t, 0, to, NULL, false, found);
    return take_rows(c, t, to, found[0], found[1]);
}

/* ---- Labels and cells ---- */

/* The place of a mapped dimension in an address. */
static int64_t label_column(const tensor_type *t, int dimension) {
    return __builtin_popcount(type_mapped(t) & ((1U << dimension) - 1));
}

value *select_labels(compiler *c, const term *t, dimension_set kept) {
    kept &= type_mapped(&t->type);
    if (kept == 0 || kept == type_mapped(&t->type)) {
        return kept ? t->labels : NULL;
    }
    int64_t columns[MAX_DIMENSIONS];
    int count = 0;
    for (int i = 0; i < t->type.count; i++) {
        if (kept >> i & 1) {
            columns[count++] = label_column(&t->type, i);
        }
    }
    return emit_gather(&c->b, t->labels, emit_i64s(&c->b, columns, count), 1);
}

static tensor_type long_dimensions(const tensor_type *t) {
    dimension_set kept = 0;
    for (int i = 0; i < t->count; i++) {
        kept |= (dimension_set)(t->dimensions[i].size > 1) << i;
    }
    return type_select(t, kept);
}

static value *reshape_cells(compiler *c, value *cells, const tensor_type *t) {
    int64_t shape[MAX_RANK];
    int rank = type_shape(t, 0, shape);
    bool same = cells->fact.rank == rank;
    for (int axis = 1; same && axis < rank; axis++) {
        same = dim_is(cells->fact.shape[axis], shape[axis]);
    }
    return same ? cells : emit_reshape_to(&c->b, cells, shape, rank);
}

value *permute_cells(compiler *c, value *cells, const tensor_type *from, const tensor_type *to) {
    tensor_type source = long_dimensions(from), target = long_dimensions(to);
    int order[MAX_RANK] = {0};
    bool moves = false;
    for (int i = 0; i < target.count; i++) {
        order[i + 1] = type_find(&source, target.dimensions[i].name) + 1;
        moves = moves || order[i + 1] != i + 1;
    }
    if (moves) {
        cells = emit_transpose(&c->b, reshape_cells(c, cells, &source), order, target.count + 1);
    }
    return reshape_cells(c, cells, to);
}

tensor_type dimensions_first(const tensor_type *t, dimension_set outer) {
    tensor_type list = type_select(t, outer);
    for (int i = 0; i < t->count; i++) {
        if (!(outer >> i & 1)) {
            list.dimensions[list.count++] = t->dimensions[i];
        }
    }
    return list;
}

value *spread_cells(compiler *c, value *cells, const tensor_type *from, const tensor_type *to) {
    tensor_type spread = type_select(to, type_indexed(to));
    for (int i = 0; i < spread.count; i++) {
        int found = type_find(from, spread.dimensions[i].name);
        spread.dimensions[i].size = found < 0 ? 1 : from->dimensions[found].size;
    }
    return reshape_cells(c, cells, &spread);
}

value *fill_cells(compiler *c, value *cells, value *rows, const tensor_type *type) {
    builder *b = &c->b;
    int64_t shape[MAX_RANK];
    int rank = type_shape(type, 0, shape);
    return emit_expand(b, cells,
                       emit_concat(b, 0, INPUTS(rows, emit_i64s(b, shape + 1, rank - 1))));
}

value *take_or_zero(compiler *c, value *x, value *rows) {
    builder *b = &c->b;
    value *shape =
        emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(1)), emit_shape_range(b, x, 1, MAX_RANK)));
    value *zeros = emit_expand(b, emit_scalar(b, x->fact.type, 0), shape);
    return emit_gather(b, emit_concat(b, 0, INPUTS(x, zeros)), rows, 0);
}

const term *keep_rows(compiler *c, const term *t, value *kept) {
    builder *b = &c->b;
    value *flags = emit_unsqueeze(b, emit_cast(b, kept, SPRAT_I64), 1), *joined[3];
    value *wanted = emit_data(b, SPRAT_I64, 2, (int64_t[]){1, 1}, &(int64_t){1});
    join_indexes(c, JOIN_INNER, INPUTS(t->bounds, emit_i64s(b, I64S(0, 1)), flags, wanted), joined);
    return take_rows(c, t, t->frame, joined[0], joined[1]);
}

const term *keep_items(compiler *c, const term *t, value *kept, frame f) {
    t = lift(c, t, t->frame | f);
    return keep_rows(c, t,
                     emit_gather(&c->b, lift_items(c, kept, f, t->frame), row_owners(c, t), 0));
}

/* ---- Pairs of terms ---- */

/* The cells of a term without an index, for the rows of another. */
static value *cells_beside(compiler *c, const term *t, const term *rows) {
    if (t->frame == 0) {
        return t->cells;
    }
    value *cells = lift_items(c, t->cells, t->frame, rows->frame);
    return has_index(rows) ? emit_gather(&c->b, cells, row_owners(c, rows), 0) : cells;
}

static value *joined_labels(compiler *c, const term *const sides[2], value *const rows[2],
                            const tensor_type *joined) {
    value *columns[MAX_DIMENSIONS];
    int count = 0;
    for (int i = 0; i < joined->count; i++) {
        const char *name = joined->dimensions[i].name;
        int side = type_find(&sides[0]->type, name) < 0;
        if (is_mapped(joined->dimensions[i])) {
            value *labels =
                select_labels(c, sides[side], 1U << type_find(&sides[side]->type, name));
            columns[count++] = emit_gather(&c->b, labels, rows[side], 0);
        }
    }
    return emit_concat(&c->b, 1, columns, count);
}

static pairing pair_indexes(compiler *c, const term *x, const term *y, const tensor_type *joined) {
    dimension_set keyed = type_shared(&x->type, &y->type) & type_mapped(&x->type);
    if (x->labels == y->labels && x->bounds == y->bounds && keyed == type_mapped(&x->type)) {
        return (pairing){{.type = *joined,
                          .frame = x->frame,
                          .cells = NULL,
                          .bounds = x->bounds,
                          .labels = x->labels},
                         {x->cells, y->cells}};
    }
    value *found[3];
    join_indexes(c, JOIN_INNER,
                 INPUTS(x->bounds, y->bounds, select_labels(c, x, keyed),
                        select_labels(c, y, type_shared(&y->type, &x->type))),
                 found);
    value *labels = joined_labels(c, (const term *[]){x, y}, found + 1, joined);
    pairing p = {.rows = {.type = *joined,
                          .frame = x->frame,
                          .cells = NULL,
                          .bounds = found[0],
                          .labels = labels}};
    if (x->cells && y->cells) {
        p.cells[0] = emit_gather(&c->b, x->cells, found[1], 0);
        p.cells[1] = emit_gather(&c->b, y->cells, found[2], 0);
    }
    if (type_mapped_count(joined) > type_mapped_count(&x->type)) {
        note_growth(c, labels, USUAL_SUBSPACES * (type_mapped_count(joined) + 2));
        note_growth(c, p.cells[0], USUAL_SUBSPACES * type_subspace(joined));
    }
    return p;
}

pairing pair_rows(compiler *c, const term *x, const term *y, const tensor_type *joined) {
    frame f = x->frame | y->frame;
    if (has_index(y) && (!has_index(x) || (x->frame == 0 && y->frame != 0))) {
        pairing p = pair_rows(c, y, x, joined);
        return (pairing){p.rows, {p.cells[1], p.cells[0]}};
    }
    if (has_index(x) && x->frame != f) {
        x = lift(c, x, f);
        note_growth(c, x->cells, USUAL_SUBSPACES * type_subspace(joined));
    }
    if (has_index(y)) {
        return pair_indexes(c, x, y->frame ? lift(c, y, f) : y, joined);
    }
    pairing p = {
        .rows = {
            .type = *joined, .frame = f, .cells = NULL, .bounds = x->bounds, .labels = x->labels}};
    if (x->cells && y->cells) {
        p.cells[0] = has_index(x) ? x->cells : cells_beside(c, x, &p.rows);
        p.cells[1] = cells_beside(c, y, &p.rows);
    }
    return p;
}

pairing unite_rows(compiler *c, const term *x, const term *y, value *has[2]) {
    builder *b = &c->b;
    frame f = x->frame | y->frame;
    const term *sides[2] = {lift(c, x, f), lift(c, y, f)};
    value *found[3], *labels[2];
    join_indexes(c, JOIN_OUTER,
                 INPUTS(sides[0]->bounds, sides[1]->bounds, sides[0]->labels, sides[1]->labels),
                 found);
    pairing p = {.rows = {.type = x->type, .frame = f, .cells = NULL, .bounds = found[0]}};
    for (int i = 0; i < 2; i++) {
        has[i] = emit_binary_scalar(b, BINARY_GREATER_EQUAL, found[i + 1], 0);
        p.cells[i] = take_or_zero(c, sides[i]->cells, found[i + 1]);
        labels[i] = take_or_zero(c, has_failed(c) ? has[i] : sides[i]->labels, found[i + 1]);
    }
    p.rows.labels = emit_where(b, emit_unsqueeze(b, has[0], 1), labels[0], labels[1]);
    return p;
}
