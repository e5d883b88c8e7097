/* Balancing: scaling B by powers of two, along its depth and its columns, until its values are near
 * 1. Paired and 16-bit products need that, and give A the inverse. */
#pragma once

#include "kernels/isa/streaming.h"
#include "kernels/matrix/isa/f32.h"

/* These tables follow the panels. The original B[k][n] is the packed one times depth_scales[k] *
 * column_scales[n]. */
typedef struct balance_tables {
    bool *exact; /* no bit was lost, as one would be from a denormal */
    float *depth_scales;
    float *column_scales, *column_corrections;
    /* For each panel: the least energy that a row's outputs need for pairing to have been accurate,
     * or a negative number if the panel is not fit for it. */
    float *least_energies;
} balance_tables;

static inline balance_tables tables_of(const gemm_b *b) {
    int64_t width = (b->columns + LANES - 1) & -LANES, depth = (b->depth + LANES - 1) & -LANES;
    float *start = (float *)b->data + b->steps * width, *by_column = start + LANES + depth;
    return (balance_tables){.exact = (bool *)start,
                            .depth_scales = start + LANES,
                            .column_scales = by_column,
                            .column_corrections = by_column + width,
                            .least_energies = by_column + 2 * width};
}

/* A format's `suits`, in part, and its `lay_out`. */
bool ISA_NAME(may_balance)(const gemm_request *request);
void ISA_NAME(make_room_for_tables)(gemm_b *b, const gemm_weights *weights);

/* Balances plain panels in place. If their values do not suit that, it leaves B in the plain format
 * and gives false. `rounds` says that the panels will be rounded rather than paired. */
bool ISA_NAME(balance)(gemm_b *b, bool rounds);

/* The paired tile reads B so fast that a block of it has to stay in the first-level cache. Rows of
 * A lie in such blocks, at a pitch that the tile knows, which spares it address arithmetic. */
enum { BALANCED_DEPTH = ROOM_BYTES / sizeof(float), BALANCED_PITCH = ROOM_PITCH / sizeof(float) };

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
static inline float drift_limit(int64_t depth) {
    return sqrtf(32.0F * (float)depth);
}

typedef struct row_measure {
    vf energy, peak;
} row_measure;

ALWAYS_INLINE void measure(row_measure *m, vf x) {
    m->energy = vf_fma(x, x, m->energy);
#if defined(SPRAT_AVX512)
    enum { LARGER_MAGNITUDE = 0x0B };
    m->peak = _mm512_range_ps(m->peak, x, LARGER_MAGNITUDE);
#else
    m->peak = vf_max(vf_abs(x), m->peak);
#endif
}

/* to = from * scales. Two measures take turns, to halve the wait for their latency. */
ALWAYS_INLINE void gather_run(float *to, const float *from, const float *scales, int64_t count,
                              row_measure m[2]) {
    int64_t k = 0;
    for (; k + (int64_t)2 * LANES <= count; k += (int64_t)2 * LANES) {
        UNROLL for (int64_t i = 0; i < 2; i++) {
            vf x = vf_load(from + k + i * LANES) * vf_load(scales + k + i * LANES);
            vf_store(to + k + i * LANES, x);
            measure(&m[i], x);
        }
    }
    for (; k < count; k += LANES) {
        int64_t lanes = min_i64(count - k, LANES);
        vf x = vf_load_n(from + k, lanes) * vf_load_n(scales + k, lanes);
        vf_store(to + k, x);
        measure(m, x);
    }
}

/* Copies row `r` times the depth scales, into blocks `block_pitch` apart, and measures it. Its
 * last store may reach up to a vector past the row. */
ALWAYS_INLINE row_measure gather_row(const gemm_b *b, float *to, int64_t block_pitch,
                                     const row_list *from, int64_t r, int64_t segment_depth) {
    row_measure m[2] = {0};
    const float *scales = tables_of(b).depth_scales, *row = from->starts[r];
    const int64_t *offset = from->offsets;
    for (int64_t k = 0, in_segment = 0, in_block = 0; k < b->depth;) {
        int64_t count = min_i64(segment_depth - in_segment, BALANCED_DEPTH - in_block);
        gather_run(to + in_block, row + *offset + in_segment, scales + k, count, m);
        k += count;
        in_segment += count;
        in_block += count;
        if (in_segment == segment_depth) {
            in_segment = 0;
            offset++;
        }
        if (in_block == BALANCED_DEPTH) {
            in_block = 0;
            to += block_pitch;
        }
    }
    return (row_measure){m[0].energy + m[1].energy, vf_max(m[0].peak, m[1].peak)};
}

/* The factors that undo balancing, for a tile's sums. A band's row terms start with the rows'. */
typedef struct sum_scales {
    const float *rows, *columns;
} sum_scales;

static inline sum_scales sum_scales_at(const tile *t, int64_t row) {
    return (sum_scales){.rows = (const float *)t->band->row_terms + row,
                        .columns = tables_of(&t->band->g->b).column_scales + t->column};
}

/* A true_sums_fn, whose context is the sum_scales. */
ALWAYS_INLINE vf scaled_sums(const void *context, vf raw, int64_t row, int64_t column) {
    const sum_scales *scales = context;
    return raw * vf_load(scales->columns + column) * scales->rows[row];
}
