/* Matrix products and convolutions of int8 and uint8 tensors, in any mix. The zero point of x is
 * one number, and that of the weights is one or has one for each output channel. Sums are int32. */
#pragma once

#include "kernels/functions.h"
#include "ops/nn/conv.h"

/* (x, weights, x_zero?, weight_zero?), shaped as for op_matmul. */
extern const op op_matmul_integer;

/* (x, weights, x_zero?, weight_zero?), with conv_attrs. */
extern const op op_conv_integer;

/* ---- What both are made of, for operators that also fuse an epilogue ---- */

enum {
    INTEGER_X,
    INTEGER_WEIGHTS,
    INTEGER_X_ZERO,
    INTEGER_WEIGHT_ZERO,
    INTEGER_SCALE, /* one number, or one for each channel; the same goes for the bias */
    INTEGER_BIAS,
    INTEGER_RESIDUAL, /* of the output's shape */
    INTEGER_OUT_SCALE,
    INTEGER_OUT_ZERO,
    INTEGER_WANTED, /* with one matrix of weights and f32 results: a bool for each row */
    INTEGER_INPUTS,
};

/* Past the sums, the result is activation(sum * scale + bias + residual), perhaps quantised. */
typedef struct integer_form {
    bool convolves;
    conv_attrs conv;
    unary_function activation;
    dtype to; /* SPRAT_I32 for the sums; else f32, int8 or uint8 */
} integer_form;

/* These serve as the members of an operator whose attributes are a integer_form. */
status integer_product_infer(inference *c);
void integer_product_arrange(step *s);
status integer_product_prepare(step *s, arena *plan);
status integer_product_run(const step *s, const run_context *c);
void integer_product_cost(const inference *c, cost *total);
int integer_product_map_axis(const inference *c, int input, int axis, int output);

/* The form of a node of any of these operators. */
integer_form integer_form_of(const node *n);
