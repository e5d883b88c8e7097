/* Weights that were rounded for products on integers. */
#pragma once

#include "graph/builder.h"

/* (codes, scales, factors): the f32 weights [outputs, inputs, taps...]. For each output and tap,
 * int8 codes go through the transform of kernels/rotation.h along the inputs. All are multiplied by
 * the inputs' factors and the output's scale.
 *
 * A product or a convolution that reads the result may take the codes instead. It then rotates its
 * other operand with the same factors, and rounds that to `bits` too. */
extern const op op_decode_weights;
enum { DECODE_CODES, DECODE_SCALES, DECODE_FACTORS };

typedef struct decode_weights_attrs {
    int bits; /* 7 or 8 for int8 codes, and 16 for int16 */
} decode_weights_attrs;

/* Decodes constant 16-bit weights. The result keeps the three inputs, so that it
 * can drop its own elements while nothing reads them. Release it, after a failure too. */
status decode_droppable_weights(tensor *codes, tensor *scales, tensor *factors, tensor **result);
