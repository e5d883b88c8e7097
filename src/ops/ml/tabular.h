/* What models of tables need, beside lookups and trees. Rows lie along the last axis. */
#pragma once

#include "graph/builder.h"
#include "kernels/functions.h"

/* (x): divides each f32 or f64 row by its norm, unless that is zero. */
extern const op op_normalize;
typedef struct normalize_attrs {
    row_norm norm;
} normalize_attrs;

/* A sparse row is a list of int32 columns, and f32 values of the same shape. Values for one column
 * add up, and a column out of range stands for nothing. */

/* (columns, values): the dense rows. */
extern const op op_densify;
typedef struct densify_attrs {
    int64_t width;
} densify_attrs;

/* (columns, values, matrix, addend?): their product with an f32 [width, n] matrix. The addend has
 * the shape of the result. */
extern const op op_sparse_product;

/* (x): ranks classes from a row of f32 decisions: 0 against 1, 0 against 2, ..., 1 against 2, ...
 * A decision is positive if the first class wins, and the result counts each class's wins. With
 * `probabilities`, a decision is the chance that it does, and the result is each class's
 * probability.
 */
extern const op op_one_vs_one;
typedef struct one_vs_one_attrs {
    int classes;
    bool probabilities;
} one_vs_one_attrs;

/* (keys, x): a sequence with a map for each row of the matrix x. */
extern const op op_zip_maps;

/* For each output NAME that it computes, names its inputs NAME.keys and NAME.values, so that a
 * caller can ask for those and not pay for the maps. */
status name_map_halves(graph *g);

/* (map) -> (keys, values) */
extern const op op_unzip_map;

/* The shape rule and `map_axis` of operators that turn each row of input 0 into one of `width`. */
status infer_rows(inference *c, int output, dim width);
int map_axis_of_rows(const inference *c, int input, int axis, int output);

/* Computes a table from constants now, whatever its size. Gives `v` itself if it cannot. */
value *emit_table(builder *b, value *v);
