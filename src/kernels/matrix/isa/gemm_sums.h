/* What all kinds of tile share. With constant sizes the sums stay in registers. */
#pragma once

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec.h"
#include "kernels/matrix/gemm_tiles.h"

ALWAYS_INLINE void clear_sums(vf sums[][TILE_VECTORS], int rows, int vectors) {
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = vf_zero();
        }
    }
}

/* sum + the word at `a` times each lane of b. */
typedef vf multiply_add_fn(const float *a, vf b, vf sum);

ALWAYS_INLINE void accumulate(const tile *t, const float *const *pointers, uintptr_t prefetch,
                              vf sums[][TILE_VECTORS], int rows, int vectors,
                              multiply_add_fn *multiply_add) {
    clear_sums(sums, rows, vectors);
    const float *b = t->b;
    int64_t segment = 0;
    do {
        const float *a[TILE_ROWS];
        const float *const *next = pointers + segment;
        __asm__("" : "+r"(next)); /* or the address of each row's pointer is kept on the stack */
        UNROLL for (int r = 0; r < rows; r++, next += t->a_pitch) {
            a[r] = *next;
        }
        int64_t k = t->a_offset, end = k + t->depth;
        do {
            vf weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) {
                weights[v] = vf_load(b + (ptrdiff_t)v * LANES);
            }
            prefetch_to_l2(prefetch);
            UNROLL for (int r = 0; r < rows; r++) {
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] = multiply_add(a[r] + k, weights[v], sums[r][v]);
                }
            }
            prefetch += t->prefetch_step;
            b += t->b_pitch;
        } while (++k < end);
    } while (++segment < t->segments);
}

ALWAYS_INLINE void store_sums(const tile *t, vf sums[][TILE_VECTORS], int rows, int vectors,
                              bool integers) {
    float *to = t->sums;
    int64_t pitch = t->sums_pitch;
    if (t->add) {
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                vf earlier = vf_load(to + r * pitch + (ptrdiff_t)v * LANES);
                sums[r][v] = integers ? (vf)((vu)sums[r][v] + (vu)earlier) : sums[r][v] + earlier;
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vf_store(to + r * pitch + (ptrdiff_t)v * LANES, sums[r][v]);
        }
    }
}

/* The including file defines this, and gets a copy of it for each size of tile. */
ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors);

ALWAYS_INLINE void multiply_rows(const tile *t, int rows, int vectors) {
    switch (rows) {
    case 1:
        multiply_fixed(t, 1, vectors);
        break;
    case 2:
        multiply_fixed(t, 2, vectors);
        break;
    case 3:
        multiply_fixed(t, 3, vectors);
        break;
    case 4:
        multiply_fixed(t, 4, vectors);
        break;
    case 5:
        multiply_fixed(t, 5, vectors);
        break;
    case 6:
        multiply_fixed(t, 6, vectors);
        break;
    case 7:
        multiply_fixed(t, 7, vectors);
        break;
    default:
        multiply_fixed(t, TILE_ROWS, vectors);
    }
}

static inline void multiply(const tile *t, int rows, int vectors) {
    if (vectors == 3) {
        multiply_rows(t, rows, 3);
    } else if (vectors == 2) {
        multiply_rows(t, rows, 2);
    } else {
        multiply_rows(t, rows, 1);
    }
}
