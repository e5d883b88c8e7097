/* Sequences and optionals. A sequence is a vector of boxed values, so its length is its shape, and
 * it is gathered, sliced and concatenated by the usual operators. An optional is a boxed scalar. */
#pragma once

#include "graph/builder.h"

/* (x?): a scalar of the container type `type` that holds a copy of x, or nothing. */
extern const op op_box;
typedef struct box_attrs {
    dtype type;
} box_attrs;

/* (box): what a container with one element holds. Fails the run if that is nothing. */
extern const op op_unbox;

/* (box): a bool scalar, whether it holds anything. */
extern const op op_box_is_full;

/* (x, lengths?): cuts x along an axis into a sequence. `lengths` is a scalar (the last piece may be
 * shorter) or a vector; without it each piece has length 1, and loses the axis unless `keep_axis`.
 */
extern const op op_sequence_split;
typedef struct sequence_split_attrs {
    int axis;
    bool keep_axis;
} sequence_split_attrs;

/* (sequence): concatenates the items, or stacks them on a new axis. */
extern const op op_sequence_join;
typedef struct sequence_join_attrs {
    int axis;
    bool new_axis;
} sequence_join_attrs;
