/* Moves the work that follows a product or a convolution into its epilogue. One set of rules serves
 * every weight format. Where sums may be exact, they keep the order of the roundings. */
#include "cpu/fusion/rules.h"
#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/math/scaling.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

/* ---- Finding a product ---- */

/* Whether the transposed product suits the tiles better. See should_swap() in cpu/matmul/plan.c. */
static bool prefers_other_side(const fused *f) {
    const value *x = f->in[FUSED_X], *y = f->in[FUSED_WEIGHTS];
    dim rows = fact_dim(&x->fact, f->attrs.matmul.transpose_a ? -1 : -2);
    return x->fact.rank > 1 &&
           (y->fact.rank == 1 || (x->constant && !y->constant && dim_at_most(dim_of(16), rows)));
}

/* Describes the product in floats that computes `v`, if one node alone reads that. */
static bool sole_product(const value *v, fused *f) {
    if (!value_sole_reader(v) || !fused_of(v->producer, f) || v->fact.rank < 1 ||
        !dtype_is_float(v->fact.type) || !gemm_takes(v->fact.type)) {
        return false;
    }
    if (v->producer->op == &op_matmul && prefers_other_side(f)) {
        matmul_attrs m = f->attrs.matmul;
        f->attrs.matmul = (matmul_attrs){.transpose_a = !m.transpose_b,
                                         .transpose_b = !m.transpose_a,
                                         .transpose_result = !m.transpose_result};
        f->in[FUSED_X] = v->producer->inputs[1];
        f->in[FUSED_WEIGHTS] = v->producer->inputs[0];
    }
    return f->attrs.core == &op_block_matmul || f->in[FUSED_WEIGHTS]->fact.rank > 1;
}

static void replace(builder *b, node *n, const fused *f) {
    builder_replace(b, n->outputs[0], emit_fused(b, f));
}

/* ---- Operands by channel ---- */

static int channel_axis(const fused *f, const value *product) {
    return fused_channel_axis(&f->attrs, f->in[FUSED_X]->fact.rank, product->fact.rank);
}

static bool has_all_channels(const fused *f, const value *product, const value *operand) {
    int axis = channel_axis(f, product);
    return operand->fact.rank >= -axis && operand->fact.rank <= product->fact.rank &&
           dim_equal(fact_dim(&operand->fact, axis), fact_dim(&product->fact, axis));
}

/* Whether the operand has one number, or one for each channel, and adds no axis. */
static bool is_by_channel(const fused *f, const value *product, const value *operand) {
    bool fits = operand->fact.rank >= 0 && operand->fact.rank <= product->fact.rank;
    for (int axis = -operand->fact.rank; fits && axis < 0; axis++) {
        fits = dim_is(fact_dim(&operand->fact, axis), 1) ||
               (axis == channel_axis(f, product) && has_all_channels(f, product, operand));
    }
    return fits;
}

static value *emit_channel_count(builder *b, const fused *f) {
    value *weights = f->in[FUSED_WEIGHTS];
    if (f->attrs.core == &op_block_matmul) {
        return emit_i64s(b, &f->attrs.blocks.columns, 1);
    }
    if (f->attrs.core == &op_conv_transpose) {
        return emit_binary(b, BINARY_MUL, emit_size_of_axis(b, weights, 1),
                           emit_i64s(b, &f->attrs.transposed.groups, 1));
    }
    bool transposed = f->attrs.core == &op_matmul && f->attrs.matmul.transpose_b;
    return emit_size_of_axis(b, weights, fused_convolves(&f->attrs) ? 0 : transposed ? -2 : -1);
}

/* Gains may stay one number, but a bias has one for each channel. */
static value *emit_vector(builder *b, const fused *f, fused_operand role, value *operand) {
    value *vector = operand->fact.rank == 1 ? operand : emit_reshape_to(b, operand, I64S(-1));
    return role == FUSED_GAINS || dim_differ(fact_dim(&vector->fact, 0), dim_of(1))
               ? vector
               : emit_expand(b, vector, emit_channel_count(b, f));
}

/* Multiplies, or adds to, a bias or gains that may be left out so far. */
static void combine(builder *b, fused *f, fused_operand into, binary_kind kind, value *operand) {
    value *vector = emit_vector(b, f, into, operand), *earlier = f->in[into];
    f->in[into] = earlier ? emit_binary(b, kind, emit_vector(b, f, into, earlier), vector) : vector;
}

/* ---- What may join ---- */

/* Whether the sums round anyway, so that scaling or shifting them in another order loses nothing.
 */
static bool sums_round(const fused *f) {
    const value *weights = f->in[FUSED_WEIGHTS];
    if (f->attrs.fusion.bits) {
        return true;
    }
    if (fused_has_integers(&f->attrs)) {
        return f->in[FUSED_GAINS] != NULL;
    }
    if (f->attrs.core == &op_block_matmul) {
        return !survey_whole(f->in[FUSED_WEIGHT_SCALES]).integers;
    }
    return !(f->attrs.core == &op_matmul ? survey_matmul(weights, f->attrs.matmul.transpose_b)
                                         : survey_conv(f->attrs.core, &f->attrs, weights))
                .integers;
}

/* Gains and the bias come before the residual and the activation. */
static bool is_linear(const fused *f) {
    return f->attrs.fusion.activation.kind == UNARY_IDENTITY && !f->in[FUSED_RESIDUAL];
}

static bool can_take_factor(const fused *f) {
    bool is_first = f->attrs.fusion.scale == 0 && !f->in[FUSED_GAINS] && !f->in[FUSED_BIAS];
    return is_linear(f) && (is_first || sums_round(f));
}

static bool take_addend(builder *b, fused *f, const value *product, value *addend) {
    const value *bias = f->in[FUSED_BIAS];
    if (is_linear(f) && is_by_channel(f, product, addend) &&
        (!bias || (bias->constant && addend->constant && sums_round(f)))) {
        combine(b, f, FUSED_BIAS, BINARY_ADD, addend);
        f->attrs.fusion.bias_last = true;
        return true;
    }
    bool fits = fused_convolves(&f->attrs) ? fact_same_shape(&product->fact, &addend->fact)
                                           : has_all_channels(f, product, addend);
    if (!fits || f->in[FUSED_RESIDUAL]) {
        return false;
    }
    f->in[FUSED_RESIDUAL] = addend;
    f->attrs.fusion.residual_last = f->attrs.fusion.activation.kind != UNARY_IDENTITY;
    return true;
}

/* A bias that is scaled too must stay finite where the product would. */
static bool take_gains(builder *b, fused *f, const value *product, value *gains) {
    bool is_safe = !f->in[FUSED_BIAS] || (gains->constant && tensor_is_finite(gains->constant));
    if (!is_safe || !is_by_channel(f, product, gains) || !can_take_factor(f)) {
        return false;
    }
    combine(b, f, FUSED_GAINS, BINARY_MUL, gains);
    if (f->in[FUSED_BIAS]) {
        combine(b, f, FUSED_BIAS, BINARY_MUL, gains);
    }
    return true;
}

/* ---- The rules ---- */

static void fuse_operand(builder *b, node *n) {
    binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
    for (int side = 0; side < 2 && (kind == BINARY_ADD || kind == BINARY_MUL); side++) {
        value *product = n->inputs[side], *operand = n->inputs[1 - side];
        fused f;
        if (sole_product(product, &f) && node_may_flush_denormals(n) &&
            (kind == BINARY_ADD ? take_addend : take_gains)(b, &f, product, operand)) {
            replace(b, n, &f);
            return;
        }
    }
}

static bool is_power_of_two(float x) {
    int exponent = 0;
    return fabsf(frexpf(x, &exponent)) == 0.5F;
}

static void fuse_scale(builder *b, node *n) {
    float factor = 1;
    value *product = value_unscaled(n->outputs[0], &factor);
    fused f;
    if (!product || !sole_product(product, &f) || !can_take_factor(&f) ||
        !node_may_flush_denormals(n)) {
        return;
    }
    float *scale = &f.attrs.fusion.scale;
    *scale = *scale == 0 ? factor : *scale * factor;
    /* Multiplying by a reciprocal is inexact: 49 * (1 / 49) is not 1. */
    bool divides = ((const binary_attrs *)n->attrs)->kind == BINARY_DIV;
    if (!isnormal(*scale) || (divides && !is_power_of_two(factor) && !sums_round(&f))) {
        return;
    }
    if (f.in[FUSED_BIAS]) {
        f.in[FUSED_BIAS] = emit_binary_scalar(b, BINARY_MUL, f.in[FUSED_BIAS], factor);
    }
    replace(b, n, &f);
}

static void fuse_activation(builder *b, node *n) {
    const unary_function *function = n->attrs;
    fused f;
    if (function->kind < UNARY_NOT && sole_product(n->inputs[0], &f) &&
        f.attrs.fusion.activation.kind == UNARY_IDENTITY && node_may_flush_denormals(n)) {
        f.attrs.fusion.activation = *function;
        replace(b, n, &f);
    }
}

static void fuse_cast(builder *b, node *n) {
    const value *sums = n->inputs[0];
    fused f;
    if (n->outputs[0]->fact.type == SPRAT_F32 && sums->fact.type == SPRAT_I32 &&
        value_sole_reader(sums) && fused_of(sums->producer, &f) && fused_has_integers(&f.attrs)) {
        f.attrs.fusion.to = SPRAT_F32;
        replace(b, n, &f);
    }
}

static void fuse_quantize(builder *b, node *n) {
    fused f;
    if (is_int8_encoder(n) && sole_product(n->inputs[0], &f) && fused_has_integers(&f.attrs)) {
        f.attrs.fusion.to = n->outputs[0]->fact.type;
        f.in[FUSED_OUT_SCALE] = n->inputs[QUANTIZE_SCALE];
        f.in[FUSED_OUT_ZERO] = n->inputs[QUANTIZE_ZERO];
        replace(b, n, &f);
    }
}

/* Gemm wants a matrix, so exporters join the leading axes before it and part them after it. That
 * would keep what follows from being fused. */
static void drop_joined_rows(builder *b, node *n) {
    fused f;
    if (!sole_product(n->inputs[0], &f) || f.attrs.core != &op_matmul || f.in[FUSED_RESIDUAL] ||
        f.attrs.matmul.transpose_a || f.attrs.matmul.transpose_result ||
        f.in[FUSED_WEIGHTS]->fact.rank != 2) {
        return;
    }
    const node *join = value_from(f.in[FUSED_X], &op_reshape);
    const fact *parted = &n->outputs[0]->fact;
    if (!join || parted->rank < 1 ||
        !dim_equal(fact_dim(parted, -1), fact_dim(&n->inputs[0]->fact, -1))) {
        return;
    }
    /* The requested shape suits the operand too, with another last size, unless it copies sizes. */
    bool zero_copies = ((const reshape_attrs *)n->attrs)->zero_copies;
    value *depth = emit_size_of_axis(b, f.in[FUSED_WEIGHTS], f.attrs.matmul.transpose_b ? 1 : 0);
    const fact *x = &join->inputs[0]->fact;
    bool same = x->rank == parted->rank && dim_equal(fact_dim(x, -1), fact_item(&depth->fact, 0));
    for (int axis = 0; same && axis < parted->rank - 1; axis++) {
        same = dim_equal(x->shape[axis], parted->shape[axis]);
    }
    if (same) {
        f.in[FUSED_X] = join->inputs[0];
    } else if (!zero_copies && dim_differ(fact_item(&depth->fact, 0), dim_of(0)) &&
               dim_differ(fact_dim(parted, -1), dim_of(0))) {
        value *shape = emit_concat(b, 0, INPUTS(emit_slice(b, n->inputs[1], 0, 0, -1), depth));
        f.in[FUSED_X] = emit_reshape(b, join->inputs[0], shape);
    } else {
        return;
    }
    replace(b, n, &f);
}

const rewrite epilogue_rewrites[] = {
    {&op_binary, fuse_scale},
    {&op_binary, fuse_operand},
    {&op_unary, fuse_activation},
    {&op_cast, fuse_cast},
    {&op_quantize, fuse_quantize},
    {&op_reshape, drop_joined_rows},
    {0},
};
