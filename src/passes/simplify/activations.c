/* Finds GELU, swish and their hard kin, however an exporter ordered their arithmetic.
 *
 * An expression in one value x and one gate (erf, tanh, sigmoid or a clip) is multiplied out into
 * P(x) + Q(x) * gate(R(x)). Each activation is then known by its three polynomials. */
#include <math.h>

#include "passes/simplify/operands.h"
#include "passes/simplify/rules.h"

enum { TERMS = 4, GATE_DEPTH = 4, ARGUMENT_DEPTH = 6 };

typedef struct polynomial {
    double of[TERMS]; /* the coefficient of each power */
} polynomial;

typedef struct form {
    polynomial plain, gated;
} form;

/* Exporters round their constants to f32, and some to six digits. */
static bool is_close(polynomial p, polynomial expected) {
    for (int i = 0; i < TERMS; i++) {
        if (!(fabs(p.of[i] - expected.of[i]) <= 2e-6 * fabs(expected.of[i]))) {
            return false;
        }
    }
    return true;
}

#define TERMS_ARE(p, ...) is_close(p, (polynomial){{__VA_ARGS__}})

/* Adds a * b to `sum`. False if the degree would be too high. */
static bool add_product(polynomial *sum, polynomial a, polynomial b) {
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS) {
                sum->of[i + j] += a.of[i] * b.of[j];
            } else if (a.of[i] != 0 && b.of[j] != 0) {
                return false;
            }
        }
    }
    return true;
}

static bool multiply(form a, form b, form *result) {
    *result = (form){0};
    return (TERMS_ARE(a.gated, 0) || TERMS_ARE(b.gated, 0)) &&
           add_product(&result->plain, a.plain, b.plain) &&
           add_product(&result->gated, a.plain, b.gated) &&
           add_product(&result->gated, a.gated, b.plain);
}

/* The node that computes `v`, if it adds, subtracts, multiplies or divides. */
static const node *from_arithmetic(const value *v) {
    const node *n = value_from(v, &op_binary);
    return n && ((const binary_attrs *)n->attrs)->kind <= BINARY_DIV ? n : NULL;
}

/* False if `v` depends on anything but x, the gate's result and scalars. */
static bool multiply_out(const value *v, const value *x, const value *gate, int depth, form *f) {
    *f = (form){.plain.of[1] = v == x, .gated.of[0] = v == gate};
    if (v == x || v == gate || scalar_beside(v, x, &f->plain.of[0])) {
        return true;
    }
    const node *n = from_arithmetic(v);
    form a, b;
    if (!n || depth == 0 || !multiply_out(n->inputs[0], x, gate, depth - 1, &a) ||
        !multiply_out(n->inputs[1], x, gate, depth - 1, &b)) {
        return false;
    }
    if (from_binary(v, BINARY_MUL)) {
        return multiply(a, b, f);
    }
    if (from_binary(v, BINARY_DIV)) {
        return n->inputs[1]->constant && multiply(a, (form){.plain.of[0] = 1 / b.plain.of[0]}, f);
    }
    polynomial sign = {{from_binary(v, BINARY_SUB) ? -1 : 1}};
    *f = a;
    return add_product(&f->plain, b.plain, sign) && add_product(&f->gated, b.gated, sign);
}

/* Whether the rescaled ramp is centred on 0, and still gives exactly 0 and 1 at its ends. Any other
 * would round the quotient of two integers, or cancel digits. */
static bool keeps_its_ends(unary_function f, double slope, double offset) {
    return f.beta == 0.5F && (float)(offset / slope) * f.alpha == 0.5F;
}

/* A ramp from 0 to `height`, of `slope * x + offset`. Its kind is UNARY_IDENTITY if it is none. */
static unary_function recognise_ramp(form f, double slope, double offset, double height) {
    unary_function found = {
        .kind = UNARY_IDENTITY, .alpha = (float)(slope / height), .beta = (float)(offset / height)};
    if (height > 0 && isfinite(height) && TERMS_ARE(f.plain, 0)) {
        found.kind = TERMS_ARE(f.gated, 0, 1 / height) ? UNARY_HARD_SWISH
                     : TERMS_ARE(f.gated, 1 / height)  ? UNARY_HARD_SIGMOID
                                                       : UNARY_IDENTITY;
    }
    return found;
}

static unary_function recognise(const unary_function *gate, polynomial argument, form f) {
    const double root = M_2_SQRTPI * M_SQRT1_2; /* of 2 / pi */
    double offset = argument.of[0], slope = argument.of[1];
    bool linear = TERMS_ARE(argument, offset, slope);
    bool halves = TERMS_ARE(f.plain, 0, 0.5) && TERMS_ARE(f.gated, 0, 0.5);
    if (gate->kind == UNARY_ERF && halves && TERMS_ARE(argument, 0, M_SQRT1_2)) {
        return (unary_function){.kind = UNARY_GELU};
    }
    if (gate->kind == UNARY_TANH && halves && TERMS_ARE(argument, 0, root, 0, root * 0.044715)) {
        return (unary_function){.kind = UNARY_GELU_TANH};
    }
    if (gate->kind == UNARY_SIGMOID && linear && offset == 0 && TERMS_ARE(f.plain, 0) &&
        TERMS_ARE(f.gated, 0, 1)) {
        return (unary_function){.kind = UNARY_SWISH, .alpha = (float)slope};
    }
    if (gate->kind == UNARY_HARD_SIGMOID && TERMS_ARE(argument, 0, 1)) {
        return recognise_ramp(f, gate->alpha, gate->beta, 1);
    }
    if (gate->kind == UNARY_CLIP && linear && gate->alpha == 0) {
        unary_function ramp = recognise_ramp(f, slope, offset, gate->beta);
        return keeps_its_ends(ramp, slope, offset) ? ramp
                                                   : (unary_function){.kind = UNARY_IDENTITY};
    }
    return (unary_function){.kind = UNARY_IDENTITY};
}

/* Tries whatever `x` is computed from, and then `x`, as the activation's input. */
static bool try_inputs(builder *b, value *result, const node *gate, value *x, int depth) {
    const node *n = depth > 0 ? from_arithmetic(x) : NULL;
    if (n && (try_inputs(b, result, gate, n->inputs[0], depth - 1) ||
              try_inputs(b, result, gate, n->inputs[1], depth - 1))) {
        return true;
    }
    form whole, argument;
    if (!x->constant && multiply_out(result, x, gate->outputs[0], GATE_DEPTH, &whole) &&
        multiply_out(gate->inputs[0], x, NULL, ARGUMENT_DEPTH, &argument)) {
        unary_function f = recognise(gate->attrs, argument.plain, whole);
        if (f.kind != UNARY_IDENTITY && isfinite(f.alpha)) {
            builder_replace(b, result, emit_unary_with(b, f.kind, x, f.alpha, f.beta));
            return true;
        }
    }
    return false;
}

static bool try_gates(builder *b, value *result, const value *v, int depth) {
    const node *gate = value_from(v, &op_unary);
    if (gate) { /* one that others read would be computed twice */
        return value_sole_reader(v) && try_inputs(b, result, gate, gate->inputs[0], ARGUMENT_DEPTH);
    }
    const node *n = depth > 0 ? from_arithmetic(v) : NULL;
    return n && (try_gates(b, result, n->inputs[0], depth - 1) ||
                 try_gates(b, result, n->inputs[1], depth - 1));
}

/* In f64 the rounded constants would show. */
static void find_activation(builder *b, node *n) {
    if (n->outputs[0]->fact.type == SPRAT_F32) {
        try_gates(b, n->outputs[0], n->outputs[0], GATE_DEPTH);
    }
}

const rewrite activation_rewrites[] = {{&op_binary, find_activation}, {0}};
