/* Reducing, accumulating and ranking along axes. */
#pragma once

#include "graph/builder.h"
#include "kernels/functions.h"

/* (x, axes?): without `axes` it reduces over all of them, and with an empty list over none, unless
 * `empty_means_all`. */
extern const op op_reduce;
typedef struct reduce_attrs {
    reduce_kind kind;
    bool keep_axes;
    bool empty_means_all;
} reduce_attrs;

/* (x, axis): running totals along the axis, which is an integer scalar. For f32, f64, i32 and i64.
 */
extern const op op_cumulative;
typedef enum cumulative_kind {
    CUMULATIVE_SUM,
    CUMULATIVE_PRODUCT,
    CUMULATIVE_LOG_SUM_EXP, /* for f64 alone */
} cumulative_kind;
typedef struct cumulative_attrs {
    cumulative_kind kind;
    bool exclusive; /* a total leaves out its own element */
    bool reverse;
} cumulative_attrs;

/* (x): where the largest or smallest element lies, as int64. A NaN beats every number. */
extern const op op_arg_extreme;
typedef struct arg_extreme_attrs {
    int axis;
    bool smallest;
    bool last; /* of equal ones, else the first */
    bool keep_axis;
} arg_extreme_attrs;

/* (x, k) -> (values, int64 indices): the k largest or smallest, in order. Of equal ones the first
 * comes first, and NaN is larger than every number. */
extern const op op_top_k;
typedef struct top_k_attrs {
    int axis;
    bool smallest;
} top_k_attrs;

value *emit_reduce(builder *b, reduce_kind kind, value *x, value *axes, bool keep_axes);

/* Sets a bit for each axis of x that op_reduce works on. False if they are not known. */
bool reduced_axes(const reduce_attrs *attrs, const fact *x, const fact *axes, uint32_t *mask);
