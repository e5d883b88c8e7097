/* What loop and scan share: running a body again and again. */
#pragma once

#include "graph/builder.h"

/* Where the carried values start among the inputs of the node and of its body, and among the body's
 * outputs. */
typedef struct loop_layout {
    int first_input, first_output;
    int carried, scanned, stacked;
} loop_layout;

loop_layout iteration_layout(const node *n);

status infer_iteration_types(inference *c, const loop_layout *l);

/* A body's symbols may stand for another size in each iteration, so only numbers carry over. */
status infer_stacked(inference *c, const loop_layout *l, dim length);

typedef struct iteration {
    sink sink;
    const step *step;
    loop_layout layout;
    int64_t index;
    bool condition, next_condition;
    view *inputs;    /* the body's */
    view *results;   /* for each output: the next carried value, or one row */
    buffer *buffers; /* two for each output */
} iteration;

status iteration_begin(iteration *it, const step *s, const run_context *c);

status iteration_advance(iteration *it, const run_context *c);

status iteration_finish(const iteration *it, const run_context *c);
