/* Operators that are composed by comparing positions. */
#pragma once

#include "graph/builder.h"
#include "kernels/functions.h"

/* For the last two axes of x: how each column's number compares with its row's plus k. */
value *emit_compare_with_diagonal(builder *b, binary_kind comparison, value *x, value *k);

/* Zeroes what lies below diagonal k, or without `upper` above it. k is an int64 scalar. */
value *emit_trilu(builder *b, value *x, value *k, bool upper);

typedef struct one_hot_parameters {
    value *depth; /* an int64 scalar */
    value *off, *on;
    int axis;
    bool wraps; /* a negative index counts from the end */
} one_hot_parameters;
value *emit_one_hot(builder *b, value *indices, const one_hot_parameters *p);
