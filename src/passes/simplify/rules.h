/* The simplifier's own lists of rewrites. */
#pragma once

#include "graph/rewrite.h"

extern const rewrite fold_rewrites[], fold_view_rewrites[], branch_rewrites[], view_rewrites[],
    size_rewrites[];

extern const rewrite conv_rewrites[];
extern const rewrite check_rewrites[], widening_rewrites[];
extern const rewrite arithmetic_rewrites[], activation_rewrites[], norm_rewrites[];
extern const rewrite quantize_rewrites[];
extern const rewrite indexing_rewrites[];
extern const rewrite sparse_row_rewrites[];
extern const rewrite matmul_rewrites[], attention_rewrites[], similarity_rewrites[];

/* Sets how much a graph and its subgraphs may fold, from the size of their constants. */
status allow_folding(graph *g);

/* Makes nodes that compute the same thing one node, in a graph and its subgraphs. */
status merge_duplicates(graph *g);
