/* Runs a step as a batch of matrix products: any kind of matmul, fused or not. */
#pragma once

#include "cpu/fused.h"

void matmul_arrange(step *s);
status matmul_prepare(step *s, arena *plan);
status matmul_run(const step *s, const run_context *c);

/* The members of an `op` or an `implementation`. */
#define MATMUL_IMPLEMENTATION                                                          \
    .flags = OP_FLUSHES_DENORMALS, .packed_inputs = 1 << FUSED_X | 1 << FUSED_WEIGHTS, \
    .arrange = matmul_arrange, .prepare = matmul_prepare, .run = matmul_run
