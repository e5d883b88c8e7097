/* Tiles of full height that apply the epilogue in their registers: see multiply_tall. */
#pragma once

#include "kernels/matrix/isa/gemm_sums.h"
#include "kernels/unary.h"

#if defined(__aarch64__)
/* A tile keeps its sums, a row of B and, as the compiler loads them together, a column of A. */
#define ROWS_THAT_FIT(vectors) ((VECTOR_REGISTERS - (vectors)) / ((vectors) + 1))
#else
/* A tile keeps its sums, a row of B and one element of A in registers. */
#define ROWS_THAT_FIT(vectors) ((VECTOR_REGISTERS - 1 - (vectors)) / (vectors))
#endif
#define MOST_ROWS(vectors) (ROWS_THAT_FIT(vectors) < TILE_ROWS ? ROWS_THAT_FIT(vectors) : TILE_ROWS)

#define TALL_TAILS (LANES == 16)

/* The including file defines this: the true sums of the tile that starts at `row`. */
ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors);

/* One tile's worth of the epilogue, with the same arithmetic as finish(). `lanes` is the width of
 * the last vector. */
ALWAYS_INLINE void finish_tile(const tile *t, const gemm_epilogue *e, int64_t row,
                               vf sums[][TILE_VECTORS], int rows, int vectors, int64_t lanes) {
    vf scale = vf_splat(e->scale == 0 ? 1.0F : e->scale);
    if (e->bias || e->gains || scale[0] != 1) {
        UNROLL for (int v = 0; v < vectors; v++) {
            int64_t c = (int64_t)v * LANES, count = v + 1 < vectors ? LANES : lanes;
            vf bias = e->bias ? vf_load_n(e->bias + c, count) : vf_splat(-0.0F);
            vf gain = e->gains ? vf_load_n(e->gains + c, count) * scale : scale;
            UNROLL for (int r = 0; r < rows; r++) {
                sums[r][v] = vf_fma(sums[r][v], gain, bias);
            }
        }
    }
    if (e->residual) {
        const float *from = e->residual + row * e->residual_pitch;
        UNROLL for (int r = 0; r < rows; r++, from += e->residual_pitch) {
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] +=
                    vf_load_n(from + (ptrdiff_t)v * LANES, v + 1 < vectors ? LANES : lanes);
            }
        }
    }
    if (e->activation.kind == UNARY_RELU || e->activation.kind == UNARY_CLIP) {
        bounds limits = bounds_of(e->activation);
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] =
                    vf_min(vf_splat(limits.high), vf_max(vf_splat(limits.low), sums[r][v]));
            }
        }
    }
    float *to = t->sums + row * t->sums_pitch;
    int64_t pitch = t->sums_pitch;
    UNROLL for (int r = 0; r < rows; r++, to += pitch) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vf_store_n(to + (ptrdiff_t)v * LANES, sums[r][v], v + 1 < vectors ? LANES : lanes);
        }
    }
}

ALWAYS_INLINE void prefetch_rows(const float *from, int64_t pitch, int rows, int vectors) {
    for (int r = 0; r < rows; r++, from += pitch) {
        UNROLL for (int c = 0; c < vectors * LANES; c += CACHE_LINE / sizeof(float)) {
            __builtin_prefetch(from + c);
        }
    }
}

ALWAYS_INLINE void tall_tile_fixed(const tile *t, const gemm_epilogue *e, int64_t index,
                                   int vectors, int64_t lanes) {
    const int rows = MOST_ROWS(vectors);
    int64_t row = index * rows;
    uintptr_t prefetch =
        t->prefetch + t->prefetch_step * (uintptr_t)(index * t->segments * t->depth);
    if (t->cold_output) {
        prefetch_rows(t->sums + row * t->sums_pitch, t->sums_pitch, rows, vectors);
    }
    if (t->cold_output && e->residual) {
        prefetch_rows(e->residual + row * e->residual_pitch, e->residual_pitch, rows, vectors);
    }
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate_tall(t, row, prefetch, sums, rows, vectors);
    /* Without masks, a partial vector is too much code to repeat: the caller sees to those. */
    finish_tile(t, e, row, sums, rows, vectors, TALL_TAILS ? lanes : LANES);
}

/* Inside a loop, the compiler would keep the epilogue's constants in the registers of the tile. */
__attribute__((noinline)) static void tall_tile(const tile *t, const gemm_epilogue *e,
                                                int64_t index, int64_t columns) {
    if (columns > (int64_t)2 * LANES) {
        tall_tile_fixed(t, e, index, 3, columns - (int64_t)2 * LANES);
    } else if (columns > LANES) {
        tall_tile_fixed(t, e, index, 2, columns - LANES);
    } else {
        tall_tile_fixed(t, e, index, 1, columns);
    }
}

static void multiply_tall(const tile *t, const gemm_epilogue *e, int64_t tiles, int64_t columns) {
    enum { TILES_PER_ACTIVATION = 4 };
    int64_t rows = columns > (int64_t)2 * LANES ? MOST_ROWS(3)
                   : columns > LANES            ? MOST_ROWS(2)
                                                : MOST_ROWS(1);
    for (int64_t first = 0; first < tiles; first += TILES_PER_ACTIVATION) {
        int64_t count = min_i64(tiles - first, TILES_PER_ACTIVATION);
        for (int64_t index = first; index < first + count; index++) {
            tall_tile(t, e, index, columns);
        }
        if (!only_clamps(e)) {
            float *out = t->sums + first * rows * t->sums_pitch;
            ISA_NAME(unary_kernels)
                .apply(&e->activation, out, t->sums_pitch, out, t->sums_pitch, count * rows,
                       columns);
        }
    }
}
