/* What transpose and move_axis share. */
#pragma once

#include "graph/builder.h"

status infer_permuted(inference *c);

void arrange_permuted(step *s);

int map_permuted_axis(const inference *c, int input, int axis, int output);
