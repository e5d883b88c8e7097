/* What the parts of the compiler share.
 *
 * An expression is evaluated for many items at once: every document, and inside a lambda or a
 * generator every cell or subspace too. Each of those is an axis of evaluation, and a term's frame
 * is the set of axes that it varies along. Its items are their combinations, in row-major order. So
 * what depends on the query alone is computed once.
 *
 * Like a builder, the compiler keeps its first failure, and afterwards gives a harmless scalar. */
#pragma once

#include "formats/expr/compile.h"
#include "kernels/functions.h"

typedef uint32_t frame;

enum {
    MAX_AXES = 10,
    DOCUMENT_FRAME = 1,
    USUAL_SUBSPACES = 32, /* that a row meets in an outer product */
};

typedef enum origin_kind { ORIGIN_NONE, ORIGIN_APPLY, ORIGIN_REDUCE, ORIGIN_UNPACK } origin_kind;

/* How a term was made. A fusion looks through it, and what it leaves unread is pruned. */
typedef struct origin {
    origin_kind kind;
    int choice; /* as in the syntax */
    const struct term *operands[2];
    dimension_set reduced;
} origin;

typedef struct term {
    tensor_type type;
    frame frame;
    value *cells;           /* [rows, indexed sizes...]; an item without an index is one row */
    value *bounds, *labels; /* the index: each item's rows, and each row's address; or NULL */
    origin origin;
} term;

/* A value that has about this many cells for each row of an input. */
typedef struct growth {
    const value *value;
    int64_t cells;
} growth;

typedef struct compiler {
    builder b;
    compiled *result;
    arena memory;
    value *axes[MAX_AXES]; /* their sizes, each of shape [1] */
    int axis_count;
    value *spelled_labels;
    LIST(growth) growths;
    term failed;
} compiler;

static inline bool has_failed(const compiler *c) {
    return c->b.status != SPRAT_OK;
}

static inline bool has_index(const term *t) {
    return t->bounds != NULL;
}

/* ---- rows.c ---- */

PRINTF_LIKE(2) const term *term_fail(compiler *c, const char *format, ...);
const term *term_keep(compiler *c, term t);

/* A term with the frame and the index of `rows`. The cells are converted to the type's. */
term term_over(compiler *c, const term *rows, const tensor_type *type, value *cells);

value *emit_labels(compiler *c, const vocabulary *words, const int64_t *labels, int64_t count);

void note_growth(compiler *c, const value *v, int64_t cells);

/* These two have shape [1]. */
value *frame_size(compiler *c, frame f);
value *row_count(compiler *c, const term *t);

/* 0, 1, ... below a size of shape [1]. */
value *count_to(compiler *c, value *size);

/* The item of each row. */
value *row_owners(compiler *c, const term *t);

/* Repeats a value with one row for each item of a frame, for a wider one. */
value *lift_items(compiler *c, value *x, frame from, frame to);
const term *lift(compiler *c, const term *t, frame to);

/* The labels of some of t's mapped dimensions; NULL for none. */
value *select_labels(compiler *c, const term *t, dimension_set kept);

/* Lays out cells by another list of dimensions. What one list lacks has size 1. Mapped dimensions
 * are passed over. */
value *permute_cells(compiler *c, value *cells, const tensor_type *from, const tensor_type *to);

/* The dimensions in `outer`, and then the others. */
tensor_type dimensions_first(const tensor_type *t, dimension_set outer);

/* Cells with a size of 1 for each indexed dimension that only `to` has. */
value *spread_cells(compiler *c, value *cells, const tensor_type *from, const tensor_type *to);

/* Broadcasts cells to `rows` rows of the type. */
value *fill_cells(compiler *c, value *cells, value *rows, const tensor_type *type);

/* x[rows], where a row of -1 gives zeros. */
value *take_or_zero(compiler *c, value *x, value *rows);

/* For each item of frame `f`, the rows of t whose labels in `keyed` are that item's `keys`. Stores
 * their bounds and their numbers. With `padded`, an item without any gets a row of -1. */
void find_rows(compiler *c, const term *t, dimension_set keyed, frame f, value *keys, bool padded,
               value *found[2]);

/* The rows for which a bool holds; and all rows of the items for which one holds. */
const term *keep_rows(compiler *c, const term *t, value *kept);
const term *keep_items(compiler *c, const term *t, value *kept, frame f);

/* The rows of a join, without cells, and each operand's cells for them. Those may be one row that
 * serves all. */
typedef struct pairing {
    term rows;
    value *cells[2];
} pairing;

/* Where y's frame is empty and no mapped dimension is shared, y's rows vary fastest. */
pairing pair_rows(compiler *c, const term *x, const term *y, const tensor_type *joined);

/* The rows of either. `has` tells which operands have each. */
pairing unite_rows(compiler *c, const term *x, const term *y, value *has[2]);

/* ---- algebra.c ---- */

const term *term_number(compiler *c, double number);
bool term_is_number(const term *t, double number);

/* `y` is NULL for a function of one operand. */
const term *term_apply(compiler *c, scalar_function f, const term *x, const term *y);

/* A bool for each item: whether the sum of its cells is not 0. */
value *term_truth(compiler *c, const term *t);
const term *term_choose(compiler *c, const term *condition, const term *x, const term *y);
const term *term_rename(compiler *c, const term *t, const char *const *from, const char *const *to,
                        int count);
const term *term_concat(compiler *c, const term *x, const term *y, const char *dimension);
const term *term_order(compiler *c, const term *t, bool largest_first);
const term *term_unpack(compiler *c, const term *t, dtype cell, bit_order order);

/* `indexes` has a scalar for each of t's dimensions that is to go, and NULL for the others. One for
 * a mapped dimension may instead have cells of SPRAT_I64, which are a label. */
const term *term_slice(compiler *c, const term *t, const term *const *indexes);

/* ---- reduce.c ---- */

/* The rows that are left when some mapped dimensions go, without cells, and which of t's belong to
 * each. `order` is NULL if they follow each other, and `bounds` too if no dimension goes. */
typedef struct grouping {
    term rows;
    value *bounds, *order;
} grouping;

grouping group_rows(compiler *c, const term *t, dimension_set reduced);

/* Lays out [x's rows, y's rows, ...] as a term of `type`. Its indexed axes are x's and y's, as
 * their types list them, with y's rows between. y's frame is empty. */
const term *outer_term(compiler *c, const term *x, const term *y, value *cells,
                       const tensor_type *type);

const term *term_reduce(compiler *c, const term *t, aggregator a, dimension_set reduced);

/* ---- similarity.c ---- */

/* The reduction as a best similarity, or the sum of those; NULL if it is neither. */
const term *fuse_similarity(compiler *c, const term *t, aggregator a, dimension_set reduced,
                            const tensor_type *type);
