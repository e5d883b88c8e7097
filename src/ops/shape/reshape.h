/* What the views that keep the order of the elements share. */
#pragma once

#include "graph/builder.h"

void arrange_reshaped(step *s);

/* An axis survives if the output has one of its size, with as many elements on either side. */
int map_reshaped_axis(const inference *c, int input, int axis, int output);
