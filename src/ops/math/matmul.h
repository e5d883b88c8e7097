/* The matrix product. */
#pragma once

#include "graph/builder.h"

/* (a, b): NumPy's matmul. Leading axes broadcast, and a vector on either side loses its axis. */
extern const op op_matmul;
typedef struct matmul_attrs {
    bool transpose_a, transpose_b, transpose_result; /* each swaps the last two axes, if any */
} matmul_attrs;

value *emit_matmul(builder *b, value *x, value *y);
