#include "cpu/fusion/fused_matmul.h"

#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/math/scaling.h"
#include "ops/shape/shape.h"

/* ---- The operator ---- */

static status infer(inference *c) {
    TRY(matmul_infer(c));
    bool adds = fact_is_present(c->in[PRODUCT_RESIDUAL]);
    return adds ? fact_broadcast(c->out, c->in[PRODUCT_RESIDUAL]) : SPRAT_OK;
}

static void arrange(step *s) {
    product_arrange(s, s->attrs);
}

static status prepare(step *s, arena *plan) {
    return product_prepare(s, s->attrs, plan);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    if (input == PRODUCT_WANTED) {
        return axis + c->out->rank - 1 - c->in[input]->rank;
    }
    return (input <= PRODUCT_B ? op_matmul.map_axis : map_axis_broadcast)(c, input, axis, output);
}

const op op_fused_matmul = {
    .name = "fused_matmul",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 2,
    .max_inputs = PRODUCT_INPUTS,
    .outputs = 1,
    .attrs_size = sizeof(product_spec),
    .packed_inputs = 1 << PRODUCT_A | 1 << PRODUCT_B,
    .infer = infer,
    .arrange = arrange,
    .prepare = prepare,
    .run = product_run,
    .cost = matmul_cost,
    .map_axis = map_axis,
};

value *emit_fused_matmul(builder *b, const fused_matmul *m) {
    return emit(b, &op_fused_matmul, &m->spec, m->inputs, PRODUCT_INPUTS);
}

/* Whether the transposed product suits the tiles better. See should_swap() in product_plan.c. */
static bool prefers_other_side(const node *n) {
    const value *x = n->inputs[0], *y = n->inputs[1];
    dim rows = fact_dim(&x->fact, ((const matmul_attrs *)n->attrs)->transpose_a ? -1 : -2);
    return x->fact.rank > 1 &&
           (y->fact.rank == 1 || (x->constant && !y->constant && dim_at_most(dim_of(16), rows)));
}

bool fused_matmul_of(const value *v, fused_matmul *result) {
    const node *n = v->producer;
    if (n && n->op == &op_fused_matmul) {
        result->spec = *(const product_spec *)n->attrs;
        for (int i = 0; i < PRODUCT_INPUTS; i++) {
            result->inputs[i] = n->inputs[i];
        }
        return true;
    }
    if (!n || n->op != &op_matmul || v->fact.type != SPRAT_F32 || v->fact.rank < 1) {
        return false;
    }
    matmul_attrs m = *(const matmul_attrs *)n->attrs;
    *result = (fused_matmul){{m, .scale = 1}, {n->inputs[0], n->inputs[1]}};
    if (prefers_other_side(n)) {
        matmul_attrs flipped = {!m.transpose_b, !m.transpose_a, !m.transpose_result};
        *result = (fused_matmul){{flipped, .scale = 1}, {n->inputs[1], n->inputs[0]}};
    }
    return result->inputs[PRODUCT_B]->fact.rank > 1;
}

/* ---- Rewrites ---- */

static bool sole_product(const value *v, fused_matmul *m) {
    return value_sole_reader(v) && fused_matmul_of(v, m);
}

static bool is_linear(const fused_matmul *m) {
    return m->spec.activation.kind == UNARY_IDENTITY;
}

/* The axis of the result, from the end, that runs along B's columns. */
static int column_axis(const fused_matmul *m) {
    return m->spec.matmul.transpose_result && m->inputs[PRODUCT_A]->fact.rank > 1 ? -2 : -1;
}

static bool fits_columns(const fused_matmul *m, const value *product, const value *addend) {
    int axis = column_axis(m);
    return addend->fact.rank >= -axis && addend->fact.rank <= product->fact.rank &&
           dim_equal(fact_dim(&addend->fact, axis), fact_dim(&product->fact, axis));
}

static bool has_one_row(const fused_matmul *m, const value *addend) {
    for (int axis = -addend->fact.rank; axis < 0; axis++) {
        if (axis != column_axis(m) && !dim_is(fact_dim(&addend->fact, axis), 1)) {
            return false;
        }
    }
    return true;
}

static bool sums_round(const fused_matmul *m) {
    return !survey_matmul(m->inputs[PRODUCT_B], m->spec.matmul.transpose_b).integers;
}

static bool is_power_of_two(float x) {
    int exponent = 0;
    return fabsf(frexpf(x, &exponent)) == 0.5F;
}

static bool is_exactly_scaled(const fused_matmul *m) {
    return is_power_of_two(m->spec.scale) && !m->inputs[PRODUCT_GAINS];
}

/* A bias is added in the same rounding as the scale, and before the residual. */
static bool can_take_bias(const fused_matmul *m, const value *addend) {
    const value *bias = m->inputs[PRODUCT_BIAS];
    if (!is_linear(m) || !has_one_row(m, addend) || m->inputs[PRODUCT_RESIDUAL] ||
        (bias && !(bias->constant && addend->constant))) {
        return false;
    }
    return (!bias && is_exactly_scaled(m)) || sums_round(m);
}

/* Whether a factor that joins the scale rounds as it would on its own, or that cannot matter. */
static bool can_take_factor(const fused_matmul *m) {
    return is_linear(m) && !m->inputs[PRODUCT_RESIDUAL] &&
           ((m->spec.scale == 1 && !m->inputs[PRODUCT_GAINS] && !m->inputs[PRODUCT_BIAS]) ||
            sums_round(m));
}

static bool take_addend(builder *b, fused_matmul *m, const value *product, value *addend) {
    if (!fits_columns(m, product, addend)) {
        return false;
    }
    value **bias = &m->inputs[PRODUCT_BIAS];
    if (can_take_bias(m, addend)) {
        *bias = *bias ? emit_binary(b, BINARY_ADD, *bias, addend) : addend;
        return true;
    }
    if (m->inputs[PRODUCT_RESIDUAL]) {
        return false;
    }
    m->inputs[PRODUCT_RESIDUAL] = addend;
    m->spec.residual_last = !is_linear(m);
    return true;
}

static void fuse_addition(builder *b, node *n) {
    if (((const binary_attrs *)n->attrs)->kind != BINARY_ADD) {
        return;
    }
    for (int side = 0; side < 2; side++) {
        fused_matmul m;
        if (sole_product(n->inputs[side], &m) && node_may_flush_denormals(n) &&
            take_addend(b, &m, n->inputs[side], n->inputs[1 - side])) {
            builder_replace(b, n->outputs[0], emit_fused_matmul(b, &m));
            return;
        }
    }
}

static void fuse_scale(builder *b, node *n) {
    float factor = 1;
    value *x = value_unscaled(n->outputs[0], &factor);
    fused_matmul m;
    if (!x || !sole_product(x, &m) || !can_take_factor(&m) || !isnormal(m.spec.scale * factor) ||
        !node_may_flush_denormals(n)) {
        return;
    }
    /* 49 times the reciprocal of 49 may not be 1. */
    bool divides = ((const binary_attrs *)n->attrs)->kind == BINARY_DIV;
    if (divides && !is_power_of_two(factor) && !sums_round(&m)) {
        return;
    }
    m.spec.scale *= factor;
    if (m.inputs[PRODUCT_BIAS]) {
        m.inputs[PRODUCT_BIAS] = emit_binary_scalar(b, BINARY_MUL, m.inputs[PRODUCT_BIAS], factor);
    }
    builder_replace(b, n->outputs[0], emit_fused_matmul(b, &m));
}

/* A constant for each column, as LayerScale has. */
static void fuse_gains(builder *b, node *n) {
    for (int side = 0; side < 2 && ((const binary_attrs *)n->attrs)->kind == BINARY_MUL; side++) {
        value *gains = n->inputs[1 - side];
        fused_matmul m;
        if (!gains->constant || !sole_product(n->inputs[side], &m) || m.inputs[PRODUCT_GAINS] ||
            !fits_columns(&m, n->inputs[side], gains) || !has_one_row(&m, gains) ||
            !tensor_is_finite(gains->constant) || !can_take_factor(&m) ||
            !node_may_flush_denormals(n)) {
            continue;
        }
        m.inputs[PRODUCT_GAINS] = gains;
        if (m.inputs[PRODUCT_BIAS]) {
            m.inputs[PRODUCT_BIAS] = emit_binary(b, BINARY_MUL, m.inputs[PRODUCT_BIAS], gains);
        }
        builder_replace(b, n->outputs[0], emit_fused_matmul(b, &m));
        return;
    }
}

static void fuse_activation(builder *b, node *n) {
    const unary_function *f = n->attrs;
    fused_matmul m;
    if (f->kind < UNARY_NOT && sole_product(n->inputs[0], &m) && is_linear(&m) &&
        node_may_flush_denormals(n)) {
        m.spec.activation = *f;
        builder_replace(b, n->outputs[0], emit_fused_matmul(b, &m));
    }
}

/* Gemm wants a matrix, so exporters join the leading axes before it and part them after it. That
 * would keep what follows from being fused. */
static void drop_joined_rows(builder *b, node *n) {
    fused_matmul m;
    if (!sole_product(n->inputs[0], &m) || m.inputs[PRODUCT_RESIDUAL] ||
        m.spec.matmul.transpose_a || m.spec.matmul.transpose_result ||
        m.inputs[PRODUCT_B]->fact.rank != 2) {
        return;
    }
    const node *join = value_from(m.inputs[PRODUCT_A], &op_reshape);
    const fact *parted = &n->outputs[0]->fact;
    const value *bias = m.inputs[PRODUCT_BIAS];
    if (!join || m.inputs[PRODUCT_GAINS] || parted->rank < (bias ? bias->fact.rank : 1) ||
        !dim_equal(fact_dim(parted, -1), fact_dim(&n->inputs[0]->fact, -1))) {
        return;
    }
    /* The requested shape suits the operand too, with another last size, unless it copies sizes. */
    bool zero_copies = ((const reshape_attrs *)n->attrs)->zero_copies;
    value *depth = emit_size_of_axis(b, m.inputs[PRODUCT_B], m.spec.matmul.transpose_b ? 1 : 0);
    const fact *x = &join->inputs[0]->fact;
    bool same = x->rank == parted->rank && dim_equal(fact_dim(x, -1), fact_item(&depth->fact, 0));
    for (int axis = 0; same && axis < parted->rank - 1; axis++) {
        same = dim_equal(x->shape[axis], parted->shape[axis]);
    }
    if (same) {
        m.inputs[PRODUCT_A] = join->inputs[0];
    } else if (!zero_copies && dim_differ(fact_item(&depth->fact, 0), dim_of(0)) &&
               dim_differ(fact_dim(parted, -1), dim_of(0))) {
        value *shape = emit_concat(b, 0, INPUTS(emit_slice(b, n->inputs[1], 0, 0, -1), depth));
        m.inputs[PRODUCT_A] = emit_reshape(b, join->inputs[0], shape);
    } else {
        return;
    }
    builder_replace(b, n->outputs[0], emit_fused_matmul(b, &m));
}

const rewrite matmul_epilogues[] = {
    {&op_binary, fuse_addition},  {&op_binary, fuse_scale},        {&op_binary, fuse_gains},
    {&op_unary, fuse_activation}, {&op_reshape, drop_joined_rows}, {0},
};
