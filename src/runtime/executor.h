/* An executor runs a program. It holds what running changes: plans, the arena, and the values that
 * pass between segments. One thread uses it at a time. */
#pragma once

#include "runtime/program.h"

typedef struct executor executor;

/* Borrows its arguments. `output_orders` is NULL, or has for each output an order of axes to write
 * it in, or NULL for row-major. Only a plan's own results follow it: the sink sees the strides. */
status executor_create(const program *p, thread_pool *pool, const int *const *output_orders,
                       executor **result);
void executor_free(executor *e);

typedef struct run_request {
    /* One for each of the graph's, of its type and within its facts. They may have any strides,
     * unless a shape depends on their elements. */
    const view *inputs;
    /* Asked once for each output. Its memory may be read again until the run ends. */
    sink *outputs;
    arena *heap;
    const sprat_run_options *options; /* for its profile; may be NULL */
} run_request;

/* The thread must have entered the float mode and a watch. */
status executor_run(executor *e, const run_request *request);
