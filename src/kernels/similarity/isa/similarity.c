/* Screening. With a vector d = s * D + e and a query q = t * (Q + F), where D and Q are bytes and
 * no element of e exceeds s / 2,
 *
 *     | q.d / t - s * Q.D |  =  | Q.e + F.d |  <=  s * |Q|_1 / 2 + |F|_2 * |d|_2
 *
 * Each query's leading pair is computed in f32, and then only those whose upper bounds reach its
 * score. For bits e is 0, and F.d lies between the sums of F's negative and positive elements. */
#include "kernels/similarity/similarity.h"

#include <math.h>

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_bytes.h"

enum {
    ROWS = VECTOR_REGISTERS / 4,
    PANEL = 2 * LANES,
    GROUP = 4 * LANES, /* the elements whose codes fill a vector */
    CODE_ZERO = 128,
    CODE_REACH = 127,
    ROW_MASK = 0xFF, /* no chunk has more rows */
};

#define CODE_BIAS (0x1p23F + CODE_ZERO) /* adding it leaves the code in a float's low byte */
#define SLACK 1.01F                     /* covers the rounding of the bound's own arithmetic */
/* Between these, no product of the bound overflows, and what underflows is within the slack. */
#define LEAST_REACH 0x1p-40F
#define MOST_ENERGY 0x1p80F

/* ---- Bits and lanes ---- */

#if !defined(SPRAT_AVX512)
__attribute__((unused)) ALWAYS_INLINE vi lane_bits(void) {
    static const int32_t bits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                   256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return vi_load(bits);
}
#endif

/* The lanes of `x` whose bits, from bit `first` of a row on, are set; zero in the others. */
ALWAYS_INLINE vi keep_by_bits(vi x, const uint8_t *row, int64_t first) {
    uint16_t bits;
    memcpy(&bits, row + (size_t)first / 16 * 2, sizeof bits);
#if defined(SPRAT_AVX512)
    return (vi)_mm512_maskz_mov_epi32(bits, (__m512i)x);
#else
    return x & ((vi_splat(bits >> (size_t)first % 16) & lane_bits()) != 0);
#endif
}

ALWAYS_INLINE uint32_t bits_at_least(vf a, vf b) {
#if defined(SPRAT_AVX512)
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
#else
    return vi_bits(a >= b);
#endif
}

#if LANES == 16
#define EVERY_OTHER(i)                                                                             \
    i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, i + 16, i + 18, i + 20, i + 22, i + 24, \
        i + 26, i + 28, i + 30
#elif LANES == 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#else
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#endif

/* Lane i of the result reduces vector i of `count`, a power of two up to LANES. */
ALWAYS_INLINE vf reduce_each(const vf *vectors, int count, bool largest) {
    vf v[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) {
        v[i] = vectors[i];
    }
    UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
        int left = count >> level, results = (left >> 1) + (left < 2);
        UNROLL for (int i = 0; i < results; i++) {
            int first = 2 * i, second = first + (left > 1);
            vf a = __builtin_shufflevector(v[first], v[second], EVERY_OTHER(0));
            vf b = __builtin_shufflevector(v[first], v[second], EVERY_OTHER(1));
            v[i] = largest ? vf_max(a, b) : a + b;
        }
    }
    return v[0];
}

/* ---- Encoding ---- */

ALWAYS_INLINE void measure(vf x, vf *reach, vf *energy) {
#if defined(SPRAT_AVX512)
    enum { LARGER_SIZE = 11 };
    __asm__("" : "+v"(x)); /* else it is loaded twice, and rows rarely lie along cache lines */
    *reach = _mm512_range_ps(*reach, x, LARGER_SIZE);
#else
    *reach = vf_max(*reach, vf_abs(x));
#endif
    *energy = vf_fma(x, x, *energy);
}

ALWAYS_INLINE void encode_group(uint8_t *to, const float *from, int64_t floats, vf unit) {
    vu codes = {0};
    UNROLL for (int j = 0; j < 4; j++) {
        vf x = j * LANES < floats ? vf_load(from + (ptrdiff_t)j * LANES) : vf_zero();
        vu code = (vu)vf_fma(x, unit, vf_splat(CODE_BIAS));
        codes |= j == 0 ? code & 0xFF : code << (8 * j);
    }
    vf_store(to, (vf)codes);
}

/* A tile's rows on their way to codes. */
typedef struct measures {
    vf reaches[ROWS], energies[ROWS];
    float units[ROWS + LANES];
    vi unfit;
} measures;

ALWAYS_INLINE void measure_row(const float *row, int64_t floats, measures *m, int slot) {
    vf reach = vf_splat(LEAST_REACH), energy = vf_zero();
    const float *end = row + floats;
#if defined(SPRAT_AVX512)
    /* A load across two cache lines costs double, so the row's two ends share one vector. */
    int64_t skew = (int64_t)((uintptr_t)row / sizeof(float) % LANES);
    __mmask16 tail = first_lanes(skew);
    row -= skew;
    end -= skew;
    measure(_mm512_mask_loadu_ps(_mm512_maskz_loadu_ps(tail, end), (__mmask16)~tail, row), &reach,
            &energy);
    row += LANES;
#endif
    vf other = vf_zero(); /* a second sum halves the wait */
    for (; row + LANES < end; row += (ptrdiff_t)2 * LANES) {
        measure(vf_load(row), &reach, &other);
        measure(vf_load(row + LANES), &reach, &energy);
    }
    if (row < end) {
        measure(vf_load(row), &reach, &other);
    }
    m->reaches[slot] = reach;
    m->energies[slot] = energy + other;
}

/* Fills the steps and the errors of the tile from row `first` on. */
ALWAYS_INLINE void choose_steps(const screen *s, measures *m, int64_t first) {
    enum { AT_ONCE = ROWS < LANES ? ROWS : LANES };
    UNROLL for (int r = 0; r < ROWS; r += AT_ONCE) {
        vf reach = reduce_each(m->reaches + r, AT_ONCE, true), step = reach * (1.0F / CODE_REACH);
        vf energy = reduce_each(m->energies + r, AT_ONCE, false);
        m->unfit |= ~(energy < MOST_ENERGY);
        vf_store(m->units + r, (float)CODE_REACH / reach);
        vf_store(s->steps + first + r, step);
        vf_store(s->errors + first + r, step + vf_sqrt(energy) * s->norm_weight);
    }
}

ALWAYS_INLINE void encode_floats(uint8_t *codes, const float *row, int64_t floats, float unit) {
    for (; floats >= GROUP; floats -= GROUP, row += GROUP, codes += GROUP) {
        encode_group(codes, row, GROUP, vf_splat(unit));
    }
    if (floats > 0) {
        encode_group(codes, row, floats, vf_splat(unit));
    }
}

ALWAYS_INLINE void encode_bits(const screen *s, const uint8_t *row, int64_t r) {
    for (int64_t k = 0; k < s->pitch; k += GROUP) {
        vi codes = (vi)((vu){0} + CODE_ZERO * 0x01010101U);
        UNROLL for (int j = 0; j < 4; j++) {
            codes |= keep_by_bits(vi_splat(1 << (8 * j)), row, k + (int64_t)j * LANES);
        }
        vf_store(s->codes + r * s->pitch + k, (vf)codes);
    }
    s->steps[r] = s->errors[r] = 1;
}

/* Rows in the course of screening. They go up to whole tiles, where the last one repeats. */
typedef struct chunk {
    const void *rows;
    int64_t count, floats;
    measures *measures;
    upcoming next;
} chunk;

/* A row takes three stages, each a tile ahead of the next: it is measured, encoded and multiplied.
 * This does one row's share of the first two, beside the products of the tile from `first` on. */
ALWAYS_INLINE void prepare_rows(const screen *s, const chunk *c, bool bits, int64_t first,
                                int slot) {
    int64_t r = first + ROWS + slot, last = c->count - 1;
    if (bits && first + ROWS <= last) {
        encode_bits(s, (const uint8_t *)c->rows + min_i64(r, last) * (s->pitch >> 3), r);
    } else if (!bits && first + ROWS <= last) {
        const float *rows = c->rows;
        if (r >= 0) {
            encode_floats(s->codes + r * s->pitch, rows + min_i64(r, last) * c->floats, c->floats,
                          c->measures->units[slot]);
        }
        measure_row(rows + min_i64(r + ROWS, last) * c->floats, c->floats, c->measures, slot);
    }
}

/* Runs those two stages alone, up to the tile before `end`. */
static void prepare_tiles(const screen *s, const chunk *c, bool bits, int64_t end) {
    for (int64_t first = bits ? -ROWS : -2 * ROWS; first < end; first += ROWS) {
        for (int slot = 0; slot < ROWS; slot++) {
            prepare_rows(s, c, bits, first, slot);
        }
        if (!bits && first + 2 * (int64_t)ROWS < c->count) {
            choose_steps(s, c->measures, first + 2 * (int64_t)ROWS);
        }
    }
}

/* Measures what rounding did to one query. */
static bool bound_query(screen *s, int64_t c) {
    float unit = 1.0F / s->steps[c];
    vf size = {0}, total = {0}, length = {0}, energy = {0}, drift = {0}, spread = {0};
    for (int64_t k = 0; k < s->pitch; k += LANES) {
        vf x = vf_load(s->queries + c * s->pitch + k);
        vu codes = (vu)vi_load(s->codes + c * s->pitch + k / GROUP * GROUP);
        vf code = vf_from_int((vi)(codes >> (uint32_t)(k / LANES % 4 * 8) & 0xFF) - CODE_ZERO);
        vf rest = x * unit - code;
        size += vf_abs(x);
        total += code;
        length += vf_abs(code);
        energy += rest * rest;
        drift += rest;
        spread += vf_abs(rest);
    }
    if (vf_sum(size) == 0) {
        return true;
    }
    float half_length = vf_sum(length) / 2;
    if (half_length < 1) {
        return false;
    }
    s->units[c] = unit;
    s->floors[c] = -INFINITY;
    s->offsets[c] = (DOT4_BIAS - CODE_ZERO) * (int32_t)vf_sum(total);
    float bits_margin = (vf_sum(spread) + fabsf(vf_sum(drift))) / 2 + half_length * 0x1p-18F;
    s->margins[c] = SLACK * (s->bits ? bits_margin : half_length);
    s->norm_weight = fmaxf(s->norm_weight, sqrtf(vf_sum(energy)) / half_length);
    return true;
}

static bool encode_queries(screen *s) {
    measures m = {0};
    s->norm_weight = 0;
    prepare_tiles(
        s, &(chunk){.rows = s->queries, .count = s->columns, .floats = s->pitch, .measures = &m},
        false, s->columns);
    if (vi_any(m.unfit)) {
        return false;
    }
    int64_t quads = s->pitch / 4;
    for (int64_t c = 0; c < round_up(s->columns, PANEL); c++) {
        /* Padding, and queries of zeros, keep a floor that no pair reaches. */
        s->floors[c] = INFINITY;
        s->units[c] = 1;
        s->margins[c] = 0;
        s->offsets[c] = 0;
        if (c < s->columns && !bound_query(s, c)) {
            return false;
        }
        int32_t *to = s->panels + c / PANEL * PANEL * quads + c % PANEL;
        const uint8_t *codes = s->codes + min_i64(c, s->columns - 1) * s->pitch;
        for (int64_t q = 0; q < quads; q++) {
            uint32_t quad;
            memcpy(&quad, codes + q * 4, sizeof quad);
            to[q * PANEL] = (int32_t)(quad ^ CODE_ZERO * 0x01010101U);
        }
    }
    return true;
}

/* ---- Screening ---- */

ALWAYS_INLINE void multiply_quads(vi sums[ROWS][2], const uint8_t *codes, int64_t pitch,
                                  const int32_t *panel, int vectors) {
    vi queries[2] = {vi_load(panel), vi_load(panel + LANES)};
    UNROLL for (int r = 0; r < ROWS; r++) {
        vi quad = vi_splat_quad(codes + r * pitch);
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = vi_dot4(true, sums[r][v], quad, queries[v]);
        }
    }
}

/* What to fetch during the tile from `first` on: rows some way ahead, in this chunk or the next. */
ALWAYS_INLINE uintptr_t rows_ahead(const chunk *c, int64_t first) {
    enum { LEAD = 48 };
    int64_t row = first + (c->next.in_place ? min_i64(LEAD, c->count) : c->count);
    return row < c->count ? (uintptr_t)c->rows + (size_t)row * c->next.row_bytes
                          : c->next.at + (size_t)(row - c->count) * c->next.row_bytes;
}

/* Stores every pair's upper bound, and in `leading` each column's largest, with its row in the low
 * bits. While the products of one tile keep the multipliers busy, the other units prepare the rows
 * of the next. */
ALWAYS_INLINE void bound_pairs(const screen *shared, const chunk *rows, int64_t column, int vectors,
                               float *leading) {
    const screen copy = *shared, *s = &copy; /* no store can change it */
    chunk c = *rows;
    vf leaders[2] = {vf_splat(-INFINITY), vf_splat(-INFINITY)};
    vi row = {0};
    int64_t pitch = s->pitch;
    size_t stride = column == 0 ? (size_t)ceil_div((int64_t)c.next.row_bytes * ROWS * 4, pitch) : 0;
    for (int64_t first = 0; first < c.count; first += ROWS) {
        vi sums[ROWS][2];
        UNROLL for (int r = 0; r < ROWS; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = vi_load(s->offsets + column + (ptrdiff_t)v * LANES);
            }
        }
        const int32_t *panel = s->panels + column * (pitch / 4);
        const uint8_t *codes = s->codes + first * pitch;
        uintptr_t soon = rows_ahead(&c, first);
        for (int part = 0; part < ROWS; part++) {
            if (column == 0) {
                prepare_rows(s, &c, s->bits, first, part);
            }
            for (size_t k = 0; k < (size_t)pitch / ROWS; k += 8) {
                UNROLL for (int half = 0; half < 2; half++, panel += PANEL, codes += 4) {
                    prefetch_to_l2(soon);
                    prefetch_to_l2(soon + CACHE_LINE);
                    soon += stride;
                    multiply_quads(sums, codes, pitch, panel, vectors);
                }
            }
        }
        if (column == 0 && !s->bits && first + 2 * (int64_t)ROWS < c.count) {
            choose_steps(s, c.measures, first + 2 * (int64_t)ROWS);
        }
        float *uppers = s->uppers + first * PANEL;
        const float *steps = s->steps + first, *errors = s->errors + first;
        UNROLL for (int r = 0; r < ROWS; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                vf margin = vf_load(s->margins + column + (ptrdiff_t)v * LANES);
                vf upper = vf_fma(vf_from_int(sums[r][v]), vf_splat(steps[r]), margin * errors[r]);
                vf_store(uppers + (ptrdiff_t)r * PANEL + (ptrdiff_t)v * LANES, upper);
                leaders[v] = vf_max(leaders[v], (vf)(((vi)upper & ~ROW_MASK) | row));
            }
            row += 1;
        }
    }
    UNROLL for (int v = 0; v < 2; v++) {
        vf_store(leading + (ptrdiff_t)v * LANES, leaders[v]);
    }
}

/* What a pair's upper bound must reach to matter. */
ALWAYS_INLINE vf floor_at(const screen *s, const float *best, int64_t column) {
    return vf_max(vf_load(best + column) * vf_load(s->units + column), vf_load(s->floors + column));
}

/* Lists the leading pairs that matter as row * PANEL + column, and strikes out their bounds. */
static int64_t list_leaders(const screen *s, const float *leading, int64_t count, uint32_t wanted) {
    uint32_t *to = s->pairs;
    for (; wanted; wanted &= wanted - 1) {
        uint32_t column = (uint32_t)__builtin_ctz(wanted), bits;
        memcpy(&bits, leading + column, sizeof bits);
        *to = (uint32_t)min_i64(bits & ROW_MASK, count - 1) * PANEL + column;
        s->uppers[*to++] = NAN;
    }
    return to - s->pairs;
}

/* Likewise all that reach their floors. -1 if there are too many. */
static int64_t list_pairs(const screen *s, int64_t count, int vectors, const vf floors[2]) {
    enum { ROW_BYTES = PANEL / 8, UNCHECKED = 2 };
    uint8_t *flags = s->flags;
    const float *uppers = s->uppers;
    for (int64_t r = 0; r < count; r++, uppers += PANEL) {
        uint32_t bits = bits_at_least(vf_load(uppers), floors[0]);
        bits |= vectors > 1 ? bits_at_least(vf_load(uppers + LANES), floors[1]) << LANES : 0;
        memcpy(flags + r * ROW_BYTES, &bits, ROW_BYTES);
    }
    memset(flags + count * ROW_BYTES, 0, sizeof(uint64_t));
    uint32_t *to = s->pairs, *most = to + count * vectors * LANES / 4;
    for (uint32_t at = 0; at < count * PANEL && to <= most; at += 64) {
        uint64_t word;
        memcpy(&word, flags + at / 8, sizeof word);
        int found = __builtin_popcountll(word);
        /* A few entries are always written, needed or not, which avoids an unpredictable branch. */
        UNROLL for (int i = 0; i < UNCHECKED; i++, word &= word - 1) {
            to[i] = at + (uint32_t)__builtin_ctzll(word | 1ULL << 63);
        }
        for (int i = UNCHECKED; word; i++, word &= word - 1) {
            to[i] = at + (uint32_t)__builtin_ctzll(word);
        }
        to += found;
    }
    return to <= most ? to - s->pairs : -1;
}

ALWAYS_INLINE void dot_four(const screen *s, const float *queries, const uint8_t *rows,
                            const uint32_t *pairs, bool bits, vf *sums) {
    int64_t floats = bits ? s->pitch : s->row_floats;
    int64_t row_bytes = bits ? floats / 8 : floats * (int64_t)sizeof(float);
    const float *query[4];
    const uint8_t *row[4];
    vf sum[4] = {0};
    UNROLL for (int i = 0; i < 4; i++) {
        query[i] = queries + pairs[i] % PANEL * s->pitch;
        row[i] = rows + pairs[i] / PANEL * row_bytes;
    }
    for (int64_t k = 0; k < floats; k += LANES) {
        UNROLL for (int i = 0; i < 4; i++) {
            vf q = vf_load(query[i] + k);
            sum[i] = bits ? sum[i] + (vf)keep_by_bits((vi)q, row[i], k)
                          : vf_fma(q, vf_load(row[i] + k * sizeof(float)), sum[i]);
        }
    }
    UNROLL for (int i = 0; i < 4; i++) {
        sums[i] = sum[i];
    }
}

static void compute_pairs(const screen *s, int64_t column, const void *rows, int64_t count,
                          float *best) {
    const float *queries = s->queries + column * s->pitch;
    memset(s->pairs + count, 0, 4 * sizeof *s->pairs);
    vf sums[LANES] = {0};
    for (int64_t first = 0; first < count; first += LANES) {
        const uint32_t *pairs = s->pairs + first;
        int64_t taken = min_i64(LANES, count - first);
        for (int64_t i = 0; i < taken; i += 4) {
            if (s->bits) {
                dot_four(s, queries, rows, pairs + i, true, sums + i);
            } else {
                dot_four(s, queries, rows, pairs + i, false, sums + i);
            }
        }
        float dots[LANES];
        vf_store(dots, reduce_each(sums, LANES, false));
        for (int64_t i = 0; i < taken; i++) {
            float *place = best + pairs[i] % PANEL;
            *place = dots[i] > *place ? dots[i] : *place;
        }
    }
}

static bool are_zeros(const float *x, int64_t count) {
    for (int64_t k = 0; k < count; k += LANES) {
        if (vi_any(vf_load(x + k) != 0)) {
            return false;
        }
    }
    return true;
}

static bool screen_chunk(const screen *s, const void *rows, int64_t count, upcoming next,
                         float *best) {
    /* Every pair of such rows ties, so bounds would rule out none. */
    if (!s->bits && are_zeros(rows, count * s->row_floats)) {
        for (int64_t c = 0; c < s->columns; c += LANES) {
            vf_store(best + c, vf_max(vf_zero(), vf_load(best + c)));
        }
        return true;
    }
    measures m;
    m.unfit = vi_splat(0);
    chunk whole = {
        .rows = rows, .count = count, .floats = s->row_floats, .measures = &m, .next = next};
    prepare_tiles(s, &whole, s->bits, 0);
    for (int64_t column = 0; column < s->columns; column += PANEL) {
        float leading[PANEL];
        int vectors = s->columns - column > LANES ? 2 : 1;
        if (vectors == 2) {
            bound_pairs(s, &whole, column, 2, leading);
        } else {
            bound_pairs(s, &whole, column, 1, leading);
        }
        if (vi_any(m.unfit)) {
            return false;
        }
        uint32_t wanted = 0;
        for (int64_t v = 0, c = column; v < vectors; v++, c += LANES) {
            vf so_far = vf_load(best + c);
            vf_store(best + c,
                     vf_select(vf_load(s->floors + c) > 0, vf_max(vf_zero(), so_far), so_far));
            wanted |= bits_at_least(vf_load(leading + v * LANES), floor_at(s, best, c))
                      << (v * LANES);
        }
        compute_pairs(s, column, rows, list_leaders(s, leading, count, wanted), best + column);
        vf floors[2] = {floor_at(s, best, column), floor_at(s, best, column + LANES)};
        int64_t pairs = list_pairs(s, count, vectors, floors);
        if (pairs < 0) {
            return false;
        }
        compute_pairs(s, column, rows, pairs, best + column);
    }
    return true;
}

/* ---- Without screening ---- */

static void raise_best(float *best, const float *scores, int64_t rows, int64_t pitch,
                       bool keeps_nan) {
    for (int64_t c = 0; c < pitch; c += LANES) {
        vf most = vf_load(best + c);
        vi unordered = {0};
        for (int64_t r = 0; r < rows; r++) {
            vf x = vf_load(scores + r * pitch + c);
            most = vf_max(x, most);
            unordered |= x != x; // NOLINT(misc-redundant-expression)
        }
        vf_store(best + c, keeps_nan ? vf_select(unordered, vf_splat(NAN), most) : most);
    }
}

static void unpack(float *to, const uint8_t *bits, int64_t count) {
    for (int64_t k = 0; k < count; k += LANES) {
        vf_store(to + k, (vf)keep_by_bits((vi)vf_splat(1), bits, k));
    }
}

/* ---- Hamming distances ---- */

#if defined(SPRAT_AVX512)
#define HAS_NATIVE_POPCOUNT true
#else
#define HAS_NATIVE_POPCOUNT false
#endif

/* The set bits of each lane if `native`, else of each byte. */
ALWAYS_INLINE vu count_bits(vu x, bool native) {
    (void)native;
#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
    __m128i nibbles = _mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4);
    vu low = x & 0x0F0F0F0F, high = x >> 4 & 0x0F0F0F0F;
#endif
#if defined(SPRAT_AVX512)
    if (native) {
        __asm__("vpopcntd %0, %0" : "+v"(x));
        return x;
    }
    __m512i table = _mm512_broadcast_i32x4(nibbles);
    return (vu)_mm512_shuffle_epi8(table, (__m512i)low) +
           (vu)_mm512_shuffle_epi8(table, (__m512i)high);
#elif defined(SPRAT_AVX2)
    __m256i table = _mm256_broadcastsi128_si256(nibbles);
    return (vu)_mm256_shuffle_epi8(table, (__m256i)low) +
           (vu)_mm256_shuffle_epi8(table, (__m256i)high);
#elif defined(SPRAT_NEON)
    return (vu)vcntq_u8((uint8x16_t)x);
#else
    x -= x >> 1 & 0x55555555;
    x = (x & 0x33333333) + (x >> 2 & 0x33333333);
    return (x + (x >> 4)) & 0x0F0F0F0F;
#endif
}

/* From a row to a panel of queries. Distances are ordered like floats that hold 2^23 more. */
ALWAYS_INLINE void lower_distances(vf least[2], const uint32_t *queries, int64_t pitch,
                                   const uint8_t *row, int64_t words, bool native) {
    enum { BYTE_WORDS = 31 }; /* counts of bytes overflow after this many */
    vu totals[2] = {(vu)vf_splat(0x1p23F), (vu)vf_splat(0x1p23F)};
    for (int64_t first = 0; first < words; first += BYTE_WORDS) {
        vu counts[2] = {0};
#pragma GCC unroll 4
        for (int64_t w = first; w < min_i64(words, first + BYTE_WORDS); w++) {
            vi word = vi_splat_quad(row + w * 4);
            UNROLL for (int64_t v = 0; v < 2; v++) {
                counts[v] +=
                    count_bits((vu)(word ^ vi_load(queries + w * pitch + v * LANES)), native);
            }
        }
        UNROLL for (int v = 0; v < 2; v++) {
            vus halves = ((vus)counts[v] & 0xFF) + ((vus)counts[v] >> 8);
            totals[v] += native ? counts[v] : (vu)vi_dot2((vs)halves, (vs){0} + 1);
        }
    }
    UNROLL for (int v = 0; v < 2; v++) {
        least[v] = vf_min(least[v], (vf)totals[v]);
    }
}

ALWAYS_INLINE void hamming_fixed(float *least, const uint32_t *queries, int64_t columns,
                                 const uint8_t *rows, int64_t count, int64_t words, bool native) {
    enum { AHEAD = 2048 };
    int64_t pitch = round_up(columns, SCREEN_PANEL);
    for (int64_t c = 0; c < columns; c += PANEL) {
        vf biased[2] = {vf_load(least + c) + 0x1p23F, vf_load(least + c + LANES) + 0x1p23F};
        for (int64_t r = 0; r < count; r++) {
            prefetch_to_l2((uintptr_t)(rows + r * words * 4) + AHEAD);
            lower_distances(biased, queries + c, pitch, rows + r * words * 4, words, native);
        }
        vf_store(least + c, biased[0] - 0x1p23F);
        vf_store(least + c + LANES, biased[1] - 0x1p23F);
    }
}

static void hamming(float *least, const uint32_t *queries, int64_t columns, const uint8_t *rows,
                    int64_t count, int64_t words, bool native) {
    /* Four words are short enough for the queries to stay in registers. */
    if (HAS_NATIVE_POPCOUNT && native && words == 4) {
        hamming_fixed(least, queries, columns, rows, count, 4, true);
    } else if (HAS_NATIVE_POPCOUNT && native) {
        hamming_fixed(least, queries, columns, rows, count, words, true);
    } else if (words == 4) {
        hamming_fixed(least, queries, columns, rows, count, 4, false);
    } else {
        hamming_fixed(least, queries, columns, rows, count, words, false);
    }
}

const similarity_kernels ISA_NAME(similarity_kernels) = {
    .encode_queries = encode_queries,
    .screen_chunk = screen_chunk,
    .raise = raise_best,
    .unpack = unpack,
    .hamming = hamming,
};
