/* Recognising multiplication by a constant, which heavy operators take over for free. */
#pragma once

#include "graph/graph.h"

/* x, if `v` is an f32 x times, or divided by, a known normal number; else NULL. */
value *value_unscaled(const value *v, float *factor);
