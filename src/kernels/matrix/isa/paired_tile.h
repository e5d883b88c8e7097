/* The tile of paired products, for AVX-512: see paired.c. A step is one word, which may hold a
 * float or several integers, since the identity holds for dot products too.
 *
 * The including file first names the two instructions, and the function that adds sums. Where the
 * multiplication has an unsigned operand, that is word 1 or 2 of a triple of B. */
#pragma once

#include "kernels/matrix/isa/balance.h"

#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) ((vectors) == 3 ? 5 : TILE_ROWS)
#include "kernels/matrix/isa/tile.h"

/* ---- The tile ----
 *
 * All four floating-point pipes are busy only if the instructions come in this order, and with this
 * broadcast: the compiler's own choices cost up to a third of the speed. */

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
    __asm__ volatile(PAIRED_ADD " %2, %1, %0" : "=v"(v) : "v"(a), "v"(b));
    return v;
}

ALWAYS_INLINE vf multiply_add(vf a, vf b, vf sum) {
    __asm__ volatile(PAIRED_MULTIPLY_ADD " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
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
            sums[r][v] = multiply_add(left, right, multiply_add(weights[2][v], a2, sums[r][v]));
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

ALWAYS_INLINE const float *first_input(const tile *t) {
    return (const float *)t->a.starts[0] + t->first_step;
}

/* If so, what the tile fetches need not stay in the caches. */
ALWAYS_INLINE bool weights_pass_once(const band *d) {
    return d->g->planned_rows < GEMM_MANY_ROWS && d->rows == d->g->rows;
}

/* Weights that pass once meet few tiles, so each triple has several lines to fetch. A loop over
 * those would show. */
ALWAYS_INLINE void add_triples(const tile *t, vf sums[][TILE_VECTORS], int rows, int vectors,
                               bool once) {
    const float *a = first_input(t), *b = (const float *)t->b, *end = a + t->steps / 3 * 3;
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

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    (void)variant;
    vf sums[TILE_ROWS][TILE_VECTORS];
    clear_sums(sums, rows, vectors);
    if (vectors == F32_VECTORS && 3 * t->prefetch_step > CACHE_LINE && weights_pass_once(t->band)) {
        add_triples(t, sums, rows, vectors, true);
    } else {
        add_triples(t, sums, rows, vectors, false);
    }
    int64_t done = t->steps / 3 * 3;
    const float *a = first_input(t) + done, *b = (const float *)t->b + done * vectors * LANES;
    const float *end = a + t->steps % 3;
    for (; a < end; a++, b += (ptrdiff_t)vectors * LANES) {
        UNROLL for (int r = 0; r < rows; r++) {
            vf x = broadcast(a + (ptrdiff_t)r * BALANCED_PITCH);
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = multiply_add(vf_load(b + (ptrdiff_t)v * LANES), x, sums[r][v]);
            }
        }
    }
    store_sums(t, sums, rows, vectors, PAIRED_ADD_SUMS);
}

static void multiply_paired(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, 0);
}

/* Where step `k` lies in a prepared row. */
static int64_t offset_in_row(const band *d, int64_t k) {
    return k / BALANCED_DEPTH * d->rows * BALANCED_PITCH + k % BALANCED_DEPTH;
}

static void start_paired_block(tile *t) {
    t->first_step = offset_in_row(t->band, t->first_step);
}

#define PAIRED_ROWS .most_rows = {0, MOST_ROWS(1, 0), MOST_ROWS(2, 0), MOST_ROWS(3, 0)}
#define PAIRED_TILE PAIRED_ROWS, .multiply = multiply_paired
#define ON_ROWS_IN_BLOCKS .needs_l1 = true, .start_block = start_paired_block
