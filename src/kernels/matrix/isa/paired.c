/* The format "paired": three multiplications for the price of two, where additions have pipes of
 * their own. Winograd's inner-product identity
 *
 *     a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
 *
 * serves two of every three k, and its last two terms are summed once for each row and column. It
 * adds A to B, so both are first balanced. Whatever would still lose accuracy goes to the plain
 * tile, which reads the same operands. */
#include "kernels/matrix/isa/f32.h"

#if defined(SPRAT_AVX512)
#include "kernels/matrix/isa/balance.h"
#include "kernels/matrix/isa/epilogue.h"
#include "kernels/matrix/isa/sparse.h"
#include "kernels/tally.h"

#define PAIRED_ADD "vaddps"
#define PAIRED_MULTIPLY_ADD "vfmadd231ps"
#define PAIRED_ADD_SUMS add_floats
#include "kernels/matrix/isa/paired_tile.h"

/* ---- The rows of A ---- */

/* An original row, times the depth scales, is the balanced one times its scale: 0 if it is zeros.
 */
static float *row_scales(const band *d) {
    return d->row_terms;
}

/* NaN for a row that is not fit for pairing, or is sparse. */
static float *row_corrections(const band *d) {
    return row_scales(d) + d->rows;
}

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

static void balance_rows(const band *d, int64_t first, int count, const row_list *from) {
    _Static_assert(ROW_GROUP == LANES, "each row of a group is measured in one lane");
    const gemm_b *b = &d->g->b;
    float *data = (float *)d->room + first * BALANCED_PITCH;
    int64_t segment_depth = b->depth / from->segments, block_pitch = d->rows * BALANCED_PITCH;
    vf sums[LANES], peaks[LANES];
    for (int64_t r = 0; r < LANES; r++) {
        row_measure m = {0};
        if (r < count) {
            m = gather_row(b, data + r * BALANCED_PITCH, block_pitch, from, r, segment_depth);
            d->a.starts[first + r] = data + r * BALANCED_PITCH;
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
        float *block = data + k / BALANCED_DEPTH * block_pitch;
        for (int64_t r = 0; r < count; r++) {
            sums[r] = scale_block(block + r * BALANCED_PITCH, min_i64(b->depth - k, BALANCED_DEPTH),
                                  factors[r]);
        }
        correction += reduce_each(sums, false);
        fit &= vf_abs(correction) <= drift_limit(b->depth);
    }
    vf_store_n(row_scales(d) + first, vf_select(zero, vf_zero(), scale), count);
    vf_store_n(row_corrections(d) + first, vf_select(fit, correction, vf_splat(NAN)), count);
}

static void list_sparse_rows(const band *d) {
    ISA_NAME(list_nonzeros)(d, BALANCED_DEPTH, d->rows * BALANCED_PITCH);
    for (int64_t r = 0; sparse_band_of(d)->any && r < d->rows; r++) {
        row_corrections(d)[r] = ISA_NAME(is_listed)(d, r) ? NAN : row_corrections(d)[r];
    }
}

/* ---- The tiles ---- */

/* A bit for each of up to 32 rows that does not get the paired tile. */
ALWAYS_INLINE uint32_t unpaired_rows(const float *corrections, int64_t rows) {
    enum { NOT_FINITE = 0x99 };
    uint32_t bits =
        _mm512_fpclass_ps_mask(vf_load_n(corrections, min_i64(rows, LANES)), NOT_FINITE);
    if (rows > LANES) {
        bits |= (uint32_t)_mm512_fpclass_ps_mask(vf_load_n(corrections + LANES, rows - LANES),
                                                 NOT_FINITE)
                << LANES;
    }
    return bits;
}

/* Gives each run of rows the tile that suits it, so that none is computed twice. */
static __attribute__((noinline)) void multiply_mixed(const tile *whole, const float *corrections,
                                                     int rows, int vectors) {
    tile t = *whole;
    for (int r = 0, run = 0; r < rows; r += run, t.a.starts += run, t.sums += run * t.sums_pitch) {
        bool unfit = isnan(corrections[r]);
        for (run = 1; r + run < rows && (bool)isnan(corrections[r + run]) == unfit;) {
            run++;
        }
        (unfit ? ISA_NAME(f32_multiply_listed) : multiply_paired)(&t, run, vectors);
    }
}

static void multiply(const tile *t, int rows, int vectors) {
    const float *corrections = row_corrections(t->band) + (t->a.starts - t->band->a.starts);
    if (unpaired_rows(corrections, rows)) {
        multiply_mixed(t, corrections, rows, vectors);
    } else {
        multiply_paired(t, rows, vectors);
    }
}

/* ---- The results ---- */

/* What all the rows of a panel share. */
typedef struct panel_terms {
    vf scales[F32_VECTORS], corrections[F32_VECTORS], floors[F32_VECTORS];
    column_terms linear[F32_VECTORS];
    float least_energy;
    int most_quiet;
} panel_terms;

static float least_energy(const gemm_b *b, int64_t column) {
    return tables_of(b).least_energies[(uint32_t)column / (uint32_t)b->panel];
}

ALWAYS_INLINE void find_terms(panel_terms *terms, const tile *t, const gemm_epilogue *e,
                              int vectors) {
    const gemm_b *b = &t->band->g->b;
    balance_tables tables = tables_of(b);
    terms->least_energy = least_energy(b, t->column);
    terms->most_quiet = 2 + (int)t->columns / 8;
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        terms->scales[v] = vf_load(tables.column_scales + t->column + v * LANES);
        terms->corrections[v] = vf_load(tables.column_corrections + t->column + v * LANES);
        terms->floors[v] = terms->scales[v] * terms->scales[v] * (QUIET * QUIET * (float)b->depth);
        terms->linear[v] = column_terms_at(e, v * LANES, LANES);
    }
}

/* Gives whether the row, which is still to be scaled, can be trusted. */
ALWAYS_INLINE bool correct_row(vf *row, const float *from, const panel_terms *terms,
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
    /* One loud lane mostly settles it. */
    bool loud = _mm512_cmp_ps_mask(energy, vf_splat(terms->least_energy), _CMP_GE_OQ) ||
                vf_sum(energy) >= terms->least_energy;
    return loud && __builtin_popcountll(quiet) <= terms->most_quiet;
}

/* Turns up to 32 rows of paired sums into true ones, and takes them through an epilogue of one
 * pass. Gives a bit for each row that cannot be trusted, and leaves those unwritten. */
ALWAYS_INLINE uint32_t correct_fixed(const tile *t, int64_t first, const gemm_epilogue *e,
                                     gemm_sums sums, int vectors) {
    panel_terms terms;
    find_terms(&terms, t, e, vectors);
    const float *scales = row_scales(t->band) + first, *from = sums.data, *residual = e->residual;
    const float *corrections = row_corrections(t->band) + first;
    int64_t residual_pitch = e->residual_pitch;
    bool clamps = e->activation.kind != UNARY_IDENTITY, has_gains = gemm_epilogue_scales(e);
    float_range bounds = gemm_epilogue_bounds(e);
    uint32_t rejected = 0, unpaired = unpaired_rows(corrections, sums.rows);
    for (int r = 0; r < sums.rows; r++, from += (ptrdiff_t)vectors * LANES) {
        vf row[F32_VECTORS], scale = vf_splat(scales[r]);
        if (unpaired >> r & 1) {
            UNROLL for (int64_t v = 0; v < vectors; v++) {
                row[v] = vf_load(from + v * LANES) * terms.scales[v];
            }
        } else if (!correct_row(row, from, &terms, corrections[r], vectors)) {
            rejected |= 1U << r;
            continue;
        }
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf x = vf_fma(row[v], scale, vf_zero()); /* never -0 */
            if (__builtin_expect(has_gains, 0)) {
                x *= terms.linear[v].gain;
            }
            x += terms.linear[v].bias;
            if (residual) {
                x += vf_load(residual + r * residual_pitch + v * LANES);
            }
            if (clamps) {
                x = clamp(x, bounds);
            }
            vf_store((float *)sums.out + r * sums.out_pitch + v * LANES, x);
        }
    }
    return rejected;
}

static void finish_unpaired(const tile *t, int64_t first, const gemm_epilogue *e,
                            const gemm_sums *sums) {
    sum_scales scales = sum_scales_at(t, first);
    finish_with(e, sums, false, scaled_sums, &scales);
}

/* Computes again, with the plain tile, up to a tile of the rows that pairing did not suit. Gives
 * the bits of those that are left. */
static uint32_t redo_rows(const tile *paired, int64_t first, const gemm_epilogue *e,
                          const gemm_sums *sums, uint32_t rejected) {
    const band *d = paired->band;
    const gemm_b *b = &d->g->b;
    _Alignas(CACHE_LINE) float again[TILE_ROWS * F32_VECTORS * LANES];
    const void *starts[TILE_ROWS];
    int rows[TILE_ROWS], count = 0;
    for (; rejected && count < TILE_ROWS; rejected &= rejected - 1, count++) {
        rows[count] = __builtin_ctz(rejected);
        starts[count] = d->a.starts[first + rows[count]];
    }
    tally_fallback(count * b->depth * paired->columns);
    tile t = *paired;
    t.a.starts = starts;
    t.sums = (char *)again;
    t.prefetch = (uintptr_t)again;
    t.prefetch_step = 0;
    for (int64_t k = 0; k < b->depth; k += d->block_steps) {
        t.first_step = offset_in_row(d, k);
        t.steps = min_i64(d->block_steps, b->depth - k);
        t.b = panel_data(b, t.column) + k * t.b_pitch;
        t.add = k > 0;
        ISA_NAME(f32_multiply)(&t, count, (int)(sums->pitch / LANES));
    }
    for (int i = 0; i < count; i++) {
        gemm_epilogue own = gemm_epilogue_at(e, sizeof(float), rows[i], 0);
        gemm_sums row = {.data = again + i * sums->pitch,
                         .out = (float *)sums->out + rows[i] * sums->out_pitch,
                         .rows = 1,
                         .columns = sums->columns};
        finish_unpaired(&t, first + rows[i], &own, &row);
    }
    return rejected;
}

static void correct(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums) {
    int64_t vectors = sums->pitch / LANES;
    uint32_t rejected = vectors == 3   ? correct_fixed(t, first, e, *sums, 3)
                        : vectors == 2 ? correct_fixed(t, first, e, *sums, 2)
                                       : correct_fixed(t, first, e, *sums, 1);
    while (rejected) {
        rejected = redo_rows(t, first, e, sums, rejected);
    }
}

static void finish(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums) {
    gemm_sums in_place = *sums;
    if (sums->columns != sums->pitch || adds_residual_last(e)) {
        in_place.out = sums->data;
        in_place.out_pitch = sums->pitch;
        correct(t, first, &(gemm_epilogue){0}, &in_place);
        ISA_NAME(f32_finish)(e, sums);
    } else if (gemm_epilogue_only_clamps(e)) {
        correct(t, first, e, sums);
    } else {
        gemm_epilogue linear = *e;
        linear.activation.kind = UNARY_IDENTITY;
        correct(t, first, &linear, sums);
        in_place.data = sums->out;
        in_place.pitch = sums->out_pitch;
        ISA_NAME(finish_activation)(e, &in_place);
    }
}

/* ---- The format ---- */

static const tile_kernel *kernel(const gemm *g, int64_t column) {
#define ON_BALANCED_ROWS                                                            \
    ON_ROWS_IN_BLOCKS, .block_depth = BALANCED_DEPTH, .prepare_rows = balance_rows, \
                       .start_band = list_sparse_rows
    static const tile_kernel paired = {ON_BALANCED_ROWS, PAIRED_ROWS, .multiply = multiply,
                                       .finish = finish};
    static const tile_kernel unpaired = {ON_BALANCED_ROWS, .most_rows = F32_MOST_ROWS,
                                         .multiply = ISA_NAME(f32_multiply_listed),
                                         .finish = finish_unpaired};
    return least_energy(&g->b, column) >= 0 ? &paired : &unpaired;
}

static bool suits(const gemm_request *r) {
    /* Below these sizes, balancing the rows of A costs more than pairing saves. */
    enum { LEAST_DEPTH = 96, LEAST_WEIGHTS = 24 * 1024 };
    return r->accuracy != GEMM_PLAIN && cpu_pairs_products() && ISA_NAME(may_balance)(r) &&
           r->weights.depth >= LEAST_DEPTH &&
           r->weights.depth * r->weights.columns >= LEAST_WEIGHTS;
}

static void seal(gemm_b *b) {
    ISA_NAME(balance)(b, false);
}

static bool unpack(const gemm_b *b, int64_t row, int64_t column, float *to) {
    balance_tables tables = tables_of(b);
    ISA_NAME(f32_format).unpack(b, row, column, to);
    for (int64_t n = 0; n < panel_columns(b, column); n++) {
        to[n] = to[n] * tables.depth_scales[row] * tables.column_scales[column + n];
    }
    return *tables.exact;
}

const weight_format ISA_NAME(paired_format) = {
    .name = "paired",
    F32_PANELS,
    .suits = suits,
    .lay_out = ISA_NAME(make_room_for_tables),
    .fill = ISA_NAME(f32_fill),
    .seal = seal,
    .unpack = unpack,
    .kernel = kernel,
};
#else
const weight_format ISA_NAME(paired_format) = {.name = "paired"};
#endif
