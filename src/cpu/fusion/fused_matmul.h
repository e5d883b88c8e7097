/* A matrix product with the work that follows it. */
#pragma once

#include "cpu/matmul/product.h"
#include "graph/rewrite.h"

/* The inputs and the attributes are those of product.h. */
extern const op op_fused_matmul;

typedef struct fused_matmul {
    product_spec spec;
    value *inputs[PRODUCT_INPUTS];
} fused_matmul;

/* Describes the f32 product, fused already or not, that computes `v`. False if there is none. */
bool fused_matmul_of(const value *v, fused_matmul *result);
value *emit_fused_matmul(builder *b, const fused_matmul *m);

extern const rewrite matmul_epilogues[];
