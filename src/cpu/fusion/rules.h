/* The CPU back end's rewrites. cpu/backend.c gives their order. */
#pragma once

#include "cpu/fused.h"
#include "graph/rewrite.h"

/* Each list is in the file of its name. */
extern const rewrite int8_product_rewrites[], int8_binary_rewrites[], pool_rewrites[];
extern const rewrite rounded_product_rewrites[], epilogue_rewrites[], conv_input_rewrites[];
extern const rewrite separable_rewrites[], scaled_conv_rewrites[], subpixel_rewrites[];
extern const rewrite residual_norm_rewrites[], chain_rewrites[];

/* Has products and attention leave out the tokens that no output depends on. */
status skip_unread_rows(graph *g);

/* Like fused_of(), for an f32 convolution that is not transposed and has no gains. */
bool f32_conv_of(const node *n, fused *result);

/* Whether such a convolution multiplies each pixel, as it is, by one constant matrix. */
bool conv_is_pointwise(const fused *conv);

/* The node that dequantises `v` from 8 bits with one scale, or NULL. */
const node *int8_decoder(const value *v);

/* Whether a node quantises to 8 bits with one scale. */
bool is_int8_encoder(const node *n);
