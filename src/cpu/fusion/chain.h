/* The lowering of the elementwise work that no heavy operator took. */
#pragma once

#include "graph/rewrite.h"

/* Runs connected f32 elementwise operators as one pass over memory. */
extern const rewrite chain_rewrites[];

/* Adds a residual inside the layer norm that reads the sum. */
extern const rewrite residual_norm_rewrites[];
