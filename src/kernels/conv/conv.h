/* The parts of convolution that are not matrix products, on pixels whose channels are contiguous.
 * Pitches, steps and offsets count floats. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/window.h"

/* Outputs of a depthwise convolution: clamp(bias + sum of x * weights). */
typedef struct depthwise_run {
    float *y;
    const float *x;
    int64_t x_start;      /* where in x the image starts; negative if x holds only later rows */
    const float *weights; /* [taps, channels] */
    const float *bias;    /* or NULL */
    float low, high;
    int64_t channels, y_pitch, x_pitch;
    window_axis across; /* the axis that the outputs lie along */
    int64_t column, pixels;

    /* For `listed`: the first output's taps, which are the same for all. */
    const int64_t *offsets, *taps;
    int64_t count;
    /* It also takes groups with this many inputs and outputs: a power of two within a vector. The
     * weights are then [turns, taps, channels], and in each turn input c adds to output c ^ turn.
     */
    int group;
    int64_t turn_pitch;

    /* For a sliding kernel: the same columns of several rows of a 2-D image. */
    window_axis down;
    int64_t row, rows;
} depthwise_run;

typedef void depthwise_fn(const depthwise_run *r);

/* Neighbouring inputs of a transposed convolution, whose window slides over y. For each of them
 * and each tap that meets y, adds x[pixel * x_pitch + tap * tap_pitch + c] to y. */
typedef struct scatter_run {
    float *y;
    const float *x;
    const float *weights; /* if set, multiplies by weights[tap * channels + c] first */
    int64_t pixels, channels, y_pitch, x_pitch, tap_pitch;
    const window_axis *axis;
    int64_t first;
} scatter_run;

/* Neighbouring outputs of one channel: bias + the sum over each tap's channels of x * weights. */
typedef struct dot_run {
    float *y;
    const float *x;
    const float *weights; /* [taps, channels] */
    float bias;
    int64_t pixels, channels, y_pitch, x_step;
    const int64_t *offsets, *taps; /* the first output's, which are the same for all */
    int64_t count;
} dot_run;

/* Whole rows of up to one vector of output channels: clamp(bias + sum of x * weights). */
typedef struct thin_run {
    float *y;             /* at the first of the rows */
    const float *x;       /* at the start of the image, in any order */
    const float *weights; /* [rows, inputs, THIN_TAPS, lanes] */
    const float *bias;    /* or NULL */
    float low, high;
    int64_t inputs, outputs, y_pitch, channel_step, row_step, column_step;
    window_axis down, across;
    interval rows;
} thin_run;

enum { THIN_TAPS = 3, THIN_LEAST_PIXELS = 7 };

/* Whether it takes this as `across`: only the outermost column on each side may be padding. */
static inline bool thin_fits(const window_axis *a) {
    return a->size == THIN_TAPS && a->dilation == 1 && a->stride <= 2 && a->pad_before <= 1 &&
           a->output >= THIN_LEAST_PIXELS &&
           window_input_at(a, a->output - 1, THIN_TAPS - 1) <= a->input;
}

/* y = max(low, x * scale + shift), with factors for each channel. NaN stays. */
typedef struct scaling_run {
    float *y;
    const float *x, *scale;
    const float *shift; /* or NULL */
    float low;
    int64_t pixels, channels, y_pitch, x_pitch;
} scaling_run;

typedef struct conv_kernels {
    void (*thin)(const thin_run *r);
    void (*scale_rows)(const scaling_run *r);
    void (*dots)(const dot_run *r);
    depthwise_fn *listed;
    /* A kernel that loads each pixel once and handles the padding, or NULL if none fits. */
    depthwise_fn *(*sliding)(const depthwise_run *r);
    void (*scatter)(const scatter_run *r);
    /* Makes each row a copy of `from`, or zeros if that is NULL. */
    void (*fill_rows)(float *to, int64_t pitch, const float *from, int64_t rows, int64_t columns);
} conv_kernels;
DECLARE_KERNELS(conv_kernels);
