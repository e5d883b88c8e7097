/* Pooling over sliding windows. Padding never takes part, except in an average's divisor. */
#pragma once

#include "graph/builder.h"
#include "ops/nn/window.h"

/* (x): f32 and f64; the maximum also takes 8-bit integers, and is NaN if any element is. */
extern const op op_pool;
typedef enum pool_kind {
    POOL_MAX,
    POOL_SUM,
    POOL_AVERAGE,
    POOL_AVERAGE_WITH_PADDING, /* counts the pads, but not what ceil_mode adds beyond them */
} pool_kind;
typedef struct pool_attrs {
    window window;
    pool_kind kind;
} pool_attrs;
value *emit_pool(builder *b, pool_kind kind, window w, value *x);

/* (x): where in the flattened x each window's first maximum lies, as int64. */
extern const op op_pool_argmax;
typedef struct pool_argmax_attrs {
    window window;
    bool column_major; /* flattens the spatial axes with the first one innermost */
} pool_argmax_attrs;
