/* Writing into a copy of a tensor by index. Indices are as in gather.h. Updates apply in row-major
 * order, so of two that assign to one place the later stays. */
#pragma once

#include "graph/builder.h"

/* Assigning takes any element type; the others take f32, f64, integers and bool. */
typedef enum scatter_kind {
    SCATTER_ASSIGN,
    SCATTER_ADD,
    SCATTER_MUL,
    SCATTER_MAX, /* NaN if either is */
    SCATTER_MIN,
} scatter_kind;

/* (x, indices, updates): writes where op_gather_elements reads. */
extern const op op_scatter_elements;

/* (x, indices, updates): writes where op_gather_nd, without batch axes, reads. It has no `axis`. */
extern const op op_scatter_nd;

typedef struct scatter_attrs {
    scatter_kind kind;
    int axis;
} scatter_attrs;
