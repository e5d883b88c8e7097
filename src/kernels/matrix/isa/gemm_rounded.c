/* Products on 16-bit integers, at twice the rate of floats. Each row of A and each column of the
 * balanced B is scaled to the greatest length at which no sum can overflow, which leaves about
 * eleven bits where bf16 has eight. */
#include "kernels/matrix/gemm_paired.h"

#if defined(SPRAT_AVX512)
#include <float.h>
#include <math.h>

#include "kernels/matrix/isa/gemm_gather.h"
#include "kernels/matrix/isa/gemm_tall.h"

/* In assembly, so that this file compiles for CPUs without VNNI, which never call it. */
ALWAYS_INLINE vf add_pairs(const float *pair, vf b, vf sum) {
    int32_t word;
    memcpy(&word, pair, sizeof word);
    vi a = vi_splat(word);
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors) {
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a, t->prefetch, sums, rows, vectors, add_pairs);
    store_sums(t, sums, rows, vectors, true);
}

ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors) {
    accumulate(t, t->a + row * t->a_pitch, prefetch, sums, rows, vectors, add_pairs);
    UNROLL for (int v = 0; v < vectors; v++) {
        vf scales = vf_load(t->column_scales + (ptrdiff_t)v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            sums[r][v] = vf_from_int((vi)sums[r][v]) * scales * t->row_scales[row + r];
        }
    }
}

/* What one step of the integers is worth, for vectors with that energy and largest element. */
ALWAYS_INLINE vf step_for(vf energy, vf peak, int64_t depth) {
    /* Two lengths multiply to under 2^31, with room for what rounding adds. */
    float root = sqrtf((float)depth), longest = 46000 - root;
    vi lost = (energy > FLT_MAX) | (energy < 1e-30F);
    vf length = vf_select(lost, peak * (root / longest), vf_sqrt(energy) / longest);
    return vf_max(vf_splat(1e-37F), vf_max(peak / 32700, length));
}

ALWAYS_INLINE __m512i rounded(vf x) {
    return _mm512_cvt_roundps_epi32(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

/* Each pair of rows becomes one, no later in memory than they were. */
static void round_panel(const gemm_b *b, int64_t column, float *to) {
    int64_t pitch = round_up(panel_columns(b, column), LANES);
    const float *from = panel_data(b, column);
    vf factors[TILE_VECTORS];
    for (int64_t c = 0; c < pitch; c += LANES) {
        row_measure m = {0};
        for (int64_t k = 0; k < b->depth; k++) {
            measure(&m, vf_load(from + k * pitch + c));
        }
        vf step = step_for(m.energy, m.peak, b->depth);
        float *scales = b->balance->column_scales + column + c;
        vf_store(scales, vf_load(scales) * step);
        factors[c / LANES] = 1 / step;
    }
    for (int64_t k = 0; k < b->depth; k += 2, from += 2 * pitch, to += pitch) {
        for (int64_t c = 0; c < pitch; c += LANES) {
            vf even = vf_load(from + c),
               odd = k + 1 < b->depth ? vf_load(from + pitch + c) : vf_zero();
            vu low = (vu)rounded(even * factors[c / LANES]),
               high = (vu)rounded(odd * factors[c / LANES]);
            vf_store(to + c, (vf)((low & 0xFFFFU) | high << 16));
        }
    }
}

static void round_b(gemm_b *b) {
    int64_t pairs = ceil_div(b->depth, 2);
    for (int64_t column = 0; column < b->columns; column += b->panel) {
        round_panel(b, column, b->data + column * pairs);
    }
    b->packed_depth = pairs;
}

static float round_row(const gemm_b *b, float *to, const float *const *from, int64_t segments) {
    row_measure m = gather_row(b, to, BALANCED_DEPTH, from, b->depth / segments);
    vf step = step_for(vf_splat(vf_sum(m.energy)), vf_splat(vf_largest(m.peak)), b->depth);
    vf factor = 1 / step;
    const __m512i in_order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    for (int64_t k = 0; k < b->depth; k += (int64_t)2 * LANES) {
        int64_t left = b->depth - k;
        bool whole = left >= (int64_t)2 * LANES;
        vf low = whole ? vf_load(to + k) : vf_load_n(to + k, min_i64(left, LANES));
        vf high =
            whole ? vf_load(to + k + LANES) : vf_load_n(to + k + LANES, max_i64(left - LANES, 0));
        __m512i words = _mm512_packs_epi32(rounded(low * factor), rounded(high * factor));
        vf_store(to + k / 2, (vf)_mm512_permutexvar_epi64(in_order, words));
    }
    return isfinite(step[0]) ? step[0] : NAN;
}

static void widen(const gemm_b *b, const raw_sums *sums, const float *row_scales, int count) {
    int64_t pitch = (panel_columns(b, sums->column) + LANES - 1) & -LANES,
            to_pitch = sums->to_pitch;
    for (int64_t c = 0; c < pitch; c += LANES) {
        vf scales = vf_load(b->balance->column_scales + sums->column + c);
        const float *from = sums->from + c;
        float *to = sums->to + c;
        for (int r = 0; r < count; r++, from += pitch, to += to_pitch) {
            vf_store(to, vf_from_int((vi)vf_load(from)) * scales * row_scales[r]);
        }
    }
}

const rounded_kernels rounded_kernels_avx512 = {multiply, multiply_tall, round_b, round_row, widen};
#endif
