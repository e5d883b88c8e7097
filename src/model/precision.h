/* Which bits each layer gets, from what this CPU multiplies fastest. */
#pragma once

#include "passes/rounding/rounding.h"

/* Whether the layer runs faster with 4, 7, 8 or 16 bits than with any more. A table only shrinks.
 */
bool layer_gains_from(const weight_layer *layer, int bits);

/* For SPRAT_PRECISION_INT8: rounds the layers that gain from 8 bits and bear them. */
status round_to_int8(graph *g, thread_pool *pool);

/* What the weights that are rounded already allow, on this CPU. */
sprat_precision precision_of_weights(const graph *g);

/* Not in a file that quantises its activations, where the least change flips codes. */
bool may_round_attention(const graph *g, sprat_precision asked);
