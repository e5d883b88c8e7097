/* What a model is inside. Only files in model/ include this. */
#pragma once

#include "model/model.h"
#include "model/names.h"
#include "passes/pulse/expose.h"
#include "runtime/program.h"

/* A graph as it was read, with the caller's choices. It never changes, and selections share it. */
typedef struct model_source {
    atomic_long references;
    graph *graph;
    model_settings settings;
    sprat_precision rounding; /* what the graph's own rounded weights allow */
    bool rounds_attention;
    fingerprint fingerprint; /* of the graph, and of the inputs that the caller fixed */
    arena arena;
    tensor **constants; /* for each of the graph's inputs; NULL unless the caller fixed it */
    map sizes;          /* from a symbol to the int64_t that the caller fixed it at */
} model_source;

/* A graph that is ready to run. */
typedef struct variant {
    graph *graph;
    program *program;
    exposed_delays delays; /* each adds an input and an output after the model's own */
} variant;

/* Two input dimensions with one name, which the main variant takes to be equal. */
typedef struct shared_dimension {
    size_t input, first_input;
    int axis, first_axis;
} shared_dimension;

enum { IDLE_STATES = 64 };

struct sprat_model {
    atomic_long references; /* the caller's, and one for each state that the caller holds */
    model_source *source;
    arena arena;
    port *wanted; /* the outputs, in the source's graph */
    size_t input_count, output_count;
    sprat_port *inputs, *outputs; /* `inputs` goes on with those of the delays */
    name_index input_names, output_names;

    variant *main;
    LIST(shared_dimension) shared_dimensions;
    _Atomic(variant *) general; /* made when a shared dimension first has two sizes */
    _Atomic(struct derivative *) derivatives;
    _Atomic(sprat_state *) idle[IDLE_STATES];
};

/* As model_from_graph(), with the sizes and the inputs that `options` fixes. */
status model_from_graph_fixing(graph *g, const model_settings *settings,
                               const sprat_load_options *options, sprat_model **result);

/* As model_graph(), but as a reader would give it: with the outputs' declared shapes, a symbol for
 * each input dimension, and none of the facts that only rewrites could work out. */
status model_copy_graph(const sprat_model *m, sprat_stage stage, graph **result);

/* Gives a model that is made from this one, such as its pulsed form: the one kept under `key`, else
 * the one that `make` gives, which may be NULL. The caller frees it. `make` is told whether its
 * result will be kept, as only a few are. Safe from any thread. */
typedef status derive_fn(const sprat_model *parent, void *context, bool kept, sprat_model **result);
status model_derivative(sprat_model *m, const text *key, derive_fn *make, void *context,
                        sprat_model **result);
void model_free_derivatives(sprat_model *m);

/* Free the states that model_run() is not using just now. Safe from any thread. */
void model_free_idle_states(sprat_model *m);
void model_trim_derivatives(sprat_model *m);

status model_general_variant(sprat_model *m, const variant **result);

/* `declared` may be NULL. */
status port_describe(const char *name, const fact *f, const fact *declared, arena *memory,
                     sprat_port *result);

/* Fills in the public ports and the shared dimensions, from the main variant. */
status model_describe_ports(sprat_model *m);

/* Finds a name among `count` that lie `stride` bytes apart. The error says `what` was looked for.
 */
status find_name(const char *name, const char *const *first, size_t count, size_t stride,
                 const char *what, size_t *index);

/* The checks of port_accept(), on a view. */
status port_check_view(const sprat_port *p, const view *v);

/* Frees a state without touching its model's count of references. */
void state_destroy(sprat_state *state);
