/* Running one node outside a plan: for constant folding and shape arithmetic. */
#pragma once

#include "graph/graph.h"

/* Whether the node can be computed ahead of the run once its inputs are known. */
bool node_is_foldable(const backend *device, const node *n);

/* Runs the shape rule. `inputs` are the facts of the node's inputs. */
status node_infer(const node *n, const fact *const *inputs, fact *outputs, arena *items);

static inline implementation step_implementation(const step *s) {
    return implementation_of(s->target.backend, s->node->op);
}

/* Calls the operator's `arrange`, or asks for row-major inputs if it has none. */
void step_arrange(step *s);

/* Calls the operator's `prepare`, if it has one. */
status step_prepare(step *s, arena *plan);

/* The output of an arranged OP_VIEW step, with its `data` if the input has any. */
view step_viewed(const step *s);

/* Copies between two views of one type and shape. */
void view_copy(const view *to, const view *from, thread_pool *pool);

/* Computes a foldable node. The outputs have their shapes and their memory.
 * Working memory, and whatever output elements point to, come from `work`. */
status node_evaluate(const backend *device, const node *n, const view *inputs, const view *outputs,
                     arena *work);
