/* The AVX2 part of vec.h. */
#pragma once

#include <immintrin.h>

#define VECTOR_REGISTERS 16
#define ISA_NAME(name) name##_avx2
#define THIS_ISA ISA_AVX2

ALWAYS_INLINE __m256i first_lanes(int64_t n) {
    return (__m256i)((vi){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)n);
}

ALWAYS_INLINE vf vf_load_n(const void *from, int64_t n) {
    bool whole = __builtin_constant_p(n) && n == LANES; /* the compiler would keep the mask */
    return whole ? vf_load(from) : (vf)_mm256_maskload_ps(from, first_lanes(n));
}

ALWAYS_INLINE void vf_store_n(void *to, vf v, int64_t n) {
    /* Masked stores are very slow on Zen. */
    if (n == LANES) {
        vf_store(to, v);
    } else {
        _mm256_maskstore_ps(to, first_lanes(n), v);
    }
}

ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

ALWAYS_INLINE vf vf_round(vf v) {
    return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

ALWAYS_INLINE vf vf_floor(vf v) {
    return _mm256_floor_ps(v);
}

ALWAYS_INLINE vf vf_sqrt(vf v) {
    return _mm256_sqrt_ps(v);
}

ALWAYS_INLINE float vf_sum(vf v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

ALWAYS_INLINE float vf_largest(vf v) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

ALWAYS_INLINE uint32_t vi_bits(vi holds) {
    return (uint32_t)_mm256_movemask_ps((vf)holds);
}

ALWAYS_INLINE bool vi_any(vi holds) {
    return _mm256_movemask_ps((vf)holds) != 0;
}

ALWAYS_INLINE void vf_transpose(vf rows[LANES]) {
    vf t[LANES];
#pragma GCC unroll 2
    for (int i = 0; i < LANES; i += 4) {
        vf low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        vf high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        vf low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vf high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xEE);
        t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xEE);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

ALWAYS_INLINE vi vi_round(vf v) {
    return (vi)_mm256_cvtps_epi32(v);
}

ALWAYS_INLINE vf vf_exchange(vf v, int distance) {
    return distance == 1   ? _mm256_permute_ps(v, 0xB1)
           : distance == 2 ? _mm256_permute_ps(v, 0x4E)
                           : _mm256_permute2f128_ps(v, v, 1);
}
