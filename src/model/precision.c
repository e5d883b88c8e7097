#include "model/precision.h"

#include "kernels/matrix/gemm.h"
#include "model/model_internal.h"
#include "ops/nn/conv.h"
#include "ops/quant/decode_weights.h"
#include "ops/quant/quantize.h"

enum {
    /* Rotating a row takes as long as multiplying it by a few dozen columns. */
    LEAST_INPUTS = 96,
    LEAST_OUTPUTS = 96,
    LEAST_PAIRED_INPUTS = 384,
    LEAST_HALVED_WEIGHTS = 1 << 16,
    /* On maps this small, Winograd's algorithm waits for its larger weights. */
    SMALL_MAP = 100,
    INPUTS_OF_SMALL_MAPS = 512, /* where the map's size is not known */
};

/* That algorithm saves more multiplications at 16 bits than 8 bits save time. */
static bool gains_from_winograd(const weight_layer *l) {
    if (l->kind != LAYER_CONV || l->weights->rank < 4) {
        return false;
    }
    const window *w = &((const conv_attrs *)l->node->attrs)->window;
    const fact *result = &l->node->outputs[0]->fact;
    bool is_known = result->rank == l->weights->rank;
    double positions = 1;
    for (int axis = 2; axis < l->weights->rank; axis++) {
        if (l->weights->shape[axis] != 3 || window_stride(w, axis - 2) > 1) {
            return false;
        }
        is_known = is_known && dim_is_fixed(result->shape[axis]);
        positions *= is_known ? (double)result->shape[axis].value : 1;
    }
    return is_known ? positions > SMALL_MAP : l->inputs < INPUTS_OF_SMALL_MAPS;
}

bool layer_gains_from(const weight_layer *l, int bits) {
    if (!layer_takes_bits(l, bits)) {
        return false;
    }
    if (l->kind == LAYER_TABLE || bits == 4 || bits == 16) {
        return true;
    }
    return gemm_gains_from(bits) && !gains_from_winograd(l) &&
           l->inputs * l->taps >= (bits == 7 ? LEAST_PAIRED_INPUTS : LEAST_INPUTS) &&
           l->outputs * l->taps >= LEAST_OUTPUTS && l->inputs >= ROTATION_BLOCK / 4;
}

/* A table is only read, so 8 bits would add error and no speed. Small layers stay as they are, for
 * the rewrites that need to see their weights, and Winograd's algorithm keeps f32 ones in any case.
 */
static int bits_for_int8(const weight_layer *l) {
    if (l->kind != LAYER_TABLE && layer_gains_from(l, 8) && !layer_is_fragile(l)) {
        return 8;
    }
    bool halves = l->weights->count >= LEAST_HALVED_WEIGHTS && !l->in_groups;
    return halves && !gains_from_winograd(l) ? 16 : 0;
}

status round_to_int8(graph *g, thread_pool *pool) {
    return gemm_gains_from(8) ? round_layers(g, bits_for_int8, pool) : SPRAT_OK;
}

static bool decodes_bytes(const node *n) {
    return n->op == &op_decode_weights && ((const decode_weights_attrs *)n->attrs)->bits < 16;
}

static bool decodes_weights(const node *n) {
    return n->op == &op_decode_weights;
}

static bool quantises(const node *n) {
    return n->op == &op_quantize;
}

sprat_precision precision_of_weights(const graph *g) {
    if (gemm_gains_from(8) && graph_has_node(g, decodes_bytes)) {
        return SPRAT_PRECISION_INT8;
    }
    return gemm_gains_from(16) && graph_has_node(g, decodes_weights) ? SPRAT_PRECISION_FAST
                                                                     : SPRAT_PRECISION_FULL;
}

bool may_round_attention(const graph *g, sprat_precision asked) {
    bool allowed = asked != SPRAT_PRECISION_FULL || graph_has_node(g, decodes_bytes);
    return allowed && !graph_has_node(g, quantises);
}

sprat_precision model_precision(const sprat_model *m) {
    bool fast = settings_of(m)->precision != SPRAT_PRECISION_FULL && gemm_gains_from(16);
    return m->source->rounding == SPRAT_PRECISION_FULL && fast ? SPRAT_PRECISION_FAST
                                                               : m->source->rounding;
}
