#include "kernels/conv/conv.h"
#include "kernels/isa/pixels.h"
#include "kernels/isa/vec_math.h"

enum { PIXELS = 8, WIDEST = 7 };

/* ---- Depthwise, any window ---- */

/* Lane i of the result is lane i ^ bits. */
ALWAYS_INLINE vf swap_lanes(vf v, int bits) {
    vi order;
    for (int lane = 0; lane < LANES; lane++) {
        order[lane] = lane;
    }
    order ^= bits;
#if defined(SPRAT_AVX512)
    return _mm512_permutexvar_ps((__m512i)order, v);
#elif defined(SPRAT_AVX2)
    return _mm256_permutevar8x32_ps(v, (__m256i)order);
#else
    return (vf){v[order[0]], v[order[1]], v[order[2]], v[order[3]]};
#endif
}

/* Some outputs of one vector of channels. */
ALWAYS_INLINE void listed_block(const depthwise_run *r, int64_t pixel, int pixels, int64_t c,
                                int64_t lanes) {
    int64_t step = r->pixels > 1 ? r->across.stride * r->x_pitch : 0;
    vf totals[PIXELS];
    UNROLL for (int p = 0; p < pixels; p++) {
        totals[p] = r->bias ? vf_load_n(r->bias + c, lanes) : vf_zero();
    }
    for (int turn = 0; turn < r->group; turn++) {
        const float *weights = r->weights + turn * r->turn_pitch + c;
        vf sums[PIXELS] = {0};
        for (int64_t t = 0; t < r->count; t++) {
            vf weight = vf_load_n(weights + r->taps[t] * r->channels, lanes);
            const float *x = r->x + (r->x_start + r->offsets[t] + pixel * step + c);
            UNROLL for (int p = 0; p < pixels; p++) {
                sums[p] = vf_fma(vf_load_n(x + p * step, lanes), weight, sums[p]);
            }
        }
        UNROLL for (int p = 0; p < pixels; p++) {
            totals[p] += swap_lanes(sums[p], turn);
        }
    }
    UNROLL for (int p = 0; p < pixels; p++) {
        vf_store_n(r->y + (pixel + p) * r->y_pitch + c, vf_clamp(totals[p], r->low, r->high),
                   lanes);
    }
}

static void listed(const depthwise_run *run) {
    const depthwise_run r = *run;
    for (int64_t first = 0; first < r.pixels; first += PIXELS) {
        int64_t end = min_i64(first + PIXELS, r.pixels), c = 0;
        /* Computing a few outputs twice is quicker than taking the last ones one by one. */
        for (; end >= PIXELS && end - first > 2 && c + LANES <= r.channels; c += LANES) {
            listed_block(&r, end - PIXELS, PIXELS, c, LANES);
        }
        if (end >= PIXELS && end - first > 2 && c < r.channels) {
            listed_block(&r, end - PIXELS, PIXELS, c, r.channels - c);
            continue;
        }
        for (; c < r.channels; c += LANES) {
            for (int64_t pixel = first; pixel < end; pixel++) {
                listed_block(&r, pixel, 1, c, min_i64(LANES, r.channels - c));
            }
        }
    }
}

/* ---- Depthwise, sliding ---- */

/* `whole` is false if all the channels are less than a vector. */
ALWAYS_INLINE vf load_channels(const depthwise_run *r, const float *from, bool whole) {
    return whole ? load_once(from) : vf_load_n(from, r->channels);
}

ALWAYS_INLINE void load_taps(const depthwise_run *r, vf *taps, int64_t row, int64_t c, int size,
                             bool whole) {
    UNROLL for (int t = 0; t < size; t++) {
        taps[t] = load_channels(r, r->weights + (row * size + t) * r->channels + c, whole);
    }
}

/* Adds one row of the window. Bit j of `inside` says whether column j lies in the input. */
ALWAYS_INLINE void slide_row(const depthwise_run *r, vf *sums, int64_t at, const vf *taps,
                             uint32_t inside, int size, int stride, bool whole) {
#pragma GCC unroll 32
    for (int column = 0; column < (PIXELS - 1) * stride + size; column++) {
        if (__builtin_expect(inside >> column & 1, 1)) {
            vf item = load_channels(r, r->x + at, whole);
            UNROLL for (int t = column % stride; t < size; t += stride) {
                if (t <= column && column - t < PIXELS * stride) {
                    int p = (column - t) / stride;
                    sums[p] = vf_fma(item, taps[t], sums[p]);
                }
            }
        }
        at = step_on(at, r->x_pitch);
    }
}

/* One vector of channels, down all the rows, so that each input is fetched once. */
ALWAYS_INLINE void slide_down(const depthwise_run *r, int64_t pixel, int64_t c, uint32_t inside,
                              int size, int stride, bool whole) {
    int64_t left = r->x_start + window_input_at(&r->across, r->column + pixel, 0) * r->x_pitch + c;
    int64_t pixels = r->pixels - pixel;
    vf bias = r->bias ? load_channels(r, r->bias + c, whole) : vf_zero();
    /* A 3x3 window's weights stay in registers. */
    const bool small = size == 3 && VECTOR_REGISTERS >= 32;
    vf taps[3][WIDEST];
    UNROLL for (int t = 0; small && t < 3; t++) {
        load_taps(r, taps[t], min_i64(t, r->down.size - 1), c, size, whole);
    }
    int64_t row_step = r->across.input * r->x_pitch;
    for (int64_t row = 0; row < r->rows; row++) {
        vf sums[PIXELS];
        UNROLL for (int p = 0; p < PIXELS; p++) {
            sums[p] = bias;
        }
        int64_t line = window_input_at(&r->down, r->row + row, 0);
        UNROLL for (int t = 0; small && t < 3; t++, line += r->down.dilation) {
            if (__builtin_expect(t < r->down.size && (uint64_t)line < (uint64_t)r->down.input, 1)) {
                slide_row(r, sums, left + line * row_step, taps[t], opaque_bits(inside), size,
                          stride, whole);
            }
        }
        for (int64_t t = 0; !small && t < r->down.size; t++, line += r->down.dilation) {
            if (__builtin_expect((uint64_t)line < (uint64_t)r->down.input, 1)) {
                load_taps(r, taps[0], t, c, size, whole);
                slide_row(r, sums, left + line * row_step, taps[0], opaque_bits(inside), size,
                          stride, whole);
            }
        }
        int64_t at = (row * r->across.output + pixel) * r->y_pitch + c;
        UNROLL for (int p = 0; p < PIXELS; p++) {
            if (__builtin_expect(p < pixels, 1)) {
                vf y = vf_clamp(sums[p], r->low, r->high);
                whole ? vf_store(r->y + at, y) : vf_store_n(r->y + at, y, r->channels);
            }
            at = step_on(at, r->y_pitch);
        }
    }
}

ALWAYS_INLINE void slide(const depthwise_run *run, int size, int stride, bool whole) {
    const depthwise_run r = *run;
    for (int64_t pixel = 0; pixel < r.pixels; pixel += PIXELS) {
        int columns = ((int)min_i64(PIXELS, r.pixels - pixel) - 1) * stride + size;
        uint32_t inside = bits_inside((interval){0, r.across.input},
                                      window_input_at(&r.across, r.column + pixel, 0), columns);
        for (int64_t c = 0; c < r.channels; c += LANES) {
            slide_down(&r, pixel, whole ? whole_vector_at(c, r.channels) : 0, inside, size, stride,
                       whole);
        }
    }
}

static void slide_3_by_1(const depthwise_run *r) {
    slide(r, 3, 1, true);
}

static void slide_3_by_2(const depthwise_run *r) {
    slide(r, 3, 2, true);
}

static void slide_5_by_1(const depthwise_run *r) {
    slide(r, 5, 1, true);
}

static void slide_5_by_2(const depthwise_run *r) {
    slide(r, 5, 2, true);
}

static void slide_7_by_1(const depthwise_run *r) {
    slide(r, 7, 1, true);
}

static void slide_few_channels(const depthwise_run *r) {
    slide(r, 3, 1, false);
}

static depthwise_fn *sliding(const depthwise_run *r) {
    const window_axis *axis = &r->across;
    static depthwise_fn *const table[WIDEST + 1][3] = {
        [3] = {NULL, slide_3_by_1, slide_3_by_2},
        [5] = {NULL, slide_5_by_1, slide_5_by_2},
        [7] = {NULL, slide_7_by_1},
    };
    if (axis->size > WIDEST || axis->stride > 2 || axis->dilation != 1 ||
        r->down.size > axis->size) {
        return NULL;
    }
    /* Only AVX-512 loads a part of a vector as quickly as a whole one. */
    bool few_fit = LANES == 16 && axis->size == 3 && axis->stride == 1;
    return r->channels >= LANES ? table[axis->size][axis->stride]
           : few_fit            ? slide_few_channels
                                : NULL;
}

/* ---- Thin layers ---- */

enum { THIN_MOST_PIXELS = 16 };

/* Adds one row of one input channel, from `at` on. Only its ends may be padding. */
ALWAYS_INLINE void thin_row(const thin_run *r, vf *sums, int64_t at, const float *weights,
                            bool has_first, bool has_last, int pixels, int stride) {
    vf taps[THIN_TAPS];
    UNROLL for (int t = 0; t < THIN_TAPS; t++) {
        taps[t] = load_once(weights + (ptrdiff_t)t * LANES);
    }
    const int last = (pixels - 1) * stride + THIN_TAPS - 1;
    if (has_first) {
        sums[0] = vf_fma(vf_splat(r->x[at]), taps[0], sums[0]);
    }
    const float *x = r->x + (at + r->column_step);
#pragma GCC unroll 32
    for (int column = 1; column < last; column++) {
        vf item = vf_splat(x[column % 2 == 1 ? 0 : r->column_step]);
        UNROLL for (int t = column % stride; t < THIN_TAPS; t += stride) {
            if (t <= column && column - t < pixels * stride) {
                sums[(column - t) / stride] = vf_fma(item, taps[t], sums[(column - t) / stride]);
            }
        }
        if (column % 2 == 0 && column + 1 < last) {
            x += 2 * r->column_step;
            __asm__ volatile("" : "+r"(x)); /* as in step_on() */
        }
    }
    if (has_last) {
        vf item = vf_splat(r->x[at + last * r->column_step]);
        sums[pixels - 1] = vf_fma(item, taps[THIN_TAPS - 1], sums[pixels - 1]);
    }
}

ALWAYS_INLINE void thin_tile(const thin_run *r, int64_t row, int64_t pixel, int pixels,
                             int stride) {
    vf sums[THIN_MOST_PIXELS], bias = r->bias ? vf_load_n(r->bias, r->outputs) : vf_zero();
#pragma GCC unroll 16
    for (int p = 0; p < pixels; p++) {
        sums[p] = bias;
    }
    int64_t left = window_input_at(&r->across, pixel, 0);
    bool has_last = left + (int64_t)(pixels - 1) * stride + THIN_TAPS <= r->across.input;
    int64_t y_at = ((row - r->rows.begin) * r->across.output + pixel) * r->y_pitch;
    for (int p = 0; p < pixels; p++) {
        __builtin_prefetch(r->y + y_at + p * r->y_pitch);
    }
    /* Each channel's turn fetches two lines of what the tile below will read. */
    uintptr_t gap = (uintptr_t)max_i64(r->column_step * (int64_t)sizeof(float), CACHE_LINE);
    uintptr_t step = r->channel_step == 1 ? 2 * gap : (uintptr_t)r->channel_step * sizeof(float);
    for (int64_t t = 0; t < r->down.size; t++) {
        int64_t line = window_input_at(&r->down, row, t);
        if (line < 0 || line >= r->down.input) {
            continue;
        }
        const float *weights = r->weights + t * r->inputs * THIN_TAPS * LANES;
        int64_t at = line * r->row_step + left * r->column_step;
        uintptr_t ahead =
            (uintptr_t)r->x + (uintptr_t)(at + r->down.stride * r->row_step) * sizeof(float);
        for (int64_t c = 0; c < r->inputs; c++, weights += (ptrdiff_t)THIN_TAPS * LANES) {
            prefetch_to_l2(ahead);
            prefetch_to_l2(ahead + gap);
            ahead += step;
            thin_row(r, sums, at + c * r->channel_step, weights, left >= 0, has_last, pixels,
                     stride);
        }
    }
#pragma GCC unroll 16
    for (int p = 0; p < pixels; p++, y_at = step_on(y_at, r->y_pitch)) {
        vf_store_n(r->y + y_at, vf_clamp(sums[p], r->low, r->high), r->outputs);
    }
}

/* The last tile of a row overlaps the one before. */
ALWAYS_INLINE void thin_fixed(const thin_run *run, int pixels, int stride) {
    const thin_run r = *run;
    for (int64_t row = r.rows.begin; row < r.rows.end; row++) {
        for (int64_t pixel = 0; pixel < r.across.output; pixel += pixels) {
            thin_tile(&r, row, min_i64(pixel, r.across.output - pixels), pixels, stride);
        }
    }
}

ALWAYS_INLINE void thin_strides(const thin_run *r, int pixels) {
    if (r->across.stride == 1) {
        thin_fixed(r, pixels, 1);
    } else {
        thin_fixed(r, pixels, 2);
    }
}

static int64_t thin_cost(const thin_run *r, int pixels) {
    int64_t width = r->across.output;
    return width < pixels ? INT64_MAX : ceil_div(width, pixels) * (pixels + 1);
}

static void thin(const thin_run *r) {
    /* Pixels a round number of lines apart would push one another out of the cache. */
    bool wide = VECTOR_REGISTERS >= 32 && r->column_step % 512 != 0;
    int64_t least = min_i64(thin_cost(r, 8), thin_cost(r, THIN_LEAST_PIXELS));
    if (wide && thin_cost(r, THIN_MOST_PIXELS) <= min_i64(least, thin_cost(r, 14))) {
        thin_strides(r, THIN_MOST_PIXELS);
    } else if (wide && thin_cost(r, 14) <= least) {
        thin_strides(r, 14);
    } else if (thin_cost(r, 8) == least) {
        thin_strides(r, 8);
    } else {
        thin_strides(r, THIN_LEAST_PIXELS);
    }
}

/* ---- Scaling ---- */

enum { SCALED_VECTORS = 2 };

/* Takes some vectors of channels down all the pixels, with their factors in registers. */
ALWAYS_INLINE void scale_columns(const scaling_run *r, interval pixels, int64_t c, int vectors,
                                 int64_t lanes) {
    vf scales[SCALED_VECTORS], shifts[SCALED_VECTORS], low = vf_splat(r->low);
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        scales[v] = vf_load_n(r->scale + c + v * LANES, lanes);
        shifts[v] = r->shift ? vf_load_n(r->shift + c + v * LANES, lanes) : vf_splat(-0.0F);
    }
    for (int64_t p = pixels.begin; p < pixels.end; p++) {
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf item = vf_load_n(r->x + p * r->x_pitch + c + v * LANES, lanes);
            vf_store_n(r->y + p * r->y_pitch + c + v * LANES,
                       vf_max(low, vf_fma(item, scales[v], shifts[v])), lanes);
        }
    }
}

static void scale_rows(const scaling_run *run) {
    const scaling_run r = *run;
    const int64_t step = (int64_t)SCALED_VECTORS * LANES;
    for (int64_t first = 0; first < r.pixels; first += PIXELS) {
        interval pixels = {first, min_i64(first + PIXELS, r.pixels)};
        int64_t c = 0;
        for (; c + step <= r.channels; c += step) {
            scale_columns(&r, pixels, c, SCALED_VECTORS, LANES);
        }
        for (; c < r.channels; c += LANES) {
            scale_columns(&r, pixels, c, 1, min_i64(LANES, r.channels - c));
        }
    }
}

/* ---- Few outputs ---- */

ALWAYS_INLINE void dot_block(const dot_run *r, int64_t pixel, int pixels) {
    vf sums[PIXELS];
    UNROLL for (int p = 0; p < pixels; p++) {
        sums[p] = vf_zero();
    }
    for (int64_t t = 0; t < r->count; t++) {
        const float *x = r->x + r->offsets[t] + pixel * r->x_step;
        const float *weights = r->weights + r->taps[t] * r->channels;
        int64_t c = 0;
        for (; c + LANES <= r->channels; c += LANES) {
            vf weight = vf_load(weights + c);
            UNROLL for (int p = 0; p < pixels; p++) {
                sums[p] = vf_fma(vf_load(x + p * r->x_step + c), weight, sums[p]);
            }
        }
        if (c < r->channels) {
            vf weight = vf_load_n(weights + c, r->channels - c);
            UNROLL for (int p = 0; p < pixels; p++) {
                sums[p] =
                    vf_fma(vf_load_n(x + p * r->x_step + c, r->channels - c), weight, sums[p]);
            }
        }
    }
    UNROLL for (int p = 0; p < pixels; p++) {
        r->y[(pixel + p) * r->y_pitch] = vf_sum(sums[p]) + r->bias;
    }
}

static void dots(const dot_run *run) {
    const dot_run r = *run;
    int64_t pixel = 0;
    for (; pixel + PIXELS <= r.pixels; pixel += PIXELS) {
        dot_block(&r, pixel, PIXELS);
    }
    for (; pixel < r.pixels; pixel++) {
        dot_block(&r, pixel, 1);
    }
}

/* ---- Adding ---- */

ALWAYS_INLINE void merge_vector(float *to, const float *from, const float *weights, int64_t c,
                                int64_t lanes, bool add) {
    vf item = from ? vf_load_n(from + c, lanes) : vf_zero();
    if (weights) {
        item = vf_fma(item, vf_load_n(weights + c, lanes), vf_load_n(to + c, lanes));
    } else if (add) {
        item += vf_load_n(to + c, lanes);
    }
    vf_store_n(to + c, item, lanes);
}

ALWAYS_INLINE void merge_row(float *to, const float *from, const float *weights, int64_t columns,
                             bool add) {
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) {
        merge_vector(to, from, weights, c, LANES, add);
    }
    if (c < columns) {
        merge_vector(to, from, weights, c, columns - c, add);
    }
}

static void fill_rows(float *to, int64_t pitch, const float *from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        merge_row(to + row * pitch, from, NULL, columns, false);
    }
}

static void scatter(const scatter_run *run) {
    const scatter_run r = *run;
    const window_axis axis = *r.axis;
    interval interior = window_interior(&axis);
    bool taps_adjoin = axis.dilation == 1 && r.y_pitch == r.channels && r.tap_pitch == r.channels;
    for (int64_t p = 0; p < r.pixels; p++) {
        int64_t at = r.first + p;
        bool whole = at >= interior.begin && at < interior.end;
        interval taps = whole ? (interval){0, axis.size} : window_taps(&axis, at);
        int64_t together = taps_adjoin ? taps.end - taps.begin : 1;
        for (int64_t t = taps.begin; t < taps.end; t += together) {
            merge_row(r.y + window_input_at(&axis, at, t) * r.y_pitch,
                      r.x + p * r.x_pitch + t * r.tap_pitch,
                      r.weights ? r.weights + t * r.channels : NULL, together * r.channels, true);
        }
    }
}

const conv_kernels ISA_NAME(conv_kernels) = {
    .thin = thin,
    .scale_rows = scale_rows,
    .dots = dots,
    .listed = listed,
    .sliding = sliding,
    .scatter = scatter,
    .fill_rows = fill_rows,
};
