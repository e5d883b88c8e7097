#include "cpu/lower.h"

#include "cpu/fusion/chain.h"
#include "cpu/fusion/conv.h"
#include "cpu/fusion/fused_matmul.h"
#include "cpu/fusion/int8.h"
#include "cpu/fusion/unread_rows.h"
#include "passes/simplify/simplify.h"

/* Each phase runs until nothing matches, so that its nodes are not taken by a later one. */

/* Takes quantised weights as they are. Those that are left are then folded into floats. */
static const rewrite *const quantized[] = {
    int8_product_rewrites,
    int8_binary_rewrites,
    NULL,
};

/* Changes which heavy operator does the work. */
static const rewrite *const selection[] = {
    conv_selection_rewrites,
    NULL,
};

/* Moves the work that follows a heavy operator into it. */
static const rewrite *const epilogues[] = {
    matmul_epilogues,
    conv_epilogue_rewrites,
    NULL,
};

/* Joins whole convolutions. */
static const rewrite *const blocks[] = {
    separable_rewrites,
    NULL,
};

/* Moves the work in front of a heavy operator into it. */
static const rewrite *const prologues[] = {
    scaled_conv_rewrites,
    NULL,
};

/* Joins the elementwise work that is left. */
static const rewrite *const chains[] = {
    residual_norm_rewrites,
    chain_rewrites,
    NULL,
};

status lower(graph *g) {
    TRY(graph_rewrite(g, quantized));
    TRY(fold_remaining_constants(g));
    TRY(graph_rewrite(g, selection));
    TRY(graph_rewrite(g, epilogues));
    TRY(skip_unread_rows(g));
    TRY(graph_rewrite(g, blocks));
    TRY(graph_rewrite(g, prologues));
    return graph_rewrite(g, chains);
}
