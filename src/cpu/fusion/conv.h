/* Convolutions that also add a residual and apply an activation. */
#pragma once

#include "cpu/conv/step.h"
#include "graph/rewrite.h"

/* (x, weights, bias?, residual?): the residual has the output's shape. */
extern const op op_fused_conv;
typedef struct fused_conv_attrs {
    union { /* first, so that the plain operator's shape rule can read it */
        conv_attrs conv;
        conv_transpose_attrs transposed;
    };
    bool is_transposed;
    conv_fusion fusion;
} fused_conv_attrs;

extern const rewrite conv_selection_rewrites[];
extern const rewrite conv_epilogue_rewrites[];

/* They join whole convolutions, so they come after those that complete each. */
extern const rewrite separable_rewrites[];
extern const rewrite scaled_conv_rewrites[];

/* A convolution of either kind, fused or not, in the fused form. */
typedef struct conv_parts {
    fused_conv_attrs attrs;
    value *inputs[4];
    const char *name;
} conv_parts;

/* False unless `n` is such a convolution, on f32. */
bool conv_parts_of(const node *n, conv_parts *parts);

/* Whether it multiplies each pixel, as it is, by one constant matrix. */
bool conv_is_pointwise(const conv_parts *parts);
