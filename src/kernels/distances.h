/* to[r][c] = sum over k of (x[r][k] - points[k][c])^2 */
#pragma once

#include "kernels/dispatch.h"

typedef struct distance_tile {
    void *to;
    const void *x, *points; /* not read if the depth is 0 */
    int64_t rows, columns, depth;
    int64_t pitch; /* of the rows of `to` and of `points`, in elements */
} distance_tile;

typedef struct distance_kernels {
    void (*f32)(const distance_tile *t);
    void (*f64)(const distance_tile *t);
} distance_kernels;
DECLARE_KERNELS(distance_kernels);
