/* Adding nodes to a graph, and patching it.
 *
 * A builder keeps its first failure. After one, every call does nothing and gives a harmless
 * placeholder, never NULL, so calls nest freely and the status is checked once at the end.
 * A node whose inputs are all constants and whose result is small is folded at once. */
#pragma once

#include "graph/graph.h"

typedef struct builder {
    graph *graph;
    node *before;     /* new nodes go in front of this one; NULL: at the end */
    const char *name; /* for new nodes; must live as long as the graph */
    status status;
    int replacements; /* how many times builder_replace() has changed the graph */
} builder;

/* The input array and its length, for emit(): `emit(b, &op_binary, &attrs, INPUTS(x, y))`. */
#define INPUTS(...) (value *[]){__VA_ARGS__}, (int)COUNT_OF(((value *[]){__VA_ARGS__}))

/* Adds a node with one output. The attributes are copied. */
value *emit(builder *b, const op *o, const void *attrs, value *const *inputs, int input_count);

typedef struct node_spec {
    const op *op;
    const void *attrs;
    value *const *inputs;
    int input_count, output_count;
    graph *bodies[MAX_BODIES]; /* taken over, on failure too */
    int capture_count;
} node_spec;

/* Adds any node, and stores its `output_count` outputs. */
void emit_node(builder *b, const node_spec *spec, value **outputs);

/* Adds a node like `n`, which may be of another graph, on other inputs. */
void emit_like(builder *b, const node *n, value *const *inputs, value **outputs);

/* Shares `t`: the caller keeps its own reference. */
value *emit_tensor(builder *b, tensor *t);

/* These copy their data. */
value *emit_data(builder *b, dtype type, int rank, const int64_t *shape, const void *data);
value *emit_i64(builder *b, int64_t scalar);
value *emit_i64s(builder *b, const int64_t *vector, int count);
value *emit_f32(builder *b, float scalar);
#define I64S(...) (int64_t[]){__VA_ARGS__}, (int)COUNT_OF(((int64_t[]){__VA_ARGS__}))

/* Records a failure, unless there is one already, and gives the placeholder. */
PRINTF_LIKE(3) value *builder_fail(builder *b, status code, const char *format, ...);
value *builder_fail_memory(builder *b);

/* Records a status whose message is set already. True if the builder has not failed. */
bool builder_check(builder *b, status result);

/* Makes all that read `old` read `replacement`, which must be equal to it, be computed before
 * they run, and not depend on it. Nodes that nothing needs any more are removed. */
void builder_replace(builder *b, value *old, value *replacement);

/* The same for one input of one node. */
void builder_replace_input(builder *b, node *n, int input, value *replacement);

/* Computes a node whose inputs are constants, or whose symbolic elements are all fixed, and stores
 * a constant for each output. False if it cannot, if an output has more than `max_elements`, or if
 * the graph's allowance for folding does not cover the work. */
bool emit_folded(builder *b, const node *n, int64_t max_elements, value **outputs);

/* Lets the caller of emit_graph_as_outputs() change the inputs that a node's copy gets. */
typedef struct copy_hook {
    void (*adjust)(void *context, builder *b, const node *original, value **inputs);
    void *context;
} copy_hook;

/* As emit_graph(), and makes the copies of the source's outputs those of the builder's graph.
 * `hook` may be NULL. Returns the builder's status. */
status emit_graph_as_outputs(builder *b, const graph *source, value *const *inputs,
                             const copy_hook *hook);

/* A copy of a whole graph, with its names and properties, whose facts are inferred anew. */
status graph_copy(const graph *source, graph **result);

/* Copies the nodes of `source` into the builder's graph, inferring their facts anew from `inputs`,
 * one for each of its inputs. Stores the copies of the `count` values in `wanted`, and copies only
 * what those need. With `wanted` NULL, they are the source's outputs. */
void emit_graph(builder *b, const graph *source, value *const *inputs, value *const *wanted,
                size_t count, value **results);
