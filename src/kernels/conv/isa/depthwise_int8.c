#include "kernels/conv/depthwise_int8.h"

#include "kernels/isa/pixels.h"
#include "kernels/matrix/isa/epilogue.h"

enum {
    VECTORS = VECTOR_REGISTERS / 8,
    PANEL = VECTORS * LANES,
    ROWS = 6,
    FINISH_ROWS = 4 * ROWS,
    MOST_TAP_QUADS = 13, /* a window of 7 by 7 */
};

/* Some vectors of channels, and the tile of outputs that is being summed. */
typedef struct channel_block {
    vu sums[FINISH_ROWS][VECTORS];
    int64_t done;              /* the rows of `sums` before the tile's */
    const uint8_t *rows[ROWS]; /* the last real one repeats */
    int64_t column, columns, weight_pitch;
#if defined(SPRAT_AVX512)
    /* A whole panel, four taps at a time: see gather_tap_quads(). */
    int64_t tap_quads, tap_offsets[MOST_TAP_QUADS][QUAD];
    vi tap_weights[MOST_TAP_QUADS][VECTORS];
#endif
} channel_block;

static vi weights_at(const depthwise_int8_run *run, const channel_block *p, int64_t tap,
                     int64_t v) {
    return vi_load(run->weights + tap * p->weight_pitch + p->column + v * LANES);
}

static vi zeros_at(const depthwise_int8_run *run, const channel_block *p, int64_t v) {
    int64_t count = min_i64(LANES, p->columns - v * LANES);
    return run->zeros.b ? (vi)vf_load_n(run->zeros.b + p->column + v * LANES, count) : (vi){0};
}

/* Each weight meets a byte that is widened to match. `count` is that of the vector's channels. */
ALWAYS_INLINE void dot_channels(const depthwise_int8_run *run, channel_block *p, int64_t v,
                                int64_t count) {
    vi zeros = zeros_at(run, p, v);
    vu sums[ROWS] = {0};
    for (int64_t tap = 0; tap < run->a.segments; tap++) {
        vs weights = (vs)(weights_at(run, p, tap, v) - zeros);
        int64_t offset = run->a.segment_offsets[tap] + p->column + v * LANES;
        UNROLL for (int r = 0; r < ROWS; r++) {
            sums[r] += (vu)vi_dot2((vs)vi_load_bytes(p->rows[r] + offset, count), weights);
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        p->sums[p->done + r][v] = sums[r];
    }
}

#if defined(SPRAT_AVX512)
/* Repeating 16 bytes in each quarter of a vector costs nothing, while widening them takes a
 * shuffle. Quarter j then picks byte j of each quad, so the channels come out transposed. */
ALWAYS_INLINE void dot_channels_native(const depthwise_int8_run *run, channel_block *p, int64_t v) {
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const vi shifts = {0, 0, 0, 0, 8, 8, 8, 8, 16, 16, 16, 16, 24, 24, 24, 24};
    vi sums[ROWS] = {0};
    for (int64_t tap = 0; tap < run->a.segments; tap++) {
        vi bytes = weights_at(run, p, tap, v) & 0xFF;
        vi weights = (vi)((vu)_mm512_permutexvar_epi32((__m512i)order, (__m512i)bytes) << shifts);
        int64_t offset = run->a.segment_offsets[tap] + p->column + v * LANES;
        UNROLL for (int r = 0; r < ROWS; r++) {
            __m128i inputs = _mm_loadu_si128((const void *)(p->rows[r] + offset));
            sums[r] = vi_dot4_native(sums[r], (vi)_mm512_broadcast_i32x4(inputs), weights);
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        p->sums[p->done + r][v] = (vu)_mm512_permutexvar_epi32((__m512i)order, (__m512i)sums[r]);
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
static void gather_tap_quads(const depthwise_int8_run *run, channel_block *p, bool native) {
    int64_t taps = run->a.segments, quads = ceil_div(taps, QUAD);
    p->tap_quads = native && p->columns == PANEL && quads <= MOST_TAP_QUADS ? quads : 0;
    for (int64_t q = 0; q < p->tap_quads; q++) {
        vi weights[VECTORS] = {0};
        for (int64_t k = 0, tap = q * QUAD; k < QUAD; k++, tap++) {
            p->tap_offsets[q][k] = run->a.segment_offsets[min_i64(tap, taps - 1)] + p->column;
            for (int64_t v = 0; v < VECTORS && tap < taps; v++) {
                weights[v] |= (vi)(((vu)weights_at(run, p, tap, v) & 0xFF) << (int)(8 * k));
            }
        }
        transpose_quarters(p->tap_weights[q], weights);
    }
}

/* Half of a tile's rows. */
ALWAYS_INLINE void dot_tap_quads(channel_block *p, int first) {
    vi sums[ROWS / 2][VECTORS] = {0};
    for (int64_t q = 0; q < p->tap_quads; q++) {
        const int64_t *offsets = p->tap_offsets[q];
        UNROLL for (int r = 0; r < ROWS / 2; r++) {
            __m512i pairs[2][2];
            UNROLL for (int64_t i = 0; i < 2; i++) {
                __m512i a = (__m512i)load_once((const void *)(p->rows[first + r] + offsets[2 * i]));
                __m512i b =
                    (__m512i)load_once((const void *)(p->rows[first + r] + offsets[2 * i + 1]));
                pairs[0][i] = _mm512_unpacklo_epi8(a, b);
                pairs[1][i] = _mm512_unpackhi_epi8(a, b);
            }
            UNROLL for (int v = 0; v < VECTORS; v++) {
                __m512i quads = v % 2 ? _mm512_unpackhi_epi16(pairs[v / 2][0], pairs[v / 2][1])
                                      : _mm512_unpacklo_epi16(pairs[v / 2][0], pairs[v / 2][1]);
                sums[r][v] = vi_dot4_native(sums[r][v], (vi)quads, p->tap_weights[q][v]);
            }
        }
    }
    UNROLL for (int r = 0; r < ROWS / 2; r++) {
        transpose_quarters((vi *)p->sums[p->done + first + r], sums[r]);
    }
}
#endif

static __attribute__((noinline)) void sum_tile(const depthwise_int8_run *run, channel_block *p,
                                               bool native) {
    int64_t v = 0;
#if defined(SPRAT_AVX512)
    if (p->tap_quads > 0) {
        dot_tap_quads(p, 0);
        dot_tap_quads(p, ROWS / 2);
        return;
    }
    for (; native && v < p->columns / LANES; v++) {
        dot_channels_native(run, p, v);
    }
#endif
    (void)native;
    for (; v < p->columns / LANES; v++) {
        dot_channels(run, p, v, LANES);
    }
    if (p->columns % LANES != 0) {
        dot_channels(run, p, v, p->columns % LANES);
    }
}

static void run_panel(const depthwise_int8_run *run, channel_block *p) {
    bool native = has_native_dot4() && !run->zeros.b;
#if defined(SPRAT_AVX512)
    gather_tap_quads(run, p, native);
#endif
    vu offsets[VECTORS]; /* make up for the input's zero point */
    for (int64_t v = 0; v * LANES < p->columns; v++) {
        vu total = (vu)weights_at(run, p, run->a.segments, v) -
                   (vu)zeros_at(run, p, v) * (uint32_t)run->a.segments;
        offsets[v] = total * (uint32_t)-run->zeros.a;
    }
    int64_t size = run->epilogue.output == GEMM_TO_CODES ? 1 : 4;
    for (int64_t first = 0; first < run->rows; first += FINISH_ROWS) {
        int64_t rows = min_i64(FINISH_ROWS, run->rows - first);
        for (p->done = 0; p->done < rows; p->done += ROWS) {
            UNROLL for (int r = 0; r < ROWS; r++) {
                int64_t m = first + min_i64(p->done + r, rows - 1);
                p->rows[r] = (const uint8_t *)run->a.data +
                             (run->a.row_offsets ? run->a.row_offsets[m] : m * run->a.pitch);
            }
            sum_tile(run, p, native);
        }
        gemm_epilogue e = gemm_epilogue_at(&run->epilogue, sizeof(float), first, p->column);
        gemm_sums sums = {.data = p->sums,
                          .out = (char *)run->out + (first * run->out_pitch + p->column) * size,
                          .rows = rows,
                          .columns = p->columns,
                          .pitch = PANEL,
                          .out_pitch = run->out_pitch};
        ISA_NAME(finish_integers)(&e, &sums, offsets);
    }
}

static void run_panels(const depthwise_int8_run *run) {
    channel_block p;
    p.weight_pitch = round_up(run->channels, DEPTHWISE_INT8_CHANNELS);
    for (p.column = 0; p.column < run->channels; p.column += PANEL) {
        p.columns = min_i64(PANEL, run->channels - p.column);
        run_panel(run, &p);
    }
}

const depthwise_int8_kernels ISA_NAME(depthwise_int8_kernels) = {.run = run_panels};
