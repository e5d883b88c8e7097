/* The graph: nodes in running order, and the values between them. Change it through a builder. */
#pragma once

#include "base/map.h"
#include "graph/backend.h"

typedef struct use {
    node *node;
    int input;
    struct use *next, *previous;
} use;

typedef struct value {
    fact fact;
    int id;           /* below the graph's value_count */
    const char *name; /* the model's own, or NULL */
    node *producer;   /* NULL for inputs and constants */
    int output;       /* which of the producer's outputs */
    tensor *constant;
    bool unpinned; /* see graph_unpin_constants() */
    use *uses;
    int exports;      /* how many of the graph's outputs it is */
    int first_export; /* the index of one of those, which leads on to the others */
} value;

enum { MAX_BODIES = 2 };

struct node {
    const op *op;
    const void *attrs;
    const char *name; /* the model's own, for errors and profiles */
    value **inputs;   /* NULL where one is left out */
    value **outputs;
    int input_count, output_count;
    /* Subgraphs. The node's last `capture_count` inputs are also the last inputs of each. */
    graph *bodies[MAX_BODIES];
    int capture_count;

    node *next, *previous;
    use *uses; /* one for each input */
    bool removed;
    bool stale; /* the facts of an input changed since its own were inferred */
};

typedef struct port {
    const char *name;
    value *value;
    const fact
        *declared;   /* of an output: what its file says, to show and never to trust; or NULL */
    int next_export; /* another output of the same value */
} port;

typedef struct property {
    const char *key, *value;
} property;

/* What frozen states know a model by. Saving and loading keep it. */
typedef struct fingerprint {
    uint64_t whole;   /* covers every weight */
    uint64_t sampled; /* for version 1 of the frozen format, which covered a sample of them */
} fingerprint;

struct graph {
    arena arena;
    dim_pool *dims;      /* shared with its subgraphs */
    graph *root;         /* the outermost graph, which may be this one */
    int depth;           /* 0 unless it is a subgraph */
    graph_target target; /* subgraphs inherit it */
    node *first, *last;
    int value_count;
    LIST(port) inputs;
    LIST(port) outputs;
    LIST(property) properties;
    fingerprint fingerprint;
    map names; /* every tensor that the model names; not kept up by rewrites */
    LIST(value *) constants;

    /* Kept in the root, for it and all its subgraphs. */
    int64_t appended_nodes;
    int64_t foldable_elements; /* how many more may be computed at load */
};

/* `parent` is the graph that this one will be a subgraph of, or NULL. */
status graph_create(const graph *parent, graph **result);
void graph_free(graph *g);

/* Each of these copies its text. Unknown sizes in `f` become fresh symbols. */
status graph_add_input(graph *g, const char *name, const fact *f, value **result);
status graph_add_output(graph *g, const char *name, value *v, const fact *declared);
status graph_add_property(graph *g, const char *key, const char *content);
status graph_name_value(graph *g, const char *name, value *v);
value *graph_find_value(const graph *g, const char *name);
const char *graph_property(const graph *g, const char *key); /* NULL if it is absent */

/* Removes the nodes, and releases the constants, that no output needs. */
void graph_prune(graph *g);

/* Only releases the constants that nothing reads. */
void graph_release_constants(graph *g);

/* Lets constants drop their elements while a packed form holds them: all of them, for a graph that
 * will only be copied, or else those whose every use is among an operator's `packed_inputs`. The
 * graph must not change afterwards. */
void graph_unpin_constants(graph *g, bool all);

/* ---- Matching ---- */

/* The node that computes `v` if it is an `o`, else NULL. `v` may be NULL. */
static inline node *value_from(const value *v, const op *o) {
    return v && v->producer && v->producer->op == o ? v->producer : NULL;
}

/* The one node that reads `v`, once; NULL if there are others or it is an output of the graph.
 * Readers of the shape alone do not count. */
node *value_sole_reader(const value *v);

/* Whether some node matches, in the graph or in one inside it. */
bool graph_has_node(const graph *g, bool (*matches)(const node *n));

/* ---- Asking a node's operator ---- */

/* The facts of input `index`; type SPRAT_NONE if it is left out. */
const fact *node_input_fact(const node *n, int index);

/* Includes the node's subgraphs, each counted once. */
cost node_cost(const node *n);

/* See op.map_axis. AXIS_NONE if the operator does not say, or a rank is unknown. */
int node_map_axis(const node *n, int input, int axis, int output);

/* The same for an axis of each input, or AXIS_NONE, in place. Use it where a node may be wide. */
void node_map_axes(const node *n, int *axes, int output);

enum { BLAMED_INPUTS = 6 }; /* how many inputs an error shows */

/* Puts "node 'name' (op) on float32[2,3], ..." in front of the message, and returns `code`.
 * With `inputs` NULL it shows the facts in the graph. */
status fail_at_node(const node *n, const fact *const *inputs, status code);
