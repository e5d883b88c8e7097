/* Elementwise operators that do nothing, or that a cheaper one can stand for. */
#include <math.h>

#include "ops/shape/shape.h"
#include "passes/simplify/operands.h"
#include "passes/simplify/rules.h"

static binary_kind kind_of(const node *n) {
    return ((const binary_attrs *)n->attrs)->kind;
}

static bool is_filled_with(const value *v, double number) {
    dtype type = v->fact.type;
    bool readable = type == SPRAT_F32 || type == SPRAT_F64 || type == SPRAT_BOOL ||
                    (dtype_is_integer(type) && dtype_bits(type) >= 8);
    if (!v->constant || v->constant->count == 0 || !readable) {
        return false;
    }
    for (int64_t i = 0; i < v->constant->count; i++) {
        if (element_f64(type, v->constant->data, i) != number) {
            return false;
        }
    }
    return true;
}

/* NaN where no number on that side leaves the other as it is. */
static double neutral_operand(binary_kind kind, dtype type, bool on_right) {
    switch (kind) {
    case BINARY_ADD:
    case BINARY_OR:
    case BINARY_XOR:
        return 0;
    case BINARY_MUL:
        return 1;
    case BINARY_AND:
        return type == SPRAT_BOOL ? 1 : NAN;
    case BINARY_SUB:
        return on_right ? 0 : NAN;
    case BINARY_DIV:
    case BINARY_POW:
        return on_right ? 1 : NAN;
    default:
        return NAN;
    }
}

/* Only the sign of a zero may change: -0 + 0 is 0. */
static void drop_neutral_operand(builder *b, node *n) {
    for (int side = 0; side < 2; side++) {
        value *x = n->inputs[1 - side], *other = n->inputs[side];
        if (is_filled_with(other, neutral_operand(kind_of(n), x->fact.type, side == 1)) &&
            broadcasts_into(&other->fact, &x->fact)) {
            builder_replace(b, n->outputs[0], x);
            return;
        }
    }
}

static void decide_where(builder *b, node *n) {
    value *condition = n->inputs[0];
    bool always = is_filled_with(condition, 1);
    value *chosen = n->inputs[always ? 1 : 2], *other = n->inputs[always ? 2 : 1];
    if ((always || is_filled_with(condition, 0)) &&
        broadcasts_into(&condition->fact, &chosen->fact) &&
        broadcasts_into(&other->fact, &chosen->fact)) {
        builder_replace(b, n->outputs[0], chosen);
    }
}

/* NULL for other exponents. As in PyTorch, the roots give NaN for -inf. */
static value *emit_small_power(builder *b, value *x, double exponent) {
    if (exponent == 2 || exponent == 3 || exponent == 4) {
        value *square = emit_binary(b, BINARY_MUL, x, x);
        return exponent == 2 ? square
                             : emit_binary(b, BINARY_MUL, square, exponent == 3 ? x : square);
    }
    if (!dtype_is_float(x->fact.type) || (fabs(exponent) != 0.5 && exponent != -1)) {
        return NULL;
    }
    return emit_unary(b,
                      exponent == -1 ? UNARY_RECIPROCAL
                      : exponent > 0 ? UNARY_SQRT
                                     : UNARY_RSQRT,
                      x);
}

static value *emit_bound(builder *b, binary_kind kind, value *x, float bound) {
    if (kind == BINARY_MIN) {
        return emit_unary_with(b, UNARY_CLIP, x, -INFINITY, bound);
    }
    return bound == 0 ? emit_unary(b, UNARY_RELU, x)
                      : emit_unary_with(b, UNARY_CLIP, x, bound, INFINITY);
}

static value *emit_with_scalar(builder *b, binary_kind kind, value *x, double number,
                               bool on_right) {
    if (kind == BINARY_POW && on_right) {
        return emit_small_power(b, x, number);
    }
    bool is_bound = kind == BINARY_MIN || kind == BINARY_MAX;
    if (x->fact.type == SPRAT_F64 && is_bound && (float)number == number) {
        return emit_bound(b, kind, x, (float)number);
    }
    if (x->fact.type != SPRAT_F32 || isnan(number)) {
        return NULL;
    }
    if (kind == BINARY_MIN || kind == BINARY_MAX) {
        return emit_bound(b, kind, x, (float)number);
    }
    if (kind == BINARY_PRELU && on_right) {
        return emit_unary_with(b, UNARY_LEAKY_RELU, x, (float)number, 0);
    }
    return kind == BINARY_DIV && !on_right && number == 1 ? emit_unary(b, UNARY_RECIPROCAL, x)
                                                          : NULL;
}

static void specialise_on_scalar(builder *b, node *n) {
    for (int side = 0; side < 2; side++) {
        value *x = n->inputs[1 - side];
        double number;
        value *result = scalar_beside(n->inputs[side], x, &number)
                            ? emit_with_scalar(b, kind_of(n), x, number, side == 1)
                            : NULL;
        if (result) {
            builder_replace(b, n->outputs[0], result);
            return;
        }
    }
}

static bool read_bounds(const node *n, float *low, float *high) {
    const unary_function *f = n->attrs;
    *low = f->kind == UNARY_RELU ? 0 : f->alpha;
    *high = f->kind == UNARY_RELU ? INFINITY : f->beta;
    return f->kind == UNARY_RELU || (f->kind == UNARY_CLIP && *low <= *high);
}

static void join_unaries(builder *b, node *n) {
    const node *inner = value_from(n->inputs[0], &op_unary);
    if (!inner || !dtype_is_float(n->inputs[0]->fact.type)) {
        return;
    }
    value *x = inner->inputs[0];
    float low, high, inner_low, inner_high;
    if (from_unary(n->outputs[0], UNARY_RECIPROCAL) && from_unary(n->inputs[0], UNARY_SQRT)) {
        builder_replace(b, n->outputs[0], emit_unary(b, UNARY_RSQRT, x));
    } else if (value_sole_reader(n->inputs[0]) && read_bounds(n, &low, &high) &&
               read_bounds(inner, &inner_low, &inner_high)) {
        float joint_low = fminf(fmaxf(inner_low, low), high);
        float joint_high = fminf(fmaxf(inner_high, low), high);
        builder_replace(b, n->outputs[0], emit_unary_with(b, UNARY_CLIP, x, joint_low, joint_high));
    }
}

/* ---- Casts ---- */

static bool holds_every(dtype wide, dtype narrow) {
    if (narrow == SPRAT_BOOL) {
        return dtype_is_integer(wide) || wide == SPRAT_F32 || wide == SPRAT_F64;
    }
    if (dtype_is_float(narrow)) {
        return wide == SPRAT_F64 || (wide == SPRAT_F32 && narrow != SPRAT_F64);
    }
    return dtype_is_integer(narrow) && dtype_is_integer(wide) &&
           dtype_bits(wide) > dtype_bits(narrow) &&
           (dtype_is_signed(wide) || !dtype_is_signed(narrow));
}

static void join_casts(builder *b, node *n) {
    const node *inner = value_from(n->inputs[0], &op_cast);
    dtype to = n->outputs[0]->fact.type;
    /* A number prints differently at another width, and a cast to an 8-bit float may saturate
     * infinity. */
    bool joinable = to != SPRAT_STRING && to != SPRAT_F8E5M2;
    if (n->inputs[0]->fact.type == to) {
        builder_replace(b, n->outputs[0], n->inputs[0]);
    } else if (inner && joinable &&
               holds_every(n->inputs[0]->fact.type, inner->inputs[0]->fact.type)) {
        builder_replace(b, n->outputs[0], emit(b, &op_cast, n->attrs, INPUTS(inner->inputs[0])));
    }
}

enum { MAX_VIEWS = 8, MAX_VIEW_INPUTS = 8 };

/* What `v` would be without the skippable cast that it is a view of; NULL if there is none. */
static value *emit_unnarrowed(builder *b, const value *v, int views_left) {
    const node *n = v->producer;
    if (n && n->op == &op_cast) {
        return ((const cast_attrs *)n->attrs)->skippable ? n->inputs[0] : NULL;
    }
    if (!n || !(n->op->flags & OP_VIEW) || views_left == 0 || n->input_count > MAX_VIEW_INPUTS) {
        return NULL;
    }
    value *inputs[MAX_VIEW_INPUTS] = {emit_unnarrowed(b, n->inputs[0], views_left - 1)};
    for (int i = 1; i < n->input_count; i++) {
        inputs[i] = n->inputs[i];
    }
    return inputs[0] ? emit(b, n->op, n->attrs, inputs, n->input_count) : NULL;
}

static void skip_narrowing(builder *b, node *n) {
    value *wide =
        n->outputs[0]->fact.type == SPRAT_F32 ? emit_unnarrowed(b, n->inputs[0], MAX_VIEWS) : NULL;
    if (wide && wide->fact.type == SPRAT_F32) {
        builder_replace(b, n->outputs[0], wide);
    }
}

/* ---- Expanded operands ---- */

/* Leaves the expanding to broadcasting where that gives the same shape. Where the other operands
 * are scalars, computes each distinct element once and expands the result. */
static void skip_expand(builder *b, node *n) {
    value *inputs[3], *shape = NULL;
    bool all_small = true;
    for (int i = 0; i < n->input_count; i++) {
        const node *expand = value_from(n->inputs[i], &op_expand);
        bool skipped = expand && (!shape || shape == expand->inputs[1]);
        inputs[i] = skipped ? expand->inputs[0] : n->inputs[i];
        shape = skipped ? expand->inputs[1] : shape;
        all_small &= skipped || dim_is(fact_count(&inputs[i]->fact), 1);
    }
    /* What can fail must not run on elements that an empty shape would leave out. */
    dtype type = inputs[0]->fact.type;
    bool can_fail = type == SPRAT_STRING || (n->op == &op_binary && dtype_is_integer(type) &&
                                             kind_of(n) >= BINARY_DIV && kind_of(n) <= BINARY_POW);
    if (!shape || can_fail) {
        return;
    }
    value *result = emit(b, n->op, n->attrs, inputs, n->input_count);
    if (fact_same_shape(&result->fact, &n->outputs[0]->fact)) {
        builder_replace(b, n->outputs[0], result);
    } else if (all_small) {
        builder_replace(b, n->outputs[0], emit_expand(b, result, shape));
    }
}

const rewrite widening_rewrites[] = {{&op_cast, skip_narrowing}, {0}};

const rewrite arithmetic_rewrites[] = {
    {&op_binary, drop_neutral_operand},
    {&op_binary, specialise_on_scalar},
    {&op_binary, skip_expand},
    {&op_unary, join_unaries},
    {&op_unary, skip_expand},
    {&op_where, decide_where},
    {&op_where, skip_expand},
    {&op_cast, join_casts},
    {&op_cast, skip_expand},
    {0},
};
