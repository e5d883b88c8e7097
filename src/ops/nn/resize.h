/* Resampling along any axes. */
#pragma once

#include "graph/builder.h"

/* (x, roi?, scales?, sizes?, axes?, fill?), with the meaning of ONNX's Resize. Exactly one of
 * `scales` and `sizes` has elements. Nearest takes any element type; the other modes take f32, f64,
 * uint8 and int8, which are saturated, and rounded unless resize_truncates(). `roi` and `fill`, one
 * element for the positions outside the input, serve RESIZE_CROP only. */
extern const op op_resize;

enum {
    RESIZE_INPUT_X,
    RESIZE_INPUT_ROI,
    RESIZE_INPUT_SCALES,
    RESIZE_INPUT_SIZES,
    RESIZE_INPUT_AXES,
    RESIZE_INPUT_FILL,
    RESIZE_INPUT_COUNT,
};

typedef enum resize_mode { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } resize_mode;

typedef enum resize_coordinates {
    RESIZE_HALF_PIXEL,
    RESIZE_HALF_PIXEL_SYMMETRIC,
    RESIZE_PYTORCH_HALF_PIXEL,
    RESIZE_ALIGN_CORNERS,
    RESIZE_ASYMMETRIC,
    RESIZE_TF_HALF_PIXEL,
    RESIZE_CROP,
} resize_coordinates;

typedef enum resize_rounding {
    RESIZE_HALF_DOWN,
    RESIZE_HALF_UP,
    RESIZE_FLOOR,
    RESIZE_CEIL,
    RESIZE_FLOOR_UNLESS_SHRINKING, /* before opset 11 */
} resize_rounding;

typedef enum resize_aspect { RESIZE_STRETCH, RESIZE_NOT_LARGER, RESIZE_NOT_SMALLER } resize_aspect;

typedef struct resize_attrs {
    resize_mode mode;
    resize_coordinates coordinates;
    resize_rounding rounding;
    resize_aspect aspect;
    float cubic_a;
    bool antialias, exclude_outside;
} resize_attrs;

/* Whether integer results are cut towards zero, as ONNX Runtime cuts them, and not rounded. */
static inline bool resize_truncates(const resize_attrs *attrs) {
    return attrs->mode == RESIZE_LINEAR && !attrs->antialias;
}

/* The names of the enums' values, as ONNX spells them. */
extern const char *const resize_mode_names[];
extern const char *const resize_coordinate_names[];
extern const char *const resize_rounding_names[];
extern const char *const resize_aspect_names[];

/* How one axis is resampled. */
typedef struct resize_axis {
    int64_t input, output;
    /* The scale is their ratio, kept apart so that coordinates which are whole come out whole. */
    double numerator, denominator;
    double roi_start, roi_end;
} resize_axis;

/* The geometry of each axis of a step's input. */
status resize_axes_of(const step *s, resize_axis axes[MAX_RANK]);
