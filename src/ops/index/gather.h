/* Picking elements by index, for any element type. Indices are int32 or int64, and count from the
 * end if negative. One out of range fails the run. */
#pragma once

#include "graph/builder.h"

/* (x, indices): replaces `axis` with the axes of the indices. */
extern const op op_gather;
typedef struct gather_attrs {
    int axis;
} gather_attrs;

value *emit_gather(builder *b, value *x, value *indices, int axis);

/* (x, indices): both of one rank. Each output element is x at its own position, with the index in
 * the place of `axis`. Its attributes are gather_attrs. */
extern const op op_gather_elements;

/* (x, indices): the last axis of the indices holds tuples, each of which picks a slice of x. The
 * first `batch_axes` axes of both run along each other. */
extern const op op_gather_nd;
typedef struct gather_nd_attrs {
    int batch_axes;
} gather_nd_attrs;
