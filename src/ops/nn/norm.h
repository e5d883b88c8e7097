/* Softmax and normalisation, for f32 and f64. */
#pragma once

#include "graph/builder.h"
#include "kernels/norm.h"

/* (x) */
extern const op op_softmax;
typedef struct softmax_attrs {
    int axis;
    bool log;
} softmax_attrs;

/* (x, scale?, bias?): normalises over `axis` and all after it. Scale and bias broadcast against x.
 */
extern const op op_layer_norm;
typedef struct layer_norm_attrs {
    int axis;
    float epsilon;
    bool rms; /* divide by the root mean square, and leave the mean in */
} layer_norm_attrs;

value *emit_softmax(builder *b, value *x, int axis);
value *emit_layer_norm(builder *b, value *x, value *scale, value *bias, layer_norm_attrs attrs);

/* ---- Composed of other operators ---- */

/* The tensors broadcast against x, once `axes_after` axes of size 1 follow their own. */
typedef struct batch_norm_parameters {
    value *scale, *bias, *mean, *variance;
    double epsilon;
    int axes_after;
} batch_norm_parameters;
value *emit_batch_norm(builder *b, value *x, const batch_norm_parameters *p);

/* x / (bias + alpha * the mean square in a window) ^ beta. The window has a size for each axis of
 * x, or for the first two if only the second, the channels, is above 1. */
typedef struct lrn_parameters {
    const int64_t *sizes;
    int rank;
    double alpha, beta, bias;
} lrn_parameters;
value *emit_lrn(builder *b, value *x, const lrn_parameters *p);

/* For operators that end in a layer norm. A longer row would lose accuracy in its sums. */
enum { LONGEST_NORM_ROW = 16384 };
void run_norm_rows(norm_rows *job, int64_t rows, thread_pool *pool);
