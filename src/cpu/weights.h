/* Constant weights, packed once into the format that suits them. */
#pragma once

#include "cpu/fused.h"

/* The best that a step's constant weights may get. */
static inline gemm_accuracy step_accuracy(const step *s, const fusion *f) {
    return s->target.fast || f->bits ? GEMM_ROUNDED : s->target.plain ? GEMM_PLAIN : GEMM_FULL;
}

/* Matrices that lie in a constant. The first is `request.weights`. */
typedef struct weight_stack {
    gemm_request request;
    view matrices; /* [..., depth, columns] */
    const char *cache;
    const view *scales, *zeros; /* constants too, if the weights are in blocks */
} weight_stack;

/* Gives a B for each matrix, in row-major order, which the constant keeps. Or NULL, where they are
 * best read in place: then `in_place` is their B but for its data. */
status weights_pack(const weight_stack *stack, const gemm_b **packed, gemm_b *in_place);
