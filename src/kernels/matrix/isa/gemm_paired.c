#include "kernels/matrix/gemm_paired.h"

#if defined(SPRAT_AVX512)
#include <math.h>

#include "kernels/matrix/isa/gemm_gather.h"
#include "kernels/matrix/isa/gemm_sums.h"

/* ---- The tile ----
 *
 * All four floating-point pipes are busy only if the instructions come in this order, and with this
 * broadcast: the compiler's own choices cost up to a third of the speed. */

#define MOST_ROWS(vectors) ((vectors) == 3 ? 5 : TILE_ROWS)

ALWAYS_INLINE vf broadcast(const float *from) {
    vf v;
    __asm__ volatile("vpbroadcastd %1, %0" : "=v"(v) : "m"(*from));
    return v;
}

ALWAYS_INLINE vf load(const float *from) {
    vf v;
    __asm__ volatile("vmovups %1, %0" : "=v"(v) : "m"(*(const __m512_u *)from));
    return v;
}

ALWAYS_INLINE vf add(vf a, vf b) {
    vf v;
    __asm__ volatile("vaddps %2, %1, %0" : "=v"(v) : "v"(a), "v"(b));
    return v;
}

ALWAYS_INLINE vf multiply_add(vf a, vf b, vf sum) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

ALWAYS_INLINE void add_triple(vf sums[][TILE_VECTORS], const float *a, const float *b, int rows,
                              int vectors) {
    vf weights[3][TILE_VECTORS];
    UNROLL for (int j = 0; j < 3; j++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            weights[j][v] = load(b + (ptrdiff_t)(j * vectors + v) * LANES);
        }
    }
    UNROLL for (int r = 0; r < rows; r++, a += BALANCED_PITCH) {
        vf a0 = broadcast(a), a1 = broadcast(a + 1), a2 = broadcast(a + 2);
        UNROLL for (int v = 0; v < vectors; v++) {
            vf left = add(a0, weights[1][v]), right = add(a1, weights[0][v]);
            sums[r][v] = multiply_add(left, right, multiply_add(a2, weights[2][v], sums[r][v]));
        }
    }
}

ALWAYS_INLINE void fetch(uintptr_t address, bool once) {
    if (once) {
        prefetch_once(address);
    } else {
        prefetch_to_l2(address);
    }
}

/* Weights that pass once meet few tiles, so each triple has several lines to fetch. A loop over
 * those would show. */
ALWAYS_INLINE void add_triples(const tile *t, vf sums[][TILE_VECTORS], int rows, int vectors,
                               bool once) {
    const float *a = t->a[0] + t->a_offset, *b = t->b, *end = a + t->depth / 3 * 3;
    uintptr_t prefetch = t->prefetch, step = 3 * t->prefetch_step;
    const uintptr_t covered = once ? 3 * CACHE_LINE : CACHE_LINE;
    for (; a < end; a += 3, b += (ptrdiff_t)3 * vectors * LANES, prefetch += step) {
        UNROLL for (uintptr_t at = 0; at < covered; at += CACHE_LINE) {
            fetch(prefetch + at, once);
        }
        if (__builtin_expect(step > covered, 0)) {
            for (uintptr_t at = covered; at < step; at += CACHE_LINE) {
                fetch(prefetch + at, once);
            }
        }
        add_triple(sums, a, b, rows, vectors);
    }
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors) {
    if (rows > MOST_ROWS(vectors)) {
        return;
    }
    vf sums[TILE_ROWS][TILE_VECTORS];
    clear_sums(sums, rows, vectors);
    if (vectors == TILE_VECTORS && t->weights_pass_once && 3 * t->prefetch_step > CACHE_LINE) {
        add_triples(t, sums, rows, vectors, true);
    } else {
        add_triples(t, sums, rows, vectors, false);
    }
    int64_t done = t->depth / 3 * 3;
    const float *a = t->a[0] + t->a_offset + done, *b = t->b + done * vectors * LANES;
    const float *end = a + t->depth % 3;
    for (; a < end; a++, b += (ptrdiff_t)vectors * LANES) {
        UNROLL for (int r = 0; r < rows; r++) {
            vf x = vf_splat(a[(ptrdiff_t)r * BALANCED_PITCH]);
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = vf_fma(x, vf_load(b + (ptrdiff_t)v * LANES), sums[r][v]);
            }
        }
    }
    store_sums(t, sums, rows, vectors, false);
}

/* ---- Scaling ---- */

#define LEAST_SCALE 0x1p-30F
#define LEAST_COLUMN_SCALE 0x1p-55F
#define LARGEST_SCALE 0x1p30F
/* A balanced value this small is lost in the rounding of its neighbours. */
#define QUIET (1.0F / 64)

/* The nearest power of two. Zero stays zero, and what is not finite becomes infinite. */
ALWAYS_INLINE vf power_near(vf x) {
    return (vf)(((vu)vf_min(x, vf_splat(INFINITY)) + 0x4AFB0DU) & 0x7F800000U);
}

ALWAYS_INLINE vf scale_for(vf energy, int64_t count) {
    return power_near(vf_sqrt(energy / (float)count));
}

ALWAYS_INLINE vf inverse_or_zero(vf scale) {
    return vf_select(scale == 0, scale, 1.0F / scale);
}

/* A running correction past this would swamp the sum that it is part of. */
static float drift_limit(int64_t depth) {
    return sqrtf(32.0F * (float)depth);
}

/* One vector of a panel's columns. */
typedef struct strip {
    float *data;
    int64_t pitch;
} strip;

static strip strip_at(const gemm_b *b, int64_t column) {
    int64_t first = column - column % b->panel;
    return (strip){panel_data(b, first) + (column - first),
                   round_up(panel_columns(b, first), LANES)};
}

/* The scales of a panel's columns, with each row times its factor if there are any. */
static bool measure_panel(const gemm_b *b, int64_t first, const float *factors, float *scales) {
    int64_t pitch = round_up(panel_columns(b, first), LANES);
    const float *row = panel_data(b, first);
    row_measure m[TILE_VECTORS] = {0};
    for (int64_t k = 0; k < b->depth; k++, row += pitch) {
        UNROLL for (int64_t v = 0; v < TILE_VECTORS; v++) {
            vf x = vf_load(row + min_i64(v * LANES, pitch - LANES));
            measure(&m[v], factors ? x * factors[k] : x);
        }
    }
    bool fit = true;
    UNROLL for (int64_t v = 0; v < TILE_VECTORS; v++) {
        /* Trained networks have columns that are all but dead, whose squares may vanish. */
        vf scale = vf_max(vf_splat(LEAST_COLUMN_SCALE), scale_for(m[v].energy, b->depth));
        fit &= !vi_any(scale > LARGEST_SCALE);
        scale = vf_select(m[v].peak == 0, vf_zero(), scale);
        vf_store(scales + v * LANES, scale);
    }
    return fit;
}

/* Replaces the scales of a panel's columns, unless the new ones are out of range. */
static bool update_scales(const gemm_b *b, const gemm_balance *balance, int64_t first,
                          const float *factors) {
    float scales[TILE_COLUMNS];
    bool fit = measure_panel(b, first, factors, scales);
    if (fit) {
        memcpy(balance->column_scales + first, scales,
               (size_t)round_up(panel_columns(b, first), LANES) * sizeof(float));
    }
    return fit;
}

/* Adds the energy of each row of a panel whose columns are normalised. A row that is not all zeros
 * gets at least a little, so that only true zeros are dropped. */
static void add_row_energies(const gemm_b *b, int64_t first, const float *scales, float *energies) {
    int64_t pitch = round_up(panel_columns(b, first), LANES);
    vf factors[TILE_VECTORS];
    for (int64_t c = 0; c < pitch; c += LANES) {
        factors[c / LANES] = inverse_or_zero(vf_load(scales + first + c));
    }
    const float *row = panel_data(b, first);
    for (int64_t k = 0; k < b->depth; k++, row += pitch) {
        vf energy = vf_zero();
        vi present = {0};
        for (int64_t c = 0; c < pitch; c += LANES) {
            vf x = vf_load(row + c);
            present |= x != 0;
            x *= factors[c / LANES];
            energy = vf_fma(x, x, energy);
        }
        energies[k] += vi_any(present) ? vf_sum(energy) + 0x1p-80F : 0.0F;
    }
}

/* Sets depth_scales to the inverses of what they will be. */
static bool find_row_factors(const gemm_b *b, const gemm_balance *balance) {
    float *energies = balance->depth_scales;
    memset(energies, 0, (size_t)round_up(b->depth, LANES) * sizeof(float));
    for (int64_t first = 0; first < b->columns; first += b->panel) {
        if (!update_scales(b, balance, first, NULL)) {
            return false;
        }
        add_row_energies(b, first, balance->column_scales, energies);
    }
    /* No depth scale is above 1, so that scaling a row of A cannot overflow. */
    vf largest = vf_zero();
    for (int64_t k = 0; k < b->depth; k += LANES) {
        largest = vf_max(largest, scale_for(vf_load(energies + k), b->columns));
    }
    for (int64_t k = 0; k < b->depth; k += LANES) {
        vf scale = scale_for(vf_load(energies + k), b->columns);
        vf_store(energies + k, inverse_or_zero(scale) * vf_largest(largest));
    }
    /* With the sign of every other pair flipped, the corrections of positive data cancel. */
    for (int64_t k = 3; k < b->depth; k += 6) {
        energies[k] = -energies[k];
    }
    return vf_largest(largest) > 0;
}

/* Gives whether the strip is fit for pairing. */
static bool balance_strip(const gemm_b *b, gemm_balance *balance, int64_t column) {
    strip s = strip_at(b, column);
    const float *factors = balance->depth_scales;
    vf scale = vf_load(balance->column_scales + column);
    vf correction = vf_zero(), drift = vf_zero(), previous = vf_zero();
    vi quiet = {0}, lost = {0};
    vf inverse = inverse_or_zero(scale);
    int64_t paired = b->depth - b->depth % 3, live = 0;
    for (int64_t k = 0, phase = 0; k < b->depth; k++, phase = phase == 2 ? 0 : phase + 1) {
        vf original = vf_load(s.data + k * s.pitch), x = original * inverse * factors[k];
        lost |= (vi)(x * (factors[k] != 0 ? 1 / factors[k] : factors[k]) * scale) ^ (vi)original;
        vf_store(s.data + k * s.pitch, x);
        if (factors[k] != 0) {
            quiet -= vf_abs(x) < QUIET;
            live++;
        }
        if (phase == 1 && k < paired) {
            correction = vf_fma(previous, x, correction);
            drift = vf_max(drift, vf_abs(correction));
        }
        previous = x;
    }

    vf_store(balance->column_corrections + column, correction);
    balance->exact &= !vi_any(lost != 0);
    vi sparse = (vf_from_int(quiet) > 0.5F * (float)live) & (scale != 0);
    return !vi_any(sparse | (drift > drift_limit(b->depth)));
}

static bool balance_b(const gemm_b *b, gemm_balance *balance) {
    balance->exact = true;
    if (!find_row_factors(b, balance)) {
        return false;
    }
    for (int64_t first = 0; first < b->columns; first += b->panel) {
        bool fit = update_scales(b, balance, first, balance->depth_scales) &&
                   balance->least_energies[first / b->panel] >= 0;
        vf energy = vf_zero();
        for (int64_t c = first; c < first + panel_columns(b, first); c += LANES) {
            fit &= balance_strip(b, balance, c);
            vf scale = vf_load(balance->column_scales + c);
            energy = vf_fma(scale, scale, energy);
        }
        /* Unrelated operands give depth * energy, with an error of 4e-7. Allow 12 times less. */
        float least = vf_sum(energy) * (float)b->depth / (12 * 12);
        balance->least_energies[first / b->panel] = fit ? least : -1.0F;
    }
    for (int64_t k = 0; k < b->depth; k += LANES) {
        vf_store(balance->depth_scales + k, inverse_or_zero(vf_load(balance->depth_scales + k)));
    }
    return true;
}

/* ---- The rows of A ---- */

ALWAYS_INLINE vf combine(vf a, vf b, bool largest) {
    return largest ? vf_max(a, b) : a + b;
}

/* Lane i of the result is the sum, or the largest, of the lanes of v[i]. */
ALWAYS_INLINE vf reduce_each(const vf v[LANES], bool largest) {
    vf quads[4];
    UNROLL for (int i = 0; i < 4; i++, v += 4) {
        vf low = combine(_mm512_unpacklo_ps(v[0], v[1]), _mm512_unpackhi_ps(v[0], v[1]), largest);
        vf high = combine(_mm512_unpacklo_ps(v[2], v[3]), _mm512_unpackhi_ps(v[2], v[3]), largest);
        quads[i] = combine(_mm512_shuffle_ps(low, high, 0x44), _mm512_shuffle_ps(low, high, 0xEE),
                           largest);
    }
    UNROLL for (int i = 0; i < 3; i++) {
        vf a = quads[i == 1 ? 2 : 0], b = quads[i == 1 ? 3 : 1];
        quads[i % 2] =
            combine(_mm512_shuffle_f32x4(a, b, 0x88), _mm512_shuffle_f32x4(a, b, 0xDD), largest);
    }
    return quads[0];
}

/* Scales three vectors, and adds the products of the pairs that end in the lanes of `seconds`. */
ALWAYS_INLINE void scale_triples(float *row, float factor, uint64_t present, uint64_t seconds,
                                 vf corrections[3]) {
    vf previous = vf_zero();
    UNROLL for (int i = 0; i < 3; i++, row += LANES, present >>= LANES, seconds >>= LANES) {
        vf x = _mm512_maskz_loadu_ps((__mmask16)present, row) * factor;
        vf firsts = (vf)_mm512_alignr_epi32((__m512i)x, (__m512i)previous, LANES - 1);
        corrections[i] = _mm512_mask3_fmadd_ps(firsts, x, corrections[i], (__mmask16)seconds);
        vf_store(row, x);
        previous = x;
    }
}

/* Scales one block of a row. The lanes of the result add up to its correction. */
ALWAYS_INLINE vf scale_block(float *row, int64_t depth, float factor) {
    enum { STEP = 3 * LANES };
    const uint64_t seconds = 0x492492492492;
    vf corrections[3] = {0};
    for (; depth >= STEP; depth -= STEP, row += STEP) {
        scale_triples(row, factor, UINT64_MAX, seconds, corrections);
    }
    if (depth > 0) {
        uint64_t present = ((uint64_t)1 << depth) - 1;
        scale_triples(row, factor, present, seconds & present >> 1, corrections);
    }
    return corrections[0] + corrections[1] + corrections[2];
}

static void balance_a(const gemm_b *b, const balanced_rows *to, int64_t first, int count,
                      const float *const *from, int64_t segments) {
    float *data = to->data + first * BALANCED_PITCH;
    int64_t segment_depth = b->depth / segments;
    vf sums[LANES], peaks[LANES];
    for (int64_t r = 0; r < LANES; r++) {
        row_measure m = {0};
        if (r < count) {
            m = gather_row(b, data + r * BALANCED_PITCH, to->block_pitch, from + r * segments,
                           segment_depth);
        }
        sums[r] = m.energy;
        peaks[r] = m.peak;
    }
    vf energy = reduce_each(sums, false), peak = reduce_each(peaks, true);
    vf scale = scale_for(energy, b->depth);
    vi zero = (peak == 0) & (energy == 0),
       in_range = (scale >= LEAST_SCALE) & (scale <= LARGEST_SCALE);
    /* Rows out of range only have to stay clear of overflow in the plain tile. */
    vf safe_scale = vf_min(vf_max(power_near(peak), vf_splat(0x1p-90F)), vf_splat(0x1p90F));
    scale = vf_select(in_range, scale, vf_select(peak < INFINITY, safe_scale, vf_splat(1)));
    /* Trained transformers have rows that one loud channel rules, and pairing suits them. A row
     * with nothing else in it picks a row of B, which should come out exactly. */
    vi fit = in_range & (peak * peak <= 0.999F * energy);
    vf factors = 1.0F / scale, correction = vf_zero();
    for (int64_t k = 0; k < b->depth; k += BALANCED_DEPTH) {
        float *block = data + k / BALANCED_DEPTH * to->block_pitch;
        for (int64_t r = 0; r < count; r++) {
            sums[r] = scale_block(block + r * BALANCED_PITCH, min_i64(b->depth - k, BALANCED_DEPTH),
                                  factors[r]);
        }
        correction += reduce_each(sums, false);
        fit &= vf_abs(correction) <= drift_limit(b->depth);
    }
    vf_store_n(to->scales + first, vf_select(zero, vf_zero(), scale), count);
    vf_store_n(to->corrections + first, vf_select(fit | zero, correction, vf_splat(NAN)), count);
}

/* ---- The results ---- */

/* What all the rows of a panel share. */
typedef struct column_terms {
    vf scales[TILE_VECTORS], corrections[TILE_VECTORS], floors[TILE_VECTORS];
    vf gains[TILE_VECTORS], bias[TILE_VECTORS];
    float least_energy;
    int most_quiet;
} column_terms;

ALWAYS_INLINE void find_terms(column_terms *terms, const gemm_b *b, const gemm_epilogue *e,
                              int64_t column, int vectors) {
    const gemm_balance *balance = b->balance;
    vf scale = vf_splat(e->scale == 0 ? 1.0F : e->scale);
    terms->least_energy = balance->least_energies[(uint32_t)column / (uint32_t)b->panel];
    terms->most_quiet = 2 + (int)panel_columns(b, column) / 8;
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        terms->scales[v] = vf_load(balance->column_scales + column + v * LANES);
        terms->corrections[v] = vf_load(balance->column_corrections + column + v * LANES);
        terms->floors[v] = terms->scales[v] * terms->scales[v] * (QUIET * QUIET * (float)b->depth);
        terms->gains[v] = e->gains ? vf_load(e->gains + v * LANES) * scale : scale;
        terms->bias[v] = e->bias ? vf_load(e->bias + v * LANES) : vf_splat(-0.0F);
    }
}

/* Gives whether the row, which is still to be scaled, can be trusted. */
ALWAYS_INLINE bool correct_row(vf *row, const float *from, const column_terms *terms,
                               float correction, int vectors) {
    vf energy = vf_zero();
    __mmask64 quiet = 0;
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        row[v] =
            (vf_load(from + v * LANES) - terms->corrections[v] - correction) * terms->scales[v];
        vf square = row[v] * row[v];
        __mmask16 below = _mm512_cmp_ps_mask(square, terms->floors[v], _CMP_LT_OQ);
        quiet = v == 0   ? below
                : v == 1 ? _mm512_kunpackw(below, quiet)
                         : _mm512_kunpackd(below, quiet);
        energy = v == 0 ? square : energy + square;
    }
    /* One loud lane mostly settles it. A row that is not fit has an energy of NaN. */
    bool loud = _mm512_cmp_ps_mask(energy, vf_splat(terms->least_energy), _CMP_GE_OQ) ||
                vf_sum(energy) >= terms->least_energy;
    return loud && __builtin_popcountll(quiet) <= terms->most_quiet;
}

ALWAYS_INLINE uint32_t correct_fixed(const gemm_b *b, raw_sums sums, const gemm_epilogue *e,
                                     const float *row_scales, const float *row_corrections,
                                     int count, int vectors) {
    column_terms terms;
    find_terms(&terms, b, e, sums.column, vectors);
    const float *residual = e->residual;
    int64_t residual_pitch = e->residual_pitch;
    bool clamps = e->activation.kind == UNARY_RELU || e->activation.kind == UNARY_CLIP;
    bounds limits = bounds_of(e->activation);
    uint32_t rejected = 0;
    for (int r = 0; r < count; r++, sums.from += (ptrdiff_t)vectors * LANES) {
        vf row[TILE_VECTORS], scale = vf_splat(row_scales[r]);
        if (!correct_row(row, sums.from, &terms, row_corrections[r], vectors) &&
            row_scales[r] != 0) {
            rejected |= 1U << r;
            continue;
        }
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf x = vf_fma(row[v], scale, vf_zero()); /* never -0 */
            x = vf_fma(x, terms.gains[v], terms.bias[v]);
            if (residual) {
                x += vf_load(residual + r * residual_pitch + v * LANES);
            }
            if (clamps) {
                x = vf_min(vf_splat(limits.high), vf_max(vf_splat(limits.low), x));
            }
            vf_store(sums.to + r * sums.to_pitch + v * LANES, x);
        }
    }
    return rejected;
}

static uint32_t correct(const gemm_b *b, const raw_sums *sums, const gemm_epilogue *e,
                        const balanced_rows *a, int64_t first, int count) {
    int64_t vectors = (panel_columns(b, sums->column) + LANES - 1) / LANES;
    const float *scales = a->scales + first, *corrections = a->corrections + first;
    return vectors == 3   ? correct_fixed(b, *sums, e, scales, corrections, count, 3)
           : vectors == 2 ? correct_fixed(b, *sums, e, scales, corrections, count, 2)
                          : correct_fixed(b, *sums, e, scales, corrections, count, 1);
}

static void rescale(const gemm_b *b, const raw_sums *sums, float scale) {
    for (int64_t c = 0; c < panel_columns(b, sums->column); c += LANES) {
        vf scales = vf_load(b->balance->column_scales + sums->column + c);
        vf_store(sums->to + c, vf_load(sums->from + c) * scales * scale);
    }
}

const paired_kernels paired_kernels_avx512 = {
    .most_rows = {0, MOST_ROWS(1), MOST_ROWS(2), MOST_ROWS(3)},
    .multiply = multiply,
    .balance_b = balance_b,
    .balance_a = balance_a,
    .correct = correct,
    .rescale = rescale,
};
#endif
