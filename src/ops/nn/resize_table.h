/* The indices and weights that resample one axis, for any back end. */
#pragma once

#include "ops/nn/resize.h"

/* Output i is the sum, over t below `taps`, of weights[i * taps + t] * input[starts[i] + t]. Taps
 * beyond an edge are folded into it, so every index is in range. */
typedef struct resize_table {
    int64_t input, output, taps;
    int64_t *starts; /* they never fall, unless a crop runs backwards */
    double *weights; /* NULL for nearest, which has one tap */
    /* The other outputs lie outside the input, and are to be overwritten with the fill value. */
    int64_t inside_begin, inside_end;
} resize_table;

/* Whether the output equals the input along this axis, which then needs no table. */
bool resize_axis_is_kept(const resize_attrs *attrs, const resize_axis *axes, int rank, int axis);

/* Both sizes must be above zero. */
status resize_table_build(const resize_attrs *attrs, const resize_axis *axis, arena *memory,
                          resize_table *table);
