/* Elementary functions on vectors of doubles, from their Taylor series. NaN, infinities, overflow
 * and denormals give what the C library gives. */
#include <float.h>

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_f64.h"

/* The first part is short, so that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

/* The coefficients start with the constant term, and their number is even. The odd and the even
 * terms are summed apart, which halves the wait. */
ALWAYS_INLINE vd polynomial(vd x, const double *coefficients, int count) {
    vd square = x * x;
    vd even = vd_splat(coefficients[count - 2]), odd = vd_splat(coefficients[count - 1]);
    UNROLL for (int i = count - 4; i >= 0; i -= 2) {
        even = vd_fma(even, square, vd_splat(coefficients[i]));
        odd = vd_fma(odd, square, vd_splat(coefficients[i + 1]));
    }
    return vd_fma(odd, x, even);
}

/* For a whole n from -1022 to 1023. */
ALWAYS_INLINE vd power_of_two(vd n) {
    return (vd)((vul)(n + (WIDE_ROUNDING_BIAS + 1023)) << 52);
}

/* Splits x into n * ln 2 + r, and gives exp(r) - 1. */
ALWAYS_INLINE vd reduced_expm1(vd x, vd *n) {
    static const double series[] = {
        1.0 / 2,     1.0 / 6,      1.0 / 24,      1.0 / 120,      1.0 / 720,       1.0 / 5040,
        1.0 / 40320, 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800,
    };
    *n = vd_fma(x, vd_splat(M_LOG2E), vd_splat(WIDE_ROUNDING_BIAS)) - WIDE_ROUNDING_BIAS;
    vd r = vd_fma(*n, vd_splat(-LN2_LOW), vd_fma(*n, vd_splat(-LN2_HIGH), x));
    return vd_fma(polynomial(r, series, COUNT_OF(series)), r * r, r);
}

vd ISA_NAME(vd_exp)(vd x) {
    /* Masked scores give 0 without an underflow, which is slow on some processors. */
    vl vanishes = x < -746;
    vd n, mantissa =
              reduced_expm1(vd_select(vanishes, vd_splat(0), vd_min(vd_splat(710), x)), &n) + 1;
    vd half = (n * 0.5 + WIDE_ROUNDING_BIAS) - WIDE_ROUNDING_BIAS;
    return vd_select(vanishes, vd_splat(0), mantissa * power_of_two(half) * power_of_two(n - half));
}

vd ISA_NAME(vd_expm1)(vd x) {
    vd n, fraction = reduced_expm1(vd_clamp(x, -40, 710), &n);
    vd half_power = power_of_two(n - 1); /* the whole might overflow, where the result does not */
    return vd_select(vd_abs(x) < 0x1p-60, x, 2 * vd_fma(fraction, half_power, half_power - 0.5));
}

/* log(1 + f) is 2 * atanh(s), with s = f / (2 + f). */
vd ISA_NAME(vd_log)(vd x) {
    static const double series[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                    2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
    const vul root_of_half = (vul)vd_splat(M_SQRT1_2), one = (vul)vd_splat(1);
    vul shifted = (vul)x + (one - root_of_half);
    vd exponent = vd_from_small((vl)(shifted >> 52) - 1023);
    vd f = (vd)((shifted & (((uint64_t)1 << 52) - 1)) + root_of_half) - 1;
    vd s = f / (2 + f), square = s * s;
    vd rest = vd_fma(-square, polynomial(square, series, COUNT_OF(series)), f);
    vd result = vd_fma(exponent, vd_splat(LN2_HIGH), vd_fma(-s, rest, exponent * LN2_LOW) + f);
    vl ordinary = (x >= DBL_MIN) & (x <= DBL_MAX);
    return vl_any(~ordinary) ? vd_select(ordinary, result, vd_each(log, x)) : result;
}

vd ISA_NAME(vd_log1p)(vd x) {
    vd sum = 1 + x, lost = x - (sum - 1), logarithm = ISA_NAME(vd_log)(sum);
    logarithm += vd_select((lost != 0) & (sum < INFINITY), lost / sum, vd_splat(0));
    return vd_select(sum == 1, x, logarithm);
}

#if defined(SPRAT_PORTABLE)
#define ANGLE_LIMIT 1.5 /* removing multiples of pi needs a fused vd_fma */
#else
#define ANGLE_LIMIT 1e9
#endif

/* sin(x + phase * pi) for a phase of 0 or 1/2. `exact` takes the lanes past ANGLE_LIMIT. */
static vd sine(vd x, double phase, double (*exact)(double)) {
    static const double series[] = {
        -1.0 / 6,
        1.0 / 120,
        -1.0 / 5040,
        1.0 / 362880,
        -1.0 / 39916800,
        1.0 / 6227020800,
        -1.0 / 1307674368000,
        1.0 / 355687428096000,
        -1.0 / 121645100408832000.0,
        1.0 / 51090942171709440000.0,
    };
    static const double parts_of_pi[] = {M_PI, 0x1.1a62633145c07p-53, -0x1.f1976b7ed8fbcp-109};
    vd biased = vd_fma(x, vd_splat(M_1_PI), vd_splat(phase)) + WIDE_ROUNDING_BIAS;
    vd n = phase - (biased - WIDE_ROUNDING_BIAS), r = x;
    UNROLL for (int i = 0; i < 3; i++) {
        r = vd_fma(n, vd_splat(parts_of_pi[i]), r);
    }
    vd square = r * r, result = vd_fma(polynomial(square, series, COUNT_OF(series)) * square, r, r);
    result = vd_flip_sign(result, (vd)((vul)biased << 63));
    /* Near a peak the series may miss 1 by a bit, or pass it. */
    result = vd_select(vd_abs(vd_abs(r) - M_PI_2) < 0x1p-27, vd_flip_sign(vd_splat(1), result),
                       vd_clamp(result, -1, 1));
    vl far = vd_abs(x) > ANGLE_LIMIT;
    return vl_any(far) ? vd_select(far, vd_each(exact, x), result) : result;
}

vd ISA_NAME(vd_sin)(vd x) {
    return vd_select(x == 0, x, sine(x, 0, sin));
}

vd ISA_NAME(vd_cos)(vd x) {
    return sine(x, 0.5, cos);
}
