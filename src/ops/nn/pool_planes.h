/* Pooling each plane by itself, with a vector along its rows. */
#pragma once

#include "kernels/pooling.h"
#include "ops/nn/pool.h"

/* Whether that beats a vector across the channels. If so, x and y must be row-major. */
bool pool_suits_planes(const window_geometry *g, const view *x);

size_t pool_planes_worker_bytes(const window_geometry *g, dtype type);

void pool_planes(const step *s, const window_geometry *g, pooling_fn *kernel, thread_pool *pool);

/* What the sum of a window is divided by, as far as one axis decides it. */
double pool_divisor_along(pool_kind kind, const window_axis *a, int64_t output);
