/* The sampling half of deformable convolution, in f32 or f64. */
#pragma once

#include "graph/builder.h"
#include "ops/nn/window.h"

/* (x, weights, offsets, mask?) -> [batch, channels * taps, outputs...]: what each tap of each
 * window meets once it is moved, interpolated linearly with zeros outside x, times the mask. The
 * weights only give the window's size. The offsets are [batch, offset_groups * taps * axes,
 * outputs...], and the mask [batch, offset_groups * taps, outputs...]. */
extern const op op_deform_sample;
typedef struct deform_sample_attrs {
    window window;
    int64_t offset_groups;
} deform_sample_attrs;
