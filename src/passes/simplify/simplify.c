#include "passes/simplify/simplify.h"

#include "passes/simplify/rules.h"

// clang-format off
static const rewrite *const rules[] = {
    fold_rewrites,
    branch_rewrites,
    check_rewrites,
    size_rewrites,
    view_rewrites,
    sparse_row_rewrites,
    widening_rewrites,
    arithmetic_rewrites,
    activation_rewrites,
    norm_rewrites,
    quantize_rewrites,
    indexing_rewrites,
    matmul_rewrites,
    attention_rewrites,
    similarity_rewrites,
    conv_rewrites,
    NULL,
};
// clang-format on

/* A transposed constant is copied only after the operators that can read it as it is have had their
 * chance. */
static const rewrite *const last_rules[] = {fold_view_rewrites, fold_rewrites, NULL};

status keep_intermediates_wide(graph *g) {
    return graph_rewrite(g, (const rewrite *const[]){widening_rewrites, NULL});
}

status simplify(graph *g) {
    TRY(allow_folding(g));
    /* Merging shows rewrites that two values are one, and rewriting makes new duplicates. */
    TRY(merge_duplicates(g));
    TRY(graph_rewrite(g, rules));
    TRY(merge_duplicates(g));
    TRY(graph_rewrite(g, last_rules));
    TRY(graph_rewrite(g, rules));
    return merge_duplicates(g);
}
