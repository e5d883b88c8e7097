/* The best similarity of each vector to a set of vectors. */
#pragma once

#include "graph/builder.h"
#include "kernels/functions.h"

/* (queries, vectors, bounds?, order?) -> f32 [sets, queries], or f64 [sets] if `summed`.
 *
 * The vectors are [sets, size, depth]; or with `bounds` they are [rows, depth], and set i has the
 * rows that `order` lists (all in turn, without it) from bounds[i] to bounds[i + 1]. The queries
 * are [queries, depth], or [sets, queries, depth] where a size of 1 on either side repeats.
 *
 * Dot products take f32 queries, and vectors of f32, f16, bf16 or bytes. With `bits`, the vectors
 * are depth / 8 bytes. The hamming metrics take bytes. */
extern const op op_best_similarity;
enum { SIMILARITY_QUERIES, SIMILARITY_VECTORS, SIMILARITY_BOUNDS, SIMILARITY_ORDER };
typedef struct best_similarity_attrs {
    sprat_metric metric;
    bit_order bits;
    bool keeps_nan;     /* else a NaN never wins */
    bool empty_is_zero; /* else the best of no vectors is minus infinity */
    bool summed;
} best_similarity_attrs;
