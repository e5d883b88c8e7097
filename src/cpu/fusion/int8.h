/* Lowering quantised graphs onto the 8-bit kernels. */
#pragma once

#include "graph/rewrite.h"

/* An integer product with its epilogue: see ops/quant/integer_product.h. */
extern const op op_int8_product;

/* (a, a_scale, a_zero?, b, b_scale, b_zero?, scale, zero?): the quantised sum or product of two
 * quantised tensors of one shape. */
extern const op op_int8_binary;
typedef struct int8_binary_attrs {
    bool multiply, relu;
    dtype to;
} int8_binary_attrs;

extern const rewrite int8_product_rewrites[], int8_binary_rewrites[];

/* Whether a node is an 8-bit or block product whose last input can flag the rows to compute. */
bool takes_row_flags(const node *n);

/* The node's result with such flags, which broadcast against the rows. */
value *emit_with_row_flags(builder *b, const node *n, value *flags);

/* The node that dequantises `v` from 8 bits with one scale, or NULL. */
const node *int8_decoder(const value *v);

/* Whether a node quantises to 8 bits with one scale. */
bool is_int8_encoder(const node *n);
