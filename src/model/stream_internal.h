/* What a stream is inside: a state on the pulsed model, and the frames that wait for a whole pulse.
 */
#pragma once

#include "model/state_internal.h"
#include "model/stream.h"
#include "passes/pulse/pulse.h"

typedef struct stream_input {
    sprat_stream_port port;
    view step;  /* one step's frames; for an input without time, only its shape */
    carry held; /* the frames left over from the last push, or the last value */
} stream_input;

typedef struct stream_output {
    sprat_stream_port port;
    view step;       /* the shape of one step's frames */
    int length_port; /* of the pulsed model, or NO_INDEX */
    buffer own;
    view result; /* of the call in progress */
    int64_t filled;
} stream_output;

enum { STEPS_DONE, FRAMES_HELD, FINISHED, PROGRESS_COUNT };

/* All of a stream that depends on its inputs' shapes. */
typedef struct stream_engine {
    sprat_model *pulsed;
    sprat_state *state;
    arena memory, heap;
    pulse_input *shapes;
    stream_input *inputs;
    stream_output *outputs;
    size_t input_count, output_count;
    int64_t pulse;
    int64_t progress[PROGRESS_COUNT];

    sprat_tensor *step_inputs, *step_outputs; /* for each port of the pulsed model */
    int64_t position, length;                 /* two of those inputs point here */
    view *given; /* for each of the stream's inputs, in the call in progress */
} stream_engine;

struct sprat_stream {
    sprat_model *model;
    int64_t pulse, max_push; /* as asked for */
    stream_engine *engine;
};

/* ---- stream_engine.c ---- */

bool model_is_pulsed(const sprat_model *m);

/* Reads one of a pulsed model's lists of numbers into `memory`. */
status pulsed_numbers(const sprat_model *m, const char *key, arena *memory, int64_t **numbers,
                      size_t *count);

/* Makes an engine that is warm and at the start of a signal. */
status engine_create(const sprat_stream *stream, const pulse_input *shapes, size_t count,
                     stream_engine **result);
void engine_free(stream_engine *e);
void engine_reset(stream_engine *e);

/* Gives a new engine for the stream if `views`, one for each input, have other sizes than its own;
 * else NULL. A view of type SPRAT_NONE fits anything. */
status engine_for_views(const sprat_stream *stream, const view *views, stream_engine **result);

/* Keeps `resized`, which may be NULL, if the call on it succeeded, else frees it. Gives `result`.
 */
status stream_settle_engine(sprat_stream *stream, stream_engine *resized, status result);
