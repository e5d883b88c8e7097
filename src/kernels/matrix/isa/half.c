/* The formats "bf16" and "f16", for f32 weights that were trained or stored in 16 bits. A product
 * of a few rows waits for memory, so the same numbers in half the bytes double its speed. */
#include "kernels/cast.h"

enum { BF16, F16 };
enum { FEW_ROWS = 3, PIECE_DEPTH = 32 };

#define MOST_VECTORS 4
#define MOST_ROWS(vectors, variant) (VECTOR_REGISTERS >= 32 || (vectors) < 4 ? FEW_ROWS : 2)
#include "kernels/matrix/isa/tile.h"

typedef uint16_t half_vector __attribute__((vector_size(LANES * 2)));

/* ---- The tile ---- */

ALWAYS_INLINE half_vector load_halves(const char *step, int v) {
    enum { BYTES_AHEAD = 8192 };
    const char *from = step + v * sizeof(half_vector);
    if (v * sizeof(half_vector) % CACHE_LINE == 0) {
        prefetch_to_l2((uintptr_t)from + BYTES_AHEAD);
    }
    half_vector bits;
    memcpy(&bits, from, sizeof bits);
    return bits;
}

ALWAYS_INLINE vf load_bf16(const char *step, int v) {
#if defined(SPRAT_AVX512)
    return (vf)((vu)_mm512_cvtepu16_epi32((__m256i)load_halves(step, v)) << 16);
#elif defined(SPRAT_AVX2)
    return (vf)((vu)_mm256_cvtepu16_epi32((__m128i)load_halves(step, v)) << 16);
#else
    return (vf)(__builtin_convertvector(load_halves(step, v), vu) << 16);
#endif
}

ALWAYS_INLINE vf load_f16(const char *step, int v) {
#if defined(SPRAT_AVX512)
    return _mm512_cvtph_ps((__m256i)load_halves(step, v));
#elif defined(SPRAT_AVX2)
    return _mm256_cvtph_ps((__m128i)load_halves(step, v));
#elif defined(SPRAT_NEON)
    return vcvt_f32_f16((float16x4_t)load_halves(step, v));
#else
    return load_bf16(step, v); /* never called: the portable set has no such format */
#endif
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a.starts, 0, sums, rows, vectors, FLOAT_INPUT,
               variant == F16 ? load_f16 : load_bf16, multiply_add_floats);
    store_sums(t, sums, rows, vectors, add_floats);
}

static void multiply_bf16(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, BF16);
}

static void multiply_f16(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, F16);
}

extern const weight_format ISA_NAME(f16_format);

static sprat_dtype type_of(const gemm_b *b) {
    return b->format == &ISA_NAME(f16_format) ? SPRAT_F16 : SPRAT_BF16;
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel kernels[] = {
        [BF16] = {.most_rows = {0, FEW_ROWS, FEW_ROWS, FEW_ROWS, MOST_ROWS(4, BF16)},
                  .block_depth = TILE_DEPTH,
                  .multiply = multiply_bf16},
        [F16] = {.most_rows = {0, FEW_ROWS, FEW_ROWS, FEW_ROWS, MOST_ROWS(4, F16)},
                 .block_depth = TILE_DEPTH,
                 .multiply = multiply_f16},
    };
    (void)column;
    return &kernels[type_of(&g->b) == SPRAT_F16];
}

/* ---- Packing ---- */

static bool suits(const gemm_request *r) {
    enum { LEAST_COLUMNS = 64, LEAST_WEIGHTS = 32 * 1024 }; /* fewer may stay in the caches */
    const gemm_weights *w = &r->weights;
    return is_plain_f32(r) && r->constant && r->rows > 0 && r->rows <= FEW_ROWS &&
           (w->row_stride == 1 || w->column_stride == 1) && w->columns >= LEAST_COLUMNS &&
           w->depth * w->columns >= LEAST_WEIGHTS;
}

static bool survives(sprat_dtype type, const gemm_weights *w) {
    enum { PIECE = 512 };
    bool by_rows = w->column_stride == 1;
    int64_t lines = by_rows ? w->depth : w->columns, length = by_rows ? w->columns : w->depth;
    for (int64_t line = 0; line < lines; line++) {
        const float *from =
            (const float *)w->data + line * (by_rows ? w->row_stride : w->column_stride);
        for (int64_t first = 0; first < length; first += PIECE) {
            int64_t count = min_i64(PIECE, length - first);
            uint16_t halves[PIECE];
            uint32_t again[PIECE];
            cast_row(type, halves, SPRAT_F32, from + first, count);
            cast_row(SPRAT_F32, again, type, halves, count);
            if (memcmp(again, (const void *)(from + first), (size_t)count * sizeof(float)) != 0) {
                return false;
            }
        }
    }
    return true;
}

static bool holds_bf16(const gemm_weights *weights) {
    return survives(SPRAT_BF16, weights);
}

static bool holds_f16(const gemm_weights *weights) {
    return survives(SPRAT_F16, weights);
}

static uint16_t *step_at(const gemm_b *b, int64_t row, int64_t column) {
    return (uint16_t *)panel_data(b, column) + row * panel_pitch(b, column);
}

static void fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    float wide[PIECE_DEPTH * MOST_VECTORS * LANES];
    for (int64_t k = 0; k < part->depth; k += PIECE_DEPTH) {
        gemm_weights piece = *part;
        piece.data = (const float *)part->data + k * part->row_stride;
        piece.depth = min_i64(PIECE_DEPTH, part->depth - k);
        ISA_NAME(f32_pack_rows)(wide, &piece);
        cast_row(type_of(b), step_at(b, row + k, column), SPRAT_F32, wide,
                 piece.depth * panel_pitch(b, column));
    }
}

static bool unpack(const gemm_b *b, int64_t row, int64_t column, float *to) {
    cast_row(SPRAT_F32, to, type_of(b), step_at(b, row, column), panel_pitch(b, column));
    return true;
}

#define HALF_PANELS                                                                         \
    .input_size = sizeof(float), .sum_size = sizeof(float), .lanes = LANES,                 \
    .vectors = MOST_VECTORS, .step_depth = 1, .step_bytes = sizeof(uint16_t), .fill = fill, \
    .unpack = unpack, .kernel = kernel, .finish = ISA_NAME(f32_finish)

const weight_format ISA_NAME(bf16_format) = {
    .name = "bf16",
    HALF_PANELS,
    .suits = suits,
    .holds = holds_bf16,
};

const weight_format ISA_NAME(f16_format) = {
    .name = "f16",
    HALF_PANELS,
#if !defined(SPRAT_PORTABLE)
    .suits = suits,
#endif
    .holds = holds_f16,
};
