/* What a state is inside. */
#pragma once

#include "model/model_internal.h"
#include "model/state.h"
#include "ops/sparse/segment.h"
#include "runtime/carry.h"
#include "runtime/executor.h"
#include "runtime/frozen.h"

/* Where a state or a stream keeps one output between calls. */
typedef struct output_room {
    buffer own, spare; /* the spare is used when the caller feeds the last result back in */
    buffer bound;      /* the caller's */
    int64_t shapes[2][MAX_RANK];
    sprat_tensor box; /* of an optional */
} output_room;

/* A carry, and the ports that it serves: an output that is fed back, a context or a delay. */
typedef struct state_link {
    carry carry;
    int input, output; /* a context has no output */
    int64_t frames;    /* how many to keep; -1 for all */
    bool fed;          /* this run reads the carried value */
    bool begun;        /* this run gave it its first value */
} state_link;

struct sprat_state {
    sink sink;
    sprat_model *model;
    executor *main, *general;
    arena memory;
    view *inputs;
    buffer *bool_inputs; /* by port: copies of those that hold bools */
    output_room *rooms;
    /* Runs take turns with the heaps and the shapes, so one's outputs may be the next one's inputs.
     */
    arena heaps[2];
    int turn;

    sprat_state_options options; /* a copy, for clones */
    state_link *links;
    size_t link_count;
    state_link **input_links, **output_links; /* by port; NULL where there is none */
    const int **output_orders;

    /* The run in progress. */
    sprat_tensor *outputs;
    bool hand_over, running;
    keyed_index *addresses; /* of its inputs, sorted, unless it hands over */
    bool takes_containers;
};

/* ---- state.c: a run is these steps, so that several states can take each of them together ---- */

/* Checks the inputs and fills state->inputs. Whatever happens, state_end() must follow. */
status state_begin(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs,
                   bool hand_over);
status state_execute(sprat_state *state, const sprat_run_options *options);

/* Once state->sink has been given every output. */
status state_seal(sprat_state *state);

/* Keeps the run's results, or drops them. */
void state_end(sprat_state *state, bool succeeded);

/* Runs on one of the model's own states, which carry nothing. */
status model_run_views(sprat_model *model, const view *inputs, sink *outputs, arena *heap,
                       const sprat_run_options *options);

/* ---- links.c ---- */

status links_create(sprat_state *state, const sprat_state_options *options);

/* Fills the entries of state->inputs that have links, once the others are set. */
status links_feed(sprat_state *state, const sprat_tensor *inputs);
status links_seal(sprat_state *state);
void links_end(sprat_state *state, bool succeeded);

/* ---- snapshot.c ---- */

/* Lists views of what is carried. */
status state_export(const sprat_state *state, frozen *f);

/* Checks and stages the entries that the state carries; state_adopt_import() then cannot fail. */
status state_stage_import(sprat_state *state, frozen *f);
void state_adopt_import(sprat_state *state);

/* The same two steps for one carry. */
status carry_stage_import(carry *c, frozen *f, const sprat_port *check);
void carry_adopt_import(carry *c);

status frozen_hand_over(const frozen *f, sprat_tensor *bytes);
status frozen_check_fingerprint(const frozen *f, const sprat_model *model);
