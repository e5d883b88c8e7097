/* Finding out how much of the end of its inputs a graph ignores.
 *
 * The proof has two parts. The graph shows that its costly work treats each position alone, apart
 * from masked attention, masked sums and picks of the first tokens. What that work reads besides,
 * such as masks and positions, may be computed in any way, so it is computed for each item, by a
 * small graph: the probe. */
#pragma once

#include "passes/batch.h"

/* The next length, from `needed` on, that inputs of length `full` may be cut to. There are few, so
 * that items can share a batch and a plan. */
int64_t cut_length(int64_t needed, int64_t full);

typedef struct padding_probe {
    graph *graph;      /* it has the source's inputs */
    size_t mask_count; /* so many of its first outputs are masks, as attention takes them */
} padding_probe;

/* Leaves the probe without a graph unless all this holds for the outputs that are `wanted`. The
 * inputs have no batch axis, and `full` is their length. */
status find_padding_probe(const graph *source, const free_inputs *inputs, int64_t full,
                          const bool *wanted, padding_probe *result);

/* From the probe's masks at the full length: the length that holds every position that counts. */
int64_t probe_needed_length(const sprat_tensor *masks, size_t count, int64_t full);

/* Whether the probe's outputs at that length are the start of those at the full length. If so, the
 * wanted outputs are the same at both. */
bool probes_agree(const sprat_tensor *whole, const sprat_tensor *cut, size_t count);
