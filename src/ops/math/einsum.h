/* Einstein summation, composed of views, reductions and matrix products. */
#pragma once

#include "graph/builder.h"

/* NumPy's notation. An operand whose term has an ellipsis needs a known rank. */
value *emit_einsum(builder *b, const char *equation, value *const *operands, int count);
