/* The format "int16": products on 16-bit integers, at twice the rate of floats. Each row of A and
 * each column of the balanced B is scaled to the greatest length at which no sum can overflow,
 * which leaves about eleven bits where bf16 has eight. A row of A that is not finite gives NaN. */
#include "kernels/matrix/isa/integers.h"

#if HAS_FAST_DOT2
#include <float.h>
#include <string.h>

#include "kernels/matrix/isa/int16.h"

enum { NATIVE, EMULATED };

/* Without VNNI, each product takes a register on its way to the sum. */
#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) \
    ((variant) == NATIVE ? F32_ROWS(vectors) : LANES == 8 ? 9 / ((vectors) < 2 ? 2 : (vectors)) : 0)
#include "kernels/matrix/isa/tall_tile.h"

enum { BLOCK_DEPTH = 8 * TILE_DEPTH }; /* sums of integers need no fresh start */

/* ---- The tile, which takes each word as two integers ---- */

ALWAYS_INLINE vf multiply_add_native(const char *pair, vf b, vf sum) {
    return vf_dot2(true, sum, (vf)vi_splat_quad(pair), b);
}

ALWAYS_INLINE vf multiply_add_emulated(const char *pair, vf b, vf sum) {
    return vf_dot2(false, sum, (vf)vi_splat_quad(pair), b);
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a.starts, t->prefetch, sums, rows, vectors, FLOAT_INPUT, load_vector,
               variant == NATIVE ? multiply_add_native : multiply_add_emulated);
    store_sums(t, sums, rows, vectors, add_integers);
}

static void multiply_native(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, NATIVE);
}

static void multiply_emulated(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, EMULATED);
}

ALWAYS_INLINE vf true_sums(const void *scales, vf raw, int64_t row, int64_t column) {
    return scaled_sums(scales, vf_from_int((vi)raw), row, column);
}

ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors) {
    accumulate(t, t->a.starts + row, prefetch, sums, rows, vectors, FLOAT_INPUT, load_vector,
               multiply_add_native);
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
    /* The sum of two elements fits, for the paired tile. */
    return vf_max(vf_splat(1e-37F), vf_max(peak / 16350, length));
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
            vf_store(to + c, vf_join_halves(even, odd, factors[c / LANES], factors[c / LANES]));
        }
    }
}

bool ISA_NAME(int16_round_weights)(gemm_b *b) {
    int64_t pairs = ceil_div(b->depth, 2);
    if (!ISA_NAME(balance)(b, true)) {
        return false;
    }
    for (int64_t column = 0; column < b->columns; column += b->panel) {
        round_panel(b, column, (float *)b->data + column * pairs);
    }
    char *tables = (char *)tables_of(b).exact;
    size_t table_bytes = b->bytes - (size_t)(tables - (char *)b->data);
    b->steps = pairs;
    char *end = (char *)memmove(tables_of(b).exact, tables, table_bytes) + table_bytes;
    b->bytes = (size_t)round_up(end - (char *)b->data, CACHE_LINE);
    b->column_bytes = pairs * (int64_t)sizeof(float);
    return true;
}

static int64_t gathered_pitch(const gemm_b *b) {
    return round_up(b->depth, (int64_t)2 * LANES);
}

/* Short rows are measured together, since one alone would mostly wait for its root. */
static int64_t rows_together(const gemm_b *b) {
    enum { MOST_FLOATS = 2048 };
    return clamp_i64(MOST_FLOATS / gathered_pitch(b), 1, LANES);
}

size_t ISA_NAME(int16_block_room)(const gemm_b *b) {
    int64_t floats = rows_together(b) * gathered_pitch(b) + LANES;
    return (size_t)row_pitch_bytes(floats * (int64_t)sizeof(float));
}

ALWAYS_INLINE void round_row(float *to, int64_t block_pitch, const float *row, int64_t depth,
                             float factor) {
    for (int64_t k = 0, in_block = 0; k < depth; k += (int64_t)2 * LANES, in_block += LANES) {
        if (in_block == BALANCED_DEPTH) {
            to += block_pitch;
            in_block = 0;
        }
        bool whole = depth - k >= (int64_t)2 * LANES;
        vf low = whole ? vf_load(row + k) : vf_load_n(row + k, min_i64(depth - k, LANES));
        vf high = whole ? vf_load(row + k + LANES)
                        : vf_load_n(row + k + LANES, max_i64(depth - k - LANES, 0));
        vf_store(to + in_block, vi_pack_halves(vi_round(low * factor), vi_round(high * factor)));
    }
}

void ISA_NAME(int16_round_rows)(const band *d, int64_t first, int count, const row_list *from,
                                int64_t row_pitch, int64_t block_pitch) {
    const gemm_b *b = &d->g->b;
    float *gathered = (float *)d->block_room;
    int64_t depth = b->depth, pitch = gathered_pitch(b), together = rows_together(b);
    int64_t segment_depth = from->segments == 1 ? depth : depth / from->segments;
    for (int64_t done = 0; done < count; done += together) {
        int64_t rows = min_i64(count - done, together);
        vf energies = vf_zero(), peaks = vf_zero();
        for (int64_t r = 0; r < rows; r++) {
            row_measure m =
                gather_row(b, gathered + r * pitch, BALANCED_DEPTH, from, done + r, segment_depth);
            vi lane = vi_lane_numbers() == (int32_t)r;
            energies = vf_select(lane, vf_splat(vf_sum(m.energy)), energies);
            peaks = vf_select(lane, vf_splat(vf_largest(m.peak)), peaks);
        }
        vf steps = step_for(energies, peaks, depth), factors = 1 / steps;
        steps = vf_fma(steps, vf_zero(), steps); /* infinity becomes NaN */
        vf_store_n((float *)d->row_terms + first + done, steps, rows);
        for (int64_t r = 0; r < rows; r++) {
            float *to = (float *)d->room + (first + done + r) * row_pitch;
            d->a.starts[first + done + r] = to;
            round_row(to, block_pitch, gathered + r * pitch, depth, factors[r]);
        }
    }
}

static void round_rows(const band *d, int64_t first, int count, const row_list *from) {
    int64_t pitch = row_pitch_bytes(d->g->b.column_bytes) / (int64_t)sizeof(float);
    ISA_NAME(int16_round_rows)(d, first, count, from, pitch, BALANCED_DEPTH);
}

/* ---- The format ---- */

static const tile_kernel *kernel(const gemm *g, int64_t column) {
#define ON_ROUNDED_ROWS .block_depth = BLOCK_DEPTH, .prepare_rows = round_rows, .finish = finish
    static const tile_kernel native = {ON_ROUNDED_ROWS, .most_rows = F32_MOST_ROWS,
                                       .multiply = multiply_native, .multiply_tall = multiply_tall,
                                       .tall_tails = TALL_TAILS};
    static const tile_kernel emulated = {
        ON_ROUNDED_ROWS,
        .most_rows = {0, MOST_ROWS(1, EMULATED), MOST_ROWS(2, EMULATED), MOST_ROWS(3, EMULATED)},
        .multiply = multiply_emulated};
    (void)g, (void)column;
    return has_native_dot4() ? &native : &emulated;
}

static void seal(gemm_b *b) {
    ISA_NAME(int16_round_weights)(b);
}

/* It is filled as plain floats, which sealing rounds in place. */
const weight_format ISA_NAME(int16_format) = {
    .name = "int16",
    F32_PANELS,
    .suits = suits_int16,
    .lay_out = ISA_NAME(make_room_for_tables),
    .block_room = ISA_NAME(int16_block_room),
    .fill = ISA_NAME(f32_fill),
    .seal = seal,
    .kernel = kernel,
};
#else
const weight_format ISA_NAME(int16_format) = {.name = "int16"};
#endif
