/* Sort keys: integers that are ordered as the elements are, with NaN on top. */
#pragma once

#include "graph/builder.h"
#include "kernels/locate.h"
#include "ops/math/arithmetic.h"

/* `reversed` gives the smallest element the largest key. */
void load_sort_keys(int64_t *keys, dtype type, const void *from, int64_t count, bool reversed);

/* Resolves the axis, unless the rank is unknown. */
status check_ranked(const fact *x, int *axis);
