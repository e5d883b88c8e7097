/* Sliding windows on real sizes, for convolution and pooling. Tap `t` of output `o` meets input
 * `o * stride + t * dilation - pad_before`, or padding if there is no such input. */
#pragma once

#include "base/common.h"
#include "sprat.h"

enum { MAX_SPATIAL = SPRAT_MAX_RANK - 2 };

typedef struct window_axis {
    int64_t input, output;
    int64_t size, stride, dilation, pad_before, pad_after;
} window_axis;

typedef struct window_geometry {
    int rank;
    window_axis axes[MAX_SPATIAL];
} window_geometry;

static inline int64_t window_input_at(const window_axis *a, int64_t output, int64_t tap) {
    return output * a->stride + tap * a->dilation - a->pad_before;
}

/* The taps of one output that meet the input. */
interval window_taps(const window_axis *a, int64_t output);

/* The outputs for which one tap meets the input. */
interval window_outputs_of_tap(const window_axis *a, int64_t tap);

/* The outputs whose taps all meet the input. */
interval window_interior(const window_axis *a);

/* Drops the taps at both ends that only ever meet padding, and returns how many went in front.
 * One always stays. The pads may become negative. */
int64_t window_trim(window_axis *a);

int64_t window_input_count(const window_geometry *g);
int64_t window_output_count(const window_geometry *g);
int64_t window_tap_count(const window_geometry *g);

/* The most taps of one output that can meet the input. */
int64_t window_most_taps(const window_geometry *g);

/* The coordinates of an output, from its row-major number. */
void window_position(const window_geometry *g, int64_t output, int64_t *position);

/* Does the same, and counts the outputs from there along the last axis, at most `limit`, whose
 * windows meet the input with the same taps. */
int64_t window_run(const window_geometry *g, int64_t output, int64_t limit, int64_t *position);

/* Lists, in row-major order, the taps of one output that meet the input, and returns their count.
 * `offsets` receives their inputs' coordinates weighted by `strides`, and `taps`, unless NULL,
 * their row-major numbers within the window. */
int64_t window_list(const window_geometry *g, const int64_t *position, const int64_t *strides,
                    int64_t *offsets, int64_t *taps);

/* Lists each point of a grid, in row-major order, as its coordinates weighted by `steps`. Returns
 * their count. */
int64_t grid_offsets(int rank, const int64_t *counts, const int64_t *steps, int64_t *offsets);
