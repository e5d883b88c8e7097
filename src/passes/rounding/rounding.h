/* Rounding a graph's weights to fewer bits. It works on the graph as it was read, so that the f32
 * weights are freed, and whatever is made from that graph has the same codes. */
#pragma once

#include "base/pool.h"
#include "graph/builder.h"

typedef enum layer_kind { LAYER_PRODUCT, LAYER_CONV, LAYER_TABLE } layer_kind;

/* A product or a convolution with constant f32 weights, or a gather from a table of embeddings. */
typedef struct weight_layer {
    layer_kind kind;
    graph *graph;
    node *node;
    tensor *weights;
    bool by_inputs;                /* they are stored as [inputs, outputs], not the other way */
    int64_t outputs, inputs, taps; /* a table's outputs are its rows */
    bool in_groups;
} weight_layer;

/* Calls `visit` for each layer that may lose bits at all, in running order and inside subgraphs
 * too. Weights that other nodes compute from constants are folded first. */
typedef status visit_layer_fn(void *context, const weight_layer *layer);
status visit_layers(graph *g, visit_layer_fn *visit, void *context);

/* Whether the layer can be stored in 4, 7, 8 or 16 bits. */
bool layer_takes_bits(const weight_layer *layer, int bits);

/* Whether the graph shows that 8 bits would cost this layer far more than they cost others. */
bool layer_is_fragile(const weight_layer *layer);

typedef struct rounded_weights {
    int bits;
    tensor *codes, *scales, *factors; /* tables and 4 bits have no factors */
} rounded_weights;

/* Release the result, after a failure too. */
status round_weights(const weight_layer *layer, int bits, thread_pool *pool,
                     rounded_weights *result);
void rounded_weights_release(rounded_weights *rounded);

/* Makes the layer read `rounded`. Its f32 weights are gone afterwards, unless others read them. */
status layer_take_weights(const weight_layer *layer, const rounded_weights *rounded);

/* Rounds each layer to the bits that `choose` gives, or leaves it for 0. Layers that shared their
 * weights share the codes. */
typedef int choose_bits_fn(const weight_layer *layer);
status round_layers(graph *g, choose_bits_fn *choose, thread_pool *pool);

/* How much the weights of each input count, with every output counting alike: their root mean
 * square, for `inputs` inputs. */
status weigh_inputs(const weight_layer *layer, float *importance);
