/* Operators that read shapes or rearrange elements. All take any element type, and all but
 * op_shape and op_concat are views, which cost nothing. Axes may count from the end. */
#pragma once

#include "graph/builder.h"

/* (x): the sizes of axes [start, end), both clamped, as int64. */
extern const op op_shape;
typedef struct shape_attrs {
    int64_t start, end;
} shape_attrs;

/* (x) */
extern const op op_identity;

/* (x, shape): one size may be -1. */
extern const op op_reshape;
typedef struct reshape_attrs {
    bool zero_copies; /* a size of 0 stands for the input's size on that axis */
} reshape_attrs;

/* (x, axes?): removes axes of size 1; without `axes`, all of them. */
extern const op op_squeeze;

/* (x, axes): adds axes of size 1, numbered as in the output. */
extern const op op_unsqueeze;

/* (x): output axis i is input axis order[i]. */
extern const op op_transpose;
typedef struct transpose_attrs {
    int rank; /* 0 reverses the axes, at any rank */
    int order[MAX_RANK];
} transpose_attrs;

/* (x): moves one axis, at any rank. A rewrite makes it a transpose once the rank is known. */
extern const op op_move_axis;
typedef struct move_axis_attrs {
    int from, to;
} move_axis_attrs;

/* The order of a transpose or move_axis node, for an input of this rank. */
status permutation_of(const node *n, int rank, int order[MAX_RANK]);

/* (x, starts, ends, axes?, steps?): ONNX's Slice, whose bounds wrap once and are then clamped. */
extern const op op_slice;

/* What a slice takes from one axis. */
typedef struct slice_range {
    dim start, count;
    int64_t step;
} slice_range;

/* The range of each axis of `inputs[0]`. False if its rank, the axes or the steps are unknown. */
bool slice_ranges(const fact *const *inputs, slice_range ranges[MAX_RANK]);

/* (x, shape): broadcasts x against the shape. */
extern const op op_expand;

/* (x, ...) */
extern const op op_concat;
typedef struct concat_attrs {
    int axis;
} concat_attrs;

value *emit_shape(builder *b, value *x);
value *emit_shape_range(builder *b, value *x, int64_t start, int64_t end);
value *emit_size_of_axis(builder *b, value *x, int axis);                     /* of shape [1] */
value *emit_reshape(builder *b, value *x, value *shape);                      /* 0 is a size */
value *emit_reshape_to(builder *b, value *x, const int64_t *shape, int rank); /* 0 copies */
value *emit_reshape_last(builder *b, value *x, value *sizes); /* the last axis as several */
value *emit_squeeze(builder *b, value *x, int axis);
value *emit_unsqueeze(builder *b, value *x, int axis);
value *emit_transpose(builder *b, value *x, const int *order, int rank);
value *emit_move_axis(builder *b, value *x, int from, int to);
value *emit_slice(builder *b, value *x, int axis, int64_t start, int64_t end);
value *emit_slice_between(builder *b, value *x, int axis, value *start,
                          value *end); /* of shape [1] */
value *emit_expand(builder *b, value *x, value *shape);
value *emit_concat(builder *b, int axis, value *const *inputs, int count);
#define ORDER(...) (int[]){__VA_ARGS__}, (int)COUNT_OF(((int[]){__VA_ARGS__}))
