/* Tiles of full height that apply the epilogue in their registers: see multiply_tall in format.h.
 */
#pragma once

#include "kernels/matrix/isa/epilogue.h"
#include "kernels/matrix/isa/tile.h"
#include "kernels/unary.h"

#define TALL_TAILS (LANES == 16)

enum { COLD_OUTPUT_FLOATS = 128 * 1024 }; /* a larger output is worth prefetching */

/* The including file defines this: the true sums of the tile that starts at `row` of the band. */
ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors);

/* `lanes` is the width of the last vector. */
ALWAYS_INLINE void finish_tile(const tile *t, const gemm_epilogue *e, int64_t row,
                               vf sums[][TILE_VECTORS], int rows, int vectors, int64_t lanes) {
    bool scales = gemm_epilogue_scales(e);
    UNROLL for (int v = 0; v < vectors; v++) {
        column_terms terms =
            column_terms_at(e, (int64_t)v * LANES, v + 1 < vectors ? LANES : lanes);
        if (scales) {
            UNROLL for (int r = 0; r < rows; r++) {
                sums[r][v] *= terms.gain;
            }
        }
        if (e->bias) {
            UNROLL for (int r = 0; r < rows; r++) {
                sums[r][v] += terms.bias;
            }
        }
    }
    if (e->residual) {
        const float *from = (const float *)e->residual + row * e->residual_pitch;
        UNROLL for (int r = 0; r < rows; r++, from += e->residual_pitch) {
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] +=
                    vf_load_n(from + (ptrdiff_t)v * LANES, v + 1 < vectors ? LANES : lanes);
            }
        }
    }
    if (e->activation.kind == UNARY_RELU || e->activation.kind == UNARY_CLIP) {
        float_range bounds = gemm_epilogue_bounds(e);
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = clamp(sums[r][v], bounds);
            }
        }
    }
    int64_t pitch = t->sums_pitch;
    char *to = t->sums + row * pitch;
    UNROLL for (int r = 0; r < rows; r++, to += pitch) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vf_store_n(to + v * sizeof(vf), sums[r][v], v + 1 < vectors ? LANES : lanes);
        }
    }
}

ALWAYS_INLINE void prefetch_rows(const char *from, int64_t pitch, int rows, int vectors) {
    for (int r = 0; r < rows; r++, from += pitch) {
        UNROLL for (size_t at = 0; at < vectors * sizeof(vf); at += CACHE_LINE) {
            __builtin_prefetch(from + at);
        }
    }
}

ALWAYS_INLINE void tall_tile_fixed(const tile *t, const gemm_epilogue *e, int64_t index, bool cold,
                                   int vectors) {
    const int rows = F32_ROWS(vectors);
    int64_t row = index * rows, residual_pitch = e->residual_pitch * (int64_t)sizeof(float);
    uintptr_t prefetch =
        t->prefetch + t->prefetch_step * (uintptr_t)(index * t->a.segments * t->steps);
    if (cold) {
        prefetch_rows(t->sums + row * t->sums_pitch, t->sums_pitch, rows, vectors);
    }
    if (cold && e->residual) {
        prefetch_rows((const char *)e->residual + row * residual_pitch, residual_pitch, rows,
                      vectors);
    }
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate_tall(t, row, prefetch, sums, rows, vectors);
    /* Without masks, a partial vector is too much code to repeat: the driver sees to those. */
    int64_t lanes = TALL_TAILS ? t->columns - (int64_t)(vectors - 1) * LANES : LANES;
    finish_tile(t, e, row, sums, rows, vectors, lanes);
}

/* Inside a loop, the compiler would keep the epilogue's constants in the registers of the tile. */
__attribute__((noinline)) static void tall_tile(const tile *t, const gemm_epilogue *e,
                                                int64_t index, bool cold) {
    if (t->columns > (int64_t)2 * LANES) {
        tall_tile_fixed(t, e, index, cold, 3);
    } else if (t->columns > LANES) {
        tall_tile_fixed(t, e, index, cold, 2);
    } else {
        tall_tile_fixed(t, e, index, cold, 1);
    }
}

static void multiply_tall(const tile *t, const gemm_epilogue *e, int64_t tiles) {
    enum { TILES_PER_ACTIVATION = 4 };
    const gemm *g = t->band->g;
    bool cold = g->rows * g->out_pitch > COLD_OUTPUT_FLOATS;
    int64_t rows = t->columns > (int64_t)2 * LANES ? F32_ROWS(3)
                   : t->columns > LANES            ? F32_ROWS(2)
                                                   : F32_ROWS(1);
    for (int64_t first = 0; first < tiles; first += TILES_PER_ACTIVATION) {
        int64_t count = min_i64(tiles - first, TILES_PER_ACTIVATION);
        for (int64_t index = first; index < first + count; index++) {
            tall_tile(t, e, index, cold);
        }
        if (!gemm_epilogue_only_clamps(e)) {
            float *out = (float *)(t->sums + first * rows * t->sums_pitch);
            ISA_NAME(unary_kernels)
                .apply(&e->activation, out, g->out_pitch, out, g->out_pitch, count * rows,
                       t->columns);
        }
    }
}
