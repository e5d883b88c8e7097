/* The AVX-512 part of vec.h. */
#pragma once

#include <immintrin.h>

#define VECTOR_REGISTERS 32
#define ISA_NAME(name) name##_avx512
#define THIS_ISA ISA_AVX512

ALWAYS_INLINE __mmask16 first_lanes(int64_t n) {
    return (__mmask16)((1U << n) - 1);
}

ALWAYS_INLINE vf vf_load_n(const void *from, int64_t n) {
    return _mm512_maskz_loadu_ps(first_lanes(n), from);
}

ALWAYS_INLINE void vf_store_n(void *to, vf v, int64_t n) {
    _mm512_mask_storeu_ps(to, first_lanes(n), v);
}

ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

ALWAYS_INLINE vf vf_round(vf v) {
    return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

ALWAYS_INLINE vf vf_floor(vf v) {
    return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

ALWAYS_INLINE vf vf_sqrt(vf v) {
    return _mm512_sqrt_ps(v);
}

ALWAYS_INLINE float vf_sum(vf v) {
    return _mm512_reduce_add_ps(v);
}

ALWAYS_INLINE float vf_largest(vf v) {
    return _mm512_reduce_max_ps(v);
}

ALWAYS_INLINE uint32_t vi_bits(vi holds) {
    return _mm512_movepi32_mask((__m512i)holds);
}

ALWAYS_INLINE bool vi_any(vi holds) {
    return _mm512_movepi32_mask((__m512i)holds) != 0;
}

ALWAYS_INLINE void vf_transpose(vf rows[LANES]) {
    vf t[LANES];
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 4) {
        vf low01 = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        vf high01 = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
        vf low23 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vf high23 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xEE);
        t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xEE);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        vf even_top = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
        vf odd_top = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xDD);
        vf even_bottom = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        vf odd_bottom = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xDD);
        rows[i] = _mm512_shuffle_f32x4(even_top, even_bottom, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(odd_top, odd_bottom, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(even_top, even_bottom, 0xDD);
        rows[i + 12] = _mm512_shuffle_f32x4(odd_top, odd_bottom, 0xDD);
    }
}

ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

ALWAYS_INLINE vi vi_round(vf v) {
    return (vi)_mm512_cvtps_epi32(v);
}

ALWAYS_INLINE vf vf_exchange(vf v, int distance) {
    return distance == 1   ? _mm512_permute_ps(v, 0xB1)
           : distance == 2 ? _mm512_permute_ps(v, 0x4E)
           : distance == 4 ? _mm512_shuffle_f32x4(v, v, 0xB1)
                           : _mm512_shuffle_f32x4(v, v, 0x4E);
}
