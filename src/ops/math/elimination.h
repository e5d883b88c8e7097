/* Determinants and inverses, by Gaussian elimination in f64. */
#pragma once

#include "graph/builder.h"

/* (x [..., n, n]), in f32 or f64. */
extern const op op_determinant;

/* (x [..., n, n]), in f32 or f64. A singular matrix gives infinities and NaNs. */
extern const op op_inverse;
