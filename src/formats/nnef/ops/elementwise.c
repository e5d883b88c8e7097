/* Elementwise operations, and how their operands meet. */
#include "ops/math/elementwise.h"

#include <math.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "formats/nnef/tensor_file.h"
#include "ops/nn/norm.h"
#include "ops/shape/shape.h"

/* ---- Operands ---- */

static int firmness(const datum *d) {
    return d->kind != DATUM_TENSOR ? 0 : d->value->constant ? 1 : 2;
}

static int breadth(dtype type) {
    return dtype_bits(type) + (dtype_is_float(type) ? 256 : dtype_is_integer(type) ? 128 : 0);
}

static bool can_become(const datum *d, dtype type) {
    int64_t whole = 0;
    dtype own = datum_type(d);
    return dtype_is_float(type) ||
           (dtype_is_integer(type) && (!dtype_is_float(own) || datum_whole(d, &whole)));
}

void common_operands(call *c, const datum *data, int count, value **operands) {
    int firmest = 0;
    dtype type = SPRAT_NONE;
    for (int i = 0; i < count; i++) {
        int own = firmness(&data[i]);
        if (own > firmest || (own == firmest && breadth(datum_type(&data[i])) > breadth(type))) {
            firmest = own;
            type = datum_type(&data[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        if (!can_become(&data[i], type) && breadth(datum_type(&data[i])) > breadth(type)) {
            type = datum_type(&data[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        operands[i] = emit_cast(c->b, datum_value(c->level, &data[i], type), type);
    }
}

static bool adds_leading_axes(const node *unsqueeze) {
    int64_t axes[MAX_RANK];
    int count = 0;
    bool leading = unsqueeze && fact_integers(&unsqueeze->inputs[1]->fact, axes, MAX_RANK, &count);
    for (int i = 0; leading && i < count; i++) {
        leading = axes[i] >= 0 && axes[i] < count;
    }
    return leading;
}

value *without_leading_axes(builder *b, value *v, int least_rank) {
    while (adds_leading_axes(value_from(v, &op_unsqueeze)) &&
           v->producer->inputs[0]->fact.rank >= least_rank) {
        v = v->producer->inputs[0];
    }
    int ones = 0;
    while (v->constant && v->fact.rank - ones > least_rank && v->constant->shape[ones] == 1) {
        ones++;
    }
    tensor *fewer = NULL;
    if (ones > 0 &&
        builder_check(b, tensor_within(v->constant, v->constant->data, v->fact.rank - ones,
                                       v->constant->shape + ones, &fewer))) {
        v = emit_tensor(b, fewer);
    }
    tensor_release(fewer);
    return v;
}

void align_operands(call *c, value **operands, int count) {
    int rank = 0;
    int keeper = 0; /* it keeps the full rank */
    for (int i = 0; i < count; i++) {
        rank = (int)max_i64(rank, operands[i]->fact.rank);
    }
    for (int i = 0; i < count && rank > 0; i++) {
        for (int own = rank_of(c, operands[i]); own > 0 && own < rank; own++) {
            operands[i] = emit_unsqueeze(c->b, operands[i], own);
        }
        const value *best = operands[keeper];
        if (best->fact.rank < rank || (operands[i]->fact.rank == rank &&
                                       (best->constant || value_from(best, &op_unsqueeze)))) {
            keeper = i;
        }
    }
    for (int i = 0; i < count; i++) {
        operands[i] = i == keeper ? operands[i] : without_leading_axes(c->b, operands[i], 0);
    }
}

/* ---- Reading ---- */

static datum load_unary(call *c) {
    return give(c, emit_unary(c->b, (unary_kind)c->row->kind, tensor_argument(c, "x")));
}

/* The parameters after x are alpha and beta, which default to 1. */
static datum load_parametric(call *c) {
    float numbers[] = {1, 1};
    const parameter *p = c->signature->parameters->next;
    for (int i = 0; p; p = p->next, i++) {
        numbers[i] = (float)scalar_argument(c, p->name);
    }
    return give(c, emit_unary_with(c->b, (unary_kind)c->row->kind, tensor_argument(c, "x"),
                                   numbers[0], numbers[1]));
}

static bool is_zero_literal(const datum *d) {
    return d->kind == DATUM_SCALAR && d->scalar == 0;
}

static datum load_binary(call *c) {
    value *operands[2];
    common_operands(c, c->arguments, 2, operands);
    align_operands(c, operands, 2);
    /* In tract, x * 0.0 is how one asks for zeros in the shape of x. */
    if (c->row->kind == BINARY_MUL && is_zero_literal(&c->arguments[1]) && c->r->module->is_tract &&
        !c->r->names.present) {
        return give(c, emit_expand(c->b, operands[1], emit_shape(c->b, operands[0])));
    }
    return give(c, emit_binary(c->b, (binary_kind)c->row->kind, operands[0], operands[1]));
}

static datum load_select(call *c) {
    value *operands[3] = {typed_argument(c, "condition", SPRAT_BOOL)};
    common_operands(c, c->arguments + 1, 2, operands + 1);
    align_operands(c, operands, 3);
    return give(c, emit_where(c->b, operands[0], operands[1], operands[2]));
}

static datum load_batch_norm(call *c) {
    value *operands[5];
    common_operands(c, c->arguments, 5, operands);
    for (int i = 0; i < 5; i++) {
        operands[i] = emit_widen(c->b, operands[i]);
    }
    align_operands(c, operands, 5);
    batch_norm_parameters p = {.mean = operands[1],
                               .variance = operands[2],
                               .bias = operands[3],
                               .scale = operands[4],
                               .epsilon = scalar_argument(c, "epsilon")};
    return give(c, emit_batch_norm(c->b, operands[0], &p));
}

static datum load_clamp(call *c) {
    value *operands[3];
    double low = 0;
    double high = 0;
    common_operands(c, c->arguments, 3, operands);
    if (operands[0]->fact.type == SPRAT_F32 && operands[1]->fact.rank == 0 &&
        operands[2]->fact.rank == 0 && fact_scalar(&operands[1]->fact, &low) &&
        fact_scalar(&operands[2]->fact, &high) && low <= high) {
        return give(c, emit_unary_with(c->b, UNARY_CLIP, operands[0], (float)low, (float)high));
    }
    align_operands(c, operands, 3);
    value *capped = emit_binary(c->b, BINARY_MIN, operands[0], operands[2]);
    return give(c, emit_binary(c->b, BINARY_MAX, capped, operands[1]));
}

/* The standard rounds ties up, and tract away from zero. */
static datum load_round(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "x");
    if (!dtype_is_float(x->fact.type)) {
        return give(c, x);
    }
    value *even = emit_unary(b, UNARY_ROUND, x);
    value *half = emit_scalar(b, x->fact.type, 0.5);
    if (c->r->module->is_tract) {
        half = emit_binary(b, BINARY_MUL, emit_unary(b, UNARY_SIGN, x), half);
    }
    value *fell_short = emit_binary(b, BINARY_EQUAL, emit_binary(b, BINARY_SUB, x, even), half);
    return give(c, emit_where(b, fell_short, emit_binary(b, BINARY_ADD, x, half), even));
}

static datum load_add_n(call *c) {
    const datum *terms = list_argument(c, "x");
    datum pair[2] = {terms->count ? terms->items[0] : datum_scalar(0)};
    for (size_t i = 1; i < terms->count && c->b->status == SPRAT_OK; i++) {
        datum sum = pair[0];
        pair[1] = terms->items[i];
        pair[0] = give_checked(c, invoke_builtin(c->r, "add", pair, 2, &sum), &sum);
    }
    return pair[0];
}

static datum load_cast(call *c) {
    return give(c, typed_argument(c, "input", generic_type(c)));
}

/* Without `to`, graph.quant gives the type. Between integers and quantised types, codes stay. */
static datum load_tract_cast(call *c) {
    datum x = *argument(c, "input");
    const char *to = has_argument(c, "to") ? string_argument(c, "to") : "";
    if (!to[0] || is_quantised_type(to)) {
        return to[0] ? give_checked(c, quantise_as(c->r, to, &x), &x) : x;
    }
    dtype type = type_argument(c, "to");
    if (x.kind == DATUM_TENSOR && dtype_is_integer(type)) {
        return give(c, emit_cast(c->b, codes_argument(c, "input"), type));
    }
    return give(c, typed_argument(c, "input", type));
}

/* ---- Writing ---- */

static bool takes_type(const operation *row, dtype type) {
    bool logical = row->flags & ON_LOGICALS;
    return type == SPRAT_BOOL ? logical : !logical && type != SPRAT_STRING;
}

static bool save_unary(writer *w, const node *n, const operation *row) {
    const unary_function *f = n->attrs;
    return (int)f->kind == row->kind && takes_type(row, n->inputs[0]->fact.type) &&
           write_node(w, "%.*s($0)", OPERATION_NAME(row));
}

static bool save_binary(writer *w, const node *n, const operation *row) {
    return (int)((const binary_attrs *)n->attrs)->kind == row->kind &&
           takes_type(row, n->inputs[0]->fact.type) &&
           write_node(w, "%.*s(@0, @1)", OPERATION_NAME(row));
}

static bool save_clip(writer *w, const unary_function *f) {
    if (!isfinite(f->alpha) || !isfinite(f->beta)) {
        bool below = isfinite(f->alpha) && f->beta == INFINITY;
        return (below || (isfinite(f->beta) && f->alpha == -INFINITY)) &&
               write_node(w, "%s($0, %s)", below ? "max" : "min",
                          scalar_text(w, below ? f->alpha : f->beta));
    }
    return f->alpha <= f->beta &&
           write_node(w, "clamp($0, %s, %s)", scalar_text(w, f->alpha), scalar_text(w, f->beta));
}

static bool save_composed(writer *w, const operation *row, const unary_function *f) {
    define_fragment(w, row->definition);
    if (!strstr(row->definition, "beta")) {
        return write_node(w, "%.*s($0)", OPERATION_NAME(row));
    }
    return write_node(w, "%.*s($0, alpha = %s, beta = %s)", OPERATION_NAME(row),
                      scalar_text(w, f->alpha), scalar_text(w, f->beta));
}

/* The functions that have parameters, or another spelling. */
static bool save_special(writer *w, const node *n, const operation *row) {
    const unary_function *f = n->attrs;
    if ((int)f->kind != row->kind || n->inputs[0]->fact.type != SPRAT_F32) {
        return false;
    }
    if (f->kind == UNARY_CLIP || !isfinite(f->alpha) || !isfinite(f->beta)) {
        return f->kind == UNARY_CLIP && save_clip(w, f);
    }
    switch (f->kind) {
    case UNARY_RECIPROCAL: /* tract has no rcp */
        return write_node(w, "div(1.0, $0)");
    case UNARY_LEAKY_RELU:
        return write_node(w, "leaky_relu($0, alpha = %s)", scalar_text(w, f->alpha));
    case UNARY_SWISH:
        return f->alpha == 1 && write_node(w, "tract_core_silu($0)");
    case UNARY_GELU_TANH:
        return write_node(w, "tract_core_gelu_approx($0, fast_impl = false)");
    case UNARY_IS_INF:
        return write_node(w, "tract_core_is_inf($0, detect_positive = %s, detect_negative = %s)",
                          logical_text(f->alpha != 0), logical_text(f->beta != 0));
    default:
        return save_composed(w, row, f);
    }
}

static bool save_select(writer *w, const node *n, const operation *row) {
    (void)n;
    (void)row;
    return write_node(w, "select(@0, @1, @2)");
}

static bool save_cast(writer *w, const node *n, const operation *row) {
    (void)row;
    dtype to = n->outputs[0]->fact.type;
    return to != SPRAT_STRING && n->inputs[0]->fact.type != SPRAT_STRING &&
           write_node(w, "tract_core_cast($0, to = '%s')", tract_type_name(to));
}

#define UNARY(name, kind, flags) \
    { name "(x)", load_unary, kind, OPERANDS_ONLY | (flags), &op_unary, save_unary }
#define BINARY(name, kind, flags) \
    { name "(x, y)", load_binary, kind, OPERANDS_ONLY | (flags), &op_binary, save_binary }
#define COMPOSED(name, parameters, formula)              \
    COMPOSED_PREFIX name "(x: tensor<scalar>" parameters \
                         ") -> (y: tensor<scalar>)\n{\n    y = " formula ";\n}"
#define ALPHA_BETA ", alpha: scalar, beta: scalar"

const operation elementwise_operations[] = {
    BINARY("add", BINARY_ADD, 0),
    BINARY("sub", BINARY_SUB, 0),
    BINARY("mul", BINARY_MUL, 0),
    BINARY("div", BINARY_DIV, 0),
    BINARY("pow", BINARY_POW, 0),
    BINARY("min", BINARY_MIN, 0),
    BINARY("max", BINARY_MAX, 0),
    BINARY("lt", BINARY_LESS, 0),
    BINARY("le", BINARY_LESS_EQUAL, 0),
    BINARY("gt", BINARY_GREATER, 0),
    BINARY("ge", BINARY_GREATER_EQUAL, 0),
    BINARY("eq", BINARY_EQUAL, 0),
    BINARY("ne", BINARY_NOT_EQUAL, 0),
    BINARY("and", BINARY_AND, ON_LOGICALS),
    BINARY("or", BINARY_OR, ON_LOGICALS),
    BINARY("tract_core_xor", BINARY_XOR, ON_LOGICALS),
    BINARY("tract_core_bitand", BINARY_AND, 0),
    BINARY("tract_core_bitor", BINARY_OR, 0),
    BINARY("tract_core_bitxor", BINARY_XOR, 0),
    {"tract_shl(x, y)", .load = load_binary, .kind = BINARY_SHIFT_LEFT},
    {"tract_shr(x, y)", .load = load_binary, .kind = BINARY_SHIFT_RIGHT},
    {"prelu(x, alpha)", .load = load_binary, .kind = BINARY_PRELU, .op = &op_binary,
     .save = save_binary},

    UNARY("abs", UNARY_ABS, 0),
    UNARY("neg", UNARY_NEGATE, 0),
    UNARY("sign", UNARY_SIGN, 0),
    UNARY("floor", UNARY_FLOOR, 0),
    UNARY("ceil", UNARY_CEIL, 0),
    UNARY("sqrt", UNARY_SQRT, 0),
    UNARY("rsqrt", UNARY_RSQRT, 0),
    UNARY("exp", UNARY_EXP, 0),
    UNARY("log", UNARY_LOG, 0),
    UNARY("sin", UNARY_SIN, 0),
    UNARY("cos", UNARY_COS, 0),
    UNARY("tan", UNARY_TAN, 0),
    UNARY("asin", UNARY_ASIN, 0),
    UNARY("acos", UNARY_ACOS, 0),
    UNARY("atan", UNARY_ATAN, 0),
    UNARY("sinh", UNARY_SINH, 0),
    UNARY("cosh", UNARY_COSH, 0),
    UNARY("tanh", UNARY_TANH, 0),
    UNARY("asinh", UNARY_ASINH, 0),
    UNARY("acosh", UNARY_ACOSH, 0),
    UNARY("atanh", UNARY_ATANH, 0),
    UNARY("relu", UNARY_RELU, 0),
    UNARY("sigmoid", UNARY_SIGMOID, 0),
    UNARY("softplus", UNARY_SOFTPLUS, 0),
    UNARY("not", UNARY_NOT, ON_LOGICALS),
    UNARY("tract_core_bitnot", UNARY_NOT, 0),
    UNARY("tract_core_erf", UNARY_ERF, 0),
    UNARY("tract_core_round_even", UNARY_ROUND, 0),
    UNARY("tract_core_is_nan", UNARY_IS_NAN, 0),
    {"rcp(x)", .load = load_unary, .kind = UNARY_RECIPROCAL, .op = &op_unary, .save = save_special},
    {"clamp(x, a, b)", .load = load_clamp, .kind = UNARY_CLIP, .op = &op_unary,
     .save = save_special},
    {"leaky_relu(x, alpha)", .load = load_parametric, .kind = UNARY_LEAKY_RELU, .op = &op_unary,
     .save = save_special},
    {"elu(x, alpha = 1.0)", .load = load_parametric, .kind = UNARY_ELU},
    {"silu(x)", .load = load_parametric, .kind = UNARY_SWISH},
    {"tract_core_silu(x)", .load = load_parametric, .kind = UNARY_SWISH, .op = &op_unary,
     .save = save_special},
    {"tract_core_is_inf(x, detect_positive = true, detect_negative = true)",
     .load = load_parametric, .kind = UNARY_IS_INF, .op = &op_unary, .save = save_special},
    {"tract_core_gelu_approx(input, fast_impl = false) = "
     "input * sigmoid(1.5957691216057308 * (input + 0.044715 * input * input)) if fast_impl "
     "else sprat_unary(input, kind = 'gelu_tanh')",
     .kind = UNARY_GELU_TANH, .op = &op_unary, .save = save_special},
    {COMPOSED("gelu", "", "x * (0.5 + 0.5 * tract_core_erf(x * 0.70710678))"), .load = load_unary,
     .kind = UNARY_GELU, .op = &op_unary, .save = save_special},
    {COMPOSED("elu", ALPHA_BETA, "select(x < 0.0, alpha * (exp(x) - 1.0), beta * x)"),
     .load = load_parametric, .kind = UNARY_ELU, .op = &op_unary, .save = save_special},
    {COMPOSED("hard_sigmoid", ALPHA_BETA, "clamp(alpha * x + beta, 0.0, 1.0)"),
     .load = load_parametric, .kind = UNARY_HARD_SIGMOID, .op = &op_unary, .save = save_special},
    {COMPOSED("hard_swish", ALPHA_BETA, "x * clamp(alpha * x + beta, 0.0, 1.0)"),
     .load = load_parametric, .kind = UNARY_HARD_SWISH, .op = &op_unary, .save = save_special},

    {"select(condition, true_value, false_value)", .load = load_select, .op = &op_where,
     .save = save_select},
    {"cast(input)", .load = load_cast},
    {"tract_core_cast(input, to = false)", .load = load_tract_cast, .op = &op_cast,
     .save = save_cast},
    {"round(x)", .load = load_round},
    {"add_n(x)", .load = load_add_n},
    {.definition = "sqr(x) = mul(x, x)"},
    {.definition = "square(x) = sqr(x)"}, /* these two as tract writes them */
    {.definition = "recip(x) = rcp(x)"},
    {.definition = "rsqr(x) = rcp(sqr(x))"},
    {.definition = "log2(x) = log(x) * 1.4426950408889634"},
    {.definition = "softabs(x, epsilon) = sqrt(sqr(x) + epsilon)"},
    {.definition = "gelu(x) = sprat_unary(x, kind = 'swish', alpha = 1.702)"},
    {.definition = "selu(x, alpha = 1.67326319, lambda = 1.05070102) = "
                   "sprat_unary(x, kind = 'elu', alpha = alpha * lambda, beta = lambda)"},
    {.definition = "tract_core_hard_swish(x) = "
                   "sprat_unary(x, kind = 'hard_swish', alpha = 1.0 / 6.0, beta = 0.5)"},
    {.definition = "tract_core_pow_const(input, exponent) = pow(input, exponent)"},
    {"batch_normalization(input, mean, variance, offset, scale, epsilon)", .load = load_batch_norm,
     .flags = WIDENS},

    {.definition = "zero_point_linear_quantize(x, zero_point, scale, bits, signed, symmetric = "
                   "false) -> (y) {"
                   "  top = scalar(2 ^ (bits - integer(signed)) - 1);"
                   "  bottom = scalar(integer(symmetric)) - top - 1.0 if signed else 0.0;"
                   "  zero = cast<scalar>(zero_point);"
                   "  y = mul(clamp(round(div(x, scale)) + zero, bottom, top) - zero, scale); }"},
    {.definition =
         "min_max_linear_quantize(x, min, max, bits, signed, symmetric) -> (y) {"
         "  steps = scalar(2 ^ bits - 1 - integer(signed && symmetric));"
         "  span = sub(max, min);"
         "  y = add(round(sub(clamp(x, min, max), min) / span * steps) / steps * span, min); }"},
    {.definition =
         "linear_quantize(x, min, max, bits) = min_max_linear_quantize(x, min, max, bits, false, "
         "false)"},
    {.definition =
         "logarithmic_quantize(x, max, bits) -> (y) {"
         "  top = ceil(log2(max));"
         "  y = sign(x) * 2.0 ^ round(clamp(log2(abs(x)), top - scalar(2 ^ bits - 1), top)); }"},
    {.definition =
         "sprat_encode(x, zero, scale, low, high) ="
         "  clamp(tract_core_round_even(tract_core_cast(x, 'f64') / scale) + zero, low, high)"},
    {.definition =
         "sprat_decode(codes, zero, scale) = cast<scalar>((tract_core_cast(codes, 'f64') - zero) * "
         "scale)"},
    {.definition =
         "sprat_decode_range(codes, min, max, bits, signed, symmetric) -> (y) {"
         "  spare = integer(signed && symmetric);"
         "  lowest = scalar(spare - 2 ^ (bits - 1) if signed else 0);"
         "  y = add((cast<scalar>(codes) - lowest) / scalar(2 ^ bits - 1 - spare) * sub(max, min), "
         "min); }"},

    /* The names of older releases of tract. */
    {"tract_core_tan(x)", .load = load_unary, .kind = UNARY_TAN},
    {"tract_core_asin(x)", .load = load_unary, .kind = UNARY_ASIN},
    {"tract_core_acos(x)", .load = load_unary, .kind = UNARY_ACOS},
    {"tract_core_atan(x)", .load = load_unary, .kind = UNARY_ATAN},
    {"tract_core_sinh(x)", .load = load_unary, .kind = UNARY_SINH},
    {"tract_core_cosh(x)", .load = load_unary, .kind = UNARY_COSH},
    {"tract_core_asinh(x)", .load = load_unary, .kind = UNARY_ASINH},
    {"tract_core_acosh(x)", .load = load_unary, .kind = UNARY_ACOSH},
    {"tract_core_atanh(x)", .load = load_unary, .kind = UNARY_ATANH},
    {"tract_onnx_erf(x)", .load = load_unary, .kind = UNARY_ERF},
    {"tract_onnx_is_nan(x)", .load = load_unary, .kind = UNARY_IS_NAN},
    {"tract_onnx_isinf(x, detect_positive = true, detect_negative = true)", .load = load_parametric,
     .kind = UNARY_IS_INF},
    {"tract_transformers_silu(x)", .load = load_parametric, .kind = UNARY_SWISH},
    {.definition = "tract_transformers_gelu_approx(input, fast_impl = false) = "
                   "tract_core_gelu_approx(input, fast_impl)"},
    {0},
};
