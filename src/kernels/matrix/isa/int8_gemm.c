#include "kernels/matrix/int8_gemm.h"

#include <math.h>

#include "kernels/isa/pixels.h"
#include "kernels/isa/vec_bytes.h"
#include "kernels/unary.h"

enum {
    VECTORS = VECTOR_REGISTERS / 8,
    PANEL = VECTORS * LANES,
    ROWS = 6,
    EMULATED_ROWS = 4, /* widening the bytes takes registers */
    VECTOR_BYTES = LANES * QUAD,
    MOST_TAP_QUADS = 13, /* a window of 7 by 7 */
};

static int64_t quads_of(const int8_b *b) {
    return ceil_div(b->length, QUAD);
}

static int64_t panel_width(const int8_b *b, int64_t column) {
    return min_i64(PANEL, round_up(b->columns - column, LANES));
}

static int8_t *panel_at(const int8_b *b, int64_t column) {
    return b->data + column * b->segments * quads_of(b) * QUAD;
}

/* ---- Packing ---- */

static void fill_quad(uint8_t *to, const uint8_t *from, int8_rows r, int64_t columns) {
    uint32_t flip = (uint32_t)r.flip * 0x01010101U;
    if (r.column_stride == 1) {
        for (int64_t n = 0; n < columns; n += LANES) {
            int64_t count = min_i64(LANES, columns - n);
            vu quads = {0};
#pragma GCC unroll 4
            for (int k = 0; k < QUAD; k++) {
                quads |= (vu)vi_load_bytes(from + k * r.row_stride + n, count) << (8 * k);
            }
            vf_store_n(to + n * QUAD, (vf)(quads ^ flip), count);
        }
        return;
    }
    for (int64_t n = 0; n < columns; n++, from += r.column_stride) {
        uint32_t quad = 0;
        if (r.row_stride == 1) {
            memcpy(&quad, from, QUAD);
        } else {
#pragma GCC unroll 4
            for (int k = 0; k < QUAD; k++) {
                quad |= (uint32_t)from[k * r.row_stride] << (8 * k);
            }
        }
        quad ^= flip;
        memcpy(to + n * QUAD, &quad, QUAD);
    }
}

static void fill(const int8_b *b, const int8_rows *rows) {
    int8_rows r = *rows;
    for (int64_t column = 0; column < b->columns; column += PANEL) {
        int64_t pitch = panel_width(b, column) * QUAD, count = min_i64(PANEL, b->columns - column);
        uint8_t *segment = (uint8_t *)panel_at(b, column) + r.segment * quads_of(b) * pitch;
        for (int64_t k = 0; k < r.count;) {
            const uint8_t *from = r.from + k * r.row_stride + column * r.column_stride;
            uint8_t *to = segment + (r.first + k) / QUAD * pitch + (r.first + k) % QUAD;
            if ((r.first + k) % QUAD == 0 && k + QUAD <= r.count) {
                fill_quad(to, from, r, count);
                k += QUAD;
                continue;
            }
            for (int64_t n = 0; n < count; n++) {
                to[n * QUAD] = (uint8_t)(from[n * r.column_stride] ^ r.flip);
            }
            k++;
        }
    }
}

static void sum_columns(const int8_b *b) {
    vi ones = (vi)((vu){0} + (1U + DOT4_BIAS) * 0x01010101U);
    int64_t quads = b->segments * quads_of(b);
    for (int64_t n = 0; n < b->columns; n += LANES) {
        int64_t column = n - n % PANEL, pitch = panel_width(b, column) * QUAD;
        const int8_t *from = panel_at(b, column) + n % PANEL * QUAD;
        vi sum = {0};
        for (int64_t q = 0; q < quads; q++) {
            sum = vi_dot4(false, sum, ones, vi_load(from + q * pitch));
        }
        vf_store(b->sums + n, (vf)sum);
    }
}

/* ---- Sums of products ---- */

typedef struct tile {
    vu sums[ROWS][VECTORS];
    const uint8_t *rows[ROWS]; /* the last real one repeats */
    const int8_t *panel;
    uintptr_t upcoming; /* what to fetch into the cache, twice for each quad */
    int64_t fetch_step;
    int64_t row, column, quads;
    int row_count, vectors;
#if defined(SPRAT_AVX512)
    /* A whole depthwise panel, four taps at a time: see gather_tap_quads(). */
    int64_t tap_quads, tap_offsets[MOST_TAP_QUADS][QUAD];
    vi tap_weights[MOST_TAP_QUADS][VECTORS];
#endif
} tile;

ALWAYS_INLINE void fetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

ALWAYS_INLINE void dot_tile(const int8_gemm *g, tile *t, int rows, int vectors, bool native) {
    vi sums[ROWS][VECTORS];
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++) {
        sums[i / vectors][i % vectors] = (vi){0};
    }
    const int8_t *b = t->panel;
    uintptr_t upcoming = t->upcoming, step = (uintptr_t)t->fetch_step;
    /* One loop for all segments: with two, compilers copy the sums between registers. */
    const int64_t *segment = g->segment_offsets;
    for (int64_t left = g->b.segments * t->quads, k = 0, end = 0; left > 0; left--, k += QUAD) {
        if (__builtin_expect(k == end, 0)) {
            k = *segment++;
            end = k + t->quads * QUAD;
        }
        vi columns[VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++, b += VECTOR_BYTES) {
            columns[v] = vi_load(b);
        }
        fetch(upcoming);
        fetch(upcoming + step);
        upcoming += 2 * step;
#pragma GCC unroll 6
        for (int r = 0; r < rows; r++) {
            vi a = vi_splat_quad(t->rows[r] + k);
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++) {
                sums[r][v] = vi_dot4(native, sums[r][v], a, columns[v]);
            }
        }
    }
    t->upcoming = upcoming;
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++) {
        t->sums[i / vectors][i % vectors] = (vu)sums[i / vectors][i % vectors];
    }
}

ALWAYS_INLINE void dot_rows(const int8_gemm *g, tile *t, int rows, bool native) {
    if (t->vectors == VECTORS) {
        dot_tile(g, t, rows, VECTORS, native);
    } else if (t->vectors == 1 || VECTORS == 2) {
        dot_tile(g, t, rows, 1, native);
    } else if (t->vectors == 2) {
        dot_tile(g, t, rows, 2, native);
    } else {
        dot_tile(g, t, rows, VECTORS - 1, native);
    }
}

static __attribute__((noinline)) void dot_native(const int8_gemm *g, tile *t) {
    if (t->row_count > 4) {
        dot_rows(g, t, ROWS, true);
    } else if (t->row_count > 2) {
        dot_rows(g, t, 4, true);
    } else {
        dot_rows(g, t, 2, true);
    }
}

static __attribute__((noinline)) void dot_emulated(const int8_gemm *g, tile *t) {
    if (t->row_count > 1) {
        dot_rows(g, t, EMULATED_ROWS, false);
    } else {
        dot_rows(g, t, 1, false);
    }
}

/* ---- Without an instruction for quads ----
 *
 * x86 multiplies bytes and adds them in pairs, but saturates at 16 bits. That cannot happen where
 * each pair of weights adds up to 128 or less, which is nearly everywhere. So a panel's quads are
 * sorted into those tame ones, which come first, and the rest, whose bytes are widened. */

enum { MOST_SORTED_QUADS = 1152, LEAST_SORTED_ROWS = 16 };

typedef struct sorted_quads {
    int64_t tame, count;
    struct quad_place {
        int32_t a, b; /* in a row, and in the panel */
    } places[MOST_SORTED_QUADS];
} sorted_quads;

static bool is_tame(const int8_t *quads) {
    vs wild = {0};
    for (int64_t v = 0; v < VECTORS; v++) {
        vs pairs = (vs)vi_load(quads + v * VECTOR_BYTES);
        vs sums = ((vs)((vus)pairs << 8) >> 8) + (pairs >> 8);
        wild |= (sums > 128) | (sums < -128);
    }
    return !vi_any((vi)wild != 0);
}

static bool sort_quads(const int8_gemm *g, const tile *t, sorted_quads *sorted) {
    sorted->tame = 0;
    sorted->count = g->b.segments * t->quads;
    if (sorted->count > MOST_SORTED_QUADS) {
        return false;
    }
    int64_t wild = sorted->count;
    int32_t b = 0;
    for (int64_t s = 0; s < g->b.segments; s++) {
        for (int64_t q = 0; q < t->quads; q++, b += PANEL * QUAD) {
            int64_t a = g->segment_offsets[s] + q * QUAD;
            if (a < INT32_MIN || a > INT32_MAX) {
                return false;
            }
            int64_t at = is_tame(t->panel + b) ? sorted->tame++ : --wild;
            sorted->places[at] = (struct quad_place){(int32_t)a, b};
        }
    }
    return true;
}

ALWAYS_INLINE void add_quads(tile *t, const struct quad_place *places, int64_t count, bool tame) {
    vi sums[EMULATED_ROWS][VECTORS];
#pragma GCC unroll 16
    for (int i = 0; i < EMULATED_ROWS * VECTORS; i++) {
        sums[i / VECTORS][i % VECTORS] = tame ? (vi){0} : (vi)t->sums[i / VECTORS][i % VECTORS];
    }
    uintptr_t upcoming = t->upcoming, step = 2 * (uintptr_t)t->fetch_step;
    for (const struct quad_place *p = places; p < places + count; p++, upcoming += step) {
        fetch(upcoming);
#pragma GCC unroll 4
        for (int r = 0; r < EMULATED_ROWS; r++) {
            vi a = vi_splat_quad(t->rows[r] + p->a);
#pragma GCC unroll 4
            for (int64_t v = 0; v < VECTORS; v++) {
                vi b = vi_load(t->panel + p->b + v * VECTOR_BYTES);
                sums[r][v] = tame ? vi_dot4_small(false, sums[r][v], a, b)
                                  : vi_dot4(false, sums[r][v], a, b);
            }
        }
    }
    t->upcoming = upcoming;
#pragma GCC unroll 16
    for (int i = 0; i < EMULATED_ROWS * VECTORS; i++) {
        t->sums[i / VECTORS][i % VECTORS] = (vu)sums[i / VECTORS][i % VECTORS];
    }
}

static __attribute__((noinline)) void dot_sorted(tile *t, const sorted_quads *sorted) {
    add_quads(t, sorted->places, sorted->tame, true);
    add_quads(t, sorted->places + sorted->tame, sorted->count - sorted->tame, false);
}

/* ---- Zeros, and depthwise products ---- */

static vu b_zeros_at(const int8_gemm *g, int64_t n) {
    return g->b_zeros ? (vu)vf_load_n(g->b_zeros + n, min_i64(LANES, g->b.columns - n)) : (vu){0};
}

/* Each weight is the lowest byte of its quad, and meets a byte of A that is widened to match. */
static void dot_channels(const int8_gemm *g, tile *t, int64_t v) {
    int64_t n = t->column + v * LANES;
    vi zeros = (vi)b_zeros_at(g, n);
    vu sums[ROWS] = {0};
    for (int64_t s = 0; s < g->b.segments; s++) {
        vu quads = (vu)vi_load(t->panel + (s * t->vectors + v) * VECTOR_BYTES);
        vs weights = (vs)(((vi)(quads << 24) >> 24) - zeros);
#pragma GCC unroll 6
        for (int r = 0; r < ROWS; r++) {
            vi a = vi_load_bytes(t->rows[r] + g->segment_offsets[s] + n, LANES);
            sums[r] += (vu)vi_dot2((vs)a, weights);
        }
    }
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; r++) {
        t->sums[r][v] = sums[r];
    }
}

#if defined(SPRAT_AVX512)
/* Repeating 16 bytes in each quarter of a vector costs nothing, while widening them takes a
 * shuffle. Quarter j then picks byte j of each quad, so the channels come out transposed. */
ALWAYS_INLINE void dot_channels_native(const int8_gemm *g, tile *t, int64_t v) {
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const vi shifts = {0, 0, 0, 0, 8, 8, 8, 8, 16, 16, 16, 16, 24, 24, 24, 24};
    vi sums[ROWS] = {0};
    for (int64_t s = 0; s < g->b.segments; s++) {
        vi quads = vi_load(t->panel + (s * t->vectors + v) * VECTOR_BYTES);
        vi weights = (vi)((vu)_mm512_permutexvar_epi32((__m512i)order, (__m512i)quads) << shifts);
        int64_t offset = g->segment_offsets[s] + t->column + v * LANES;
#pragma GCC unroll 6
        for (int r = 0; r < ROWS; r++) {
            __m128i bytes = _mm_loadu_si128((const void *)(t->rows[r] + offset));
            sums[r] = vi_dot4_native(sums[r], (vi)_mm512_broadcast_i32x4(bytes), weights);
        }
    }
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; r++) {
        t->sums[r][v] = (vu)_mm512_permutexvar_epi32((__m512i)order, (__m512i)sums[r]);
    }
}

/* Quarter j of to[i] is quarter i of from[j]. */
ALWAYS_INLINE void transpose_quarters(vi *to, const vi *from) {
    __m512i low[2], high[2];
#pragma GCC unroll 2
    for (int64_t i = 0; i < 2; i++) {
        low[i] = _mm512_shuffle_i32x4((__m512i)from[2 * i], (__m512i)from[2 * i + 1], 0x44);
        high[i] = _mm512_shuffle_i32x4((__m512i)from[2 * i], (__m512i)from[2 * i + 1], 0xEE);
    }
    to[0] = (vi)_mm512_shuffle_i32x4(low[0], low[1], 0x88);
    to[1] = (vi)_mm512_shuffle_i32x4(low[0], low[1], 0xDD);
    to[2] = (vi)_mm512_shuffle_i32x4(high[0], high[1], 0x88);
    to[3] = (vi)_mm512_shuffle_i32x4(high[0], high[1], 0xDD);
}

/* Interleaving the bytes of four taps gives each channel a full quad, in the order of
 * transpose_quarters(). This lays out the weights to match, with zeros after the last tap. */
static void gather_tap_quads(const int8_gemm *g, tile *t) {
    int64_t taps = g->b.segments, quads = ceil_div(taps, QUAD);
    bool suits = g->depthwise && g->native && !g->b_zeros && t->vectors == VECTORS &&
                 quads <= MOST_TAP_QUADS;
    t->tap_quads = suits ? quads : 0;
    for (int64_t q = 0; q < t->tap_quads; q++) {
        vi weights[VECTORS] = {0};
        for (int64_t k = 0, s = q * QUAD; k < QUAD; k++, s++) {
            t->tap_offsets[q][k] = g->segment_offsets[min_i64(s, taps - 1)] + t->column;
            for (int64_t v = 0; v < VECTORS && s < taps; v++) {
                vu lowest = (vu)vi_load(t->panel + (s * VECTORS + v) * VECTOR_BYTES);
                weights[v] |= (vi)(lowest << (int)(8 * k));
            }
        }
        transpose_quarters(t->tap_weights[q], weights);
    }
}

/* Half of a tile's rows. */
ALWAYS_INLINE void dot_tap_quads(tile *t, int first) {
    vi sums[ROWS / 2][VECTORS] = {0};
    for (int64_t q = 0; q < t->tap_quads; q++) {
        const int64_t *offsets = t->tap_offsets[q];
#pragma GCC unroll 3
        for (int r = 0; r < ROWS / 2; r++) {
            __m512i pairs[2][2];
#pragma GCC unroll 2
            for (int64_t i = 0; i < 2; i++) {
                __m512i a = (__m512i)load_once((const void *)(t->rows[first + r] + offsets[2 * i]));
                __m512i b =
                    (__m512i)load_once((const void *)(t->rows[first + r] + offsets[2 * i + 1]));
                pairs[0][i] = _mm512_unpacklo_epi8(a, b);
                pairs[1][i] = _mm512_unpackhi_epi8(a, b);
            }
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) {
                __m512i quads = v % 2 ? _mm512_unpackhi_epi16(pairs[v / 2][0], pairs[v / 2][1])
                                      : _mm512_unpacklo_epi16(pairs[v / 2][0], pairs[v / 2][1]);
                sums[r][v] = vi_dot4_native(sums[r][v], (vi)quads, t->tap_weights[q][v]);
            }
        }
    }
#pragma GCC unroll 3
    for (int r = 0; r < ROWS / 2; r++) {
        transpose_quarters((vi *)t->sums[first + r], sums[r]);
    }
}
#endif

static __attribute__((noinline)) void dot_depthwise(const int8_gemm *g, tile *t) {
#if defined(SPRAT_AVX512)
    if (t->tap_quads > 0) {
        dot_tap_quads(t, 0);
        dot_tap_quads(t, ROWS / 2);
        return;
    }
#endif
    for (int64_t v = 0; v < t->vectors; v++) {
#if defined(SPRAT_AVX512)
        if (g->native && !g->b_zeros) {
            dot_channels_native(g, t, v);
            continue;
        }
#endif
        dot_channels(g, t, v);
    }
}

static uint32_t sum_row(const int8_gemm *g, const uint8_t *row) {
    uint32_t total = 0;
    vu lanes = {0};
    for (int64_t s = 0; s < g->b.segments; s++) {
        const uint8_t *from = row + g->segment_offsets[s];
        int64_t k = 0;
        for (; k + VECTOR_BYTES <= g->b.length; k += VECTOR_BYTES) {
            vus bytes = (vus)vi_load(from + k);
            lanes += (vu)vi_dot2((vs)((bytes & 0xFF) + (bytes >> 8)), (vs){0} + 1);
        }
        for (; k < g->b.length; k += LANES) {
            lanes += (vu)vi_load_bytes(from + k, min_i64(LANES, g->b.length - k));
        }
    }
    for (int i = 0; i < LANES; i++) {
        total += lanes[i];
    }
    return total;
}

static void subtract_b_zeros(const int8_gemm *g, tile *t) {
    for (int r = 0; r < t->row_count; r++) {
        uint32_t row_sum = sum_row(g, t->rows[r]);
        for (int64_t v = 0; v < t->vectors; v++) {
            t->sums[r][v] -= b_zeros_at(g, t->column + v * LANES) * row_sum;
        }
    }
}

/* ---- The epilogue ---- */

/* What every tile of a panel needs, by column. */
typedef struct panel_terms {
    vu offsets[VECTORS]; /* make up for A's zero */
    vf scales[VECTORS], bias[VECTORS];
    /* A clip happens in registers, and any other activation in a pass over the tile. */
    vf low, high;
    int64_t columns;
    bool clips, activates;
    bool encodes; /* in registers: the terms above then count steps of the output's scale */
} panel_terms;

static void bound_terms(const int8_gemm *g, panel_terms *terms, float steps) {
    unary_function f = g->activation;
    terms->low = vf_splat(f.kind == UNARY_RELU ? 0 : f.kind == UNARY_CLIP ? f.alpha : -INFINITY);
    terms->high = vf_splat(f.kind == UNARY_CLIP ? f.beta : INFINITY);
    if (terms->encodes) {
        float lowest = (float)-g->code.zero, highest = (float)(UINT8_MAX - g->code.zero);
        terms->low = vf_min(vf_max(terms->low * steps, vf_splat(lowest)), vf_splat(highest));
        terms->high = vf_max(vf_min(terms->high * steps, vf_splat(highest)), vf_splat(lowest));
    }
}

static void find_terms(const int8_gemm *g, int64_t column, panel_terms *terms) {
    terms->columns = min_i64(PANEL, g->b.columns - column);
    terms->clips = g->activation.kind == UNARY_RELU || g->activation.kind == UNARY_CLIP;
    terms->activates = g->activation.kind != UNARY_IDENTITY && !terms->clips;
    terms->encodes =
        g->output == INT8_TO_CODES && !terms->activates && !g->residual && g->code.scale > 0x1p-60F;
    float steps = terms->encodes ? 1 / g->code.scale : 1;
    bound_terms(g, terms, steps);
    uint32_t depth = (uint32_t)(g->b.segments * g->b.length), bias = g->depthwise ? 0 : DOT4_BIAS;
    for (int64_t v = 0, n = column; v < VECTORS && n < g->b.columns; v++, n += LANES) {
        int64_t count = min_i64(LANES, g->b.columns - n);
        vu sums = (vu)vi_load(g->b.sums + n);
        terms->offsets[v] = sums * bias - (sums - b_zeros_at(g, n) * depth) * (uint32_t)g->a_zero;
        terms->scales[v] =
            g->scales ? vf_load_n(g->scales + n, count) * g->a_scale * steps : vf_zero();
        terms->bias[v] = g->bias ? vf_load_n(g->bias + n, count) * steps : vf_zero();
    }
}

/* Where a tile's results go, and in what form. */
typedef struct target {
    int8_output output;
    bool plain; /* no residual, and floats are not clipped */
    void *data;
    int64_t pitch;
} target;

/* `count` is the number of real columns in vector v. */
ALWAYS_INLINE void finish_vector(const int8_gemm *g, const panel_terms *terms, const tile *t,
                                 int64_t v, int64_t count, target to) {
    int64_t pitch = g->out_pitch, rows = t->row_count;
    const float *residual = g->residual ? g->residual + t->row * pitch + t->column : NULL;
    vu offsets = terms->offsets[v];
    vf scales = terms->scales[v], bias = terms->bias[v], low = terms->low, high = terms->high;
    int zero = g->code.zero + g->code.flip; /* adding a byte's top bit flips it */
#pragma GCC unroll 6
    for (int64_t r = 0; r < ROWS; r++) {
        if (r == rows) {
            break;
        }
        int64_t at = r * to.pitch + v * LANES;
        vi sum = (vi)(t->sums[r][v] + offsets);
        vf x = vf_from_int(sum) * scales + bias;
        if (!to.plain && residual) {
            x += vf_load_n(residual + r * pitch + v * LANES, count);
        }
        if (to.output == INT8_TO_SUMS) {
            vf_store_n((int32_t *)to.data + at, (vf)sum, count);
        } else if (to.output == INT8_TO_FLOATS) {
            vf_store_n((float *)to.data + at, to.plain ? x : vf_min(high, vf_max(low, x)), count);
        } else {
            vi codes = (vi)(vf_min(vf_max(x, low), high) + LOW_BITS_BIAS) + zero;
            vi_store_bytes((uint8_t *)to.data + at, codes, count);
        }
    }
}

ALWAYS_INLINE void finish_as(const int8_gemm *g, const panel_terms *terms, const tile *t,
                             target to) {
    int64_t whole = terms->columns / LANES, rest = terms->columns % LANES;
    for (int64_t v = 0; v < whole; v++) {
        finish_vector(g, terms, t, v, LANES, to);
    }
    if (rest != 0) {
        finish_vector(g, terms, t, whole, rest, to);
    }
}

/* Takes a tile of floats through the passes that registers could not do. */
static void finish_in_passes(const int8_gemm *g, const panel_terms *terms, tile *t, int64_t at) {
    const unary_kernels *unary = &ISA_NAME(unary_kernels);
    const quantize_kernels *quantize = &ISA_NAME(quantize_kernels);
    float *floats = (float *)t->sums;
    if (g->output == INT8_TO_FLOATS) {
        unary->apply(&g->activation, (float *)g->out + at, g->out_pitch, floats, PANEL,
                     t->row_count, terms->columns);
        return;
    }
    if (terms->activates) {
        unary->apply(&g->activation, floats, PANEL, floats, PANEL, t->row_count, terms->columns);
    }
    for (int64_t r = 0; r < t->row_count; r++) {
        quantize->encode(g->code, (uint8_t *)g->out + at + r * g->out_pitch, floats + r * PANEL,
                         terms->columns);
    }
}

static void finish(const int8_gemm *g, const panel_terms *terms, tile *t) {
    int64_t at = t->row * g->out_pitch + t->column, pitch = g->out_pitch;
    if (g->output == INT8_TO_SUMS) {
        finish_as(g, terms, t, (target){INT8_TO_SUMS, true, (int32_t *)g->out + at, pitch});
        return;
    }
    if (terms->encodes) {
        finish_as(g, terms, t, (target){INT8_TO_CODES, true, (uint8_t *)g->out + at, pitch});
        return;
    }
    bool direct = g->output == INT8_TO_FLOATS && !terms->activates;
    float *floats = direct ? (float *)g->out + at : (float *)t->sums;
    if (g->residual || terms->clips) {
        finish_as(g, terms, t, (target){INT8_TO_FLOATS, false, floats, direct ? pitch : PANEL});
    } else {
        finish_as(g, terms, t, (target){INT8_TO_FLOATS, true, floats, direct ? pitch : PANEL});
    }
    if (!direct) {
        finish_in_passes(g, terms, t, at);
    }
}

/* The tiles of a panel each fetch an equal part of the next one. */
static int64_t fetch_step(const int8_gemm *g, int64_t column, int64_t tiles) {
    if (column + PANEL >= g->b.columns) {
        return 0;
    }
    return min_i64(ceil_div(panel_width(&g->b, column + PANEL) * QUAD, 2 * tiles), CACHE_LINE);
}

static void multiply(const int8_gemm *g, int64_t begin, int64_t end, int64_t column) {
    const int8_b *b = &g->b;
    bool native = HAS_NATIVE_DOT4 && g->native;
    int64_t most_rows = native || g->depthwise ? ROWS : EMULATED_ROWS;
    panel_terms terms;
    find_terms(g, column, &terms);
    tile t;
    t.column = column;
    t.quads = quads_of(b);
    t.vectors = (int)(panel_width(b, column) / LANES);
    t.panel = panel_at(b, column);
    t.fetch_step = fetch_step(g, column, ceil_div(end - begin, most_rows));
    t.upcoming = (uintptr_t)(t.fetch_step ? panel_at(b, column + PANEL) : t.panel);
#if defined(SPRAT_AVX512)
    gather_tap_quads(g, &t);
#endif
    sorted_quads sorted;
    bool sorts = HAS_SMALL_DOT4 && !native && !g->depthwise && t.vectors == VECTORS &&
                 end - begin >= LEAST_SORTED_ROWS && sort_quads(g, &t, &sorted);
    for (t.row = begin; t.row < end; t.row += most_rows) {
        t.row_count = (int)min_i64(most_rows, end - t.row);
#pragma GCC unroll 6
        for (int r = 0; r < ROWS; r++) {
            int64_t m = min_i64(t.row + r, end - 1);
            t.rows[r] = g->a + (g->row_offsets ? g->row_offsets[m] : m * g->a_pitch);
        }
        if (g->depthwise) {
            dot_depthwise(g, &t);
        } else if (native) {
            dot_native(g, &t);
        } else if (sorts) {
            dot_sorted(&t, &sorted);
        } else {
            dot_emulated(g, &t);
        }
        if (g->b_zeros && !g->depthwise) {
            subtract_b_zeros(g, &t);
        }
        finish(g, &terms, &t);
    }
}

const int8_kernels ISA_NAME(int8_kernels) = {
    .panel = PANEL, .tile_rows = ROWS, .fill = fill, .sum = sum_columns, .multiply = multiply};
