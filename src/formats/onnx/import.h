/* What the code that maps one ONNX operator to core operators works with. It reports failures
 * through the builder; the reader adds the node's name and its operator to the message. */
#pragma once

#include "graph/builder.h"

enum { ONNX_PADDED_PORTS = 24 };

typedef struct onnx_node {
    builder *b;
    const char *op_type;
    int opset;   /* the model's version of the operator's domain */
    int variant; /* from the operator's row */
    /* Both have at least ONNX_PADDED_PORTS entries, NULL where there is nothing. The reader has
     * checked that the row's least inputs are there. Set every output that onnx_wants(). */
    value **in, **out;
    int input_count, output_count;
    const char *attribute_prefix;    /* NULL, or what the names that are asked for have in front */
    struct onnx_node_source *source; /* the reader's own */
} onnx_node;

enum {
    /* f16 and bf16 inputs arrive as f32, and f32 outputs are narrowed to the first one's type. */
    ONNX_WIDEN = 1 << 0,
};

typedef struct onnx_op {
    const char *name; /* NULL ends a table */
    int since;        /* the first opset that it is accepted at */
    struct {
        int least, most; /* the latter may be VARIADIC */
    } inputs;
    void (*import)(onnx_node *n);
    unsigned flags;
    int variant; /* lets one function serve several operators */
} onnx_op;

/* Each file under ops/ defines a table for each domain that it covers; registry.c lists them. */
typedef struct onnx_op_table {
    const char *domain; /* "" for ONNX's own */
    const onnx_op *ops;
} onnx_op_table;

/* Whether the node names this output. */
bool onnx_wants(const onnx_node *n, int output);

/* Applies one of ONNX's own operators, of one input and one output, that a node has fused into it.
 * Its attributes are the node's that start with `prefix`. */
value *onnx_apply_fused(onnx_node *n, const char *op_type, const char *prefix, value *x);

/* ---- Attributes ----
 * One of the wrong type fails the builder. So does one that the import function never asks for,
 * so that none is silently ignored. Arrays and strings last until the model has been read. */

bool onnx_has(onnx_node *n, const char *name);

/* Fails the builder, naming the attribute, if it is absent. Returns whether it is there. */
bool onnx_require(onnx_node *n, const char *name);

/* Accepts an attribute that cannot change the result. */
void onnx_accept(onnx_node *n, const char *name);

int64_t onnx_int(onnx_node *n, const char *name, int64_t fallback);
int onnx_axis(onnx_node *n, const char *name, int fallback); /* within +-MAX_RANK */
bool onnx_flag(onnx_node *n, const char *name, bool fallback);
float onnx_float(onnx_node *n, const char *name, float fallback);
const char *onnx_string(onnx_node *n, const char *name, const char *fallback);
dtype onnx_dtype(onnx_node *n, const char *name, dtype fallback); /* 0 gives the fallback too */

/* The index of a string attribute among `names`, which end with NULL. */
int onnx_choice(onnx_node *n, const char *name, const char *const *names, int fallback);

/* These return the count: 0 if the attribute is absent. */
size_t onnx_ints(onnx_node *n, const char *name, const int64_t **values);
size_t onnx_floats(onnx_node *n, const char *name, const float **values);
size_t onnx_strings(onnx_node *n, const char *name, const sprat_string **values);

/* Any number, string, list or tensor attribute as a constant; NULL if it is absent. */
value *onnx_constant(onnx_node *n, const char *name);

/* For what was an attribute before opset `moved_in`, and is input `index` since. NULL if absent. */
value *onnx_input_or_attribute(onnx_node *n, int index, const char *name, int moved_in);
