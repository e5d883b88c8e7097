/* Products and convolutions take rounded weights as codes, where this CPU gains from that. */
#include "cpu/fusion/rules.h"
#include "ops/quant/decode_weights.h"

enum {
    LEAST_INPUTS = 16,    /* shorter segments of a row would be copied together */
    MOST_DEPTH = 1 << 16, /* so that no sum overflows */
    LARGEST_7_BITS = 63,
};

/* A file may claim 7 bits and hold more. */
static bool has_7_bits(const tensor *codes) {
    uint8_t widest = 0;
    for (int64_t i = 0; i < codes->count; i++) {
        uint8_t raised = (uint8_t)(((const int8_t *)codes->data)[i] + LARGEST_7_BITS);
        widest = raised > widest ? raised : widest;
    }
    return widest <= 2 * LARGEST_7_BITS;
}

static bool can_take_codes(const fused *f, const tensor *codes) {
    bool fits = fused_convolves(&f->attrs) ? f->attrs.conv.groups == 1
                                           : f->attrs.matmul.transpose_b && codes->rank == 2;
    return fits && gemm_gains_from(8) && codes->count > 0 && codes->shape[1] >= LEAST_INPUTS &&
           codes->count / codes->shape[0] <= MOST_DEPTH;
}

/* NULL where the folding that follows must decode them. */
static value *emit_droppable_weights(builder *b, const node *decoder) {
    const decode_weights_attrs *attrs = decoder->attrs;
    tensor *codes = decoder->inputs[DECODE_CODES]->constant, *weights = NULL;
    tensor *scales = decoder->inputs[DECODE_SCALES]->constant;
    tensor *factors = decoder->inputs[DECODE_FACTORS]->constant;
    if (attrs->bits != 16 || !scales || !factors || codes->count == 0 ||
        codes->count > b->graph->root->foldable_elements) {
        return NULL;
    }
    b->graph->root->foldable_elements -= codes->count;
    builder_check(b, decode_droppable_weights(codes, scales, factors, &weights));
    value *result = b->status == SPRAT_OK ? emit_tensor(b, weights) : NULL;
    tensor_release(weights);
    return result;
}

/* Weights that are not taken as codes are decoded, and then packed as any others are. */
static void take_codes(builder *b, node *n) {
    const node *decoder = value_from(n->inputs[1], &op_decode_weights);
    const tensor *codes = decoder ? decoder->inputs[DECODE_CODES]->constant : NULL;
    fused f;
    if (!codes || !fused_of(n, &f)) {
        return;
    }
    const decode_weights_attrs *attrs = decoder->attrs;
    f.attrs.fusion.bits = 16;
    if (attrs->bits < 16 && can_take_codes(&f, codes)) {
        bool pairs = attrs->bits == 7 && codes->count == codes->shape[0] * codes->shape[1] &&
                     has_7_bits(codes);
        f.attrs.fusion.bits = pairs ? 7 : 8;
        f.in[FUSED_WEIGHTS] = decoder->inputs[DECODE_CODES];
        f.in[FUSED_GAINS] = decoder->inputs[DECODE_SCALES];
        f.in[FUSED_FACTORS] = decoder->inputs[DECODE_FACTORS];
    }
    value *decoded = emit_droppable_weights(b, decoder);
    f.in[FUSED_WEIGHTS] = decoded ? decoded : f.in[FUSED_WEIGHTS];
    builder_replace(b, n->outputs[0], emit_fused(b, &f));
}

const rewrite rounded_product_rewrites[] = {{&op_matmul, take_codes}, {&op_conv, take_codes}, {0}};
