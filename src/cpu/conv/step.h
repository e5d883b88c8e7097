/* What the operators that convolve share, plain and fused. */
#pragma once

#include "cpu/conv/layer.h"

/* Parts of the shape rules. */
status conv_check_operands(const inference *c);
status conv_check_groups(int64_t groups, dim channels, const char *side);
status conv_check_channels(const fact *x, dim inputs, const fact *bias, dim outputs);

/* Their inputs are (x, weights, bias?), and perhaps a residual of the output's shape. */
void conv_arrange(step *s, const conv_attrs *attrs, conv_fusion fusion);
status conv_prepare(step *s, const conv_attrs *attrs, conv_fusion fusion, arena *plan);
conv_job conv_job_of(const step *s);
status conv_run(const step *s, const run_context *c);

/* The same for a transposed convolution, which conv_run() runs too. */
void conv_transpose_arrange(step *s);
status conv_transpose_prepare(step *s, const conv_transpose_attrs *attrs, conv_fusion fusion,
                              arena *memory);

/* For both: `arrange` but for x, and the part of `prepare` that follows describing the layer. */
void conv_arrange_operands(step *s);
status conv_prepare_step(step *s, const conv_layer *layer, arena *plan);
