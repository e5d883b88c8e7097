/* What boxes and sequences share. */
#pragma once

#include "graph/builder.h"

/* Copies a view to the heap, where it outlives the plan's arena. */
status box_view(const view *x, const run_context *c, sprat_tensor *box);
