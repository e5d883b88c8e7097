/* The register tiles behind gemm.h, for the kernels that drive them. */
#pragma once

#include <math.h>

#include "kernels/matrix/gemm.h"

enum {
    TILE_VECTORS = 3, /* the widest tile, and so the widest panel */
    TILE_ROWS = 8,    /* the tallest tile */
    TILE_COLUMNS = TILE_VECTORS * 16,
    TILE_DEPTH = 384, /* sums start again this often, which keeps their error down */
};

/* sums[r][c] (+)= the sum over s and k of a[r * a_pitch + s][a_offset + k] * b[s * depth + k][c] */
typedef struct tile {
    const float *const *a;
    int64_t a_pitch, a_offset;
    int64_t segments, depth; /* both at least 1 */
    const float *b;
    int64_t b_pitch;
    float *sums;
    int64_t sums_pitch;
    bool add;
    bool cold_output; /* for multiply_tall: the output and the residual are worth prefetching */
    /* An address to fetch into the second-level cache, and how far it moves for each k. */
    uintptr_t prefetch, prefetch_step;
    bool weights_pass_once; /* for the paired tile: what it fetches need not stay in the caches */
    const float *row_scales, *column_scales; /* for the multiply_tall of GEMM_ROUNDED */
} tile;

/* Computes `rows` rows of whole vectors. */
typedef void tile_fn(const tile *t, int rows, int vectors);

/* Runs `tiles` of the tallest tiles, each below the last, and finishes them in registers: that
 * matters where the depth is small. The epilogue starts at t->sums, and its activation comes last.
 */
typedef void tall_tiles_fn(const tile *t, const gemm_epilogue *e, int64_t tiles, int64_t columns);

typedef struct gemm_kernels {
    int lanes;
    int most_rows[TILE_VECTORS + 1]; /* by the number of vectors */
    bool tall_tails;                 /* multiply_tall takes columns that are not whole vectors */
    tile_fn *multiply;
    tall_tiles_fn *multiply_tall;
    /* Packs `depth` rows of one panel, each padded to whole vectors. */
    void (*pack)(float *to, const float *from, int64_t row_stride, int64_t column_stride,
                 int64_t depth, int64_t columns);
    /* sums[i] = the dot product of x with the row at rows + i * pitch. This needs no packing. */
    void (*dots)(float *sums, const float *x, const float *rows, int64_t pitch, int64_t count,
                 int64_t depth);
    /* The epilogue, for the part of the output at (row, column). It overwrites `sums`, whose rows
     * are padded to whole vectors. */
    void (*finish)(const gemm *g, float *sums, int64_t row, int64_t rows, int64_t column,
                   int64_t columns);
} gemm_kernels;
DECLARE_KERNELS(gemm_kernels);

/* The most rows of A that are prepared at a time. */
int64_t gemm_band_rows(int64_t depth);

/* gemm_block(). With `same_rows`, the last use of the scratch was for these rows of this product.
 */
void gemm_part_run(const gemm *g, gemm_part part, void *scratch, bool same_rows);

static inline bool only_clamps(const gemm_epilogue *e) {
    unary_kind kind = e->activation.kind;
    return kind == UNARY_IDENTITY || kind == UNARY_RELU || kind == UNARY_CLIP;
}

typedef struct bounds {
    float low, high;
} bounds;

static inline bounds bounds_of(unary_function f) {
    return f.kind == UNARY_CLIP ? (bounds){f.alpha, f.beta}
                                : (bounds){f.kind == UNARY_RELU ? 0.0F : -INFINITY, INFINITY};
}

static inline bool adds_residual_last(const gemm_epilogue *e) {
    return e->residual && e->residual_last && e->activation.kind != UNARY_IDENTITY;
}

static inline int64_t panel_columns(const gemm_b *b, int64_t column) {
    return min_i64(b->panel, b->columns - column);
}

/* The first row of the panel that starts at `column`. */
static inline float *panel_data(const gemm_b *b, int64_t column) {
    return b->data + (b->pitch ? column : column * b->packed_depth);
}

/* Where segment `segment` of a row of A starts. */
static inline const float *segment_start(const gemm_a *a, int64_t row, int64_t segment) {
    if (a->pointers) {
        return a->pointers[row * max_i64(a->segments, 1) + segment];
    }
    int64_t offset = a->row_offsets ? a->row_offsets[row] : row * a->pitch;
    return a->data + (offset + (a->segment_offsets ? a->segment_offsets[segment] : 0));
}
