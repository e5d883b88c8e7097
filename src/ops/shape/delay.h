/* The operators of pulsed graphs, for any element type. */
#pragma once

#include "ops/shape/pad.h"

/* (x): keeps the last `delay + overlap` frames of an axis from run to run, zeros at first, and
 * gives the first `pulse + overlap` frames of those followed by x. It never runs as such: see
 * expose_delays(). */
extern const op op_delay;
typedef struct delay_attrs {
    int axis;
    int64_t delay, overlap;
} delay_attrs;

/* (x, position, end?, fill?): overwrites the frames that lie outside a signal, as a pad would.
 * Frame i of x is frame `position * pulse + first + i` of the signal, which has `end` frames, or no
 * end. The `behind` first and `ahead` last frames of x are there to be copied from, and are
 * dropped. `fill` is one element, for PAD_CONSTANT; without it that is zero. */
extern const op op_border;
typedef struct border_attrs {
    int axis;
    pad_mode mode;
    int64_t pulse, first, behind, ahead;
} border_attrs;
