/* Runs a step as a convolution: any kind, fused or not. */
#pragma once

#include "cpu/conv/layer.h"

void conv_arrange(step *s);
status conv_prepare(step *s, arena *plan);
status conv_run(const step *s, const run_context *c);

/* The members of an `op` or an `implementation`. */
#define CONV_IMPLEMENTATION                                                                   \
    .flags = OP_FLUSHES_DENORMALS | OP_PITCHED_CHANNELS, .packed_inputs = 1 << FUSED_WEIGHTS, \
    .pitched_inputs = 1 << FUSED_RESIDUAL, .arrange = conv_arrange, .prepare = conv_prepare,  \
    .run = conv_run

/* Their parts, for an operator that describes the layer itself. The first leaves x alone. */
void conv_arrange_operands(step *s, const fused_step *f);
status conv_prepare_step(step *s, const fused_step *f, const conv_layer *layer, arena *plan);
conv_job *conv_job_of(const step *s);
