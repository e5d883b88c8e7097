/* The attributes and the shape rule that sliding-window operators share. Their tensors are
 * [batch, channels, spatial axes...], whatever their order in memory. */
#pragma once

#include "graph/op.h"
#include "kernels/window.h"

/* No size, stride, dilation or pad is larger, so that their products cannot overflow. */
#define WINDOW_LIMIT ((int64_t)1 << 30)

typedef enum window_padding {
    WINDOW_EXPLICIT,
    /* Pads so that the output is the input divided by the stride, rounded up. */
    WINDOW_SAME_UPPER, /* an odd one goes at the end */
    WINDOW_SAME_LOWER,
} window_padding;
extern const char *const window_padding_names[];

/* {0} is the default on every axis: the size of the weights, and strides and dilations of 1. */
typedef struct window {
    int rank; /* the number of spatial axes; 0 for any */
    int64_t size[MAX_SPATIAL], stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
    int64_t pad_before[MAX_SPATIAL], pad_after[MAX_SPATIAL]; /* 0 unless WINDOW_EXPLICIT */
    window_padding padding;
    bool ceil_mode; /* a last window may overhang the padding, if it starts before that */
} window;

/* The rows of a `fields` table, for attributes with a member `window window`. */
// clang-format off
#define WINDOW_FIELD(type, member) \
    {#member, FIELD_KIND(((type *)0)->window.member), FIELD_PLACE(type, window.member), NULL}
#define WINDOW_FIELDS(type)                                                           \
    WINDOW_FIELD(type, rank), WINDOW_FIELD(type, size), WINDOW_FIELD(type, stride),   \
    WINDOW_FIELD(type, dilation), WINDOW_FIELD(type, pad_before),                     \
    WINDOW_FIELD(type, pad_after), WINDOW_FIELD(type, ceil_mode),                     \
    {"padding", FIELD_ENUM, FIELD_PLACE(type, window.padding), window_padding_names}
// clang-format on

static inline int64_t window_stride(const window *w, int axis) {
    return max_i64(w->stride[axis], 1);
}

static inline int64_t window_dilation(const window *w, int axis) {
    return max_i64(w->dilation[axis], 1);
}

/* Checks the window against the input and the weights, which are [any, any, sizes...], or NULL if
 * the window has its own sizes. Gives the number of spatial axes, or RANK_UNKNOWN, and each size.
 */
status window_check(const window *w, const fact *x, const fact *weights, int *rank, dim *sizes);

/* The number of inputs from a window's first tap to its last. */
dim window_extent(const window *w, int axis, dim size);

/* The shape rule, with window_check(). Sets y's rank, batch and spatial sizes; its channels are
 * those of x, for the caller to change. */
status window_infer(const window *w, const fact *x, const fact *weights, fact *y);

/* The geometry of a step whose shapes have passed window_infer(). `weights` may be NULL. */
window_geometry window_resolve(const window *w, const view *x, const view *weights, const view *y);

/* For `map_axis` on the input: the batch, the channels if `per_channel`, and each spatial axis
 * along which the window is a single tap that meets every input. */
int window_map_axis(const window *w, const fact *weights, int axis, bool per_channel);

/* Asks for the order {0, 2, 3, ..., 1}. */
void view_set_channels_last(view *v);

/* Whether it has that order, perhaps with a gap after each pixel, as a slice of channels has. */
bool view_has_pixels(const view *v);

/* For an input: asks for channels last, unless view_has_pixels(). */
void view_want_pixels(view *v);

/* The elements between one pixel and the next of a channels-last view, perhaps an OP_PITCHED one.
 */
int64_t view_pixel_pitch(const view *v);

/* The strides of the spatial axes of a channels-last input whose pixels are `pitch` apart. */
void window_input_strides(const window_geometry *g, int64_t pitch, int64_t *strides);
