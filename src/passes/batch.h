/* Finding out whether many callers' inputs can run as one batch. */
#pragma once

#include "graph/graph.h"

/* Inputs like `views`, but of any size along some axes. Each list has an axis or AXIS_NONE for each
 * input, and is NULL if no input has such an axis. */
typedef struct free_inputs {
    const view *views;
    const int *batch_axes; /* an input whose entry is AXIS_NONE becomes a constant */
    const int *length_axes;
} free_inputs;

/* Makes a simplified copy of `source` for such inputs. The caller frees it, on failure too. */
status graph_for_inputs(const graph *source, const free_inputs *inputs, graph **result);

/* A size in such a copy, for one length. It is fixed unless it depends on more than that. */
dim dim_at_length(const graph *g, dim size, int64_t length);

/* Such a copy, or NULL unless the items of a batch provably do not affect each other. Then each
 * port has the batch as one of its sizes at most, and its other sizes depend on the length alone.
 */
status batch_graph(const graph *source, const free_inputs *inputs, graph **result);
