/* Convolution, for f32 and f64. */
#pragma once

#include "graph/builder.h"
#include "ops/nn/window.h"

/* (x, weights, bias?): the weights are [outputs, inputs / groups, sizes...], the bias [outputs]. */
extern const op op_conv;
typedef struct conv_attrs {
    window window;
    int64_t groups;
} conv_attrs;

/* Parts of the shape rules. */
status conv_check_operands(const inference *c);
status conv_check_groups(int64_t groups, dim channels, const char *side);
status conv_check_channels(const fact *x, dim inputs, const fact *bias, dim outputs);

/* Sets the shape of y, whatever the types. `bias` may be NULL, or a fact that is not present. */
status conv_infer_shape(const conv_attrs *attrs, const fact *x, const fact *weights,
                        const fact *bias, fact *y);

/* (x, weights, bias?): the weights are [inputs, outputs / groups, sizes...]. The window slides
 * over the output, and its pads crop that. */
extern const op op_conv_transpose;
typedef struct conv_transpose_attrs {
    window window;
    int64_t groups;
    int64_t output_padding[MAX_SPATIAL]; /* added at the end */
    int64_t output_size[MAX_SPATIAL];    /* where it is not 0, it decides the pads */
} conv_transpose_attrs;

/* How much is cropped from the start of a spatial axis, given its sizes in x, the weights and y. */
dim conv_transpose_crop(const conv_transpose_attrs *a, int axis, dim input, dim size, dim output);

/* For plain loops, in f32 or f64. */
/* For plain loops, in f32 or f64. */
static inline double conv_item(dtype type, const void *data, int64_t index) {
    return type == SPRAT_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

static inline void conv_set_item(dtype type, void *data, int64_t index, double item) {
    if (type == SPRAT_F64) {
        ((double *)data)[index] = item;
    } else {
        ((float *)data)[index] = (float)item;
    }
}
