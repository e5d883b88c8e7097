/* Sort keys: integers that are ordered as the elements are, with NaN on top. */
#pragma once

#include "graph/builder.h"
#include "ops/math/arithmetic.h"

#define NAN_KEY INT64_MAX

int64_t float_sort_key(double x);

void load_sort_keys(stage *keys, dtype type, const void *from, int64_t count);

/* Resolves the axis, unless the rank is unknown. */
status check_ranked(const fact *x, int *axis);
