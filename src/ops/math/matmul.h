/* The matrix product. */
#pragma once

#include "graph/builder.h"

/* (a, b): NumPy's matmul. Leading axes broadcast, and a vector on either side loses its axis. */
extern const op op_matmul;
typedef struct matmul_attrs {
    bool transpose_a, transpose_b, transpose_result; /* each swaps the last two axes, if any */
} matmul_attrs;

/* The shape rule and cost of op_matmul, for operators whose attributes start like its. */
status matmul_infer(inference *c);
void matmul_cost(const inference *c, cost *total);

value *emit_matmul(builder *b, value *x, value *y);
