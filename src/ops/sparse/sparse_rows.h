/* What densify and sparse_product share. */
#pragma once

#include "graph/builder.h"

bool shapes_differ(const fact *a, const fact *b);

status infer_sparse_rows(inference *c, dim width);

enum { MATRIX = 2, ADDEND = 3 };

int map_sparse_axis(const inference *c, int input, int axis, int output);

int64_t sparse_row_length(const view *v);
