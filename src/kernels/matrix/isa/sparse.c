#include "kernels/matrix/isa/sparse.h"

#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) 1
#include "kernels/matrix/isa/tile.h"

enum { NOT_LISTED = UINT16_MAX };

/* Where each block's places begin in the list, and where the last one's end. Then the places of the
 * nonzeros, within their blocks. */
static uint16_t *list_of(const band *d, int64_t row) {
    return (uint16_t *)(d->nonzeros + CACHE_LINE + row * nonzero_list_bytes(&d->g->b));
}

bool ISA_NAME(is_listed)(const band *d, int64_t row) {
    return *list_of(d, row) != NOT_LISTED;
}

ALWAYS_INLINE uint32_t nonzero_lanes(const float *x, int64_t left) {
    return vi_bits((left >= LANES ? vf_load(x) : vf_load_n(x, left)) != 0);
}

static int64_t count_nonzeros(const float *x, int64_t length) {
    int64_t count = 0;
    for (int64_t k = 0; k < length; k += LANES) {
        count += __builtin_popcount(nonzero_lanes(x + k, length - k));
    }
    return count;
}

static bool is_sparse(const float *row, int64_t depth, int64_t piece, int64_t piece_pitch) {
    enum { START = 32 }; /* which settles most rows */
    if (count_nonzeros(row, START) > START / 3) {
        return false;
    }
    int64_t count = 0;
    for (int64_t k = 0; k < depth; k += piece, row += piece_pitch) {
        count += count_nonzeros(row, min_i64(depth - k, piece));
    }
    return count <= depth / SPARSITY;
}

static uint16_t *list_block(uint16_t *places, const float *x, int64_t length) {
    enum { WORD = 64 };
    for (int64_t first = 0; first < length; first += WORD) {
        uint64_t bits = 0;
        for (int64_t k = first; k < min_i64(first + WORD, length); k += LANES) {
            bits |= (uint64_t)nonzero_lanes(x + k, length - k) << (k - first);
        }
        for (; bits; bits &= bits - 1) {
            *places++ = (uint16_t)(first + __builtin_ctzll(bits));
        }
    }
    return places;
}

void ISA_NAME(list_nonzeros)(const band *d, int64_t piece, int64_t piece_pitch) {
    int64_t depth = d->g->b.depth, steps = d->block_steps;
    sparse_band header = {0};
    for (int64_t r = 0; r < d->rows; r++) {
        const float *row = (const float *)d->a.starts[r] + *d->a.offsets;
        uint16_t *list = list_of(d, r), *bound = list;
        if (d->a.segments > 1 || depth > SPARSE_MOST_DEPTH ||
            !is_sparse(row, depth, piece, piece_pitch)) {
            *list = NOT_LISTED;
            continue;
        }
        uint16_t *places = list + ceil_div(depth, steps) + 1;
        for (int64_t k = 0; k < depth; k += steps) {
            *bound++ = (uint16_t)(places - list);
            places = list_block(places, row + k / piece * piece_pitch + k % piece,
                                min_i64(steps, depth - k));
        }
        *bound = (uint16_t)(places - list);
        header.any = header.skips = true;
    }
    *sparse_band_of(d) = header;
}

/* One row. `block` is the number of the tile's. */
ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int block) {
    const uint16_t *list = list_of(t->band, t->a.starts - t->band->a.starts);
    const float *a = (const float *)t->a.starts[0] + *t->a.offsets + t->first_step;
    const char *b = t->b;
    vf sums[1][TILE_VECTORS];
    clear_sums(sums, rows, vectors);
    for (const uint16_t *k = list + list[block], *end = list + list[block + 1]; k < end; k++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[0][v] = vf_fma(vf_splat(a[*k]), load_vector(b + *k * t->b_pitch, v), sums[0][v]);
        }
    }
    store_sums(t, sums, rows, vectors, add_floats);
}

void ISA_NAME(multiply_skipping)(const tile *whole, int rows, int vectors, multiply_fn *dense) {
    const band *d = whole->band;
    int64_t first = whole->a.starts - d->a.starts;
    int block =
        (int)((whole->b - panel_data(&d->g->b, whole->column)) / (whole->b_pitch * d->block_steps));
    tile t = *whole;
    bool prefetched = t.prefetch_step == 0;
    for (int r = 0, run; r < rows; r += run, t.a.starts += run, t.sums += run * t.sums_pitch) {
        run = 1;
        if (ISA_NAME(is_listed)(d, first + r)) {
            multiply_any(&t, 1, vectors, block);
            continue;
        }
        while (r + run < rows && !ISA_NAME(is_listed)(d, first + r + run)) {
            run++;
        }
        dense(&t, run, vectors);
        prefetched = true;
    }
    uintptr_t share = prefetched ? 0 : t.prefetch_step * (uintptr_t)t.steps;
    for (uintptr_t at = 0; at < share; at += CACHE_LINE) {
        prefetch_to_l2(t.prefetch + at);
    }
}
