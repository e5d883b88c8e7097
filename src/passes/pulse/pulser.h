/* What the rules of the pulse pass work with. */
#pragma once

#include "ops/shape/delay.h"
#include "passes/pulse/lengths.h"
#include "passes/pulse/pulse.h"

/* Padding along time. */
typedef struct border {
    pad_mode mode;
    int64_t before;
    int64_t after; /* the most that it can be */
    value *fill;   /* NULL for zero */
} border;

typedef enum track_kind {
    TRACK_NONE,   /* not translated yet, or an input left out */
    TRACK_STATIC, /* the same in every step */
    TRACK_STREAM,
    TRACK_BLOCKED, /* cannot be computed step by step: an error only if an output depends on it */
} track_kind;

/* What a value of the source becomes. */
typedef struct track {
    track_kind kind;
    value *value;

    int axis;
    int64_t outer; /* the axis holds this many signals, one after another */
    int64_t pulse; /* frames of each in a step */
    int64_t delay; /* frames of garbage before its first */
    dim length;
    bool timeless; /* all its frames are alike, so it fits any delay */

    /* Padding that `value` still lacks. A window that follows needs less look-ahead to apply it
     * than the pad would alone. */
    bool padded;
    border padding;
    dim padded_length;

    /* Blocked, as it runs over pairs of frames, along `axis` and this one; but a sum may end that.
     */
    bool pairs;
    int second_axis;

    const node *culprit; /* why it is blocked */
    const char *reason;
} track;

typedef struct pulser {
    builder b;
    timeline timeline;
    int64_t pulse;
    track *tracks; /* by the source's ids */
    value *position, *length;
    LIST(port) next_states;
    int delay_count;
    const node *node; /* the one at hand */
} pulser;

/* ---- tracks.c ---- */

track *track_of(pulser *p, const value *v);
track *input_track(pulser *p, int input);

/* Marks the outputs of the node at hand, or one of them. */
void block(pulser *p, const char *reason);
void block_output(pulser *p, int output, const char *reason);

#define UNSTEADY_PADS "how much it pads at the start depends on the signal's final length"

/* Sets an output of the node at hand. Its length and pulse follow from the source's facts. */
void set_stream(pulser *p, int output, value *v, int axis, int64_t outer, int64_t delay);

value *emit_position(pulser *p);
value *emit_length(pulser *p, dim size);

/* The place in its signal of each of a step's frames: negative during the delay. */
value *emit_frame_numbers(pulser *p, int64_t pulse, int64_t delay);

value *emit_delay(pulser *p, value *v, int axis, int64_t delay, int64_t overlap);

/* The track with its padding applied. */
track settled(pulser *p, const track *x);

/* The settled track, later by some frames. */
track delayed(pulser *p, const track *x, int64_t frames);

/* The settled track, late enough that no frame comes before the signal is known to be that long. */
track certain(pulser *p, const track *x);

typedef struct frames {
    value *value;  /* for an operator that pads nothing along time */
    int64_t delay; /* of that operator's output */
    int64_t first; /* the place in the unpadded signal of the first step's first frame */
} frames;

/* The frames of x, padded, that a step needs for windows of `extent` frames, `stride` apart. */
frames windowed(pulser *p, const track *x, border padding, int64_t extent, int64_t stride);

/* Overwrites the frames of `v` outside [0, end), or only those before 0 if `end` is unknown. */
value *emit_border(pulser *p, value *v, const border_attrs *attrs, dim end, value *fill);

/* A value that the next step gets back: `initial`, or zero, up to and including step `start`. */
typedef struct feedback {
    value *value;
    const char *name;
} feedback;
feedback feedback_open(pulser *p, const fact *f, value *initial, int64_t start);
void feedback_close(pulser *p, const feedback *f, value *next);

/* ---- Rules. Each translates the node at hand, or returns false to leave it to the next. ---- */

typedef struct pulse_rule {
    const op *op;
    bool (*apply)(pulser *p, const node *n);
} pulse_rule;

extern const pulse_rule window_rules[], shape_rules[], recurrence_rules[];

/* The rule for any node that makes, uses or sums a tensor over pairs of frames. */
bool pulse_pairs(pulser *p, const node *n);

/* ---- mapped.c ---- */

/* The rule for any operator that works on each frame by itself. */
void pulse_mapped(pulser *p, const node *n);

/* The inputs of the node at hand, with streams left NULL. False, with the node blocked, if one of
 * the others is blocked; those whose bits are set in `unneeded` are left NULL instead. */
bool static_inputs(pulser *p, uint32_t unneeded, value ***inputs);

/* Whether input 0 streams along an unfolded axis, and no other input does. */
bool only_first_streams(pulser *p);

/* A constant for a list of sizes, with `frames` for the one that grows with the signal; or NULL. */
value *emit_step_sizes(pulser *p, const fact *sizes, int64_t frames);

/* Makes the streams among `count` inputs from `first` on share a delay, a multiple of `multiple`,
 * and stores their values. Gives one of them, which is timeless only if all are. */
track align_inputs(pulser *p, int first, int count, int64_t multiple, value **inputs);
