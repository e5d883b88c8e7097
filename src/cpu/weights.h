/* Constant f32 matrices, packed once for the shared tiles. */
#pragma once

#include "graph/op.h"
#include "kernels/matrix/gemm_narrow.h"

/* The best that a step's constant weights may get. */
static inline gemm_tuning step_tuning(const step *s) {
    return s->fast ? GEMM_ROUNDED : s->plain ? GEMM_PLAIN : GEMM_BALANCED;
}

/* `stack` is a [..., depth, columns] view of a constant, which keeps the result: one B for each of
 * its matrices, in row-major order.  */
status weights_pack(const view *stack, gemm_tuning tuning, const gemm_b **packed);

/* The same for one matrix in 16 bits. Gives NULL unless they hold its numbers exactly. */
status weights_narrow(const view *matrix, const narrow_b **packed);
