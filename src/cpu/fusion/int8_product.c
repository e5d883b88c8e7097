/* Products of dequantised operands become integer products. */
#include "cpu/fusion/rules.h"
#include "ops/math/elementwise.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

enum { SAFE_DEPTH = INT32_MAX / (UINT8_MAX * UINT8_MAX) }; /* no sum this long can wrap */

const node *int8_decoder(const value *v) {
    const node *n = value_from(v, &op_dequantize);
    return n && dtype_is_int8(n->inputs[0]->fact.type) &&
                   fact_is_single(node_input_fact(n, QUANTIZE_SCALE))
               ? n
               : NULL;
}

bool is_int8_encoder(const node *n) {
    return dtype_is_int8(n->outputs[0]->fact.type) &&
           fact_is_single(node_input_fact(n, QUANTIZE_SCALE));
}

/* Weights may also have a scale for each position on `channel_axis`. */
static const node *weight_decoder(const value *v, int channel_axis) {
    const node *n = value_from(v, &op_dequantize);
    if (!n || int8_decoder(v) || !dtype_is_int8(n->inputs[0]->fact.type)) {
        return int8_decoder(v);
    }
    const quantize_attrs *attrs = n->attrs;
    int rank = v->fact.rank;
    bool by_channel = attrs->block == 0 && rank >= 2 &&
                      axis_from_front(attrs->axis, rank) == axis_from_front(channel_axis, rank);
    return by_channel ? n : NULL;
}

/* Describes the product on the codes, but for its operator and its scale. */
static bool find_codes(const node *n, int channel_axis, dim depth, fused *f) {
    const node *x = int8_decoder(n->inputs[0]), *w = weight_decoder(n->inputs[1], channel_axis);
    if (!x || !w || dim_less(dim_of(SAFE_DEPTH), depth)) {
        return false;
    }
    *f = (fused){.attrs.fusion.to = SPRAT_F32,
                 .in = {[FUSED_X] = x->inputs[0],
                        [FUSED_WEIGHTS] = w->inputs[0],
                        [FUSED_X_ZERO] = x->inputs[QUANTIZE_ZERO],
                        [FUSED_WEIGHT_ZEROS] = w->inputs[QUANTIZE_ZERO]},
                 .name = n->name};
    return true;
}

static value *emit_scaled(builder *b, const node *n, fused *f) {
    value *scales[2];
    for (int i = 0; i < 2; i++) {
        scales[i] = emit_reshape_to(b, n->inputs[i]->producer->inputs[QUANTIZE_SCALE], I64S(-1));
    }
    f->in[FUSED_GAINS] = emit_binary(b, BINARY_MUL, scales[0], scales[1]);
    return emit_fused(b, f);
}

static value *swapped_if(builder *b, bool swaps, value *x) {
    return swaps ? emit_move_axis(b, x, -1, -2) : x;
}

static void select_matmul(builder *b, node *n) {
    const matmul_attrs *attrs = n->attrs;
    const fact *w = &n->inputs[1]->fact;
    fused f;
    if (n->inputs[0]->fact.rank < 2 || w->rank < 2 ||
        !find_codes(n, attrs->transpose_b ? -2 : -1, fact_dim(w, attrs->transpose_b ? -1 : -2),
                    &f)) {
        return;
    }
    f.attrs.core = &op_matmul_integer;
    f.in[FUSED_X] = swapped_if(b, attrs->transpose_a, f.in[FUSED_X]);
    f.in[FUSED_WEIGHTS] = swapped_if(b, attrs->transpose_b, f.in[FUSED_WEIGHTS]);
    builder_replace(b, n->outputs[0],
                    swapped_if(b, attrs->transpose_result, emit_scaled(b, n, &f)));
}

static void select_conv(builder *b, node *n) {
    const fact *w = &n->inputs[1]->fact;
    fused f;
    if (w->rank >= 2 && find_codes(n, 0, fact_span(w, 1, w->rank), &f)) {
        f.attrs.core = &op_conv_integer;
        f.attrs.conv = *(const conv_attrs *)n->attrs;
        f.in[FUSED_BIAS] = n->inputs[2];
        builder_replace(b, n->outputs[0], emit_scaled(b, n, &f));
    }
}

const rewrite int8_product_rewrites[] = {{&op_matmul, select_matmul}, {&op_conv, select_conv}, {0}};
