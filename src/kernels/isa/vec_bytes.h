/* Bytes in vectors: loading, storing, and exact dot products of four at a time. */
#pragma once

#include "base/cpu.h"
#include "kernels/isa/vec.h"

ALWAYS_INLINE vi vi_load(const void *from) {
    return (vi)vf_load(from);
}

/* The four bytes at `from`, in every lane. */
ALWAYS_INLINE vi vi_splat_quad(const void *from) {
    int32_t quad;
    memcpy(&quad, from, sizeof quad);
    return vi_splat(quad);
}

/* Adding this to a float of up to 2^22 rounds it, and leaves the integer in the low bits. */
#define LOW_BITS_BIAS 0x1.8p23F

/* ---- One unsigned byte for each of the first n lanes; a store takes a lane's lowest ---- */

#if defined(SPRAT_AVX512)

ALWAYS_INLINE vi vi_load_bytes(const void *from, int64_t n) {
    return (vi)_mm512_cvtepu8_epi32(n == LANES ? _mm_loadu_si128(from)
                                               : _mm_maskz_loadu_epi8(first_lanes(n), from));
}

ALWAYS_INLINE void vi_store_bytes(void *to, vi v, int64_t n) {
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
    if (n == LANES) {
        _mm_storeu_si128(to, bytes);
    } else {
        _mm_mask_storeu_epi8(to, first_lanes(n), bytes);
    }
}

#else

typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));

ALWAYS_INLINE vi vi_load_bytes(const void *from, int64_t n) {
    lane_bytes bytes = {0};
    if (n == LANES) {
        memcpy(&bytes, from, LANES);
    } else {
        memcpy(&bytes, from, (size_t)n);
    }
#if defined(SPRAT_AVX2)
    return (vi)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
#else
    return __builtin_convertvector(bytes, vi);
#endif
}

ALWAYS_INLINE void vi_store_bytes(void *to, vi v, int64_t n) {
#if defined(SPRAT_AVX2)
    __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    lane_bytes bytes = (lane_bytes)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
#else
    lane_bytes bytes = __builtin_convertvector(v, lane_bytes);
#endif
    if (n == LANES) {
        memcpy(to, &bytes, LANES);
    } else {
        memcpy(to, &bytes, (size_t)n);
    }
}

#endif

/* ---- Products ---- */

typedef int16_t vs __attribute__((vector_size(LANES * 4)));
typedef uint16_t vus __attribute__((vector_size(LANES * 4)));

/* The sum of the products of each lane's two signed halves. */
ALWAYS_INLINE vi vi_dot2(vs a, vs b) {
#if defined(SPRAT_AVX512)
    return (vi)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(SPRAT_AVX2)
    return (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(SPRAT_NEON)
    return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
    vi low = ((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16);
    return low + ((vi)a >> 16) * ((vi)b >> 16);
#endif
}

/* Only x86 multiplies 16-bit integers faster than floats. */
#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
#define HAS_FAST_DOT2 1

/* sum + vi_dot2(a, b), on the bits of floats, since casts in a tile's loop cost registers. `native`
 * needs cpu()->vnni, and is in assembly so that this compiles for CPUs without it. */
ALWAYS_INLINE vf vf_dot2(bool native, vf sum, vf a, vf b) {
    if (!native) {
        __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(vi_dot2((vs)a, (vs)b)));
        return sum;
    }
#if defined(SPRAT_AVX512)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
}

/* The lanes of `a` and then of `b`, as halves. They must fit. */
ALWAYS_INLINE vf vi_pack_halves(vi a, vi b) {
#if defined(SPRAT_AVX512)
    return (vf)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                        _mm512_packs_epi32((__m512i)a, (__m512i)b));
#else
    return (vf)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xD8);
#endif
}
#else
#define HAS_FAST_DOT2 0
#endif

/* Each lane gets `low` and `high` as its two halves, rounded. They must fit. */
ALWAYS_INLINE vf vf_join_halves(vf low, vf high, vf low_factor, vf high_factor) {
    vf bias = vf_splat(LOW_BITS_BIAS);
    return (vf)(((vu)vf_fma(low, low_factor, bias) & 0xFFFFU) | (vu)vf_fma(high, high_factor, bias)
                                                                    << 16);
}

/* The lanes of four vectors, one after another, as signed bytes. They must fit. */
ALWAYS_INLINE vf vi_pack_bytes(const vi v[4]) {
#if defined(SPRAT_AVX512)
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]),
                                       _mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]));
    return (vf)_mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes);
#elif defined(SPRAT_AVX2)
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                       _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
    return (vf)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#elif defined(SPRAT_NEON)
    return (vf)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)v[0], (int16x8_t)v[1]),
                         (int8x16_t)vuzp1q_s16((int16x8_t)v[2], (int16x8_t)v[3]));
#else
    uint8_t bytes[sizeof(vf)];
    for (int i = 0; i < 4; i++) {
        vi_store_bytes(bytes + (ptrdiff_t)i * LANES, v[i], LANES);
    }
    return vf_load(bytes);
#endif
}

/* NEON multiplies bytes of one signedness, so there the unsigned operand is lowered by this. */
#if defined(SPRAT_NEON)
#define DOT4_BIAS 128
#else
#define DOT4_BIAS 0
#endif

/* The portable set has no instruction to choose. */
#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2) || defined(SPRAT_NEON)
#define HAS_NATIVE_DOT4 true
#else
#define HAS_NATIVE_DOT4 false
#endif

/* Whether this set's instruction for it may be used here. */
static inline bool has_native_dot4(void) {
    return HAS_NATIVE_DOT4 && cpu()->isa == THIS_ISA && cpu()->vnni;
}

/* In assembly, so that one function can be inlined with and without the extension. */
ALWAYS_INLINE vi vi_dot4_native(vi sum, vi u, vi s) {
#if defined(SPRAT_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(u), "v"(s));
#elif defined(SPRAT_AVX2)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(u), "x"(s));
#elif defined(SPRAT_NEON) && defined(__ARM_FEATURE_DOTPROD)
    sum = vdotq_s32(sum, (int8x16_t)u ^ INT8_MIN, (int8x16_t)s);
#elif defined(SPRAT_NEON)
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sum)
            : "w"((int8x16_t)u ^ INT8_MIN), "w"(s));
#else
    (void)u, (void)s;
#endif
    return sum;
}

/* sum + the four products of each lane's bytes, unsigned (less DOT4_BIAS) by signed. It wraps and
 * never saturates. `native` needs cpu()->vnni. */
ALWAYS_INLINE vi vi_dot4(bool native, vi sum, vi u, vi s) {
    if (HAS_NATIVE_DOT4 && native) {
        return vi_dot4_native(sum, u, s);
    }
#if defined(SPRAT_NEON)
    int8x16_t a = (int8x16_t)u ^ INT8_MIN, b = (int8x16_t)s;
    vi four = vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                         vpaddlq_s16(vmull_high_s8(a, b)));
#else
    vi four = vi_dot2((vs)((vus)u & 0xFF), (vs)((vus)s << 8) >> 8) +
              vi_dot2((vs)((vus)u >> 8), (vs)s >> 8);
#endif
    return (vi)((vu)sum + (vu)four);
}

#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
#define HAS_SMALL_DOT4 true
#else
#define HAS_SMALL_DOT4 false
#endif

/* The same where each pair of products fits in 16 bits, as with unsigned bytes up to 128. With
 * HAS_SMALL_DOT4, it is faster. */
ALWAYS_INLINE vi vi_dot4_small(bool native, vi sum, vi u, vi s) {
#if defined(SPRAT_AVX512)
    if (!native) {
        vs pairs = (vs)_mm512_maddubs_epi16((__m512i)u, (__m512i)s);
        return (vi)((vu)sum + (vu)vi_dot2(pairs, (vs){0} + 1));
    }
#elif defined(SPRAT_AVX2)
    if (!native) {
        vs pairs = (vs)_mm256_maddubs_epi16((__m256i)u, (__m256i)s);
        return (vi)((vu)sum + (vu)vi_dot2(pairs, (vs){0} + 1));
    }
#endif
    return vi_dot4(native, sum, u, s);
}

/* ---- Quantisation; see byte_code in kernels/quantize.h ---- */

/* The code of a number that is already divided by the scale. NaN gives the lowest. */
ALWAYS_INLINE vi vi_encode(vf steps, int zero, int highest, int flip) {
    vf bounded = vf_min(vf_max(steps, vf_splat((float)-zero)), vf_splat((float)(highest - zero)));
    return ((vi)(bounded + LOW_BITS_BIAS) + zero) ^ flip;
}
