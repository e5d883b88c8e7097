/* What the sliding-window operations share. */
#pragma once

#include "formats/nnef/operation.h"
#include "ops/nn/window.h"

#define SLIDING "border = 'constant', padding = [], stride = [], dilation = []"

/* Reads the call's `padding`, `stride` and `dilation`, and its `size` if it has one. Each may stop
 * short of `rank` axes. */
window window_argument(call *c, int rank);

/* Works out automatic padding. `sizes` are those of the axes that the window slides along. */
void settle_padding(call *c, window *w, const dim *sizes);

/* Pads the last axes of x as the window says, and leaves the window without padding. */
value *apply_padding(call *c, window *w, value *x, pad_mode mode, value *fill);

/* For a reverse operation, whose border extends its input. Pads the last axes of x as far as any
 * tap of the output reaches, and adds to the window's padding what that would add to the output.
 * That padding must be explicit, and the output longer by `extra` than the window makes it. */
value *extend_input(call *c, window *w, value *x, const int64_t *extra);

bool ignores_border(call *c);
