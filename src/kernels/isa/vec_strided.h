/* Loading elements that lie a few apart. */
#pragma once

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec.h"

enum { MOST_SHUFFLED_STRIDE = 4 };

/* from[i * stride] for the first n lanes, 1 <= n <= LANES. Nothing past the last of them is read.
 */
ALWAYS_INLINE vf vf_load_strided(const float *from, int64_t stride, int64_t n) {
    int64_t span = (n - 1) * stride + 1;
    if (stride == 1) {
        return vf_load_n(from, n);
    }
#if defined(SPRAT_AVX512)
    if (stride > 1 && stride <= MOST_SHUFFLED_STRIDE) {
        vi wanted = vi_lane_numbers() * (int32_t)stride;
        vf parts[MOST_SHUFFLED_STRIDE];
        UNROLL for (int64_t i = 0; i < MOST_SHUFFLED_STRIDE; i++) {
            parts[i] = i >= 2 && stride == 2 ? vf_zero()
                                             : vf_load_n(from + min_i64(i * LANES, span),
                                                         clamp_i64(span - i * LANES, 0, LANES));
        }
        vf front = _mm512_permutex2var_ps(parts[0], (__m512i)wanted, parts[1]);
        return stride == 2 ? front
                           : vf_select(wanted < 2 * LANES, front,
                                       _mm512_permutex2var_ps(parts[2], (__m512i)wanted, parts[3]));
    }
#elif defined(SPRAT_AVX2)
    if (stride == 2 && n == LANES) { /* the second load ends with the last element */
        return __builtin_shufflevector(vf_load(from), vf_load(from + span - LANES), 0, 2, 4, 6, 9,
                                       11, 13, 15);
    }
#else
    if (stride == 2 && n == LANES) {
        return __builtin_shufflevector(vf_load(from), vf_load(from + span - LANES), 0, 2, 5, 7);
    }
#endif
    vf column = vf_zero();
    if (n == LANES) {
        UNROLL_LANES for (int i = 0; i < LANES; i++) {
            column[i] = from[i * stride];
        }
        return column;
    }
    for (int i = 0; i < n; i++) {
        column[i] = from[i * stride];
    }
    return column;
}
