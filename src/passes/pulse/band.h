/* Proving that a tensor over pairs of frames, such as attention's weights, is zero or masked
 * outside a band around its diagonal. */
#pragma once

#include "passes/pulse/pulser.h"

/* The axes of a value along which the rows and the columns of a pair run; AXIS_NONE if it lacks
 * one. */
typedef struct pair_axes {
    int row, column;
} pair_axes;

/* The place of a node's input, from that of its result. */
pair_axes input_place(pulser *p, const node *n, int input, pair_axes result);

/* The axis of a softmax; AXIS_NONE for any other node. */
int softmax_axis(const node *n);

/* A step's rows have `delay`, and need the columns from `behind` before the first to `ahead` after
 * the last. */
typedef struct frame_band {
    int64_t delay, behind, ahead;
} frame_band;

/* Finds a band outside which `v` is `nothing` (0 or minus infinity), as is the input of every
 * softmax that it comes from. The rows and the columns are there after their own delays. */
bool find_band(pulser *p, const value *v, pair_axes where, double nothing, int64_t row_delay,
               int64_t column_delay, frame_band *result);
