/* What a rewrite must know before it moves arithmetic into a product or a convolution. */
#pragma once

#include "graph/graph.h"
#include "kernels/survey.h"

/* Unless a survey finds integers, the sums round anyway, so that scaling or shifting them in
 * another order loses nothing. Weights that are not a constant may be integers. A matmul's
 * outputs run along its weights' last axis, or with `transposed` along the one before. */
weight_survey survey_matmul(const value *weights, bool transposed);
weight_survey survey_conv(const op *conv, const void *attrs, const value *weights);
weight_survey survey_whole(const value *numbers); /* as one column */

/* Whether a unary or binary node may be computed inside a product, where denormals count as zero.
 * It may not if it can bring one about, as an epsilon does, and a later node would show that. */
bool node_may_flush_denormals(const node *n);
