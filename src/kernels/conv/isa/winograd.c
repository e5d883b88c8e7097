#include "kernels/conv/winograd.h"
#include "kernels/isa/pixels.h"
#include "kernels/isa/vec_math.h"

enum { MAX_POINTS = 8, MAX_OUTPUTS = 4, MAX_ROWS = 6 };

/* A tile's rounding errors reach all of its outputs, so no output's window may have far less energy
 * than the tile. */
#define LOUDNESS_LIMIT 1024.0F
/* Inputs are measured in this unit, so that the squares of tiny ones do not vanish. The squares of
 * huge ones overflow, which sends them to the fallback before the transforms could overflow. */
#define GUARD_SCALE 0x1p20F

/* ---- One axis ----
 * With n points there are (n - 1) / 2 pairs. They come first, then infinity, then zero. */

/* Points on either side of 1 keep the rounding error low. */
ALWAYS_INLINE double point(int points, int pair) {
    static const double sets[][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}, {0.375, 1, 2}};
    return sets[points == 7 ? 3 : points / 2 - 2][pair];
}

ALWAYS_INLINE double power(double x, int exponent) {
    double result = 1;
    UNROLL for (int i = 0; i < exponent; i++) {
        result *= x;
    }
    return result;
}

ALWAYS_INLINE vf add_scaled(vf sum, double factor, vf x) {
    return factor == 1 ? sum + x : factor == -1 ? sum - x : vf_fma(vf_splat((float)factor), x, sum);
}

/* Multiplies a polynomial in the shift along `d` by x^2 - p^2. */
ALWAYS_INLINE void apply_pair(vf *d, int points, double p) {
    UNROLL for (int i = 0; i + 2 < points; i++) {
        d[i] = add_scaled(d[i + 2], -p * p, d[i]);
    }
}

/* Each point's result is the input under the polynomial that vanishes at all the other points. */
ALWAYS_INLINE void transform_input(const vf *d, vf *v, int points) {
    const int pairs = (points - 1) / 2, zero = 1 - points % 2;
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        vf t[MAX_POINTS];
        UNROLL for (int i = 0; i < points; i++) {
            t[i] = d[i];
        }
        UNROLL for (int other = 0; other < pairs; other++) {
            if (other != pair) {
                apply_pair(t, points, point(points, other));
            }
        }
        v[2 * pair] = add_scaled(t[zero + 1], point(points, pair), t[zero]);
        v[2 * pair + 1] = add_scaled(t[zero + 1], -point(points, pair), t[zero]);
        if (pair == pairs - 1) {
            apply_pair(t, points, point(points, pair));
            v[points - 1] = t[0];
            v[2 * pairs] = t[zero];
        }
    }
}

ALWAYS_INLINE void transform_output(const vf *m, vf *y, int points, int outputs) {
    const int pairs = (points - 1) / 2;
    UNROLL for (int i = 0; i < outputs; i++) {
        bool started = i == outputs - 1 || (i == 0 && points % 2 == 0);
        y[i] = i == 0 ? m[points - 1] : m[2 * pairs];
        UNROLL for (int pair = 0; pair < pairs; pair++) {
            vf both = i % 2 ? m[2 * pair] - m[2 * pair + 1] : m[2 * pair] + m[2 * pair + 1];
            double factor = power(point(points, pair), i);
            y[i] = started || pair > 0 ? add_scaled(y[i], factor, both) : both * (float)factor;
        }
    }
}

/* The product of x^2 - p^2 over all pairs but one. */
ALWAYS_INLINE double other_pairs_at(double x, int points, int except) {
    double product = 1;
    UNROLL for (int pair = 0; pair < (points - 1) / 2; pair++) {
        product *= pair == except ? 1 : x * x - power(point(points, pair), 2);
    }
    return product;
}

ALWAYS_INLINE double pair_divisor(int points, int pair) {
    double p = point(points, pair);
    return 2 * power(p, 2 - points % 2) * other_pairs_at(p, points, pair);
}

/* Evaluates the filter at each point, over the value there of transform_input()'s polynomial. */
ALWAYS_INLINE void transform_weights(const vf *g, vf *u, int points, int taps) {
    const int pairs = (points - 1) / 2;
    UNROLL for (int pair = 0; pair < pairs; pair++) {
        double p = point(points, pair);
        double divisor = pair_divisor(points, pair);
        vf parts[2] = {g[0] * (float)(1 / divisor), g[1] * (float)(p / divisor)};
        UNROLL for (int t = 2; t < taps; t++) {
            parts[t % 2] = add_scaled(parts[t % 2], power(p, t) / divisor, g[t]);
        }
        u[2 * pair] = parts[0] + parts[1];
        u[2 * pair + 1] = points % 2 ? parts[1] - parts[0] : parts[0] - parts[1];
    }
    u[points - 1] = g[0] * (float)(1 / other_pairs_at(0, points, -1));
    u[2 * pairs] = g[taps - 1];
}

/* ---- Tiles ---- */

/* Unrolling a tile's rows and columns pays only where most of it fits the registers. */
#if VECTOR_REGISTERS >= 32
#define UNROLL_LINES UNROLL
#else
#define UNROLL_LINES
#endif

ALWAYS_INLINE void weight_tiles(float *matrices, int64_t pitch, int64_t count,
                                winograd_scheme scheme) {
    const winograd_shape s = winograd_shape_of(scheme);
    const int tap_rows = s.square ? s.taps : 1, rows = s.square ? s.points : 1;
    for (float *at = matrices; at < matrices + count; at += LANES) {
        vf across[MAX_ROWS][MAX_POINTS];
        for (int row = 0; row < tap_rows; row++) {
            vf g[MAX_POINTS];
            for (int t = 0; t < s.taps; t++) {
                g[t] = vf_load(at + (row * s.taps + t) * pitch);
            }
            transform_weights(g, across[row], s.points, s.taps);
        }
        for (int column = 0; column < s.points; column++) {
            vf u[MAX_POINTS] = {across[0][column]};
            if (s.square) {
                vf g[MAX_POINTS];
                for (int t = 0; t < s.taps; t++) {
                    g[t] = across[t][column];
                }
                transform_weights(g, u, s.points, s.taps);
            }
            for (int row = 0; row < rows; row++) {
                vf_store(at + (row * s.points + column) * pitch, u[row]);
            }
        }
    }
}

/* Which rows and columns of a tile exist. */
typedef struct tile_mask {
    uint32_t rows, columns;
} tile_mask;

ALWAYS_INLINE void input_tile(const float *x, int64_t at, const winograd_strip *strip,
                              tile_mask mask, float *to, int64_t pitch, winograd_shape s) {
    const int rows = s.square ? s.points : 1;
    vf across[MAX_ROWS][MAX_POINTS];
    UNROLL_LINES for (int row = 0; row < rows; row++) {
        uint32_t inside = opaque_bits(mask.rows) >> row & 1 ? mask.columns : 0;
        int64_t pixel = at;
        vf d[MAX_POINTS];
        UNROLL for (int column = 0; column < s.points; column++) {
            bool exists = __builtin_expect(inside >> column & 1, 1);
            d[column] = exists ? vf_load(x + pixel) : vf_zero();
            pixel = step_on(pixel, strip->column_step);
        }
        transform_input(d, across[row], s.points);
        at = step_on(at, strip->row_step);
    }
    UNROLL_LINES for (int column = 0; column < s.points; column++) {
        vf d[MAX_POINTS], v[MAX_POINTS];
        UNROLL for (int row = 0; row < rows; row++) {
            d[row] = v[row] = across[row][column];
        }
        if (s.square) {
            transform_input(d, v, s.points);
        }
        int64_t place = step_on(0, column * pitch);
        UNROLL for (int row = 0; row < rows; row++) {
            vf_store(to + place, v[row]);
            place = step_on(place, s.points * pitch);
        }
    }
}

ALWAYS_INLINE void input_tiles(const float *x, const winograd_strip *given,
                               const winograd_tiles *tiles, winograd_scheme scheme) {
    const winograd_shape s = winograd_shape_of(scheme);
    const winograd_strip strip = *given;
    const winograd_tiles to = *tiles;
    tile_mask mask = {.rows = bits_inside(strip.rows, 0, s.square ? s.points : 1)};
    for (int64_t tile = 0; tile < to.count; tile++) {
        mask.columns = bits_inside(strip.columns, tile * s.outputs, s.points);
        int64_t at = strip.start + tile * s.outputs * strip.column_step;
        for (int64_t first = 0; first < to.channels; first += LANES) {
            int64_t c = whole_vector_at(first, to.channels);
            input_tile(x, at + c, &strip, mask, to.data + tile * to.tile_pitch + c, to.point_pitch,
                       s);
        }
    }
}

/* Where a tile's first output, and its residual, lie. */
typedef struct tile_place {
    int64_t y, residual;
} tile_place;

ALWAYS_INLINE void store_row(const winograd_output *to, const vf *y, vf bias, tile_place at,
                             uint32_t inside, int outputs) {
    UNROLL for (int column = 0; column < outputs; column++) {
        if (__builtin_expect(inside >> column & 1, 1)) {
            vf sum = y[column] + bias;
            if (to->residual) {
                sum += vf_load(to->residual + at.residual);
            }
            vf_store(to->y + at.y, vf_clamp(sum, to->low, to->high));
        }
        at.y = step_on(at.y, to->y_strip.column_step);
        at.residual = step_on(at.residual, to->residual_strip.column_step);
    }
}

ALWAYS_INLINE void output_tile(const float *from, int64_t pitch, const winograd_output *to,
                               tile_place at, vf bias, tile_mask mask, winograd_shape s) {
    const int rows = s.square ? s.points : 1, output_rows = s.square ? s.outputs : 1;
    vf down[MAX_OUTPUTS][MAX_POINTS];
    UNROLL_LINES for (int column = 0; column < s.points; column++) {
        vf m[MAX_POINTS], y[MAX_POINTS];
        int64_t place = step_on(0, column * pitch);
        UNROLL for (int row = 0; row < rows; row++) {
            m[row] = y[row] = vf_load(from + place);
            place = step_on(place, s.points * pitch);
        }
        if (s.square) {
            transform_output(m, y, s.points, s.outputs);
        }
        UNROLL for (int row = 0; row < output_rows; row++) {
            down[row][column] = y[row];
        }
    }
    UNROLL_LINES for (int row = 0; row < output_rows; row++) {
        if (__builtin_expect(mask.rows >> row & 1, 1)) {
            vf y[MAX_OUTPUTS];
            transform_output(down[row], y, s.points, s.outputs);
            store_row(to, y, bias, at, opaque_bits(mask.columns), s.outputs);
        }
        at.y = step_on(at.y, to->y_strip.row_step);
        at.residual = step_on(at.residual, to->residual_strip.row_step);
    }
}

ALWAYS_INLINE void output_tiles(const winograd_tiles *tiles, const winograd_output *given,
                                winograd_scheme scheme) {
    const winograd_shape s = winograd_shape_of(scheme);
    const winograd_tiles from = *tiles;
    const winograd_output to = *given;
    tile_mask mask = {.rows = bits_inside(to.y_strip.rows, 0, s.outputs)};
    for (int64_t tile = 0; tile < from.count; tile++) {
        mask.columns = bits_inside(to.y_strip.columns, tile * s.outputs, s.outputs);
        for (int64_t first = 0; first < from.channels; first += LANES) {
            int64_t c = whole_vector_at(first, from.channels), left = tile * s.outputs;
            tile_place at = {to.y_strip.start + left * to.y_strip.column_step + c,
                             to.residual_strip.start + left * to.residual_strip.column_step + c};
            output_tile(from.data + tile * from.tile_pitch + c, from.point_pitch, &to, at,
                        to.bias ? vf_load(to.bias + c) : vf_zero(), mask, s);
        }
    }
}

/* ---- The lean product ---- */

#if VECTOR_REGISTERS >= 32
enum { LEAN_SIDE = 6, LEAN_DEPTH = 48 }; /* channels whose taps stay in the first-level cache */

/* One row of points, for LEAN_TILES tiles, one vector of outputs and some channels. */
typedef struct lean_pass {
    const float *weights, *inputs;
    int64_t channels, block_pitch;
    float place; /* of the row's point */
    float scales[LEAN_SIDE];
    float *to;
    int64_t point_pitch, tile_pitch;
    bool add;
    uintptr_t prefetch, prefetch_step;
} lean_pass;

/* Without `blends`, the point is zero or infinity, and takes one row of taps as it is. */
ALWAYS_INLINE void lean_channel(const lean_pass *p, const float *weights, const float *inputs,
                                vf sums[LEAN_SIDE][LEAN_TILES], bool blends) {
    vf g[3], u[LEAN_SIDE];
    UNROLL for (int64_t t = 0; t < 3; t++) {
        g[t] = vf_load(weights + t * LANES);
        if (blends) {
            vf place = vf_splat(p->place), last = vf_load(weights + (t + 6) * LANES);
            g[t] = vf_fma(vf_fma(last, place, vf_load(weights + (t + 3) * LANES)), place, g[t]);
        }
    }
    u[4] = g[2];
    u[5] = g[0];
    UNROLL for (int column = LEAN_SIDE - 1; column >= 0; column--) {
        if (column < 4 && column % 2 == 1) {
            vf place = vf_splat((float)point(LEAN_SIDE, column / 2)), odd = g[1] * place;
            vf even = add_scaled(g[0], power(point(LEAN_SIDE, column / 2), 2), g[2]);
            u[column - 1] = even + odd;
            u[column] = even - odd;
        }
        UNROLL for (int64_t tile = 0; tile < LEAN_TILES; tile++) {
            vf item = vf_splat(inputs[(tile * LEAN_POINTS + column) * LEAN_CHANNELS]);
            sums[column][tile] = vf_fma(item, u[column], sums[column][tile]);
        }
    }
}

ALWAYS_INLINE void lean_row(lean_pass *p, bool blends) {
    vf sums[LEAN_SIDE][LEAN_TILES] = {0};
    const float *weights = p->weights;
    uintptr_t prefetch = p->prefetch;
    for (int64_t block = 0; block < p->channels / LEAN_CHANNELS; block++) {
        const float *inputs = p->inputs + block * p->block_pitch;
#pragma GCC unroll 1
        for (int64_t c = 0; c < LEAN_CHANNELS; c++, weights += (int64_t)9 * LANES) {
            prefetch_to_l2(prefetch);
            prefetch_to_l2(prefetch + p->prefetch_step / 2);
            prefetch += p->prefetch_step;
            lean_channel(p, weights, inputs + c, sums, blends);
        }
    }
    p->prefetch = prefetch;
    UNROLL for (int column = 0; column < LEAN_SIDE; column++) {
        int64_t at = step_on(0, column * p->point_pitch);
        UNROLL for (int tile = 0; tile < LEAN_TILES; tile++, at = step_on(at, p->tile_pitch)) {
            vf before = p->add ? vf_load(p->to + at) : vf_zero();
            vf_store(p->to + at, vf_fma(sums[column][tile], vf_splat(p->scales[column]), before));
        }
    }
}

/* Not inlined, so that the sums get all the registers. */
static __attribute__((noinline)) void lean_pass_run(lean_pass *p, bool blends) {
    if (blends) {
        lean_row(p, true);
    } else {
        lean_row(p, false);
    }
}

static void lean_block(const winograd_lean *product, int64_t output, int64_t channel,
                       const float *scales) {
    const winograd_tiles *to = &product->to;
    const float *weights = product->weights + (output * product->channels + channel * LANES) * 9;
    lean_pass p = {
        .channels = min_i64(LEAN_DEPTH, product->channels - channel),
        .block_pitch = to->count * LEAN_POINTS * LEAN_CHANNELS,
        .point_pitch = to->point_pitch,
        .tile_pitch = to->tile_pitch,
        .add = channel > 0,
        .prefetch = (uintptr_t)weights + LEAN_DEPTH * sizeof(vf) * 9,
        .prefetch_step = 9 * sizeof(vf) * LEAN_TILES / LEAN_SIDE / (size_t)to->count,
    };
    for (int64_t tile = 0; tile < to->count; tile += LEAN_TILES) {
        for (int row = 0; row < LEAN_SIDE; row++) {
            int64_t first = (int64_t)row * LEAN_SIDE;
            p.weights = weights + (row == 4 ? 6 * LANES : 0);
            p.inputs = product->inputs + channel / LEAN_CHANNELS * p.block_pitch +
                       (tile * LEAN_POINTS + first) * LEAN_CHANNELS;
            p.place = row < 4 ? (float)point(LEAN_SIDE, row / 2) * (row % 2 ? -1.0F : 1.0F) : 0;
            for (int column = 0; column < LEAN_SIDE; column++) {
                p.scales[column] = scales[row] * scales[column];
            }
            p.to = to->data + first * to->point_pitch + tile * to->tile_pitch + output;
            lean_pass_run(&p, row < 4);
        }
    }
}

static void lean(const winograd_lean *product) {
    /* The divisors of transform_weights(), which are applied to the sums instead. */
    float scales[LEAN_SIDE] = {[4] = 1, [5] = (float)(1 / other_pairs_at(0, LEAN_SIDE, -1))};
    for (int i = 0; i < 4; i++) {
        scales[i] = (float)(1 / pair_divisor(LEAN_SIDE, i / 2));
    }
    for (int64_t output = 0; output < product->to.channels; output += LANES) {
        for (int64_t channel = 0; channel < product->channels; channel += LEAN_DEPTH) {
            lean_block(product, output, channel, scales);
        }
    }
}
#endif

/* ---- The guard ---- */

static void add_energies(const winograd_guard *g, int64_t start, int64_t count, float *energies) {
    const winograd_strip *strip = &g->inputs;
    const int64_t channels = g->channels, whole = channels - channels % LANES;
    const float *importance = g->importance;
    int64_t end = min_i64(strip->columns.end, count);
    for (int64_t column = strip->columns.begin; column < end; column++) {
        const float *x = g->x + (start + column * strip->column_step);
        vf sum = vf_zero();
        for (int64_t c = 0; c < whole; c += LANES) {
            vf item = vf_load(x + c) * GUARD_SCALE;
            sum = vf_fma(item * item, vf_load(importance + c), sum);
        }
        if (whole < channels) {
            vf item = vf_load_n(x + whole, channels - whole) * GUARD_SCALE;
            sum = vf_fma(item * item, vf_load_n(importance + whole, channels - whole), sum);
        }
        energies[column] += vf_sum(sum);
    }
}

/* to[i] = the sum of from[i + j * step] for j below `terms`, for whole vectors up to `count`. */
static void sum_shifted(float *to, const float *from, int64_t step, int64_t terms, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vf sum = vf_zero();
        for (int64_t j = 0; j < terms; j++) {
            sum += vf_load(from + i + j * step);
        }
        vf_store(to + i, sum);
    }
}

static int64_t suspects(const winograd_guard *g, int64_t *list) {
    const winograd_shape s = g->shape;
    int64_t pitch = winograd_guard_pitch(g->columns, g->reach);
    int64_t width = round_up(g->columns, s.outputs) - s.outputs + g->reach;
    int64_t rows = s.square ? s.points : 1, found = 0;
    float *energies = g->scratch, *stacked = energies + rows * pitch;
    float *least = stacked + pitch, *windows = least + pitch;
    memset(energies, 0, (size_t)((rows + 1) * pitch) * sizeof(float));
    for (int64_t row = g->inputs.rows.begin; row < min_i64(g->inputs.rows.end, rows); row++) {
        for (int64_t plane = 0; plane < g->inputs.planes.end - g->inputs.planes.begin; plane++) {
            int64_t start =
                g->inputs.start + plane * g->inputs.plane_step + row * g->inputs.row_step;
            add_energies(g, start, width, energies + row * pitch);
        }
    }
    sum_shifted(stacked, energies, pitch, rows, width);
    sum_shifted(least, stacked, 1, g->reach, g->columns);
    for (int64_t left = 0; left < g->columns; left += s.outputs) {
        float total = least[left];
        for (int64_t i = 0; i < s.outputs; i++) {
            least[left + i] = total < INFINITY ? total * (1 / LOUDNESS_LIMIT) : NAN;
        }
    }
    for (int64_t row = 0; row < g->rows; row++) {
        sum_shifted(stacked, energies + row * pitch, pitch, s.square ? s.taps : 1, width);
        sum_shifted(windows, stacked, 1, g->taps, g->columns);
        for (int64_t i = 0; i < g->columns; i += LANES) {
            int64_t lanes = min_i64(LANES, g->columns - i);
            vi unsafe = ~(vf_load_n(windows + i, lanes) >= vf_load_n(least + i, lanes));
            for (int64_t lane = 0; vi_any(unsafe) && lane < lanes; lane++) {
                if (unsafe[lane]) {
                    list[found++] = row * g->columns + i + lane;
                }
            }
        }
    }
    return found;
}

/* ---- The table ---- */

/* Calls the copy of an inline function that is made for the scheme, its last argument. */
#define FOR_SCHEME(scheme, function, ...)                                     \
    ((scheme) == WINOGRAD_2X2_3X3   ? function(__VA_ARGS__, WINOGRAD_2X2_3X3) \
     : (scheme) == WINOGRAD_4X4_3X3 ? function(__VA_ARGS__, WINOGRAD_4X4_3X3) \
     : (scheme) == WINOGRAD_2X2_5X5 ? function(__VA_ARGS__, WINOGRAD_2X2_5X5) \
     : (scheme) == WINOGRAD_4_3     ? function(__VA_ARGS__, WINOGRAD_4_3)     \
     : (scheme) == WINOGRAD_4_4     ? function(__VA_ARGS__, WINOGRAD_4_4)     \
                                    : function(__VA_ARGS__, WINOGRAD_4_5))

static void weights(winograd_scheme scheme, float *matrices, int64_t pitch, int64_t count) {
    FOR_SCHEME(scheme, weight_tiles, matrices, pitch, count);
}

static void input(winograd_scheme scheme, const float *x, const winograd_strip *strip,
                  const winograd_tiles *to) {
    FOR_SCHEME(scheme, input_tiles, x, strip, to);
}

static void output(winograd_scheme scheme, const winograd_tiles *from, const winograd_output *to) {
    FOR_SCHEME(scheme, output_tiles, from, to);
}

const winograd_kernels ISA_NAME(winograd_kernels) = {
#if VECTOR_REGISTERS >= 32
    .lean = lean,
#endif
    .weights = weights,
    .input = input,
    .output = output,
    .suspects = suspects,
};
