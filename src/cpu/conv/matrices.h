/* The direct method's weights: a packed matrix [taps * inputs, outputs] for each group. It may have
 * a fast format if the layer's `packed_variant` is set. */
#pragma once

#include "cpu/conv/layer.h"

typedef struct conv_matrices {
    char *source;
    bool exact; /* the source is the whole constant, and can be had back bit for bit */
    dtype type;
    int64_t count, taps;
    gemm_b groups[];
} conv_matrices;

gemm_b conv_matrices_format(const conv_layer *l);
size_t conv_matrices_bytes(const conv_layer *l);
size_t conv_matrices_pack(const conv_layer *l, const void *weights, void *packed);
void conv_matrices_relink(const conv_layer *l, const void *weights, void *start, relinking r);
extern const packing conv_matrices_packing;
