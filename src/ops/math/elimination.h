/* Determinants and inverses, by Gaussian elimination in f64. */
#pragma once

#include "graph/builder.h"

/* (x [..., n, n]), in f32 or f64. */
extern const op op_determinant;

/* (x [..., n, n]), in f32 or f64. A singular matrix gives infinities and NaNs. */
extern const op op_inverse;

/* ---- What determinant and inverse share: Gaussian elimination ---- */

status elimination_infer(inference *c);

status elimination_prepare(step *s, arena *plan);

status elimination_run(const step *s, const run_context *c);

void elimination_cost(const inference *c, cost *total);

int elimination_map_axis(const inference *c, int input, int axis, int output);
