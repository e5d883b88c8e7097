/* The direct method's weights: a packed matrix [taps * inputs, outputs] for each group. It is tuned
 * if the layer's `packed_variant` is set. */
#pragma once

#include "cpu/conv/layer.h"

typedef struct conv_matrices {
    float *source; /* the constant, if all of it can be had back bit for bit */
    int64_t count, taps;
    gemm_b groups[];
} conv_matrices;

size_t conv_matrices_bytes(const conv_layer *l);
void conv_matrices_pack(const conv_layer *l, const float *weights, void *packed);
extern const packing conv_matrices_packing;
