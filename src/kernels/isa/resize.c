#include "kernels/resize.h"
#include "kernels/isa/vec.h"

/* ---- What differs between instruction sets ---- */

typedef uint8_t vbytes __attribute__((vector_size(LANES)));

/* window[index] for each lane. The window is one vector long, or two if `wide`. */
ALWAYS_INLINE vf look_up(const float *window, vi index, bool wide) {
#if defined(SPRAT_AVX512)
    return wide ? _mm512_permutex2var_ps(vf_load(window), (__m512i)index, vf_load(window + LANES))
                : _mm512_permutexvar_ps((__m512i)index, vf_load(window));
#elif defined(SPRAT_AVX2)
    vf low = _mm256_permutevar8x32_ps(vf_load(window), (__m256i)index);
    if (!wide) {
        return low;
    }
    vf high = _mm256_permutevar8x32_ps(vf_load(window + LANES), (__m256i)index);
    return _mm256_blendv_ps(low, high, (vf)((vu)index << 28));
#elif defined(SPRAT_NEON)
    uint8x16_t bytes = (uint8x16_t)(index * 0x04040404 + 0x03020100);
    const uint8_t *table = (const uint8_t *)window;
    return (vf)(wide ? vqtbl2q_u8(vld1q_u8_x2(table), bytes) : vqtbl1q_u8(vld1q_u8(table), bytes));
#else
    (void)wide;
    return (vf){window[index[0]], window[index[1]], window[index[2]], window[index[3]]};
#endif
}

ALWAYS_INLINE vi widen_bytes(vbytes bytes) {
#if defined(SPRAT_AVX512)
    return (vi)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif defined(SPRAT_AVX2)
    return (vi)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    return __builtin_convertvector(bytes, vi);
#endif
}

ALWAYS_INLINE vbytes narrow_to_bytes(vf v) {
#if defined(SPRAT_AVX512)
    return (vbytes)_mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(vf_max(v, vf_zero())));
#elif defined(SPRAT_AVX2)
    __m256i words = _mm256_cvtps_epi32(v);
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    return (vbytes)_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
#else
    /* Adding 2^23 leaves the rounded number in the low bits. */
    return __builtin_convertvector((vi)(vf_min(vf_max(v, vf_zero()), vf_splat(255)) + 0x1p23F),
                                   vbytes);
#endif
}

/* ---- Blending rows ---- */

/* Constant in each copy of a loop, apart from the last two. */
typedef struct formats {
    bool from_bytes, to_bytes;
    uint8_t flip; /* the sign bit, for signed bytes */
    float pull;   /* towards zero, which makes rounding cut */
} formats;

ALWAYS_INLINE vf load_samples(const void *row, int64_t x, int64_t n, formats f) {
    if (!f.from_bytes) {
        return n == LANES ? vf_load((const float *)row + x) : vf_load_n((const float *)row + x, n);
    }
    vbytes bytes = {0};
    memcpy(&bytes, (const uint8_t *)row + x, (size_t)n);
    return vf_from_int(widen_bytes(bytes ^ f.flip));
}

ALWAYS_INLINE void store_samples(void *row, int64_t x, vf v, int64_t n, formats f) {
    if (f.to_bytes) {
        vi sign = (vi)(v - (float)f.flip) & INT32_MIN;
        v -= (vf)((vi)vf_splat(f.pull) | sign);
        vbytes bytes = narrow_to_bytes(v) ^ f.flip;
        memcpy((uint8_t *)row + x, &bytes, (size_t)n);
    } else if (n == LANES) {
        vf_store((float *)row + x, v);
    } else {
        vf_store_n((float *)row + x, v, n);
    }
}

ALWAYS_INLINE char *row_at(sample_rows rows, int64_t y, bool bytes) {
    return (char *)rows.data + y * rows.pitch * (bytes ? 1 : (int64_t)sizeof(float));
}

ALWAYS_INLINE const char *tap_row(sample_rows from, const row_blend *b, int64_t y, int64_t tap,
                                  formats f) {
    return row_at(from, (b->starts[y] + tap - b->origin) & b->mask, f.from_bytes);
}

enum { FEW_TAPS = 4, BLEND_VECTORS = 4, LONG_ROW = 16 * LANES };

ALWAYS_INLINE void blend_vector(char *to, const char *const *rows, const vf *weights, int taps,
                                int64_t x, int64_t n, formats f) {
    vf sum = weights[0] * load_samples(rows[0], x, n, f);
#pragma GCC unroll 4
    for (int t = 1; t < taps; t++) {
        sum = vf_fma(weights[t], load_samples(rows[t], x, n, f), sum);
    }
    store_samples(to, x, sum, n, f);
}

/* How far into a long row of floats the next vector boundary is. A blend of the input has more to
 * gain from aligned loads, and a blend of a ring, which is aligned already, from aligned stores. */
ALWAYS_INLINE int64_t aligned_start(const char *to, const char *from, const row_blend *b,
                                    int64_t width, formats f) {
    bool ring = b->mask != -1;
    if (width < LONG_ROW || (ring ? f.to_bytes : f.from_bytes)) {
        return 0;
    }
    return (int64_t)((0 - (uintptr_t)(ring ? to : from)) / sizeof(float) % LANES);
}

/* Keeps the weights and the rows in registers. */
ALWAYS_INLINE void blend_few(sample_rows to, sample_rows from, row_blend b, int taps, int64_t count,
                             int64_t width, formats f) {
    for (int64_t y = 0; y < count; y++) {
        const char *rows[FEW_TAPS];
        vf weights[FEW_TAPS];
#pragma GCC unroll 4
        for (int t = 0; t < taps; t++) {
            rows[t] = tap_row(from, &b, y, t, f);
            weights[t] = vf_splat(b.weights[y * taps + t]);
        }
        char *row = row_at(to, y, f.to_bytes);
        if (width < LANES) {
            blend_vector(row, rows, weights, taps, 0, width, f);
            continue;
        }
        int64_t start = aligned_start(row, rows[0], &b, width, f);
        if (start > 0) {
            blend_vector(row, rows, weights, taps, 0, LANES, f);
        }
        for (int64_t x = start; x < width - LANES; x += LANES) {
            blend_vector(row, rows, weights, taps, x, LANES, f);
        }
        blend_vector(row, rows, weights, taps, width - LANES, LANES, f);
    }
}

ALWAYS_INLINE void blend_vectors(char *to, sample_rows from, const row_blend *b, int64_t y,
                                 int64_t x, int vectors, int64_t n, formats f) {
    vf sums[BLEND_VECTORS] = {0};
    for (int64_t t = 0; t < b->taps; t++) {
        const char *row = tap_row(from, b, y, t, f);
        vf weight = vf_splat(b->weights[y * b->taps + t]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++) {
            sums[v] = vf_fma(weight, load_samples(row, x + v * LANES, n, f), sums[v]);
        }
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++) {
        store_samples(to, x + v * LANES, sums[v], n, f);
    }
}

/* The hardware prefetcher cannot follow so many rows, so this fetches the new inputs of output row
 * y + ahead. */
ALWAYS_INLINE void prefetch_new_rows(sample_rows from, const row_blend *b, int64_t y, int64_t ahead,
                                     int64_t x, formats f) {
    size_t size = f.from_bytes ? 1 : sizeof(float);
    size_t pitch = (size_t)from.pitch * size;
    uintptr_t row = (uintptr_t)tap_row(from, b, y, b->taps - 1, f) + (size_t)x * size;
    row += (size_t)((ahead - 1) * b->new_rows) * pitch;
    for (int64_t i = 0; i < b->new_rows; i++) {
        row += pitch;
#pragma GCC unroll 4
        for (size_t line = 0; line < size * BLEND_VECTORS * LANES; line += CACHE_LINE) {
            __builtin_prefetch((const void *)(row + line), 0,
                               2); // NOLINT(performance-no-int-to-ptr)
        }
    }
}

/* A few output rows go across together, so that the inputs that they share stay in the first-level
 * cache. */
ALWAYS_INLINE void blend_long_rows(sample_rows to, sample_rows from, const row_blend *b,
                                   int64_t first, int64_t count, int64_t width, formats f) {
    const int64_t stride = (int64_t)BLEND_VECTORS * LANES;
    int64_t start =
        aligned_start(row_at(to, first, f.to_bytes), tap_row(from, b, first, 0, f), b, width, f);
    for (int64_t x = start > 0 ? start - stride : 0; x < width; x += stride) {
        for (int64_t y = first; y < first + count; y++) {
            prefetch_new_rows(from, b, y, count, x, f);
            blend_vectors(row_at(to, y, f.to_bytes), from, b, y, clamp_i64(x, 0, width - stride),
                          BLEND_VECTORS, LANES, f);
        }
    }
}

ALWAYS_INLINE void blend_many(sample_rows to, sample_rows from, row_blend b, int64_t count,
                              int64_t width, formats f) {
    if (width >= (int64_t)BLEND_VECTORS * LANES) {
        int64_t together = b.new_rows > 0 ? RESIZE_ROW_GROUP : 1;
        for (int64_t y = 0; y < count; y += together) {
            blend_long_rows(to, from, &b, y, min_i64(together, count - y), width, f);
        }
        return;
    }
    for (int64_t y = 0; y < count; y++) {
        char *row = row_at(to, y, f.to_bytes);
        if (width >= LANES) {
            for (int64_t x = 0; x < width; x += LANES) {
                blend_vectors(row, from, &b, y, min_i64(x, width - LANES), 1, LANES, f);
            }
        } else {
            blend_vectors(row, from, &b, y, 0, 1, width, f);
        }
    }
}

ALWAYS_INLINE void blend_as(sample_rows to, sample_rows from, const row_blend *b, int64_t count,
                            int64_t width, formats f) {
    if (b->taps == 2) {
        blend_few(to, from, *b, 2, count, width, f);
    } else if (b->taps == 4) {
        blend_few(to, from, *b, 4, count, width, f);
    } else {
        blend_many(to, from, *b, count, width, f);
    }
}

static float pull_of(const sample_rows *to) {
    return to->truncates ? 0.5F - RESIZE_TRUNCATION_SLACK : 0;
}

static uint8_t sign_flip(const sample_rows *to, const sample_rows *from) {
    return to->format == SAMPLES_I8 || from->format == SAMPLES_I8 ? 0x80 : 0;
}

static void blend(const sample_rows *to, const sample_rows *from, const row_blend *b, int64_t rows,
                  int64_t width) {
    if (from->format != SAMPLES_F32) {
        blend_as(*to, *from, b, rows, width,
                 (formats){.from_bytes = true, .to_bytes = false, .flip = sign_flip(to, from)});
    } else if (to->format != SAMPLES_F32) {
        blend_as(*to, *from, b, rows, width,
                 (formats){.from_bytes = false,
                           .to_bytes = true,
                           .flip = sign_flip(to, from),
                           .pull = pull_of(to)});
    } else {
        blend_as(*to, *from, b, rows, width, (formats){0});
    }
}

ALWAYS_INLINE void convert_as(sample_rows to, sample_rows from, int64_t rows, int64_t width,
                              formats f) {
    for (int64_t y = 0; y < rows; y++) {
        const char *source = row_at(from, y, f.from_bytes);
        char *row = row_at(to, y, f.to_bytes);
        if (width < LANES) {
            store_samples(row, 0, load_samples(source, 0, width, f), width, f);
            continue;
        }
        for (int64_t next = 0; next < width; next += LANES) {
            int64_t x = min_i64(next, width - LANES);
            store_samples(row, x, load_samples(source, x, LANES, f), LANES, f);
        }
    }
}

static void convert(const sample_rows *to, const sample_rows *from, int64_t rows, int64_t width) {
    if (from->format != SAMPLES_F32) {
        convert_as(*to, *from, rows, width,
                   (formats){.from_bytes = true, .to_bytes = false, .flip = sign_flip(to, from)});
    } else if (to->format != SAMPLES_F32) {
        convert_as(*to, *from, rows, width,
                   (formats){.from_bytes = false,
                             .to_bytes = true,
                             .flip = sign_flip(to, from),
                             .pull = pull_of(to)});
    } else {
        convert_as(*to, *from, rows, width, (formats){0});
    }
}

/* ---- Filtering along rows ---- */

/* Lanes past the block's own are overwritten by the next block. */
ALWAYS_INLINE void store_block(float *row, int64_t x, int64_t width, vf v) {
    if (x + LANES <= width) {
        vf_store(row + x, v);
    } else {
        vf_store_n(row + x, v, width - x);
    }
}

/* Several rows share each load of indices and weights. */
ALWAYS_INLINE void filter_group(float *to, int64_t to_pitch, const float *from, int64_t from_pitch,
                                lane_filter f, int rows, bool wide, bool held) {
    const float *weights = f.weights;
    for (int64_t b = 0; b < f.block_count; b++) {
        vi index = (vi)vf_load(f.indices + b * LANES);
        lane_block block = f.blocks[b];
        const float *window = from + block.from;
        vf sums[RESIZE_ROW_GROUP] = {0};
        for (int64_t t = 0; t < f.taps; t++, weights += LANES) {
            vf weight = vf_load(weights);
#pragma GCC unroll 4
            for (int r = 0; r < rows; r++) {
                sums[r] = vf_fma(weight, look_up(window + r * from_pitch, index, wide), sums[r]);
            }
            index += held ? (int32_t)f.tap_step : 0;
            window += held ? 0 : f.tap_step;
        }
#pragma GCC unroll 4
        for (int r = 0; r < rows; r++) {
            store_block(to + r * to_pitch, block.to, f.width, sums[r]);
        }
    }
}

ALWAYS_INLINE void filter_rows(sample_rows to, sample_rows from, lane_filter f, int64_t rows,
                               bool wide, bool held) {
    float *row = to.data;
    const float *source = from.data;
    int64_t y = 0;
    for (; y + RESIZE_ROW_GROUP <= rows; y += RESIZE_ROW_GROUP) {
        filter_group(row + y * to.pitch, to.pitch, source + y * from.pitch, from.pitch, f,
                     RESIZE_ROW_GROUP, wide, held);
    }
    for (; y < rows; y++) {
        filter_group(row + y * to.pitch, 0, source + y * from.pitch, 0, f, 1, wide, held);
    }
}

static void filter(const sample_rows *to, const sample_rows *from, const lane_filter *f,
                   int64_t rows) {
    if (f->held) {
        filter_rows(*to, *from, *f, rows, true, true);
    } else if (f->wide) {
        filter_rows(*to, *from, *f, rows, true, false);
    } else {
        filter_rows(*to, *from, *f, rows, false, false);
    }
}

ALWAYS_INLINE void pick_rows(sample_rows to, sample_rows from, lane_filter f,
                             const int64_t *sources, int64_t rows, bool wide) {
    for (int64_t y = 0; y < rows; y++) {
        float *row = (float *)to.data + y * to.pitch;
        const float *source = (const float *)from.data + (sources ? sources[y] : y) * from.pitch;
        for (int64_t b = 0; b < f.block_count; b++) {
            vi index = (vi)vf_load(f.indices + b * LANES);
            store_block(row, f.blocks[b].to, f.width,
                        look_up(source + f.blocks[b].from, index, wide));
        }
    }
}

static void pick(const sample_rows *to, const sample_rows *from, const lane_filter *f,
                 const int64_t *sources, int64_t rows) {
    if (f->wide) {
        pick_rows(*to, *from, *f, sources, rows, true);
    } else {
        pick_rows(*to, *from, *f, sources, rows, false);
    }
}

const resize_kernels ISA_NAME(resize_kernels) = {
    .lanes = LANES,
#if !defined(SPRAT_AVX2)
    .wide_is_free = true,
#endif
    .blend = blend,
    .convert = convert,
    .filter = filter,
    .pick = pick,
};
