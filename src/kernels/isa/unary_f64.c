#include "kernels/isa/unary_f64.h"

static vd sigmoid(vd x) {
    vd e = ISA_NAME(vd_exp)(vd_min(vd_splat(40), x)); /* exp(-x) would overflow before a denormal */
    return e / (1 + e);
}

/* Of a magnitude. The square of the half overflows only where the result does. */
static vd hyperbolic(vd a, bool sine) {
    vd root = ISA_NAME(vd_exp)(0.5 * a), half = 0.5 * root * root;
    return sine ? -ISA_NAME(vd_expm1)(-2 * a) * half : half + 0.25 / half;
}

/* log(1 + t + rest), where `rest` comes to t for a large t, whose square might overflow. */
static vd inverse_hyperbolic(vd t, vd rest) {
    vl large = t > 0x1p60;
    vd result = ISA_NAME(vd_log1p)(vd_select(large, t, t + rest));
    return vd_select(large, result + M_LN2, result);
}

static vd transcendental(unary_function f, vd x) {
    static double (*const library[UNARY_NOT])(double) = {
        [UNARY_ERF] = erf,   [UNARY_TAN] = tan,   [UNARY_ASIN] = asin,
        [UNARY_ACOS] = acos, [UNARY_ATAN] = atan,
    };
    vd a = vd_abs(x), t;
    switch (f.kind) {
    case UNARY_EXP:
        return ISA_NAME(vd_exp)(x);
    case UNARY_EXPM1:
        return ISA_NAME(vd_expm1)(x);
    case UNARY_LOG:
        return ISA_NAME(vd_log)(x);
    case UNARY_LOG1P:
        return ISA_NAME(vd_log1p)(x);
    case UNARY_SIN:
        return ISA_NAME(vd_sin)(x);
    case UNARY_COS:
        return ISA_NAME(vd_cos)(x);
    case UNARY_SINH:
        return vd_flip_sign(hyperbolic(a, true), x);
    case UNARY_COSH:
        return vd_max(vd_splat(1), hyperbolic(a, false));
    case UNARY_TANH:
        t = ISA_NAME(vd_expm1)(-2 * a);
        return vd_flip_sign(-t / (t + 2), x);
    case UNARY_ASINH:
        return vd_flip_sign(inverse_hyperbolic(a, a * a / (1 + vd_sqrt(1 + a * a))), x);
    case UNARY_ACOSH:
        t = vd_select(x < 1, vd_splat(NAN), x - 1);
        return inverse_hyperbolic(t, vd_sqrt(t * (t + 2)));
    case UNARY_ATANH:
        return vd_flip_sign(0.5 * ISA_NAME(vd_log1p)(2 * a / (1 - a)), x);
    case UNARY_ELU:
        return vd_select(x < 0, (double)f.alpha * ISA_NAME(vd_expm1)(x), (double)f.beta * x);
    case UNARY_SIGMOID:
        return sigmoid(x);
    case UNARY_SWISH:
        return x * sigmoid((double)f.alpha * x);
    case UNARY_SOFTPLUS:
        return vd_max(vd_splat(0), x) + ISA_NAME(vd_log1p)(ISA_NAME(vd_exp)(-a));
    case UNARY_GELU:
        return x * (vd_each(erfc, -x * M_SQRT1_2) / 2);
    case UNARY_GELU_TANH:
        return x * sigmoid(M_2_SQRTPI * M_SQRT2 * (x + 0.044715 * x * x * x));
    default:
        return vd_each(library[f.kind], x);
    }
}

ALWAYS_INLINE vd evaluate(unary_function f, vd x) {
    double alpha = f.alpha, beta = f.beta;
    switch (f.kind) {
    case UNARY_IDENTITY:
        return x;
    case UNARY_ABS:
        return vd_abs(x);
    case UNARY_NEGATE:
        return -x;
    case UNARY_SIGN:
        return vd_select(vd_abs(x) > 0, vd_flip_sign(vd_splat(1), x), x);
    case UNARY_FLOOR:
        return vd_floor(x);
    case UNARY_CEIL:
        return -vd_floor(-x);
    case UNARY_ROUND:
        return vd_round(x);
    case UNARY_RECIPROCAL:
        return 1 / x;
    case UNARY_SQRT:
        return vd_sqrt(x);
    case UNARY_RSQRT:
        return 1 / vd_sqrt(x);
    case UNARY_RELU:
        return vd_max(vd_splat(0), x);
    case UNARY_CLIP:
        return vd_clamp(x, alpha, beta);
    case UNARY_LEAKY_RELU:
        return vd_select(x < 0, alpha * x, x);
    case UNARY_HARD_SIGMOID:
        return vd_clamp(alpha * x + beta, 0, 1);
    case UNARY_HARD_SWISH:
        return x * vd_clamp(alpha * x + beta, 0, 1);
    default:
        return transcendental(f, x);
    }
}

void ISA_NAME(unary_f64)(const unary_function *function, double *to, const double *from,
                         int64_t count) {
    unary_function f = *function;
    double last[DOUBLES];
    int64_t whole = count - count % DOUBLES;
    for (int64_t i = 0; i < whole; i += DOUBLES) {
        vd_store(to + i, evaluate(f, vd_load(from + i)));
    }
    if (whole < count) {
        vd_store(last, vd_load_n(from + whole, count - whole));
        ISA_NAME(unary_f64)(function, last, last, DOUBLES);
        vd_store_n(to + whole, vd_load(last), count - whole);
    }
}

vf ISA_NAME(unary_through_f64)(unary_kind kind, vf x) {
    unary_function f = {.kind = kind};
    return vf_from_doubles(transcendental(f, vd_from_floats(x, 0)),
                           transcendental(f, vd_from_floats(x, 1)));
}
