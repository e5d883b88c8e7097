/* The operator descriptor: all that the engine knows about an operator.
 *
 * At load, `infer` runs on symbolic facts. For each new set of input shapes a plan then calls
 * `infer` on real sizes, `arrange` and `prepare`. A run only calls `run`. The engine puts the
 * node's name, the operator and the inputs' shapes in front of every error. */
#pragma once

#include "base/memory.h"
#include "base/pool.h"
#include "graph/fact.h"
#include "graph/field.h"

typedef struct node node;

/* ---- Shape rules ---- */

typedef struct inference {
    const node *node;
    const void *attrs;
    const fact *const *in; /* never NULL: an input left out has type SPRAT_NONE */
    fact *out;             /* they start with the first input's type and an unknown rank */
    int input_count, output_count;
    arena *arena; /* NULL at plan time */
} inference;

/* Room for the symbolic elements of an output whose type and shape are set, all unknown at first.
 * NULL where they are not followed: at plan time, and for large or non-integer tensors. */
dim *inference_items(inference *c, int output);

typedef struct cost {
    dim multiply_adds;
    dim buffer_bytes; /* kept from one run to the next */
} cost;

/* ---- Steps ---- */

typedef struct byte_range {
    const void *data;
    size_t bytes;
} byte_range;

/* What a graph is compiled for. */
typedef struct graph_target {
    const struct backend *backend; /* NULL in a graph that is only read or copied */
    bool fast;                     /* any product may round to 16 bits */
    bool rounds_attention;         /* to 16 bits */
    bool plain;                    /* no fast algorithm may be used */
    const char *cache;             /* the folder that keeps packed weights, or NULL */
} graph_target;

/* A node in a plan. Before the run, a view's `data` is set only if its elements are known: always
 * for a constant and for the operator's `value_inputs`. */
typedef struct step {
    const node *node;
    const void *attrs;
    view *in, *out;
    int input_count, output_count;
    int threads; /* the most workers that a run may use */

    graph_target target;

    int64_t offset;        /* set by a view's `arrange`: where its output starts, in elements */
    void *params;          /* set by `prepare`, from the plan's arena */
    size_t scratch_bytes;  /* set by `prepare` */
    void *scratch;         /* that many bytes during `run`, aligned to a cache line */
    uint32_t overwritable; /* set by `prepare`. Bit i: what OP_IN_PLACE says holds for input i */
    /* `prepare` may name the packed weights that `run` starts on. A plan tells each step those that
     * come after its own, so that it can have them fetched while it finishes. */
    byte_range weights, next_weights;
} step;

/* Where results go whose shapes only the run knows. */
typedef struct sink {
    /* Sets output->data to room for the row-major tensor that `output` describes. */
    status (*provide)(struct sink *self, int index, view *output);
} sink;

typedef struct run_context {
    thread_pool *pool;
    arena *heap; /* for new strings and container items; lasts until the run's outputs are read */

    /* The rest serves OP_DYNAMIC operators only. */
    sink *outputs;
    /* Runs one of the node's subgraphs. */
    status (*run_body)(const struct run_context *self, int body, const view *inputs, sink *outputs);
    /* Gives `count` buffers that stay with this node from run to run, always the same ones. */
    status (*buffers)(const struct run_context *self, size_t count, buffer **buffers);
} run_context;

/* For OP_DYNAMIC operators: checks and declares an output's shape, and gives its memory. */
status step_output(const step *s, const run_context *c, int index, int rank, const int64_t *shape,
                   void **data);

/* ---- The descriptor ---- */

enum {
    /* The one output is a view of input 0: `arrange` sets its strides and offset. No `run`. */
    OP_VIEW = 1 << 0,
    /* Output shapes depend on the data. `run` calls step_output() for each; `s->out` only has
       types. */
    OP_DYNAMIC = 1 << 1,
    /* Output 0 may overwrite an input of the same shape, strides and element size. */
    OP_IN_PLACE = 1 << 2,
    /* The same inputs may give other outputs: never folded or merged. */
    OP_IMPURE = 1 << 3,
    /* Folded only after lowering, because rewrites look for it on constants. */
    OP_FOLD_LATE = 1 << 4,
    /* Reads the shapes of its inputs and never their elements. */
    OP_SHAPE_ONLY = 1 << 5,
    /* Each output element depends only on the inputs' elements at its own, broadcast, position. */
    OP_ELEMENTWISE = 1 << 6,
    /* After `arrange`, input 0 and output 0 may get a wider gap between their rows (the runs of the
     * innermost axis in memory), so that they can lie inside the result of a concatenation. */
    OP_PITCHED = 1 << 7,
    /* The same for an operator that runs channels last, where only pixels may be spread out. */
    OP_PITCHED_CHANNELS = 1 << 8,
    /* A product, convolution or recurrence: denormals count as zero in `prepare` and `run`. */
    OP_FLUSHES_DENORMALS = 1 << 9,
    /* `run` only moves elements, so it does not matter whether denormals count as zero. */
    OP_ONLY_MOVES = 1 << 10,
};

enum { VARIADIC = -1, AXIS_NONE = -1 };

typedef struct op {
    const char *name;
    unsigned flags;
    /* Inputs past `min_inputs` may be left out. A node always has `max_inputs`, unless VARIADIC. */
    int min_inputs, max_inputs;
    int outputs; /* or VARIADIC */
    size_t attrs_size;
    const field *fields; /* every member of the attributes; lowered operators may leave it NULL */

    /* Bit i: output shapes, or `prepare`, depend on the elements of input i. */
    uint32_t value_inputs;

    /* Bit i: if input i is a constant, `prepare` reads it through tensor_packed() alone, or else
     * calls tensor_keep() on it. Its own elements may then be dropped while a packed form holds
     * them. */
    uint32_t packed_inputs;
    /* Bit i: what the flags say of a pitched input 0 holds for input i too. */
    uint32_t pitched_inputs;

    /* Sets the outputs' types first, then as much of their shapes as is known. It checks everything
     * that `run` relies on, since it runs again on the real sizes and the `value_inputs`. Fails
     * with SPRAT_ERROR_SHAPE only for what is provably wrong; bad types and attributes are
     * SPRAT_ERROR_MODEL or SPRAT_ERROR_UNSUPPORTED. */
    status (*infer)(inference *c);

    /* Chooses layouts. Inputs arrive with the strides that they have, and outputs row-major. Call
     * view_set_order() on an input to have it copied into that order, unless it is so already, and
     * on an output to write it in that order. NULL: everything is row-major. */
    void (*arrange)(step *s);

    /* Optional. Does all that need not wait for the run: tables, tiles, packing, scratch size. */
    status (*prepare)(step *s, arena *plan);

    /* NULL for a view, and for what a back end must implement: see graph/backend.h.
     * Neither allocates nor locks, apart from c->heap. A step whose outputs are all empty skips
     * `arrange`, `prepare` and `run`, unless it is OP_DYNAMIC; inputs may still be empty. */
    status (*run)(const step *s, const run_context *c);

    /* Optional. `total` starts at zero. */
    void (*cost)(const inference *c, cost *total);

    /* Optional. The axis of `output` that runs along `axis` of `input`, position for position, with
     * no position affecting another; or AXIS_NONE. Called only when ranks are known. */
    int (*map_axis)(const inference *c, int input, int axis, int output);

    /* Optional, for joins: the offset in elements at which output 0 holds `input` unchanged, at the
     * output's strides. A plan may have it computed there; `run` then finds it in place. */
    int64_t (*input_place)(const step *s, int input);

    /* Optional, for subgraphs: sets the shape that the body's input `index` has in every run of it,
     * from the facts of the node's input of that index. */
    void (*body_shape)(const void *attrs, int index, const fact *outer, fact *inner);
} op;

/* `arrange` for operators that take any strides and write row-major outputs. */
void arrange_any(step *s);

/* `map_axis` for operators that broadcast their inputs by NumPy's rule. */
int map_axis_broadcast(const inference *c, int input, int axis, int output);
