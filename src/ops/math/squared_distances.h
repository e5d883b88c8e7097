/* Distances between points. */
#pragma once

#include "graph/builder.h"

/* (x [rows, depth], points [depth, columns]) -> [rows, columns], in f32 or f64: the sum of the
 * squared differences. Unlike a matrix product of the two, it cancels nothing. */
extern const op op_squared_distances;
