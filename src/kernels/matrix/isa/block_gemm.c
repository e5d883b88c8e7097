#include "kernels/matrix/block_gemm.h"
#include "kernels/isa/vec_bytes.h"

enum {
    VECTORS = VECTOR_REGISTERS / 8,
    PANEL = VECTORS * LANES,
    WORD = 4,
    ROW_BYTES = PANEL * WORD,
    ROWS = 4,
    FETCH_AHEAD = 4096,
};

static uint8_t *block_at(const block_weights *w, int64_t column, int64_t block) {
    return w->data + (column * w->blocks + block * PANEL) * block_bytes(w);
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
        vi codes = (vi){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} & mask;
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
#pragma GCC unroll 16
    for (int k = 0; k < 32 / bits; k++) {
        ordered |= (words >> (k * bits) & ((1U << bits) - 1)) << field_shift(bits, k);
    }
    return ordered;
}

static void pack_codes(const block_weights *w, uint8_t *to, const uint8_t *codes, int64_t columns) {
    int64_t words = block_words(w), depth = w->blocks * words;
    for (int64_t first = 0, within = 0; first < depth; first += LANES) {
        int64_t count = min_i64(LANES, depth - first);
        vf tile[LANES];
        for (int n = 0; n < LANES; n++) {
            tile[n] =
                n < columns ? vf_load_n(codes + (n * depth + first) * WORD, count) : vf_zero();
        }
        vf_transpose(tile);
        for (int i = 0; i < count; i++) {
            vu row = (vu)tile[i];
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

static void pack(const block_weights *w, int64_t column, const uint8_t *codes, const float *scales,
                 const uint8_t *zeros) {
    int64_t words = block_words(w), columns = min_i64(PANEL, w->columns - column);
    for (int64_t n = 0; n < PANEL; n += LANES) {
        int64_t source = (column + min_i64(n, columns)) * w->blocks * words * WORD;
        pack_codes(w, block_at(w, column, 0) + n * WORD, codes + source, columns - n);
    }
    for (int64_t b = 0; b < w->blocks; b++) {
        uint8_t *row = block_at(w, column, b) + words * ROW_BYTES;
        for (int64_t n = 0; n < PANEL; n++) {
            int64_t source = (column + n) * w->blocks + b;
            ((float *)row)[n] = n < columns ? scales[source] : 0;
            if (w->has_zeros) {
                row[ROW_BYTES + n] = n < columns ? zeros[source] : 0;
            }
        }
    }
}

/* ---- Float activations ---- */

ALWAYS_INLINE vf centred_zeros(int bits, const uint8_t *scales, int64_t v) {
    return vf_from_int(load_zeros(scales, v) - (1 << (bits - 1)));
}

ALWAYS_INLINE void expand_bits(int bits, bool coded, block_weights w, const uint8_t *from,
                               int64_t count, float *to) {
    int64_t words = block_words(&w);
    for (int64_t b = 0; b < count; b++, from += PANEL * block_bytes(&w)) {
        const uint8_t *scales = from + words * ROW_BYTES;
        for (int64_t i = 0; i < words; i++, to += (int64_t)PANEL * (32 / bits)) {
            for (int64_t v = 0; v < VECTORS; v++) {
                vi codes = load_words(from + i * ROW_BYTES, v);
                vf scale = vf_load(scales + v * LANES * WORD);
                vf zero = w.has_zeros ? centred_zeros(bits, scales, v) : vf_zero();
#pragma GCC unroll 16
                for (int k = 0; k < 32 / bits; k++) {
                    vf_store(to + (int64_t)k * PANEL + v * LANES,
                             (code_value(bits, coded, w.codebook, codes, k) - zero) * scale);
                }
            }
        }
    }
}

static void expand(const block_weights *w, int64_t column, int64_t first, int64_t count,
                   float *to) {
    const uint8_t *from = block_at(w, column, first);
    if (w->codebook) {
        expand_bits(4, true, *w, from, count, to);
    } else if (w->bits == 2) {
        expand_bits(2, false, *w, from, count, to);
    } else if (w->bits == 4) {
        expand_bits(4, false, *w, from, count, to);
    } else {
        expand_bits(8, false, *w, from, count, to);
    }
}

static void store_row(const block_product *p, int64_t row, const vf *sums) {
    for (int64_t v = 0, n = p->column; v < VECTORS && n < p->w.columns; v++, n += LANES) {
        int64_t count = min_i64(LANES, p->w.columns - n);
        vf_store_n(p->out + row * p->w.columns + n,
                   p->bias ? sums[v] + vf_load_n(p->bias + n, count) : sums[v], count);
    }
}

ALWAYS_INLINE void multiply_float_row(int bits, bool has_zeros, bool coded, const block_product *p,
                                      int64_t row) {
    int64_t words = block_words(&p->w), step = PANEL * block_bytes(&p->w);
    const float *a = (const float *)p->a + row * p->w.blocks * p->w.block;
    const uint8_t *from = block_at(&p->w, p->column, 0);
    vf totals[VECTORS] = {0};
    for (int64_t b = 0; b < p->w.blocks; b++, from += step) {
        const uint8_t *scales = from + words * ROW_BYTES;
        vf sums[VECTORS][2] = {0}; /* enough chains of additions to hide their latency */
        for (int64_t i = 0; i < words; i++, a += 32 / bits) {
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) {
                vi codes = load_words(from + i * ROW_BYTES, v);
                vf zero = has_zeros ? centred_zeros(bits, scales, v) : vf_zero();
#pragma GCC unroll 16
                for (int k = 0; k < 32 / bits; k++) {
                    vf weight = code_value(bits, coded, p->w.codebook, codes, k);
                    sums[v][k % 2] =
                        vf_fma(has_zeros ? weight - zero : weight, vf_splat(a[k]), sums[v][k % 2]);
                }
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) {
            totals[v] = vf_fma(sums[v][0] + sums[v][1], (vf)load_words(scales, v), totals[v]);
        }
    }
    store_row(p, row, totals);
}

static void multiply_floats(const block_product *p) {
    for (int64_t row = 0; row < p->rows; row++) {
        if (p->w.codebook) {
            multiply_float_row(4, false, true, p, row);
        } else if (p->w.bits == 4 && !p->w.has_zeros) {
            multiply_float_row(4, false, false, p, row);
        } else if (p->w.bits == 4) {
            multiply_float_row(4, true, false, p, row);
        } else if (p->w.bits == 2) {
            multiply_float_row(2, p->w.has_zeros, false, p, row);
        } else {
            multiply_float_row(8, p->w.has_zeros, false, p, row);
        }
    }
}

/* ---- Activations rounded to int8 ---- */

static void round_row(const block_weights *w, const float *from, int64_t depth, int8_t *to,
                      block_terms *terms) {
    for (int64_t first = 0; first < depth; first += w->block, terms++) {
        int64_t end = min_i64(first + w->block, depth);
        vf largest = vf_zero(), sums = vf_zero();
        for (int64_t k = first; k < end; k += LANES) {
            largest = vf_max(vf_abs(vf_load_n(from + k, min_i64(LANES, end - k))), largest);
        }
        float bound = vf_largest(largest), steps = bound > 0x1p-120F ? INT8_MAX / bound : 0;
        for (int64_t k = first; k < first + w->block; k += LANES) {
            vf x = k < end ? vf_load_n(from + k, min_i64(LANES, end - k)) : vf_zero();
            vf biased = x * steps + LOW_BITS_BIAS;
            vi_store_bytes(to + k, (vi)biased, LANES);
            sums += biased - LOW_BITS_BIAS;
        }
        /* A NaN or an infinity makes the sum NaN, and so the whole row of results. */
        float sum = vf_sum(sums);
        *terms = __builtin_isnan(sum) ? (block_terms){sum, 0}
                                      : (block_terms){bound / INT8_MAX, (int32_t)sum};
    }
}

typedef struct rounded_tile {
    int bits, rows;
    bool native;
} rounded_tile;

ALWAYS_INLINE void dot_words(rounded_tile t, vi sums[ROWS][VECTORS], const uint8_t *row,
                             const int8_t *const *a, int64_t k) {
    uint32_t mask = ((1U << t.bits) - 1) * 0x01010101U;
#pragma GCC unroll 2
    for (int shift = 0; shift < 8; shift += t.bits, k += WORD) {
        vi codes[VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) {
            vi words = shift == 0 ? load_words(row, v) : vi_load(row + (int64_t)v * LANES * WORD);
            codes[v] = (vi)((vu)words >> shift & mask);
        }
#pragma GCC unroll 4
        for (int r = 0; r < t.rows; r++) {
            vi quad = vi_splat_quad(a[r] + k);
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) {
                sums[r][v] = t.bits < 8 ? vi_dot4_small(t.native, sums[r][v], codes[v], quad)
                                        : vi_dot4(t.native, sums[r][v], codes[v], quad);
            }
        }
    }
}

/* Sums start at what the zeros take away. */
ALWAYS_INLINE void start_sums(rounded_tile t, vi sums[ROWS][VECTORS], bool has_zeros,
                              const uint8_t *scales, const block_terms *const *terms, int64_t b) {
#pragma GCC unroll 4
    for (int r = 0; r < t.rows; r++) {
        int32_t sum = terms[r][b].sum;
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) {
            sums[r][v] = has_zeros ? (DOT4_BIAS - load_zeros(scales, v)) * sum
                                   : vi_splat((DOT4_BIAS - (1 << (t.bits - 1))) * sum);
        }
    }
}

ALWAYS_INLINE void multiply_tile(rounded_tile t, const block_product *p, int64_t first) {
    block_weights w = p->w;
    const int8_t *a[ROWS];
    const block_terms *terms[ROWS];
    for (int r = 0; r < t.rows; r++) {
        int64_t row = min_i64(first + r, p->rows - 1);
        a[r] = (const int8_t *)p->a + row * w.blocks * w.block;
        terms[r] = p->terms + row * w.blocks;
    }
    int64_t words = block_words(&w), k = 0;
    const uint8_t *from = block_at(&w, p->column, 0);
    vf totals[ROWS][VECTORS] = {0};
    for (int64_t b = 0; b < w.blocks; b++, from += PANEL * block_bytes(&w)) {
        const uint8_t *scales = from + words * ROW_BYTES;
        vi sums[ROWS][VECTORS];
        if (w.has_zeros) {
            start_sums(t, sums, true, scales, terms, b);
        } else {
            start_sums(t, sums, false, scales, terms, b);
        }
        for (int64_t i = 0; i < words; i++, k += 32 / t.bits) {
            dot_words(t, sums, from + i * ROW_BYTES, a, k);
        }
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) {
            vf scale = (vf)load_words(scales, v);
#pragma GCC unroll 4
            for (int r = 0; r < t.rows; r++) {
                totals[r][v] =
                    vf_fma(vf_from_int(sums[r][v]), scale * terms[r][b].scale, totals[r][v]);
            }
        }
    }
    for (int r = 0; r < t.rows && first + r < p->rows; r++) {
        store_row(p, first + r, totals[r]);
    }
}

ALWAYS_INLINE void multiply_bits(int bits, bool native, const block_product *p) {
    int64_t row = 0;
    for (; row + 2 < p->rows; row += ROWS) {
        multiply_tile((rounded_tile){bits, ROWS, native}, p, row);
    }
    for (; row < p->rows; row++) {
        multiply_tile((rounded_tile){bits, 1, native}, p, row);
    }
}

/* One small copy for what is rare. */
static __attribute__((noinline)) void multiply_any_bits(const block_product *p) {
    for (int64_t row = 0; row < p->rows; row++) {
        multiply_tile((rounded_tile){p->w.bits, 1, p->native}, p, row);
    }
}

ALWAYS_INLINE void multiply_with(bool native, const block_product *p) {
    if (HAS_NATIVE_DOT4 && p->w.bits == 4) {
        multiply_bits(4, native, p);
    } else if (HAS_NATIVE_DOT4 && p->w.bits == 8) {
        multiply_bits(8, native, p);
    } else {
        multiply_any_bits(p);
    }
}

static void multiply_rounded(const block_product *p) {
    if (HAS_NATIVE_DOT4 && p->native) {
        multiply_with(true, p);
    } else {
        multiply_with(false, p);
    }
}

const block_kernels ISA_NAME(block_kernels) = {
    .panel = PANEL,
    .pack = pack,
    .expand = expand,
    .multiply_floats = multiply_floats,
    .round_row = round_row,
    .multiply_rounded = multiply_rounded,
};
