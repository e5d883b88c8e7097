/* Low-level changes to a graph's nodes and uses, for builders and rewrites. */
#pragma once

#include "graph/graph.h"

/* NULL if memory runs out. Unknown sizes in `f` become fresh symbols. */
value *graph_new_value(graph *g, const fact *f);

/* Makes a node read `v`, or nothing, in the place of whatever it read before. */
void node_set_input(node *n, int input, value *v);

/* Makes `v` the value of an output, which is not counted among another value's any more. */
void graph_export(graph *g, int output, value *v);

/* Puts a node in front of `before`, or at the end. */
void graph_insert(graph *g, node *n, node *before);

/* Removes the node if nothing needs it, and then whatever only it needed. A removed node keeps its
 * `previous`, so that a walk can find its way back to the graph. */
void graph_remove_unused(graph *g, node *n);

/* The first node past the place where `n` is or was. For NULL, the first of all. */
node *graph_node_after(const graph *g, const node *n);

/* Takes over what `fresh` says, and keeps the rest. True if that changed anything. */
bool value_refine(graph *g, value *v, const fact *fresh);

/* Runs a node's shape rule on the facts in the graph, and refines those of its outputs. */
status node_refresh(graph *g, node *n);
