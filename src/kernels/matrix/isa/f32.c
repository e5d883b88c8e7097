/* The format "f32": plain floats, with one fused multiply-add for each. And the format "rows": the
 * same tile on row-major weights where they lie, which pays when few rows of A meet them. */
#include "kernels/matrix/isa/f32.h"

#include "kernels/copy.h"
#include "kernels/matrix/isa/sparse.h"

#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) F32_ROWS(vectors)
#include "kernels/matrix/isa/tall_tile.h"

ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors) {
    accumulate(t, t->a.starts + row, prefetch, sums, rows, vectors, FLOAT_INPUT, load_vector,
               multiply_add_floats);
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    (void)variant;
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate_tall(t, 0, t->prefetch, sums, rows, vectors);
    store_sums(t, sums, rows, vectors, add_floats);
}

void ISA_NAME(f32_multiply)(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, 0);
}

static void list_sparse_rows(const band *d) {
    ISA_NAME(list_nonzeros)(d, d->g->b.depth, 0);
}

static void check_block(tile *t) {
    sparse_band *sparse = sparse_band_of(t->band);
    if (!sparse->any) {
        return;
    }
    vi undefined = {0};
    for (const char *b = t->b; b < t->b + t->steps * t->b_pitch; b += sizeof(vf)) {
        undefined |= ~(vf_abs(vf_load(b)) < INFINITY);
    }
    sparse->skips = !vi_any(undefined);
}

void ISA_NAME(f32_multiply_listed)(const tile *t, int rows, int vectors) {
    if (sparse_band_of(t->band)->skips) {
        ISA_NAME(multiply_skipping)(t, rows, vectors, ISA_NAME(f32_multiply));
    } else {
        ISA_NAME(f32_multiply)(t, rows, vectors);
    }
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel plain = {.most_rows = F32_MOST_ROWS,
                                      .block_depth = TILE_DEPTH,
                                      .multiply = ISA_NAME(f32_multiply),
                                      .multiply_tall = multiply_tall,
                                      .tall_tails = TALL_TAILS};
    static const tile_kernel deep = {.most_rows = F32_MOST_ROWS,
                                     .block_depth = TILE_DEPTH,
                                     .start_band = list_sparse_rows,
                                     .start_block = check_block,
                                     .multiply = ISA_NAME(f32_multiply_listed)};
    (void)column;
    return g->b.depth > TILE_DEPTH && !g->b.pitch ? &deep : &plain;
}

void ISA_NAME(f32_pack_rows)(float *to, const gemm_weights *weights) {
    const float *from = weights->data;
    int64_t depth = weights->depth, columns = weights->columns;
    int64_t row_stride = weights->row_stride, column_stride = weights->column_stride;
    int64_t pitch = round_up(columns, LANES), last = pitch - LANES;
    if (column_stride == 1) {
        for (int64_t k = 0; k < depth; k++, to += pitch, from += row_stride) {
            prefetch_to_l2((uintptr_t)from + (uintptr_t)(pitch * 2 - 1) * sizeof(float));
            for (int64_t c = 0; c < last; c += LANES) {
                vf_store(to + c, vf_load(from + c));
            }
            vf_store(to + last, vf_load_n(from + last, columns - last));
        }
        return;
    }
    for (int64_t k = 0; k < depth && columns < pitch; k++) {
        vf_store(to + k * pitch + last, vf_zero());
    }
    if (row_stride == 1) {
        ISA_NAME(copy_kernels).transpose32(to, pitch, from, column_stride, columns, depth);
        return;
    }
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t c = 0; c < columns; c++) {
            to[k * pitch + c] = from[k * row_stride + c * column_stride];
        }
    }
}

void ISA_NAME(f32_fill)(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    ISA_NAME(f32_pack_rows)((float *)panel_data(b, column) + row * panel_pitch(b, column), part);
}

static bool unpack(const gemm_b *b, int64_t row, int64_t column, float *to) {
    int64_t pitch = panel_pitch(b, column);
    memcpy(to, (const float *)panel_data(b, column) + row * pitch, (size_t)pitch * sizeof(float));
    return true;
}

const weight_format ISA_NAME(f32_format) = {
    .name = "f32",
    F32_PANELS,
    .suits = is_plain_f32,
    .fill = ISA_NAME(f32_fill),
    .unpack = unpack,
    .kernel = kernel,
};

static bool suits_in_place(const gemm_request *r) {
    enum { CACHED_WEIGHTS = 8192 };
    const gemm_weights *w = &r->weights;
    bool cached = w->depth * w->columns <= CACHED_WEIGHTS && w->row_stride == w->columns;
    return is_plain_f32(r) && !r->constant && w->column_stride == 1 && w->row_stride != 0 &&
           w->columns % LANES == 0 && r->rows > 0 && r->rows <= (cached ? 64 : 8);
}

static void lay_out_in_place(gemm_b *b, const gemm_weights *weights) {
    b->bytes = 0;
    b->column_bytes = sizeof(float);
    b->pitch = weights->row_stride;
}

const weight_format ISA_NAME(rows_format) = {
    .name = "rows",
    F32_PANELS,
    .suits = suits_in_place,
    .lay_out = lay_out_in_place,
    .kernel = kernel,
};
