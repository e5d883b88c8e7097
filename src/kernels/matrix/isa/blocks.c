/* The format "blocks": weights of 2, 4 or 8 bits with a scale and a zero for each block of a
 * column,
 *
 *     B[k][n] = (code[n][k] - zero[n][k / size]) * scale[n][k / size]
 *
 * With a codebook, its entry for the code takes the difference's place.
 *
 * A step of a panel is one such block: rows of 32-bit words, then a row of scales, and then a row
 * of one-byte zeros if there are any. The fields of a word are ordered so that one shift and mask
 * leaves four neighbouring codes in its bytes. Every panel has the full width. */
#include "kernels/isa/vec_bytes.h"
#include "kernels/matrix/isa/f32.h"

enum {
    VECTORS = VECTOR_REGISTERS / 8,
    PANEL = VECTORS * LANES,
    WORD = 4,
    ROW_BYTES = PANEL * WORD,
    ROWS = 4,        /* of a tile of rounded inputs */
    DIRECT_ROWS = 2, /* past this, expanding the weights once beats decoding them for each */
    FETCH_AHEAD = 4096,
};

#define MOST_VECTORS VECTORS
#define MOST_ROWS(vectors, variant) F32_ROWS(VECTORS)
#include "kernels/matrix/isa/tile.h"

static int64_t block_words(const gemm_blocks *w) {
    return (int64_t)w->size * w->bits / 32;
}

/* The bytes of one block of one column. */
static int64_t block_bytes(const gemm_blocks *w) {
    return WORD * block_words(w) + (int64_t)sizeof(float) + w->has_zeros;
}

static const gemm_blocks *blocks_of(const tile *t) {
    return &t->band->g->b.blocks;
}

/* Where code `k` of a word lies. */
ALWAYS_INLINE int field_shift(int bits, int k) {
    return k % 4 * 8 + k / 4 * bits;
}

ALWAYS_INLINE vi load_words(const uint8_t *row, int64_t v) {
    const uint8_t *from = row + v * LANES * WORD;
    if (v * LANES * WORD % CACHE_LINE == 0) {
        __builtin_prefetch(from + FETCH_AHEAD, 0, 2);
    }
    return vi_load(from);
}

/* `row` is a block's row of scales. */
ALWAYS_INLINE vi load_zeros(const uint8_t *row, int64_t v) {
    return vi_load_bytes(row + ROW_BYTES + v * LANES, LANES);
}

/* Code `k` of each word, less 2^(bits - 1). */
ALWAYS_INLINE vf centred_code(int bits, vi words, int k) {
    vi shifted = (vi)((vu)words >> field_shift(bits, k));
    int mask = (1 << bits) - 1, middle = 1 << (bits - 1);
#if defined(SPRAT_AVX512)
    if (bits <= 4) {
        vi codes = vi_lane_numbers() & mask;
        return _mm512_permutexvar_ps((__m512i)shifted, vf_from_int(codes - middle));
    }
#endif
    return vf_from_int((shifted & mask) - middle);
}

/* What code `k` of each word stands for, before its zero and its scale. */
ALWAYS_INLINE vf code_value(int bits, bool coded, const float *codebook, vi words, int k) {
    if (!coded) {
        return centred_code(bits, words, k);
    }
    vu codes = (vu)words >> field_shift(4, k);
#if defined(SPRAT_AVX512)
    return _mm512_permutexvar_ps((__m512i)codes, vf_load(codebook));
#elif defined(SPRAT_AVX2)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(vf_load(codebook), (__m256i)codes),
                            _mm256_permutevar8x32_ps(vf_load(codebook + LANES), (__m256i)codes),
                            (vf)(codes << 28));
#elif defined(SPRAT_NEON)
    uint8x16_t bytes = (uint8x16_t)((codes & 15) * 0x04040404 + 0x03020100);
    return (vf)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)codebook), bytes);
#else
    codes &= 15;
    return (vf){codebook[codes[0]], codebook[codes[1]], codebook[codes[2]], codebook[codes[3]]};
#endif
}

/* ---- Packing ---- */

ALWAYS_INLINE vu reorder_fields(int bits, vu words) {
    vu ordered = {0};
    UNROLL_LANES for (int k = 0; k < 32 / bits; k++) {
        ordered |= (words >> (k * bits) & ((1U << bits) - 1)) << field_shift(bits, k);
    }
    return ordered;
}

static void pack_codes(const gemm_blocks *w, int64_t blocks, uint8_t *to, const uint8_t *codes,
                       int64_t columns) {
    int64_t words = block_words(w), depth = blocks * words;
    for (int64_t first = 0, within = 0; first < depth; first += LANES) {
        int64_t count = min_i64(LANES, depth - first);
        vf square[LANES];
        for (int n = 0; n < LANES; n++) {
            square[n] =
                n < columns ? vf_load_n(codes + (n * depth + first) * WORD, count) : vf_zero();
        }
        vf_transpose(square);
        for (int i = 0; i < count; i++) {
            vu row = (vu)square[i];
            row = w->codebook ? (row >> 4 & 0x0F0F0F0FU) | (row & 0x0F0F0F0FU) << 4 : row;
            row = w->bits == 4   ? reorder_fields(4, row)
                  : w->bits == 2 ? reorder_fields(2, row)
                                 : row;
            vf_store(to + within * ROW_BYTES, (vf)row);
            if (++within == words) {
                within = 0;
                to += PANEL * block_bytes(w);
            }
        }
    }
}

/* The part has the whole depth. */
static void fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    (void)row;
    uint8_t *start = (uint8_t *)panel_data(b, column);
    for (int64_t n = 0; n < PANEL; n += LANES) {
        const uint8_t *codes =
            (const uint8_t *)part->data + min_i64(n, part->columns) * part->column_stride;
        pack_codes(&b->blocks, b->steps, start + n * WORD, codes, part->columns - n);
    }
    uint8_t *scales = start + block_words(&b->blocks) * ROW_BYTES;
    for (int64_t step = 0; step < b->steps; step++, scales += PANEL * block_bytes(&b->blocks)) {
        for (int64_t n = 0; n < PANEL; n++) {
            ((float *)scales)[n] = n < part->columns ? part->scales[n * b->steps + step] : 0;
            if (b->blocks.has_zeros) {
                scales[ROW_BYTES + n] = n < part->columns ? part->zeros[n * b->steps + step] : 0;
            }
        }
    }
}

/* ---- Float activations ---- */

ALWAYS_INLINE vf centred_zeros(int bits, const uint8_t *scales, int64_t v) {
    return vf_from_int(load_zeros(scales, v) - (1 << (bits - 1)));
}

ALWAYS_INLINE void expand_bits(int bits, bool coded, gemm_blocks w, const uint8_t *from,
                               int64_t count, float *to) {
    int64_t words = block_words(&w);
    for (int64_t b = 0; b < count; b++, from += PANEL * block_bytes(&w)) {
        const uint8_t *scales = from + words * ROW_BYTES;
        for (int64_t i = 0; i < words; i++, to += (int64_t)PANEL * (32 / bits)) {
            for (int64_t v = 0; v < VECTORS; v++) {
                vi codes = load_words(from + i * ROW_BYTES, v);
                vf scale = vf_load(scales + v * LANES * WORD);
                vf zero = w.has_zeros ? centred_zeros(bits, scales, v) : vf_zero();
                UNROLL_LANES for (int k = 0; k < 32 / bits; k++) {
                    vf_store(to + (int64_t)k * PANEL + v * LANES,
                             (code_value(bits, coded, w.codebook, codes, k) - zero) * scale);
                }
            }
        }
    }
}

static size_t block_room(const gemm_b *b) {
    return (size_t)(TILE_DEPTH + b->blocks.size) * ROW_BYTES;
}

/* Turns the tile's block into plain floats. */
static void expand(tile *t) {
    gemm_blocks w = *blocks_of(t);
    const uint8_t *from = (const uint8_t *)t->b;
    float *to = (float *)t->band->block_room;
    if (w.codebook) {
        expand_bits(4, true, w, from, t->steps, to);
    } else if (w.bits == 2) {
        expand_bits(2, false, w, from, t->steps, to);
    } else if (w.bits == 4) {
        expand_bits(4, false, w, from, t->steps, to);
    } else {
        expand_bits(8, false, w, from, t->steps, to);
    }
    t->b = t->band->block_room;
    t->b_pitch = ROW_BYTES;
    t->first_step *= w.size;
    t->steps = min_i64(t->steps * w.size, t->band->g->b.depth - t->first_step);
    t->prefetch_step /= (uintptr_t)w.size;
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    (void)variant;
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a.starts, t->prefetch, sums, rows, vectors, FLOAT_INPUT, load_vector,
               multiply_add_floats);
    store_sums(t, sums, rows, vectors, add_floats);
}

static void multiply_expanded(const tile *t, int rows, int vectors) {
    (void)vectors;
    if (t->columns <= LANES) {
        multiply_rows(t, rows, 1, 0);
    } else {
        multiply_rows(t, rows, VECTORS, 0);
    }
}

static char *prepared_row(const band *d, int64_t row) {
    const gemm_b *b = &d->g->b;
    return d->room + row * row_pitch_bytes(b->steps * b->blocks.size * (int64_t)sizeof(float));
}

/* With zeros, to whole blocks. */
static void pad_rows(const band *d, int64_t first, int count, const row_list *from) {
    const gemm_b *b = &d->g->b;
    for (int r = 0; r < count; r++) {
        float *to = (float *)prepared_row(d, first + r);
        memcpy(to, from->starts[r], (size_t)b->depth * sizeof(float));
        memset(to + b->depth, 0, (size_t)(b->steps * b->blocks.size - b->depth) * sizeof(float));
        d->a.starts[first + r] = to;
    }
}

ALWAYS_INLINE void multiply_float_row(int bits, bool has_zeros, bool coded, const tile *t) {
    const gemm_blocks *w = blocks_of(t);
    int64_t words = block_words(w);
    const float *a = t->a.starts[0];
    const uint8_t *from = (const uint8_t *)t->b;
    vf totals[VECTORS] = {0};
    for (int64_t b = 0; b < t->steps; b++, from += t->b_pitch) {
        const uint8_t *scales = from + words * ROW_BYTES;
        vf sums[VECTORS][2] = {0}; /* enough chains of additions to hide their latency */
        for (int64_t i = 0; i < words; i++, a += 32 / bits) {
            UNROLL for (int v = 0; v < VECTORS; v++) {
                vi codes = load_words(from + i * ROW_BYTES, v);
                vf zero = has_zeros ? centred_zeros(bits, scales, v) : vf_zero();
                UNROLL_LANES for (int k = 0; k < 32 / bits; k++) {
                    vf weight = code_value(bits, coded, w->codebook, codes, k);
                    sums[v][k % 2] =
                        vf_fma(has_zeros ? weight - zero : weight, vf_splat(a[k]), sums[v][k % 2]);
                }
            }
        }
        UNROLL for (int v = 0; v < VECTORS; v++) {
            totals[v] = vf_fma(sums[v][0] + sums[v][1], (vf)load_words(scales, v), totals[v]);
        }
    }
    memcpy(t->sums, totals, sizeof totals);
}

/* One row, which decodes the weights as it goes. */
static void multiply_floats(const tile *t, int rows, int vectors) {
    const gemm_blocks *w = blocks_of(t);
    (void)rows, (void)vectors;
    if (w->codebook) {
        multiply_float_row(4, false, true, t);
    } else if (w->bits == 4 && !w->has_zeros) {
        multiply_float_row(4, false, false, t);
    } else if (w->bits == 4) {
        multiply_float_row(4, true, false, t);
    } else if (w->bits == 2) {
        multiply_float_row(2, w->has_zeros, false, t);
    } else {
        multiply_float_row(8, w->has_zeros, false, t);
    }
}

/* ---- Activations rounded to int8 ---- */

/* These follow a row's codes, one for each block. */
typedef struct block_terms {
    float scale;
    int32_t sum;
} block_terms;

static void round_row(int64_t block, const float *from, int64_t depth, int8_t *to,
                      block_terms *terms) {
    for (int64_t first = 0; first < depth; first += block, terms++) {
        int64_t end = min_i64(first + block, depth);
        vf largest = vf_zero(), sums = vf_zero();
        for (int64_t k = first; k < end; k += LANES) {
            largest = vf_max(vf_abs(vf_load_n(from + k, min_i64(LANES, end - k))), largest);
        }
        float bound = vf_largest(largest), steps = bound > 0x1p-120F ? INT8_MAX / bound : 0;
        for (int64_t k = first; k < first + block; k += LANES) {
            vf x = k < end ? vf_load_n(from + k, min_i64(LANES, end - k)) : vf_zero();
            vf biased = x * steps + LOW_BITS_BIAS;
            vi_store_bytes(to + k, (vi)biased, LANES);
            sums += biased - LOW_BITS_BIAS;
        }
        /* A NaN or an infinity makes the sum NaN, and so the whole row of results. */
        float sum = vf_sum(sums);
        *terms = __builtin_isnan(sum)
                     ? (block_terms){.scale = sum}
                     : (block_terms){.scale = bound / INT8_MAX, .sum = (int32_t)sum};
    }
}

static void round_rows(const band *d, int64_t first, int count, const row_list *from) {
    const gemm_b *b = &d->g->b;
    for (int r = 0; r < count; r++) {
        int8_t *to = (int8_t *)prepared_row(d, first + r);
        round_row(b->blocks.size, from->starts[r], b->depth, to,
                  (block_terms *)(to + b->steps * b->blocks.size));
        d->a.starts[first + r] = to;
    }
}

typedef struct rounded_tile {
    int bits, rows;
    bool native;
} rounded_tile;

ALWAYS_INLINE void dot_words(rounded_tile shape, vi sums[ROWS][VECTORS], const uint8_t *row,
                             const int8_t *const *a, int64_t k) {
    uint32_t mask = ((1U << shape.bits) - 1) * 0x01010101U;
    UNROLL for (int shift = 0; shift < 8; shift += shape.bits, k += WORD) {
        vi codes[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) {
            vi words = shift == 0 ? load_words(row, v) : vi_load(row + (int64_t)v * LANES * WORD);
            codes[v] = (vi)((vu)words >> shift & mask);
        }
        UNROLL for (int r = 0; r < shape.rows; r++) {
            vi quad = vi_splat_quad(a[r] + k);
            UNROLL for (int v = 0; v < VECTORS; v++) {
                sums[r][v] = shape.bits < 8
                                 ? vi_dot4_small(shape.native, sums[r][v], codes[v], quad)
                                 : vi_dot4(shape.native, sums[r][v], codes[v], quad);
            }
        }
    }
}

/* Sums start at what the zeros take away. */
ALWAYS_INLINE void start_sums(rounded_tile shape, vi sums[ROWS][VECTORS], bool has_zeros,
                              const uint8_t *scales, const block_terms *const *terms, int64_t b) {
    UNROLL for (int r = 0; r < shape.rows; r++) {
        int32_t sum = terms[r][b].sum;
        UNROLL for (int v = 0; v < VECTORS; v++) {
            sums[r][v] = has_zeros ? (DOT4_BIAS - load_zeros(scales, v)) * sum
                                   : vi_splat((DOT4_BIAS - (1 << (shape.bits - 1))) * sum);
        }
    }
}

/* Rows [first, end) of the tile. If the shape has more, the last repeats. */
ALWAYS_INLINE void multiply_tile(rounded_tile shape, const tile *t, int first, int end) {
    gemm_blocks w = *blocks_of(t);
    const int8_t *a[ROWS];
    const block_terms *terms[ROWS];
    for (int r = 0; r < shape.rows; r++) {
        a[r] = t->a.starts[min_i64(first + r, end - 1)];
        terms[r] = (const block_terms *)(a[r] + t->steps * w.size);
    }
    int64_t words = block_words(&w), k = 0;
    const uint8_t *from = (const uint8_t *)t->b;
    vf totals[ROWS][VECTORS] = {0};
    for (int64_t b = 0; b < t->steps; b++, from += t->b_pitch) {
        const uint8_t *scales = from + words * ROW_BYTES;
        vi sums[ROWS][VECTORS];
        if (w.has_zeros) {
            start_sums(shape, sums, true, scales, terms, b);
        } else {
            start_sums(shape, sums, false, scales, terms, b);
        }
        for (int64_t i = 0; i < words; i++, k += 32 / shape.bits) {
            dot_words(shape, sums, from + i * ROW_BYTES, a, k);
        }
        UNROLL for (int v = 0; v < VECTORS; v++) {
            vf scale = (vf)load_words(scales, v);
            UNROLL for (int r = 0; r < shape.rows; r++) {
                totals[r][v] =
                    vf_fma(vf_from_int(sums[r][v]), scale * terms[r][b].scale, totals[r][v]);
            }
        }
    }
    for (int r = 0; r < shape.rows && first + r < end; r++) {
        memcpy(t->sums + (first + r) * t->sums_pitch, totals[r], sizeof totals[r]);
    }
}

ALWAYS_INLINE void multiply_bits(int bits, bool native, const tile *t, int rows) {
    if (rows > 2) {
        multiply_tile((rounded_tile){.bits = bits, .rows = ROWS, .native = native}, t, 0, rows);
    }
    for (int row = 0; rows <= 2 && row < rows; row++) {
        multiply_tile((rounded_tile){.bits = bits, .rows = 1, .native = native}, t, row, rows);
    }
}

/* One small copy for what is rare. */
static __attribute__((noinline)) void multiply_any_bits(const tile *t, int rows) {
    rounded_tile shape = {.bits = blocks_of(t)->bits, .rows = 1, .native = has_native_dot4()};
    for (int row = 0; row < rows; row++) {
        multiply_tile(shape, t, row, rows);
    }
}

ALWAYS_INLINE void multiply_with(bool native, const tile *t, int rows) {
    if (HAS_NATIVE_DOT4 && blocks_of(t)->bits == 4) {
        multiply_bits(4, native, t, rows);
    } else if (HAS_NATIVE_DOT4 && blocks_of(t)->bits == 8) {
        multiply_bits(8, native, t, rows);
    } else {
        multiply_any_bits(t, rows);
    }
}

static void multiply_rounded(const tile *t, int rows, int vectors) {
    (void)vectors;
    if (has_native_dot4()) {
        multiply_with(true, t, rows);
    } else {
        multiply_with(false, t, rows);
    }
}

/* ---- The format ---- */

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel rounded = {
        .most_rows = {0, ROWS}, .prepare_rows = round_rows, .multiply = multiply_rounded};
    static const tile_kernel direct = {
        .most_rows = {0, 1}, .prepare_rows = pad_rows, .multiply = multiply_floats};
    static const tile_kernel expanded = {.most_rows = {0, F32_ROWS(VECTORS)},
                                         .block_depth = TILE_DEPTH,
                                         .start_block = expand,
                                         .multiply = multiply_expanded};
    (void)column;
    bool few = g->planned_rows > 0 && g->planned_rows <= DIRECT_ROWS;
    return g->b.blocks.rounds_input ? &rounded : few ? &direct : &expanded;
}

static bool suits(const gemm_request *r) {
    return r->weights.blocks.size != 0;
}

static void lay_out(gemm_b *b, const gemm_weights *weights) {
    b->column_bytes = b->steps * block_bytes(&weights->blocks);
    b->bytes = (size_t)round_up(round_up(b->columns, PANEL) * b->column_bytes, CACHE_LINE);
}

const weight_format ISA_NAME(blocks_format) = {
    .name = "blocks",
    .input_size = sizeof(float),
    .sum_size = sizeof(float),
    .lanes = PANEL,
    .vectors = 1,
    .suits = suits,
    .lay_out = lay_out,
    .block_room = block_room,
    .fill = fill,
    .kernel = kernel,
    .finish = ISA_NAME(f32_finish),
};
