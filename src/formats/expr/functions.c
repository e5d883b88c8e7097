#include "formats/expr/functions.h"

#include <math.h>
#include <string.h>

#include "ops/index/gather.h"
#include "ops/math/elementwise.h"

value *emit_truth(builder *b, value *x) {
    const node *cast = value_from(x, &op_cast);
    bool was_bool = cast && cast->inputs[0]->fact.type == SPRAT_BOOL;
    return was_bool ? cast->inputs[0] : emit_binary_scalar(b, BINARY_NOT_EQUAL, x, 0);
}

value *emit_cell_cast(builder *b, value *x, dtype cell) {
    if (cell != SPRAT_BF16 || x->fact.type == SPRAT_BF16 || x->fact.type == SPRAT_I8) {
        return emit_cast(b, x, cell);
    }
    value *single = emit_cast(b, x, SPRAT_F32);
    value *bits = emit(b, &op_bit_cast, &(bit_cast_attrs){SPRAT_U32}, INPUTS(single));
    value *upper = emit_cast(b, emit_binary_scalar(b, BINARY_SHIFT_RIGHT, bits, 16), SPRAT_U16);
    return emit(b, &op_bit_cast, &(bit_cast_attrs){SPRAT_BF16}, INPUTS(upper));
}

static value *like(builder *b, const value *x, double number) {
    return emit_scalar(b, x->fact.type, number);
}

static value *either(builder *b, value *x, value *y) {
    return emit_binary(b, BINARY_OR, emit_truth(b, x), emit_truth(b, y));
}

static value *both(builder *b, value *x, value *y) {
    return emit_binary(b, BINARY_AND, emit_truth(b, x), emit_truth(b, y));
}

/* Whether y lies within one step of float precision of x. Above 1 it is their ratio that counts. */
static value *near(builder *b, value *x, value *y) {
    value *large = emit_binary_scalar(b, BINARY_GREATER, emit_unary(b, UNARY_ABS, x), 1);
    value *from = emit_where(b, large, like(b, x, 1), x);
    value *to = emit_where(b, large, emit_binary(b, BINARY_DIV, y, x), y);
    value *size = emit_cast(b, emit_unary(b, UNARY_ABS, from), SPRAT_F32);
    value *bits = emit(b, &op_bit_cast, &(bit_cast_attrs){SPRAT_I32}, INPUTS(size));
    value *limits[2];
    for (int i = 0; i < 2; i++) {
        value *moved = emit_binary_scalar(b, BINARY_ADD, bits, i ? 1 : -1);
        moved = emit_binary_scalar(b, BINARY_MAX, moved, 0);
        moved = emit(b, &op_bit_cast, &(bit_cast_attrs){SPRAT_F32}, INPUTS(moved));
        limits[i] = emit_cast(b, moved, x->fact.type);
    }
    value *negative = emit_binary_scalar(b, BINARY_LESS, from, 0);
    to = emit_where(b, negative, emit_unary(b, UNARY_NEGATE, to), to);
    value *within = emit_binary(b, BINARY_AND, emit_binary(b, BINARY_GREATER_EQUAL, to, limits[0]),
                                emit_binary(b, BINARY_LESS_EQUAL, to, limits[1]));
    return emit_binary(b, BINARY_OR, within, emit_binary(b, BINARY_EQUAL, x, y));
}

static value *power(builder *b, value *x, value *y) {
    double exponent = 0;
    bool squares = fact_scalar(&y->fact, &exponent) && exponent == 2;
    return emit_binary(b, squares ? BINARY_MUL : BINARY_POW, x, squares ? x : y);
}

/* These two give x if either is NaN. */
static value *smaller(builder *b, value *x, value *y) {
    return emit_where(b, emit_binary(b, BINARY_LESS, y, x), y, x);
}

static value *larger(builder *b, value *x, value *y) {
    return emit_where(b, emit_binary(b, BINARY_GREATER, y, x), y, x);
}

static value *low_byte(builder *b, value *x) {
    return emit_binary_scalar(b, BINARY_AND, emit_cast(b, x, SPRAT_I32), 0xFF);
}

static value *hamming(builder *b, value *x, value *y) {
    float counts[256];
    for (unsigned byte = 0; byte < COUNT_OF(counts); byte++) {
        counts[byte] = (float)__builtin_popcount(byte);
    }
    value *table = emit_data(b, SPRAT_F32, 1, (int64_t[]){COUNT_OF(counts)}, counts);
    return emit_gather(b, table, emit_binary(b, BINARY_XOR, low_byte(b, x), low_byte(b, y)), 0);
}

static value *bit(builder *b, value *x, value *y) {
    value *place = emit_cast(b, y, SPRAT_I32), *shift = emit_binary_scalar(b, BINARY_AND, place, 7);
    value *shifted = emit_binary(b, BINARY_SHIFT_RIGHT, low_byte(b, x), shift);
    return emit_binary(b, BINARY_AND, emit_truth(b, emit_binary_scalar(b, BINARY_AND, shifted, 1)),
                       emit_binary(b, BINARY_EQUAL, place, shift));
}

/* In two steps, since the power alone may be out of range where the product is not. */
static value *scale_by_power(builder *b, value *x, value *y) {
    value *exponent = emit_cast(b, emit_cast(b, y, SPRAT_I32), SPRAT_F64);
    exponent = emit_unary_with(b, UNARY_CLIP, exponent, -2044, 2046);
    value *half = emit_unary(b, UNARY_FLOOR, emit_binary_scalar(b, BINARY_MUL, exponent, 0.5));
    value *steps[] = {half, emit_binary(b, BINARY_SUB, exponent, half)};
    x = emit_cast(b, x, SPRAT_F64);
    for (int i = 0; i < 2; i++) {
        x = emit_binary(b, BINARY_MUL, x, emit_binary(b, BINARY_POW, like(b, x, 2), steps[i]));
    }
    return x;
}

static value *negation(builder *b, value *x, value *unused) {
    (void)unused;
    return emit_binary_scalar(b, BINARY_EQUAL, x, 0);
}

/* Powers of ten must come out whole, as floor(log10(x)) counts on it. */
static value *decimal_log(builder *b, value *x, value *unused) {
    (void)unused;
    x = emit_cast(b, x, SPRAT_F64);
    value *result = emit_binary_scalar(b, BINARY_DIV, emit_unary(b, UNARY_LOG, x), M_LN10);
    value *whole = emit_unary(b, UNARY_ROUND, result);
    value *exact =
        emit_binary(b, BINARY_EQUAL, emit_binary(b, BINARY_POW, like(b, x, 10), whole), x);
    return emit_where(b, exact, whole, result);
}

static value *elu(builder *b, value *x, value *unused) {
    (void)unused;
    return emit_unary_with(b, UNARY_ELU, x, 1, 1);
}

static value *square(builder *b, value *x, value *unused) {
    (void)unused;
    return emit_binary(b, BINARY_MUL, x, x);
}

static value *round_half_up(builder *b, value *x, value *unused) {
    (void)unused;
    value *below = emit_unary(b, UNARY_FLOOR, x);
    value *up =
        emit_binary_scalar(b, BINARY_GREATER_EQUAL, emit_binary(b, BINARY_SUB, x, below), 0.5);
    return emit_binary(b, BINARY_ADD, below, emit_cast(b, up, x->fact.type));
}

static value *sign(builder *b, value *x, value *unused) {
    (void)unused;
    return emit_where(b, emit_binary_scalar(b, BINARY_GREATER_EQUAL, x, 0), like(b, x, 1),
                      like(b, x, -1));
}

typedef struct function_row {
    const char *name;
    int arity;
    int kind; /* a unary_kind or a binary_kind, unless the function is composed */
    value *(*compose)(builder *b, value *x, value *y);
} function_row;

static const function_row functions[] = {
    [FUNCTION_OR] = {.name = "||", .arity = 2, .kind = 0, .compose = either},
    [FUNCTION_AND] = {.name = "&&", .arity = 2, .kind = 0, .compose = both},
    [FUNCTION_EQUAL] = {.name = "==", .arity = 2, .kind = BINARY_EQUAL},
    [FUNCTION_NOT_EQUAL] = {.name = "!=", .arity = 2, .kind = BINARY_NOT_EQUAL},
    [FUNCTION_NEAR] = {.name = "~=", .arity = 2, .kind = 0, .compose = near},
    [FUNCTION_LESS_EQUAL] = {.name = "<=", .arity = 2, .kind = BINARY_LESS_EQUAL},
    [FUNCTION_LESS] = {.name = "<", .arity = 2, .kind = BINARY_LESS},
    [FUNCTION_GREATER_EQUAL] = {.name = ">=", .arity = 2, .kind = BINARY_GREATER_EQUAL},
    [FUNCTION_GREATER] = {.name = ">", .arity = 2, .kind = BINARY_GREATER},
    [FUNCTION_IN] = {.name = "in []", .arity = 2, .kind = BINARY_EQUAL},
    [FUNCTION_ADD] = {.name = "+", .arity = 2, .kind = BINARY_ADD},
    [FUNCTION_SUBTRACT] = {.name = "-", .arity = 2, .kind = BINARY_SUB},
    [FUNCTION_MULTIPLY] = {.name = "*", .arity = 2, .kind = BINARY_MUL},
    [FUNCTION_DIVIDE] = {.name = "/", .arity = 2, .kind = BINARY_DIV},
    [FUNCTION_FMOD] = {.name = "fmod", .arity = 2, .kind = BINARY_FMOD},
    [FUNCTION_POW] = {.name = "pow", .arity = 2, .kind = 0, .compose = power},
    [FUNCTION_MIN] = {.name = "min", .arity = 2, .kind = 0, .compose = smaller},
    [FUNCTION_MAX] = {.name = "max", .arity = 2, .kind = 0, .compose = larger},
    [FUNCTION_HAMMING] = {.name = "hamming", .arity = 2, .kind = 0, .compose = hamming},
    [FUNCTION_NEGATE] = {.name = "-", .arity = 1, .kind = UNARY_NEGATE},
    [FUNCTION_NOT] = {.name = "!", .arity = 1, .kind = 0, .compose = negation},
    {.name = "atan2", .arity = 2, .kind = BINARY_ATAN2},
    {"bit", 2, 0, bit},
    {"ldexp", 2, 0, scale_by_power},
    {.name = "abs", .arity = 1, .kind = UNARY_ABS},
    {.name = "acos", .arity = 1, .kind = UNARY_ACOS},
    {.name = "asin", .arity = 1, .kind = UNARY_ASIN},
    {.name = "atan", .arity = 1, .kind = UNARY_ATAN},
    {.name = "ceil", .arity = 1, .kind = UNARY_CEIL},
    {.name = "cos", .arity = 1, .kind = UNARY_COS},
    {.name = "cosh", .arity = 1, .kind = UNARY_COSH},
    {"elu", 1, 0, elu},
    {.name = "erf", .arity = 1, .kind = UNARY_ERF},
    {.name = "exp", .arity = 1, .kind = UNARY_EXP},
    {.name = "fabs", .arity = 1, .kind = UNARY_ABS},
    {.name = "floor", .arity = 1, .kind = UNARY_FLOOR},
    {.name = "isNan", .arity = 1, .kind = UNARY_IS_NAN},
    {.name = "log", .arity = 1, .kind = UNARY_LOG},
    {"log10", 1, 0, decimal_log},
    {.name = "relu", .arity = 1, .kind = UNARY_RELU},
    {"round", 1, 0, round_half_up},
    {.name = "sigmoid", .arity = 1, .kind = UNARY_SIGMOID},
    {"sign", 1, 0, sign},
    {.name = "sin", .arity = 1, .kind = UNARY_SIN},
    {.name = "sinh", .arity = 1, .kind = UNARY_SINH},
    {.name = "sqrt", .arity = 1, .kind = UNARY_SQRT},
    {"square", 1, 0, square},
    {.name = "tan", .arity = 1, .kind = UNARY_TAN},
    {.name = "tanh", .arity = 1, .kind = UNARY_TANH},
};

int function_named(const char *name) {
    for (int i = 0; i < (int)COUNT_OF(functions); i++) {
        if (strcmp(functions[i].name, name) == 0) {
            return i;
        }
    }
    return -1;
}

int function_arity(scalar_function f) {
    return functions[f].arity;
}

bool function_narrows_scalars(scalar_function f) {
    return (f >= FUNCTION_ADD && f <= FUNCTION_DIVIDE) || f == FUNCTION_MIN || f == FUNCTION_MAX;
}

value *emit_function(builder *b, scalar_function f, value *x, value *y) {
    const function_row *row = &functions[f];
    value *result = row->compose ? row->compose(b, x, y)
                    : y          ? emit_binary(b, (binary_kind)row->kind, x, y)
                                 : emit_unary(b, (unary_kind)row->kind, x);
    return emit_cast(b, result, x->fact.type);
}
