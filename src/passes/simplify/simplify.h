/* The simplifier: rewrites from core operators to core operators, right on any device. */
#pragma once

#include "graph/rewrite.h"

status simplify(graph *g);

/* The one part of simplify() that is about meaning: f16 and bf16 results stay f32 on their way
 * from one operator to the next. */
status keep_intermediates_wide(graph *g);
