/* What the operators that match text, or cut it into pieces, share. */
#pragma once

#include "graph/builder.h"
#include "ops/text/pattern.h"

enum { CALL_WORK = 64 }; /* what a string counts as for the watch, on top of its bytes */

status patterns_of_node(const node *n, int64_t most, bool whole, const pattern_set **result);

typedef struct cutter {
    const step *s;
    matcher *matcher;
    buffer *pieces, *counts;
    size_t total;
} cutter;

typedef status cut_fn(cutter *k, sprat_string subject);

status add_piece(cutter *k, sprat_string piece);

status infer_pieces(inference *c, int strings);

/* Cuts every string, and writes output 0. */
status cut_into_pieces(cutter *k, const run_context *c, cut_fn *cut, sprat_string padding);
