/* Operators on runs of rows. `bounds` is an int64 vector that rises from 0 to the number of rows:
 * segment i has the rows from bounds[i] to bounds[i + 1]. */
#pragma once

#include "graph/builder.h"

typedef enum segment_kind {
    SEGMENT_SUM,
    SEGMENT_MEAN,
    SEGMENT_PRODUCT,
    SEGMENT_MIN, /* these three give NaN if any element is */
    SEGMENT_MAX,
    SEGMENT_MEDIAN,
} segment_kind;

/* (x, bounds): reduces each segment of the first axis, in f32 or f64. An empty one gives zeros. */
extern const op op_segment_reduce;
typedef struct segment_reduce_attrs {
    segment_kind kind;
} segment_reduce_attrs;

/* (x, bounds): the place of each element of an f64 vector in its sorted segment, as int64. Of equal
 * ones the first comes first, and NaN comes last. */
extern const op op_segment_rank;
typedef struct segment_rank_attrs {
    bool largest_first;
} segment_rank_attrs;

/* (x, bounds): the segment of each row of x, as int64. */
extern const op op_segment_owner;

/* The two below take labels: an int64 matrix with an address in each row. */

/* (bounds, other_bounds, labels?, other_labels?) -> (bounds, rows, other_rows): pairs the rows of
 * two indexes whose addresses are equal, segment by segment and in the order of the first's rows.
 * Without labels, all pair. If the other has one segment, it serves every one of the first. */
extern const op op_label_join;
typedef enum join_kind {
    JOIN_INNER,
    JOIN_LEFT,  /* a row of the first that has no partner is paired with -1 */
    JOIN_OUTER, /* and so is one of the other, which must have as many segments */
} join_kind;
typedef struct label_join_attrs {
    join_kind kind;
} label_join_attrs;

/* (bounds, labels) -> (bounds, order, group_bounds, firsts): groups each segment's rows by address.
 * The first result divides the groups into the same segments. `order` lists the rows group after
 * group, and `firsts` has one row of each. */
extern const op op_label_group;

enum { MOST_JOINED_ROWS = 1 << 28 };

/* ---- For operators that take bounds ---- */

status check_row_numbers(const fact *f, const char *name);
dim segment_count(const fact *bounds);
status check_bounds(const view *bounds, int64_t rows);

typedef struct keyed_index {
    double key;
    int64_t index;
} keyed_index;

/* A stable sort by rising key, with NaN last. `spare` has room for as many. */
void sort_by_key(keyed_index *items, keyed_index *spare, int64_t count);
