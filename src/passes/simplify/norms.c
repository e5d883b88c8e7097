/* Finds layer, RMS and group norms in the forms that exporters break them into. */
#include "ops/math/reduce.h"
#include "ops/nn/norm.h"
#include "ops/shape/shape.h"
#include "passes/simplify/operands.h"
#include "passes/simplify/rules.h"

/* The input of `v` if it is a mean that keeps its axes, whose mask it stores. Else NULL. */
static value *mean_of(const value *v, uint32_t *axes) {
    const node *n = value_from(v, &op_reduce);
    const reduce_attrs *attrs = n ? n->attrs : NULL;
    bool matches = n && attrs->kind == REDUCE_MEAN && attrs->keep_axes &&
                   reduced_axes(attrs, &n->inputs[0]->fact, node_input_fact(n, 1), axes);
    return matches && *axes != 0 ? n->inputs[0] : NULL;
}

/* The other operand of `n`, which may be NULL, if one is `v`. */
static value *operand_beside(const node *n, const value *v) {
    if (!n || (n->inputs[0] != v && n->inputs[1] != v)) {
        return NULL;
    }
    return n->inputs[n->inputs[0] == v];
}

/* mean(squared * squared) + epsilon */
typedef struct spread {
    value *squared;
    uint32_t axes;
    double epsilon;
    value *x, *mean; /* if `squared` is x - mean(x) over the same axes; else `squared` and NULL */
} spread;

static bool match_spread(const node *root, spread *s) {
    if (!root || root->inputs[0]->fact.type != SPRAT_F32) {
        return false;
    }
    const value *variance = root->inputs[0];
    const node *add = from_binary(variance, BINARY_ADD);
    s->epsilon = 0;
    for (int side = 0; add && side < 2; side++) {
        if (scalar_beside(add->inputs[side], add->inputs[1 - side], &s->epsilon)) {
            variance = add->inputs[1 - side];
            break;
        }
    }
    const node *square = from_binary(mean_of(variance, &s->axes), BINARY_MUL);
    if (!square || square->inputs[0] != square->inputs[1]) {
        return false;
    }
    s->squared = square->inputs[0];
    const node *sub = from_binary(s->squared, BINARY_SUB);
    uint32_t mean_axes = 0;
    bool centred =
        sub && mean_of(sub->inputs[1], &mean_axes) == sub->inputs[0] && mean_axes == s->axes;
    s->x = centred ? sub->inputs[0] : s->squared;
    s->mean = centred ? sub->inputs[1] : NULL;
    return true;
}

/* NULL unless the axes are the last ones, or are one axis. */
static value *emit_normalized(builder *b, const spread *s) {
    int first = __builtin_ctz(s->axes), rank = s->x->fact.rank;
    layer_norm_attrs attrs = {.axis = first - rank, .epsilon = (float)s->epsilon, .rms = !s->mean};
    if (s->axes == (1U << rank) - (1U << first)) {
        return emit_layer_norm(b, s->x, NULL, NULL, attrs);
    }
    if (s->axes != 1U << first) {
        return NULL;
    }
    attrs.axis = -1;
    value *rows = emit_move_axis(b, s->x, first, -1);
    return emit_move_axis(b, emit_layer_norm(b, rows, NULL, NULL, attrs), -1, first);
}

/* squared / sqrt(spread), or squared * rsqrt(spread). */
static void find_norm(builder *b, node *n) {
    bool divides = from_binary(n->outputs[0], BINARY_DIV);
    for (int side = divides; side < 2 && (divides || from_binary(n->outputs[0], BINARY_MUL));
         side++) {
        spread s;
        if (match_spread(from_unary(n->inputs[side], divides ? UNARY_SQRT : UNARY_RSQRT), &s) &&
            s.squared == n->inputs[1 - side]) {
            value *y = emit_normalized(b, &s);
            if (y) {
                builder_replace(b, n->outputs[0], y);
            }
            return;
        }
    }
}

/* TensorFlow's form: x * k + (bias - mean * k), where k = rsqrt(spread) * scale. */
static value *emit_distributed_norm(builder *b, const value *scaled, const value *shift) {
    const node *product = from_binary(scaled, BINARY_MUL), *sub = from_binary(shift, BINARY_SUB);
    for (int i = 0; product && sub && i < 4; i++) {
        const value *x = product->inputs[i % 2], *k = product->inputs[1 - i % 2];
        const node *factor = from_binary(k, BINARY_MUL);
        spread s;
        if (factor && match_spread(from_unary(factor->inputs[i / 2], UNARY_RSQRT), &s) && s.mean &&
            s.x == x && operand_beside(from_binary(sub->inputs[1], BINARY_MUL), k) == s.mean) {
            value *y = emit_normalized(b, &s);
            y = y ? emit_binary(b, BINARY_MUL, y, factor->inputs[1 - i / 2]) : NULL;
            return y ? emit_binary(b, BINARY_ADD, y, sub->inputs[0]) : NULL;
        }
    }
    return NULL;
}

static void find_distributed_norm(builder *b, node *n) {
    for (int side = 0; side < 2 && from_binary(n->outputs[0], BINARY_ADD); side++) {
        value *y = emit_distributed_norm(b, n->inputs[side], n->inputs[1 - side]);
        if (y) {
            builder_replace(b, n->outputs[0], y);
            return;
        }
    }
}

static bool is_small_constant(const value *v) {
    return !v || (v->constant && v->constant->count <= LONGEST_NORM_ROW);
}

static bool is_finite_constant(const value *v) {
    return !v || (is_small_constant(v) && tensor_is_finite(v->constant));
}

/* Moves a constant factor or term into the norm before it, unless it would enlarge the result. */
static void absorb_affine(builder *b, node *n) {
    bool scales = from_binary(n->outputs[0], BINARY_MUL);
    int side = n->inputs[0]->constant != NULL;
    const node *norm = value_from(n->inputs[side], &op_layer_norm);
    value *constant = n->inputs[1 - side];
    if (!norm || !(scales || from_binary(n->outputs[0], BINARY_ADD)) ||
        !value_sole_reader(n->inputs[side]) ||
        !broadcasts_into(&constant->fact, &n->inputs[side]->fact)) {
        return;
    }
    value *scale = norm->inputs[1], *bias = norm->inputs[2];
    if (!is_small_constant(constant) || !is_small_constant(scale) || !is_small_constant(bias)) {
        return;
    }
    if (scales) {
        scale = scale ? emit_binary(b, BINARY_MUL, scale, constant) : constant;
        bias = bias ? emit_binary(b, BINARY_MUL, bias, constant) : NULL;
    } else {
        bias = bias ? emit_binary(b, BINARY_ADD, bias, constant) : constant;
    }
    if (is_finite_constant(scale) && is_finite_constant(bias)) {
        const layer_norm_attrs *attrs = norm->attrs;
        builder_replace(b, n->outputs[0], emit_layer_norm(b, norm->inputs[0], scale, bias, *attrs));
    }
}

static bool is_per_group(const value *v, int64_t groups) {
    return !v ||
           (v->fact.rank == 2 && dim_is(v->fact.shape[0], groups) && dim_is(v->fact.shape[1], 1));
}

/* PyTorch flattens each group of channels, which channels-last data can only do by a copy.
 * Splitting the channels and leaving the other axes is a view in any layout. */
static void unflatten_group_norm(builder *b, node *n) {
    const node *norm = value_from(n->inputs[0], &op_layer_norm);
    const node *flatten = norm ? value_from(norm->inputs[0], &op_reshape) : NULL;
    if (!flatten || !value_sole_reader(n->inputs[0])) {
        return;
    }
    value *x = flatten->inputs[0];
    const fact *flat = &norm->inputs[0]->fact;
    layer_norm_attrs attrs = *(const layer_norm_attrs *)norm->attrs;
    dim groups = fact_dim(flat, 1), channels = fact_dim(&x->fact, 1);
    if (flat->rank != 3 || axis_from_front(attrs.axis, 3) != 2 || x->fact.rank < 3 ||
        x->fact.rank == MAX_RANK || !dim_equal(flat->shape[0], x->fact.shape[0]) ||
        !dim_is_fixed(groups) || !dim_is_fixed(channels) || groups.value < 1 ||
        channels.value % groups.value != 0 || !is_per_group(norm->inputs[1], groups.value) ||
        !is_per_group(norm->inputs[2], groups.value) ||
        !fact_same_shape(&n->outputs[0]->fact, &x->fact)) {
        return;
    }
    value *scale = norm->inputs[1], *bias = norm->inputs[2];
    for (int axis = 2; axis < x->fact.rank; axis++) {
        scale = scale ? emit_unsqueeze(b, scale, -1) : NULL;
        bias = bias ? emit_unsqueeze(b, bias, -1) : NULL;
    }
    value *split = emit_i64s(b, I64S(groups.value, channels.value / groups.value));
    value *shape = emit_concat(
        b, 0, INPUTS(emit_size_of_axis(b, x, 0), split, emit_shape_range(b, x, 2, MAX_RANK)));
    attrs.axis = 2;
    value *y = emit_layer_norm(b, emit_reshape(b, x, shape), scale, bias, attrs);
    builder_replace(b, n->outputs[0], emit_reshape(b, y, emit_shape(b, x)));
}

const rewrite norm_rewrites[] = {
    {&op_binary, find_norm},
    {&op_binary, find_distributed_norm},
    {&op_binary, absorb_affine},
    {&op_reshape, unflatten_group_norm},
    {0},
};
