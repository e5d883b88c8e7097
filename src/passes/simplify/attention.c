/* Finds attention in the products, masks and softmax that exporters spell it with. */
#include "ops/nn/attention.h"

#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/scaling.h"
#include "ops/nn/norm.h"
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

enum { MOST_MASKS = 4, MOST_STEPS = 12 };

typedef struct match {
    attention_attrs attrs;
    value *mask; /* the sum of the masks found so far */
    int masks;
} match;

static bool is_scalar(const value *v, double *number) {
    return fact_scalar(&v->fact, number);
}

static const node *unary_from(const value *v, unary_kind kind) {
    const node *n = value_from(v, &op_unary);
    return n && ((const unary_function *)n->attrs)->kind == kind ? n : NULL;
}

static bool has_no_other_reader(const value *v, const node *first, const node *second) {
    for (const use *u = v->uses; u; u = u->next) {
        if (u->node != first && u->node != second && !(u->node->op->flags & OP_SHAPE_ONLY)) {
            return false;
        }
    }
    return v->exports == 0;
}

/* The softmax that gives the weights, perhaps through Where(IsNaN(weights), 0, weights). */
static const node *softmax_behind(value *weights, match *m) {
    if (!value_sole_reader(weights)) {
        return NULL;
    }
    const node *guard = value_from(weights, &op_where);
    if (guard) {
        const node *test = unary_from(guard->inputs[0], UNARY_IS_NAN);
        double zero = 1;
        if (!test || test->inputs[0] != guard->inputs[2] || !is_scalar(guard->inputs[1], &zero) ||
            zero != 0 || !value_sole_reader(guard->inputs[0]) ||
            guard->inputs[2]->fact.rank != weights->fact.rank ||
            !has_no_other_reader(guard->inputs[2], guard, test)) {
            return NULL;
        }
        weights = guard->inputs[2];
        m->attrs.empty_rows = EMPTY_OR_NAN_ROWS_ZERO;
    }
    const node *softmax = value_from(weights, &op_softmax);
    const softmax_attrs *attrs = softmax ? softmax->attrs : NULL;
    int rank = weights->fact.rank;
    return attrs && !attrs->log && axis_from_front(attrs->axis, rank) == rank - 1 ? softmax : NULL;
}

static void add_mask(builder *b, match *m, value *mask) {
    m->mask = m->mask ? emit_binary(b, BINARY_ADD, m->mask, mask) : mask;
    m->masks++;
}

/* A fill so low that adding a score to it changes nothing, so that it may be added instead. */
static bool is_absorbing_fill(const value *v, int rank) {
    double fill = 0;
    return is_scalar(v, &fill) && fill <= -1e30 && v->fact.rank <= rank;
}

/* Follows the scores back to their product, through masks and then scales. */
static const node *product_behind(builder *b, value *scores, match *m, int steps);

static const node *product_behind_mask(builder *b, const node *n, match *m, int steps) {
    bool adds = n->op == &op_binary && ((const binary_attrs *)n->attrs)->kind == BINARY_ADD;
    if (m->masks == MOST_MASKS || m->attrs.scale != 1 || m->attrs.softcap != 0) {
        return NULL;
    }
    for (int side = 0; side < 2 && (adds || n->op == &op_where); side++) {
        value *scores = n->inputs[side + !adds], *other = n->inputs[1 - side + !adds];
        if (!adds && !is_absorbing_fill(other, scores->fact.rank)) {
            continue;
        }
        match trial = *m;
        const node *product = product_behind(b, scores, &trial, steps + 1);
        if (!product) {
            continue;
        }
        if (adds) {
            add_mask(b, &trial, other);
        } else {
            value *kept = trial.mask ? trial.mask : emit_f32(b, 0);
            trial.mask = emit_where(b, n->inputs[0], side ? other : kept, side ? kept : other);
        }
        *m = trial;
        return product;
    }
    return NULL;
}

static value *emit_sizes(builder *b, const fact *fixed) {
    int64_t sizes[MAX_RANK];
    for (int axis = 0; axis < fixed->rank; axis++) {
        sizes[axis] = fixed->shape[axis].value;
    }
    return emit_i64s(b, sizes, fixed->rank);
}

/* Shifted windows part the batch axis to add their mask, and then join it again. */
static const node *product_behind_parted_mask(builder *b, const node *join, match *m, int steps) {
    value *sum = join->inputs[0];
    const node *add = value_sole_reader(sum) ? value_from(sum, &op_binary) : NULL;
    if (!add || ((const binary_attrs *)add->attrs)->kind != BINARY_ADD || m->attrs.scale != 1 ||
        m->attrs.softcap != 0 || !fact_is_fixed(&sum->fact) ||
        !fact_is_fixed(&join->outputs[0]->fact)) {
        return NULL;
    }
    for (int side = 0; side < 2; side++) {
        const node *part = value_from(add->inputs[side], &op_reshape);
        if (!part || !value_sole_reader(add->inputs[side]) ||
            !fact_same_shape(&add->inputs[side]->fact, &sum->fact) ||
            !fact_same_shape(&part->inputs[0]->fact, &join->outputs[0]->fact)) {
            continue;
        }
        match trial = *m;
        const node *product = product_behind(b, part->inputs[0], &trial, steps + 1);
        if (product) {
            value *mask = emit_expand(b, add->inputs[1 - side], emit_sizes(b, &sum->fact));
            add_mask(b, &trial, emit_reshape(b, mask, emit_sizes(b, &join->outputs[0]->fact)));
            *m = trial;
            return product;
        }
    }
    return NULL;
}

static const node *product_behind(builder *b, value *scores, match *m, int steps) {
    const node *n = scores->producer;
    if (!n || !value_sole_reader(scores) || steps == MOST_STEPS) {
        return NULL;
    }
    if (n->op == &op_matmul) {
        return n;
    }
    if (n->op == &op_reshape) {
        return product_behind_parted_mask(b, n, m, steps);
    }
    float factor = 1;
    value *unscaled = value_unscaled(scores, &factor);
    if (unscaled) {
        m->attrs.scale *= factor;
        return product_behind(b, unscaled, m, steps + 1);
    }
    if (unary_from(scores, UNARY_TANH) && m->attrs.softcap == 0 && m->attrs.scale > 0) {
        m->attrs.softcap = m->attrs.scale;
        return product_behind(b, n->inputs[0], m, steps + 1);
    }
    return product_behind_mask(b, n, m, steps);
}

/* An operand as [..., rows, depth], without the scale that was put on it. */
static value *plain_operand(builder *b, value *x, bool transposed, match *m) {
    float factor = 1;
    value *unscaled = value_unscaled(x, &factor);
    if (unscaled) {
        m->attrs.scale *= factor;
        x = unscaled;
    }
    return transposed ? emit_move_axis(b, x, -1, -2) : x;
}

/* Sums and products may broadcast one key to many, which attention does not. */
static bool spreads_keys(const value *k, const value *v, const value *mask) {
    dim keys = fact_dim(&k->fact, -2), values = fact_dim(&v->fact, -2);
    dim masked = mask ? fact_dim(&mask->fact, -1) : dim_of(1);
    return dim_is(keys, 1) != dim_is(values, 1) || dim_differ(keys, values) ||
           (dim_differ(masked, dim_of(1)) && dim_differ(masked, keys));
}

static void recognise(builder *b, node *n) {
    const matmul_attrs *blend = n->attrs;
    if (n->outputs[0]->fact.type != SPRAT_F32 || n->inputs[0]->fact.rank < 2 ||
        n->inputs[1]->fact.rank < 2 || blend->transpose_a) {
        return;
    }
    match m = {.attrs = {.scale = 1, .left_window = WINDOW_OPEN, .right_window = WINDOW_OPEN}};
    const node *softmax = softmax_behind(n->inputs[0], &m);
    const node *product = softmax ? product_behind(b, softmax->inputs[0], &m, 0) : NULL;
    if (!product || product->inputs[0]->fact.rank < 2 || product->inputs[1]->fact.rank < 2) {
        return;
    }
    const matmul_attrs *attrs = product->attrs;
    bool swap = attrs->transpose_result;
    value *left = plain_operand(b, product->inputs[0], attrs->transpose_a, &m);
    value *right = plain_operand(b, product->inputs[1], !attrs->transpose_b, &m);
    value *q = swap ? right : left, *k = swap ? left : right;
    value *v = blend->transpose_b ? emit_move_axis(b, n->inputs[1], -1, -2) : n->inputs[1];
    if (!isnormal(m.attrs.scale) || spreads_keys(k, v, m.mask)) {
        return;
    }
    value *y = emit(b, &op_attention, &m.attrs, INPUTS(q, k, v, m.mask));
    builder_replace(b, n->outputs[0], blend->transpose_result ? emit_move_axis(b, y, -1, -2) : y);
}

/* x, if `v` is Reshape(Expand(Unsqueeze(x))) and repeats each head of x in place. */
static value *before_repeating(const value *v) {
    const node *reshape = value_from(v, &op_reshape);
    const node *expand = reshape ? value_from(reshape->inputs[0], &op_expand) : NULL;
    const node *unsqueeze = expand ? value_from(expand->inputs[0], &op_unsqueeze) : NULL;
    if (!unsqueeze) {
        return NULL;
    }
    value *x = unsqueeze->inputs[0];
    const fact *wide = &reshape->inputs[0]->fact, *narrow = &expand->inputs[0]->fact;
    int rank = x->fact.rank;
    bool repeats = rank >= 3 && v->fact.rank == rank && wide->rank == rank + 1 &&
                   narrow->rank == rank + 1 && dim_is(narrow->shape[rank - 2], 1);
    for (int axis = 0; repeats && axis < rank; axis++) {
        int wide_axis = axis + (axis >= rank - 2);
        repeats = dim_equal(wide->shape[wide_axis], x->fact.shape[axis]) &&
                  dim_equal(narrow->shape[wide_axis], x->fact.shape[axis]) &&
                  (axis == rank - 3 || dim_equal(v->fact.shape[axis], x->fact.shape[axis]));
    }
    return repeats ? x : NULL;
}

static void share_heads(builder *b, node *n) {
    value *k = before_repeating(n->inputs[ATTENTION_K]),
          *v = before_repeating(n->inputs[ATTENTION_V]);
    dim heads = fact_dim(&n->inputs[ATTENTION_Q]->fact, -3);
    if (!k || !v || !dim_equal(fact_dim(&k->fact, -3), fact_dim(&v->fact, -3)) ||
        !dim_equal(heads, fact_dim(&n->inputs[ATTENTION_K]->fact, -3))) {
        return;
    }
    value *inputs[ATTENTION_INPUTS];
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        inputs[i] = i == ATTENTION_K ? k : i == ATTENTION_V ? v : n->inputs[i];
    }
    builder_replace(b, n->outputs[0], emit(b, &op_attention, n->attrs, inputs, ATTENTION_INPUTS));
}

const rewrite attention_rewrites[] = {
    {&op_matmul, recognise},
    {&op_attention, share_heads},
    {0},
};
