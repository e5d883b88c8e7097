/* Operators that choose positions, as many as the data says. All give int64. */
#pragma once

#include "graph/builder.h"

/* (mask): the coordinates of the true elements, as [rank, count], in row-major order. */
extern const op op_nonzero;

/* (x) -> (firsts, groups, counts): groups the equal slices along the first axis. For each group it
 * gives its first position and its size, and for each position its group. NaNs are equal, and sort
 * last. It takes f32, f64, integers, bool and strings. */
extern const op op_unique;
typedef struct unique_attrs {
    bool sorted; /* else groups are in the order of their first positions */
} unique_attrs;

/* (boxes [batch, n, 4], scores [batch, classes, n], max_per_class?, max_overlap?, min_score?):
 * non-maximum suppression in f32. Each row of the result is a batch item, a class and a box. */
extern const op op_non_max_suppression;
typedef struct non_max_suppression_attrs {
    bool centred; /* a box is its centre and its sides, not two opposite corners */
} non_max_suppression_attrs;
