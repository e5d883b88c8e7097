/* The thin vector layer that kernels are written against.
 *
 * `vf` and `vi` are the compiler's vector types, so + - * / & | ^ << >>, comparisons and v[i] work
 * on them, with scalars too. A comparison gives a `vi` of 0 and -1, and a cast keeps the bits.
 * Nothing is contracted: write vf_fma where it is meant. Loads and stores need no alignment, and
 * the *_n forms touch only their first n lanes, 0 <= n <= LANES; a load gives zero in the rest.
 *
 * Each instruction set defines LANES, VECTOR_REGISTERS, ISA_NAME, THIS_ISA and:
 *   vf_fma(a, b, c)   a * b + c, fused on every set but the portable one
 *   vf_min, vf_max    the second operand if either is NaN: vf_max(zero, x) keeps a NaN in x
 *   vf_round          to the nearest integer, ties to even
 *   vf_floor, vf_sqrt, vf_load_n, vf_store_n
 *   vf_sum, vf_largest   across the lanes
 *   vi_max, vi_round  the latter from floats, like vf_round; a lane that does not fit is undefined
 *   vf_exchange(v, d) lane i takes lane i ^ d, for a constant power of two below LANES
 *   vi_any, vi_bits   whether any lane of a comparison holds; a bit for each lane that does
 *   vf_transpose      of LANES vectors, in place */
#pragma once

#include <string.h>

#include "base/common.h"

#if defined(SPRAT_AVX512)
#define LANES 16
#elif defined(SPRAT_AVX2)
#define LANES 8
#else
#define LANES 4
#endif

typedef float vf __attribute__((vector_size(LANES * 4)));
typedef int32_t vi __attribute__((vector_size(LANES * 4)));
typedef uint32_t vu __attribute__((vector_size(LANES * 4)));

ALWAYS_INLINE vf vf_splat(float x) {
    return x - (vf){0};
}

ALWAYS_INLINE vi vi_splat(int32_t x) {
    return x - (vi){0};
}

ALWAYS_INLINE vf vf_zero(void) {
    return (vf){0};
}

ALWAYS_INLINE vf vf_load(const void *from) {
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

ALWAYS_INLINE void vf_store(void *to, vf v) {
    memcpy(to, &v, sizeof v);
}

/* `a` where the comparison holds, else `b`. */
ALWAYS_INLINE vf vf_select(vi holds, vf a, vf b) {
    return (vf)((holds & (vi)a) | (~holds & (vi)b));
}

ALWAYS_INLINE vf vf_abs(vf v) {
    return (vf)((vi)v & INT32_MAX);
}

ALWAYS_INLINE vf vf_from_int(vi v) {
    return __builtin_convertvector(v, vf);
}

/* Truncates; the lanes must fit. */
ALWAYS_INLINE vi vi_from_float(vf v) {
    return __builtin_convertvector(v, vi);
}

#if defined(SPRAT_AVX512)
#include "kernels/isa/vec_avx512.h"
#elif defined(SPRAT_AVX2)
#include "kernels/isa/vec_avx2.h"
#elif defined(SPRAT_NEON)
#include "kernels/isa/vec_neon.h"
#else
#include "kernels/isa/vec_portable.h"
#endif

ALWAYS_INLINE vi vi_lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi)vf_load(numbers);
}

/* The sum of the lanes. It wraps. */
ALWAYS_INLINE uint32_t vu_sum(vu v) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        v += (vu)vf_exchange((vf)v, distance);
    }
    return v[0];
}

/* The larger magnitude, compared as bits: so a NaN beats infinity, and is never lost. */
ALWAYS_INLINE vf vf_raise_peak(vf peak, vf x) {
    return (vf)vi_max((vi)peak, (vi)vf_abs(x));
}

/* The largest such peak, in every lane. */
ALWAYS_INLINE vf vf_spread_peak(vf peak) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        peak = (vf)vi_max((vi)peak, (vi)vf_exchange(peak, distance));
    }
    return peak;
}
