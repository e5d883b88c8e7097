/* Building subgraphs, and importing the graphs that are attributes of a node.
 *
 * Open a body, emit into its builder or import an attribute there, and close it. Failures stay in
 * the body's builder until then. */
#pragma once

#include "formats/onnx/import.h"

/* The outer values that the bodies of one node use. Starts as {0}. */
typedef LIST(value *) capture_list;

/* One core graph under construction: the model's own, or a body. */
typedef struct level {
    builder b;
    struct level *outer;
    capture_list *captures;
    size_t captured; /* how many of those it has an input for */
    map borrowed;    /* from the address of an outer value to the value that stands for it here */
} level;

/* Where the node itself is. */
level *onnx_level(const onnx_node *n);

/* Zeroed memory that lasts until the model has been read. If it gives NULL, the builder has failed.
 */
void *onnx_allocate(onnx_node *n, size_t count, size_t size);
#define onnx_new(n, type, count) ((type *)onnx_allocate((n), (size_t)(count), sizeof(type)))

/* Gives the body an input with the type and shape of each fact. Returns those inputs, or NULL if
 * there is no body, and then `outer` has failed. */
value **body_open(onnx_node *n, level *body, level *outer, capture_list *captures,
                  const fact *inputs, int input_count);

/* The body's counterpart of a value of the level around it. */
value *body_capture(level *body, value *outer);

/* Emits the nodes of a graph attribute, which must have that many inputs and outputs.
 * Returns its outputs, or NULL once the level has failed. */
value **body_import(onnx_node *n, level *at, const char *name, value *const *inputs,
                    int input_count, int output_count);

/* Gives the finished graph, or NULL after failing the outer level. */
graph *body_close(level *body, value *const *outputs, int output_count);
void body_discard(level *body);

/* Emits a node that has bodies, with the captures after the spec's inputs, and frees that list.
 * `at` is the level around the bodies. */
void emit_with_bodies(onnx_node *n, level *at, node_spec spec, capture_list *captures,
                      value **outputs);

/* What a graph attribute declares for one of its inputs: a hint. Type SPRAT_NONE if nothing. */
fact body_declared_input(onnx_node *n, const char *name, int index);

/* The value of a type attribute, or SPRAT_NONE. */
dtype onnx_type(onnx_node *n, const char *name);
