/* Elementary functions on vectors.
 *
 * Each states its largest relative error in units of 2^-24, which test_kernels_unary.c enforces on
 * every instruction set. NaN gives NaN, infinities, overflow and denormals give what the C library
 * gives, except in the powers of two, whose denormal results may be zero. The polynomials are
 * minimax fits. */
#pragma once

#include <float.h>
#include <math.h>

#include "kernels/isa/vec.h"

#define LOG2_E 1.44269504F
/* The first part is short, so that its product with an exponent is exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)
/* Adding this rounds a small number to an integer, which the low bits of the sum then hold. */
#define ROUNDING_BIAS 0x1.8p23F

/* ---- Parts ---- */

ALWAYS_INLINE vf vf_horner(vf x, const float *coefficients, int count) {
    vf sum = vf_splat(coefficients[count - 1]);
#pragma GCC unroll 16
    for (int i = count - 2; i >= 0; i--) {
        sum = vf_fma(sum, x, vf_splat(coefficients[i]));
    }
    return sum;
}

/* The coefficients start with the constant term. */
#define VF_POLYNOMIAL(x, ...) \
    vf_horner(x, (const float[]){__VA_ARGS__}, (int)COUNT_OF(((const float[]){__VA_ARGS__})))

/* Keeps a NaN in x. If the bounds cross, `high` wins. */
ALWAYS_INLINE vf vf_clamp(vf x, float low, float high) {
    return vf_min(vf_splat(high), vf_max(vf_splat(low), x));
}

/* Negates the lanes of x where the sign bit of `sign` is set. */
ALWAYS_INLINE vf vf_flip_sign(vf x, vf sign) {
    return (vf)((vi)x ^ ((vi)sign & INT32_MIN));
}

/* 2^n from n + ROUNDING_BIAS, for n from -127, which gives 0, to 127. */
ALWAYS_INLINE vf vf_power_of_two(vf biased) {
    return (vf)(((vu)biased << 23) + (127U << 23));
}

/* x * 2^n from n + ROUNDING_BIAS. With `wide`, n may be up to twice as far from 0. */
ALWAYS_INLINE vf vf_scale(vf x, vf biased, bool wide) {
#if defined(SPRAT_AVX512)
    (void)wide;
    return _mm512_scalef_ps(x, biased - ROUNDING_BIAS);
#else
    if (!wide) {
        return x * vf_power_of_two(biased);
    }
    vu half = (vu)biased >> 1;
    return x * vf_power_of_two((vf)half) * vf_power_of_two((vf)((vu)biased - half));
#endif
}

/* Splits x into n * ln 2 + r, and returns r. */
ALWAYS_INLINE vf vf_exp_reduce(vf x, vf *biased) {
    *biased = vf_fma(x, vf_splat(LOG2_E), vf_splat(ROUNDING_BIAS));
    vf n = *biased - ROUNDING_BIAS;
    return vf_fma(n, vf_splat(-LN2_LOW), vf_fma(n, vf_splat(-LN2_HIGH), x));
}

ALWAYS_INLINE vf vf_exp_clamped(vf x) {
    vf biased, r = vf_exp_reduce(x, &biased);
    vf p = VF_POLYNOMIAL(r, 1.0F, 0.999999702F, 0.499991447F, 0.166676506F, 0.0418985933F,
                         0.00828956906F);
    return vf_scale(p, biased, true);
}

/* 2^x - 1 for -126 <= x <= 0. */
ALWAYS_INLINE vf vf_exp2m1_nonpositive(vf x) {
    vf biased = x + ROUNDING_BIAS, r = x - (biased - ROUNDING_BIAS);
    vf p = VF_POLYNOMIAL(r, 0.693147182F, 0.240226492F, 0.0555036739F, 0.00961830933F,
                         0.00133873965F, 0.000153825385F);
    vf power = vf_power_of_two(biased);
    return vf_fma(p, r * power, power - 1.0F);
}

/* ---- Exponentials and logarithms ---- */

/* Error 4. */
ALWAYS_INLINE vf vf_exp(vf x) {
    return vf_exp_clamped(vf_clamp(x, -110.0F, 90.0F));
}

/* vf_exp for x <= 0, as in softmax: exactly 1 at 0. Masked scores give 0 without an underflow,
 * which is slow on some processors. Error 4. */
ALWAYS_INLINE vf vf_exp_nonpositive(vf x) {
    vi vanishes = x < -104.0F;
    return vf_select(vanishes, vf_zero(), vf_exp_clamped(vf_select(vanishes, vf_zero(), x)));
}

/* 2^r for |r| <= 1/2. */
ALWAYS_INLINE vf vf_exp2_fraction(vf r) {
    return VF_POLYNOMIAL(r, 1.0F, 0.693147004F, 0.240222469F, 0.055507116F, 0.00967130065F,
                         0.00132692838F);
}

/* Error 4, but from 127.5 on it may give infinity. */
ALWAYS_INLINE vf vf_exp2(vf x) {
#if defined(SPRAT_AVX512)
    /* The fraction of an infinity is 0, so nothing needs clamping. */
    vf r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(vf_exp2_fraction(r), x - r);
#else
    /* The ends give exactly 0 and infinity. */
    x = vf_clamp(x, -127.0F, 128.0F);
    vf biased = x + ROUNDING_BIAS;
    return vf_exp2_fraction(x - (biased - ROUNDING_BIAS)) * vf_power_of_two(biased);
#endif
}

/* 2^x for x <= 0: cheaper still, for callers that can fold LOG2_E into a scale. Error 4. */
ALWAYS_INLINE vf vf_exp2_nonpositive(vf x) {
#if defined(SPRAT_AVX512)
    /* Both instructions round x down, and take an infinite x to have no fraction. */
    vf r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(VF_POLYNOMIAL(r, 1.0F, 0.693151295F, 0.240164444F, 0.055799935F,
                                          0.00901699997F, 0.00186714449F),
                            x);
#else
    x = vf_max(vf_splat(-127.0F), x);
    vf biased = x + ROUNDING_BIAS, r = x - (biased - ROUNDING_BIAS);
    return vf_scale(vf_exp2_fraction(r), biased, false);
#endif
}

/* exp(x) - 1 for x <= 0. Error 4. */
ALWAYS_INLINE vf vf_expm1_nonpositive(vf x) {
    return vf_exp2m1_nonpositive(vf_max(vf_splat(-126.0F), x * LOG2_E));
}

/* log(x * 2^shift) for a normal, positive x. */
ALWAYS_INLINE vf vf_log_normal(vf x, vi shift) {
    const uint32_t root_of_half = 0x3F3504F3;
    vu shifted = (vu)x - root_of_half;
    vf exponent = vf_from_int(((vi)shifted >> 23) + shift);
    vf f = (vf)((shifted & 0x7FFFFFU) + root_of_half) - 1.0F;
    vf p = VF_POLYNOMIAL(f, -0.499999911F, 0.333339483F, -0.250017852F, 0.199621469F, -0.165700123F,
                         0.149169341F, -0.143101662F, 0.0874030441F);
    vf small = vf_fma(p, f * f, exponent * LN2_LOW) + f;
    vf result = vf_fma(exponent, vf_splat(LN2_HIGH), small);
    return vf_select(x < INFINITY, result, x);
}

/* Error 3. */
ALWAYS_INLINE vf vf_log(vf x) {
    vi small = x < FLT_MIN;
    if (!vi_any(small)) {
        return vf_log_normal(x, vi_splat(0));
    }
    /* A denormal's bits, as an integer, count units of 2^-149. */
    vf result = vf_log_normal(vf_select(small, vf_from_int((vi)x), x), small & -149);
    result = vf_select(x == 0.0F, vf_splat(-INFINITY), result);
    return vf_select(x < 0.0F, vf_splat(NAN), result);
}

/* log(1 + x), for a finite x that is not negative. */
ALWAYS_INLINE vf vf_log1p(vf x) {
    vf sum = 1.0F + x, lost = x - (sum - 1.0F);
    return vf_log_normal(sum, vi_splat(0)) + lost / sum;
}

/* ---- Activations ---- */

/* Not from exp(-x), which overflows where the result is a denormal. Error 6. */
ALWAYS_INLINE vf vf_sigmoid(vf x) {
    vf e = vf_exp_clamped(vf_clamp(x, -110.0F, 20.0F));
    return e / (1.0F + e);
}

/* Error 6. */
ALWAYS_INLINE vf vf_tanh(vf x) {
    vf e = vf_exp2m1_nonpositive(vf_max(vf_splat(-126.0F), vf_abs(x) * (-2 * LOG2_E)));
    return vf_flip_sign(vf_abs(e) / (e + 2.0F), x);
}

/* As 1 - 2^(|x| * polynomial). Error 5. */
ALWAYS_INLINE vf vf_erf(vf x) {
    vf a = vf_min(vf_splat(4.2F), vf_abs(x));
    vf p = VF_POLYNOMIAL(a, -1.62790704F, -0.918444693F, -0.148321569F, 0.0278522111F,
                         -0.000265117153F, -0.0018281606F, 0.00055735081F, -5.97533653e-05F);
    return vf_flip_sign(vf_abs(vf_exp2m1_nonpositive(a * p)), x);
}

/* log(1 + exp(x)). Error 8. */
ALWAYS_INLINE vf vf_softplus(vf x) {
    return vf_max(vf_zero(), x) + vf_log1p(vf_exp_nonpositive(-vf_abs(x)));
}

/* The next three multiply x by a gate. Their errors are relative to x, and like their formulas
 * they give NaN where an infinite x meets a gate of 0. */

/* x * sigmoid(alpha * x). Error 4. */
ALWAYS_INLINE vf vf_swish(vf x, float alpha) {
    return x / (1.0F + vf_exp2(x * (-alpha * LOG2_E)));
}

#if defined(SPRAT_AVX512)
/* The normal distribution's tail is a quartic around each multiple of 1 / 2.75, and 0 around the
 * last. A shuffle looks up each coefficient, which spares the multipliers. Error 4. */
ALWAYS_INLINE vf vf_gelu(vf x) {
    enum { SMALLER_MAGNITUDE_UNSIGNED = 0x0A };
    const float pieces_per_unit = 2.75F;
    static const float coefficients[5][LANES] = {
        {0.5F, 0.358064801F, 0.233529449F, 0.13765645F, 0.0728975683F, 0.0345181711F, 0.0145614762F,
         0.00545677822F, 0.00181240728F, 0.000532576232F, 0.000138257135F, 3.1671334e-05F,
         6.39594464e-06F, 1.13778992e-06F, 1.78178681e-07F, 0.0F},
        {-0.145069644F, -0.13578786F, -0.111358277F, -0.0800124481F, -0.0503691733F, -0.0277806595F,
         -0.0134241981F, -0.00568328425F, -0.0021080079F, -0.000685019419F, -0.000195023415F,
         -4.86428144e-05F, -1.06290117e-05F, -2.03471131e-06F, -3.41225388e-07F, 0.0F},
        {-5.36458765e-06F, 0.00897755753F, 0.0147248162F, 0.0158699937F, 0.0133206146F,
         0.00918364618F, 0.00532534719F, 0.00263036066F, 0.0011150511F, 0.000407661195F,
         0.00012896469F, 3.53863943e-05F, 8.43631915e-06F, 1.74982586e-06F, 3.16086982e-07F, 0.0F},
        {0.00322940573F, 0.00258317031F, 0.00115554186F, -0.000325313478F, -0.00122655858F,
         -0.00140421872F, -0.00111069495F, -0.000687869673F, -0.000349007256F, -0.00014829087F,
         -5.34273131e-05F, -1.64507383e-05F, -4.35185211e-06F, -9.9278634e-07F, -1.95852721e-07F,
         0.0F},
        {-7.68334939e-05F, -0.000281475077F, -0.000398286473F, -0.00031520988F, -0.000130202403F,
         2.97572806e-05F, 0.000102334554F, 0.000100470847F, 6.71609523e-05F, 3.48061076e-05F,
         1.46647517e-05F, 5.14177373e-06F, 1.52060863e-06F, 3.82575365e-07F, 8.23681532e-08F, 0.0F},
    };
    vf a = _mm512_range_ps(x, vf_splat((LANES - 1) / pieces_per_unit), SMALLER_MAGNITUDE_UNSIGNED);
    vf piece = vf_fma(a, vf_splat(pieces_per_unit), vf_splat(ROUNDING_BIAS));
    vf r = vf_fma(a, vf_splat(pieces_per_unit), ROUNDING_BIAS - piece);
    vf tail = _mm512_permutexvar_ps((__m512i)piece, vf_load(coefficients[4]));
#pragma GCC unroll 4
    for (int i = 3; i >= 0; i--) {
        tail = vf_fma(tail, r, _mm512_permutexvar_ps((__m512i)piece, vf_load(coefficients[i])));
    }
    __mmask16 positive = _mm512_cmp_ps_mask(x, vf_zero(), _CMP_GT_OQ);
    return x * _mm512_mask_sub_ps(tail, positive, vf_splat(1), tail);
}
#else
/* As max(x, 0) - |x| * the normal distribution's tail, whose logarithm is smooth. Error 4. */
ALWAYS_INLINE vf vf_gelu(vf x) {
    vf a = vf_abs(vf_min(x, vf_splat(16.0F)));
    vf log2_tail =
        VF_POLYNOMIAL(a, -1.0F, -1.151106F, -0.459198594F, -0.0525327772F, 0.00712578557F,
                      -0.000190956955F, -0.000161575575F, 3.37922793e-05F, -2.33915284e-06F);
    return vf_fma(-a, vf_exp2_nonpositive(log2_tail), vf_max(vf_zero(), x));
}
#endif

/* GELU's approximation by tanh, written with a sigmoid. Error 4. */
ALWAYS_INLINE vf vf_gelu_tanh(vf x) {
    const float scale = -1.59576912F; /* -2 * sqrt(2 / pi) */
    return x / (1.0F + vf_exp(x * VF_POLYNOMIAL(x * x, scale, scale * 0.044715F)));
}

/* ---- Trigonometry ---- */

/* One lane at a time, for what is rare. */
static inline vf vf_each(float (*function)(float), vf x) {
    for (int lane = 0; lane < LANES; lane++) {
        x[lane] = function(x[lane]);
    }
    return x;
}

#if defined(SPRAT_PORTABLE)
#define ANGLE_LIMIT 1.5F /* removing multiples of pi needs a fused vf_fma */
#else
#define ANGLE_LIMIT 3e5F
#endif

/* sin(x + phase * pi) for a phase of 0 or 1/2. `exact` takes the lanes past ANGLE_LIMIT. */
ALWAYS_INLINE vf vf_sine(vf x, float phase, float (*exact)(float)) {
    vf biased = vf_fma(x, vf_splat(0.318309886F), vf_splat(phase)) + ROUNDING_BIAS;
    vf n = (biased - ROUNDING_BIAS) - phase;
    vf r = vf_fma(n, vf_splat(-3.14159274F), x);
    r = vf_fma(n, vf_splat(3.43024902e-15F), vf_fma(n, vf_splat(8.74227766e-08F), r));
    vf square = r * r;
    vf p = VF_POLYNOMIAL(square, -0.166666582F, 0.00833302364F, -0.000198060996F, 2.59746571e-06F);
    vf result = vf_flip_sign(vf_fma(p * square, r, r), (vf)((vu)biased << 31));
    vi far = vf_abs(x) > ANGLE_LIMIT;
    return vi_any(far) ? vf_select(far, vf_each(exact, x), result) : result;
}

/* Error 4. */
ALWAYS_INLINE vf vf_sin(vf x) {
    return vf_sine(x, 0.0F, sinf);
}

/* Error 4. */
ALWAYS_INLINE vf vf_cos(vf x) {
    return vf_sine(x, 0.5F, cosf);
}

/* Past 1 it is pi / 2 - atan(1 / x). Error 4. */
ALWAYS_INLINE vf vf_atan(vf x) {
    vf a = vf_abs(x), r = vf_select(a > 1.0F, 1.0F / a, a), square = r * r;
    vf p = VF_POLYNOMIAL(square, -0.333331525F, 0.199937686F, -0.142110229F, 0.106658794F,
                         -0.0755194798F, 0.0432086922F, -0.0163659509F, 0.00292018848F);
    vf angle = vf_fma(p * square, r, r);
    return vf_flip_sign(vf_select(a > 1.0F, 1.57079637F - angle, angle), x);
}

/* The arcsine of |x| up to 1/2. Past that, of sqrt((1 - |x|) / 2), which is half the arccosine. */
ALWAYS_INLINE vf vf_reduced_asin(vf x) {
    vf a = vf_abs(x), square = vf_select(a > 0.5F, 0.5F - 0.5F * a, a * a);
    vf r = vf_select(a > 0.5F, vf_sqrt(square), a);
    return vf_fma(VF_POLYNOMIAL(square, 0.166667525F, 0.0749529763F, 0.0454703781F, 0.0241795021F,
                                0.0421663331F) *
                      square,
                  r, r);
}

/* Error 6. */
ALWAYS_INLINE vf vf_asin(vf x) {
    vf angle = vf_reduced_asin(x);
    return vf_flip_sign(vf_select(vf_abs(x) > 0.5F, 1.57079637F - 2 * angle, angle), x);
}

/* Error 4. */
ALWAYS_INLINE vf vf_acos(vf x) {
    vf angle = vf_flip_sign(vf_reduced_asin(x), x);
    vf outer = 2 * angle + vf_select(x < 0.0F, vf_splat(3.14159274F), vf_zero());
    return vf_select(vf_abs(x) > 0.5F, outer, 1.57079637F - angle);
}
