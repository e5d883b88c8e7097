/* A back end: what runs a graph on some device. */
#pragma once

#include "graph/op.h"

typedef struct graph graph;

/* How an operator runs. The members mean what they do in an `op`. */
typedef struct implementation {
    unsigned flags; /* on top of the operator's */
    uint32_t packed_inputs, pitched_inputs;
    void (*arrange)(step *s);
    status (*prepare)(step *s, arena *plan);
    status (*run)(const step *s, const run_context *c);
} implementation;

typedef struct backend {
    /* Rewrites a simplified graph into operators that suit the device. Those are never saved. */
    status (*lower)(graph *g);
    /* NULL leaves an operator to its own loops. Products, convolutions, attention and recurrences
     * have none. */
    const implementation *(*implementation_of)(const op *o);
    /* The memory of a plan's values, apart from constants and the caller's own tensors. */
    status (*reserve)(buffer *b, size_t bytes);
    void (*release)(buffer *b);
    /* Copies its one input to its one output, which has other strides. */
    implementation copy;
} backend;

/* The back end's if it has one, else the operator's own. Without a back end `run` may be NULL. */
implementation implementation_of(const backend *device, const op *o);
