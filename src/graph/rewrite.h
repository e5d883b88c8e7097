/* Rewrites: small local patches, applied until none matches. */
#pragma once

#include "graph/builder.h"

typedef struct rewrite {
    const op *op; /* the operator that it starts from; NULL for any */
    /* Checks its preconditions, emits the new nodes and calls builder_replace(), or does nothing.
     * The builder is placed in front of `n`, and has its name. The patch must make progress, so
     * that rewriting ends. NULL ends a list. */
    void (*apply)(builder *b, node *n);
} rewrite;

/* Applies lists of rewrites, ending with NULL, to a graph and its subgraphs. Nodes are visited in
 * running order, with their facts brought up to date; earlier rewrites in the lists go first. */
status graph_rewrite(graph *g, const rewrite *const *lists);

/* A folded result may be this large whatever its inputs are; beyond it, no larger than they are. */
enum { ALWAYS_FOLDED = 1 << 16 };

/* Replaces a node whose inputs are constants by its results. The list does so with every node,
 * those marked OP_FOLD_LATE too. */
void fold_node(builder *b, node *n);
extern const rewrite folding_rewrites[];
