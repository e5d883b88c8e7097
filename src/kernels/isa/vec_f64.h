/* Vectors of doubles, as vec.h has those of floats. A comparison gives a `vl`. */
#pragma once

#include <math.h>

#include "kernels/isa/vec.h"

enum { DOUBLES = LANES / 2 };
typedef double vd __attribute__((vector_size(sizeof(vf))));
typedef int64_t vl __attribute__((vector_size(sizeof(vf))));
typedef uint64_t vul __attribute__((vector_size(sizeof(vf))));
/* As many integers as a `vd` has lanes. */
typedef int32_t vi_half __attribute__((vector_size(sizeof(vf) / 2)));

/* Adding this rounds a number of up to 2^51 to an integer, which the sum's low bits then hold. */
#define WIDE_ROUNDING_BIAS 0x1.8p52

ALWAYS_INLINE vd vd_splat(double x) {
    return x - (vd){0};
}

ALWAYS_INLINE vd vd_load(const void *from) {
    return (vd)vf_load(from);
}

ALWAYS_INLINE vd vd_load_n(const void *from, int64_t n) {
    return (vd)vf_load_n(from, 2 * n);
}

ALWAYS_INLINE void vd_store(void *to, vd v) {
    vf_store(to, (vf)v);
}

ALWAYS_INLINE void vd_store_n(void *to, vd v, int64_t n) {
    vf_store_n(to, (vf)v, 2 * n);
}

ALWAYS_INLINE vd vd_select(vl holds, vd a, vd b) {
    return (vd)((holds & (vl)a) | (~holds & (vl)b));
}

ALWAYS_INLINE bool vl_any(vl holds) {
    return vi_any((vi)holds);
}

ALWAYS_INLINE vd vd_abs(vd v) {
    return (vd)((vl)v & INT64_MAX);
}

/* Negates the lanes of x where the sign bit of `sign` is set. */
ALWAYS_INLINE vd vd_flip_sign(vd x, vd sign) {
    return (vd)((vl)x ^ ((vl)sign & INT64_MIN));
}

ALWAYS_INLINE vl vd_is_nan(vd v) {
    return v != v; // NOLINT(misc-redundant-expression)
}

/* The smaller or the larger, and the second operand if either is NaN. */
ALWAYS_INLINE vd vd_extreme(bool largest, vd a, vd b) {
#if defined(SPRAT_AVX512)
    return largest ? _mm512_max_pd(a, b) : _mm512_min_pd(a, b);
#elif defined(SPRAT_AVX2)
    return largest ? _mm256_max_pd(a, b) : _mm256_min_pd(a, b);
#else
    return vd_select(largest ? a > b : a < b, a, b);
#endif
}

ALWAYS_INLINE vd vd_min(vd a, vd b) {
    return vd_extreme(false, a, b);
}

ALWAYS_INLINE vd vd_max(vd a, vd b) {
    return vd_extreme(true, a, b);
}

/* The sum of the lanes, or the largest, in every lane. */
ALWAYS_INLINE vd vd_spread(vd v, bool largest) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 1; distance /= 2) {
        vd other = (vd)vf_exchange((vf)v, distance);
        v = largest ? vd_max(v, other) : v + other;
    }
    return v;
}

ALWAYS_INLINE void vd_transpose(vd rows[DOUBLES]) {
#if defined(SPRAT_AVX512)
    vd t[DOUBLES];
#pragma GCC unroll 4
    for (int i = 0; i < DOUBLES; i += 2) {
        t[i] = _mm512_unpacklo_pd(rows[i], rows[i + 1]);
        t[i + 1] = _mm512_unpackhi_pd(rows[i], rows[i + 1]);
    }
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++) {
        vd even_top = _mm512_shuffle_f64x2(t[i], t[i + 2], 0x88);
        vd odd_top = _mm512_shuffle_f64x2(t[i], t[i + 2], 0xDD);
        vd even_bottom = _mm512_shuffle_f64x2(t[i + 4], t[i + 6], 0x88);
        vd odd_bottom = _mm512_shuffle_f64x2(t[i + 4], t[i + 6], 0xDD);
        rows[i] = _mm512_shuffle_f64x2(even_top, even_bottom, 0x88);
        rows[i + 2] = _mm512_shuffle_f64x2(odd_top, odd_bottom, 0x88);
        rows[i + 4] = _mm512_shuffle_f64x2(even_top, even_bottom, 0xDD);
        rows[i + 6] = _mm512_shuffle_f64x2(odd_top, odd_bottom, 0xDD);
    }
#elif defined(SPRAT_AVX2)
    vd low01 = _mm256_unpacklo_pd(rows[0], rows[1]), high01 = _mm256_unpackhi_pd(rows[0], rows[1]);
    vd low23 = _mm256_unpacklo_pd(rows[2], rows[3]), high23 = _mm256_unpackhi_pd(rows[2], rows[3]);
    rows[0] = _mm256_permute2f128_pd(low01, low23, 0x20);
    rows[1] = _mm256_permute2f128_pd(high01, high23, 0x20);
    rows[2] = _mm256_permute2f128_pd(low01, low23, 0x31);
    rows[3] = _mm256_permute2f128_pd(high01, high23, 0x31);
#else
    vd first = rows[0];
    rows[0] = __builtin_shufflevector(first, rows[1], 0, 2);
    rows[1] = __builtin_shufflevector(first, rows[1], 1, 3);
#endif
}

/* Keeps a NaN in x. If the bounds cross, `high` wins. */
ALWAYS_INLINE vd vd_clamp(vd x, double low, double high) {
    return vd_min(vd_splat(high), vd_max(vd_splat(low), x));
}

/* One lane at a time, for what is rare. */
static inline vd vd_each(double (*function)(double), vd x) {
    for (int lane = 0; lane < DOUBLES; lane++) {
        x[lane] = function(x[lane]);
    }
    return x;
}

ALWAYS_INLINE vd vd_fma(vd a, vd b, vd c) {
#if defined(SPRAT_AVX512)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(SPRAT_AVX2)
    return _mm256_fmadd_pd(a, b, c);
#elif defined(SPRAT_NEON)
    return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

ALWAYS_INLINE vd vd_sqrt(vd v) {
#if defined(SPRAT_AVX512)
    return _mm512_sqrt_pd(v);
#elif defined(SPRAT_AVX2)
    return _mm256_sqrt_pd(v);
#elif defined(SPRAT_NEON)
    return vsqrtq_f64(v);
#else
    return (vd){sqrt(v[0]), sqrt(v[1])};
#endif
}

ALWAYS_INLINE vd vd_floor(vd v) {
#if defined(SPRAT_AVX512)
    return _mm512_roundscale_pd(v, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
#elif defined(SPRAT_AVX2)
    return _mm256_floor_pd(v);
#elif defined(SPRAT_NEON)
    return vrndmq_f64(v);
#else
    return (vd){floor(v[0]), floor(v[1])};
#endif
}

/* To the nearest integer, ties to even. */
ALWAYS_INLINE vd vd_round(vd v) {
    vd a = vd_abs(v);
    return vd_flip_sign(vd_select(a < 0x1p52, (a + 0x1p52) - 0x1p52, a), v);
}

/* These two are for whole numbers of up to 2^51. */
ALWAYS_INLINE vd vd_from_small(vl v) {
    return (vd)((vul)v + (vul)vd_splat(WIDE_ROUNDING_BIAS)) - WIDE_ROUNDING_BIAS;
}

ALWAYS_INLINE vl vl_from_small(vd v) {
    return (vl)((vul)(v + WIDE_ROUNDING_BIAS) - (vul)vd_splat(WIDE_ROUNDING_BIAS));
}

/* The low words of the lanes of `front`, and then those of `back`. */
ALWAYS_INLINE vi vi_from_low_words(vl front, vl back) {
#if defined(SPRAT_AVX512)
    return (vi)_mm512_permutex2var_ps((vf)front, (__m512i)(vi_lane_numbers() * 2), (vf)back);
#elif defined(SPRAT_AVX2)
    return __builtin_shufflevector((vi)front, (vi)back, 0, 2, 4, 6, 8, 10, 12, 14);
#else
    return __builtin_shufflevector((vi)front, (vi)back, 0, 2, 4, 6);
#endif
}

/* The first or the second half of the lanes, as doubles. */
ALWAYS_INLINE vd vd_from_floats(vf v, int half) {
#if defined(SPRAT_AVX512)
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(v, 1) : _mm512_castps512_ps256(v));
#elif defined(SPRAT_AVX2)
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v));
#else
    return (vd){v[2 * half], v[2 * half + 1]};
#endif
}

ALWAYS_INLINE vf vf_from_doubles(vd front, vd back) {
#if defined(SPRAT_AVX512)
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(front)), _mm512_cvtpd_ps(back),
                              1);
#elif defined(SPRAT_AVX2)
    return _mm256_set_m128(_mm256_cvtpd_ps(back), _mm256_cvtpd_ps(front));
#else
    return (vf){(float)front[0], (float)front[1], (float)back[0], (float)back[1]};
#endif
}

/* ---- Elementary functions, from math_f64.c. Each errs by at most 4 parts in 2^53. ---- */

vd ISA_NAME(vd_exp)(vd x);
vd ISA_NAME(vd_expm1)(vd x);
vd ISA_NAME(vd_log)(vd x);
vd ISA_NAME(vd_log1p)(vd x);
vd ISA_NAME(vd_sin)(vd x);
vd ISA_NAME(vd_cos)(vd x);
