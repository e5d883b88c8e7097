/* Reading images at positions that the data gives. Images are [batch, channels, sizes...]. */
#pragma once

#include "kernels/sampling.h"
#include "ops/nn/resize.h"

/* (x, grid [batch, sizes..., axes of x]): ONNX's GridSample. Nearest takes any element type, and
 * the other modes f32 and f64. The grid is f32 or f64, and is f64 if the input is. */
extern const op op_grid_sample;
typedef struct grid_sample_attrs {
    resize_mode mode;
    edge_mode edge;
    bool align_corners;
} grid_sample_attrs;

extern const char *const edge_mode_names[];

/* (x, regions [n, 4], images [n]): pools each region, given as x1, y1, x2, y2, of a 2-D image to
 * [channels, height, width]. In f32 or f64. */
extern const op op_roi_pool;
typedef enum roi_kind {
    ROI_ALIGN_MEAN,
    ROI_ALIGN_MAX, /* of the weighted corners of each sample, as ONNX's RoiAlign has it */
    ROI_PIXEL_MAX, /* of whole pixels: MaxRoiPool */
} roi_kind;
typedef struct roi_pool_attrs {
    roi_kind kind;
    int64_t height, width;
    int64_t samples; /* along each side of a bin; 0: one for each pixel */
    float scale;     /* from the regions' coordinates to pixels */
    bool half_pixel;
} roi_pool_attrs;
