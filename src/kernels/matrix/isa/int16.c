/* The format "int16": products on 16-bit integers, at twice the rate of floats. Each row of A and
 * each column of the balanced B is scaled to the greatest length at which no sum can overflow,
 * which leaves about eleven bits where bf16 has eight. A row of A that is not finite gives NaN. */
#include "kernels/matrix/isa/f32.h"

#if defined(SPRAT_AVX512)
#include <float.h>

#include "kernels/matrix/isa/balance.h"

#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) F32_ROWS(vectors)
#include "kernels/matrix/isa/tall_tile.h"

enum { BLOCK_DEPTH = 8 * TILE_DEPTH }; /* sums of integers need no fresh start */

/* ---- The tile, which takes each word as two integers ---- */

/* In assembly, so that this file compiles for CPUs without VNNI, which never call it. */
ALWAYS_INLINE vf multiply_add_pairs(const char *pair, vf b, vf sum) {
    vi a = vi_splat_quad(pair);
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    (void)variant;
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a.starts, t->prefetch, sums, rows, vectors, FLOAT_INPUT, load_vector,
               multiply_add_pairs);
    store_sums(t, sums, rows, vectors, add_integers);
}

static void multiply(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, 0);
}

ALWAYS_INLINE vf true_sums(const void *scales, vf raw, int64_t row, int64_t column) {
    return scaled_sums(scales, vf_from_int((vi)raw), row, column);
}

ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors) {
    accumulate(t, t->a.starts + row, prefetch, sums, rows, vectors, FLOAT_INPUT, load_vector,
               multiply_add_pairs);
    sum_scales scales = sum_scales_at(t, row);
    UNROLL for (int v = 0; v < vectors; v++) {
        UNROLL for (int r = 0; r < rows; r++) {
            sums[r][v] = true_sums(&scales, sums[r][v], r, (int64_t)v * LANES);
        }
    }
}

static void finish(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums) {
    sum_scales scales = sum_scales_at(t, first);
    finish_with(e, sums, false, true_sums, &scales);
}

/* ---- Rounding ---- */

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
    int64_t pitch = panel_pitch(b, column);
    const float *from = (const float *)panel_data(b, column);
    vf factors[TILE_VECTORS];
    for (int64_t c = 0; c < pitch; c += LANES) {
        row_measure m = {0};
        for (int64_t k = 0; k < b->depth; k++) {
            measure(&m, vf_load(from + k * pitch + c));
        }
        vf step = step_for(m.energy, m.peak, b->depth);
        float *scales = tables_of(b).column_scales + column + c;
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

static void seal(gemm_b *b) {
    int64_t pairs = ceil_div(b->depth, 2);
    if (balance(b, true)) {
        for (int64_t column = 0; column < b->columns; column += b->panel) {
            round_panel(b, column, (float *)b->data + column * pairs);
        }
        b->steps = pairs;
        b->column_bytes = pairs * (int64_t)sizeof(float);
    }
}

/* Gives the row's scale. `to` needs room for the row as floats, and one vector more. */
static float round_row(const gemm_b *b, float *to, const row_list *from, int64_t r) {
    row_measure m = gather_row(b, to, BALANCED_DEPTH, from, r, b->depth / from->segments);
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

/* Each row is rounded in place, through the room of the rows after it. */
static void round_rows(const band *d, int64_t first, int count, const row_list *from) {
    const gemm_b *b = &d->g->b;
    for (int r = 0; r < count; r++) {
        float *row = (float *)(d->room + (first + r) * row_pitch_bytes(b->column_bytes));
        d->a.starts[first + r] = row;
        ((float *)d->row_terms)[first + r] = round_row(b, row, from, r);
    }
}

/* ---- The format ---- */

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel pairs = {.most_rows = F32_MOST_ROWS,
                                      .block_depth = BLOCK_DEPTH,
                                      .prepare_rows = round_rows,
                                      .multiply = multiply,
                                      .multiply_tall = multiply_tall,
                                      .tall_tails = TALL_TAILS,
                                      .finish = finish};
    (void)g, (void)column;
    return &pairs;
}

static bool suits(const gemm_request *r) {
    return r->accuracy == GEMM_ROUNDED && cpu()->vnni && may_balance(r);
}

/* It is filled as plain floats, which sealing rounds in place. */
const weight_format ISA_NAME(int16_format) = {
    .name = "int16",
    F32_PANELS,
    .suits = suits,
    .lay_out = make_room_for_tables,
    .fill = ISA_NAME(f32_fill),
    .seal = seal,
    .kernel = kernel,
};
#else
const weight_format ISA_NAME(int16_format) = {.name = "int16"};
#endif
