#include <math.h>

#include "kernels/unary.h"

static double clamp(double x, double low, double high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

static double sigmoid(double x) {
    double e = exp(x > 40 ? 40 : x); /* exp(-x) would overflow where the result is a denormal */
    return e / (1 + e);
}

double unary_f64(const unary_function *f, double x) {
    static double (*const library[UNARY_NOT])(double) = {
        [UNARY_ABS] = fabs,    [UNARY_FLOOR] = floor, [UNARY_CEIL] = ceil,
        [UNARY_ROUND] = rint,  [UNARY_SQRT] = sqrt,   [UNARY_EXP] = exp,
        [UNARY_LOG] = log,     [UNARY_ERF] = erf,     [UNARY_SIN] = sin,
        [UNARY_COS] = cos,     [UNARY_TAN] = tan,     [UNARY_ASIN] = asin,
        [UNARY_ACOS] = acos,   [UNARY_ATAN] = atan,   [UNARY_SINH] = sinh,
        [UNARY_COSH] = cosh,   [UNARY_TANH] = tanh,   [UNARY_ASINH] = asinh,
        [UNARY_ACOSH] = acosh, [UNARY_ATANH] = atanh, [UNARY_SIGMOID] = sigmoid,
        [UNARY_LOG1P] = log1p, [UNARY_EXPM1] = expm1,
    };
    switch (f->kind) {
    case UNARY_IDENTITY:
        return x;
    case UNARY_NEGATE:
        return -x;
    case UNARY_SIGN:
        return fabs(x) > 0 ? copysign(1, x) : x;
    case UNARY_RECIPROCAL:
        return 1 / x;
    case UNARY_RSQRT:
        return 1 / sqrt(x);
    case UNARY_RELU:
        return x < 0 ? 0 : x;
    case UNARY_CLIP:
        return clamp(x, f->alpha, f->beta);
    case UNARY_LEAKY_RELU:
        return x < 0 ? f->alpha * x : x;
    case UNARY_ELU:
        return x < 0 ? f->alpha * expm1(x) : f->beta * x;
    case UNARY_HARD_SIGMOID:
        return clamp(f->alpha * x + f->beta, 0, 1);
    case UNARY_HARD_SWISH:
        return x * clamp(f->alpha * x + f->beta, 0, 1);
    case UNARY_SWISH:
        return x * sigmoid(f->alpha * x);
    case UNARY_SOFTPLUS:
        return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
    case UNARY_GELU:
        return x * (erfc(-x * M_SQRT1_2) / 2);
    case UNARY_GELU_TANH:
        return x * sigmoid(M_2_SQRTPI * M_SQRT2 * (x + 0.044715 * x * x * x));
    default:
        return library[f->kind](x);
    }
}
