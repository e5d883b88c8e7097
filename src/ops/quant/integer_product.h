/* Matrix products and convolutions of int8 and uint8 tensors, in any mix. The zero point of x is
 * one number, and that of the weights is one or has one for each output channel. Sums are int32. */
#pragma once

#include "ops/nn/conv.h"

/* (x, weights, x_zero?, weight_zero?), shaped as for op_matmul. */
extern const op op_matmul_integer;

/* (x, weights, x_zero?, weight_zero?), with conv_attrs. */
extern const op op_conv_integer;
