/* Runs a step as a batch of matrix products: op_matmul, and what lowering makes of it. */
#pragma once

#include "kernels/functions.h"
#include "ops/math/matmul.h"

/* The step's inputs. It may have the first two only. The next three broadcast against the result,
 * but not along its columns; the gains and the bias have one row. PRODUCT_WANTED is bool, and
 * broadcasts against the result's leading axes: rows where it is false need not be computed. */
enum {
    PRODUCT_A,
    PRODUCT_B,
    PRODUCT_GAINS,
    PRODUCT_BIAS,
    PRODUCT_RESIDUAL,
    PRODUCT_WANTED,
    PRODUCT_INPUTS
};

/* All but the first member are for f32, and mean what they do in a gemm_epilogue. */
typedef struct product_spec {
    matmul_attrs matmul;
    float scale;
    unary_function activation;
    bool residual_last;
    bool unwanted_unread; /* rows that are not wanted may be left unset, rather than zero */
} product_spec;

void product_arrange(step *s, const product_spec *spec);
status product_prepare(step *s, const product_spec *spec, arena *plan);
status product_run(const step *s, const run_context *c);
