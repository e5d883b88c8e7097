/* Each instruction set's convolution and pooling kernels. Every buffer has exactly the size that it
 * needs, so that a sanitiser sees a stray vector, and the gaps between pixels must stay untouched.
 */
#include "testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/conv/conv.h"
#include "kernels/conv/winograd.h"
#include "kernels/matrix/gemm.h"
#include "kernels/pooling.h"

enum { TRIALS = 300, MOST_TAPS = 49 };

static float *random_floats(uint64_t *seed, int64_t count) {
    float *items = malloc((size_t)count * sizeof(float));
    assert_non_null(items);
    for (int64_t i = 0; i < count; i++) {
        items[i] = random_float(seed);
    }
    return items;
}

/* Two outputs with the same random contents. */
typedef struct outputs {
    float *actual, *expected;
    int64_t count;
} outputs;

static outputs random_outputs(uint64_t *seed, int64_t count) {
    uint64_t same = *seed;
    return (outputs){.actual = random_floats(&same, count),
                     .expected = random_floats(seed, count),
                     .count = count};
}

static void compare_and_free(outputs o, float tolerance) {
    for (int64_t i = 0; i < o.count; i++) {
        assert_true(fabsf(o.actual[i] - o.expected[i]) <= tolerance ||
                    o.actual[i] == o.expected[i] || (isnan(o.actual[i]) && isnan(o.expected[i])));
    }
    free(o.actual);
    free(o.expected);
}

static int64_t span(int64_t pixels, int64_t pitch, int64_t channels) {
    return (pixels - 1) * pitch + channels;
}

static window_axis random_axis(uint64_t *seed, int64_t size, int64_t stride, int64_t dilation) {
    window_axis a = {.input = random_between(seed, 1, 25),
                     .size = size,
                     .stride = stride,
                     .dilation = dilation,
                     .pad_before = random_between(seed, 0, size)};
    a.output = random_between(seed, 1, a.input / stride + 2);
    return a;
}

typedef void trial_fn(isa set, uint64_t *seed);

static void on_every_set(trial_fn *trial) {
    for (isa set = 0; set < ISA_COUNT; set++) {
        uint64_t seed = 1;
        for (int i = 0; i < TRIALS && cpu_supports(set); i++) {
            trial(set, &seed);
        }
    }
}

/* ---- Pooling ---- */

static void pooling_trial(isa set, uint64_t *seed) {
    int64_t offsets[] = {0, 3, 100, 41, 7};
    pooling_run r = {.pixels = random_between(seed, 1, 4),
                     .channels = random_between(seed, 1, 150),
                     .offsets = offsets,
                     .taps = random_between(seed, 0, 5),
                     .divisor = 4};
    r.x_step = r.y_step = r.channels + random_between(seed, 0, 2);
    int64_t count = span(r.pixels, r.x_step, r.channels);
    float *x = random_floats(seed, count + 100);
    x[random_between(seed, 0, count)] = NAN;
    r.x = x;
    const pooling_kernels *k = KERNELS_FOR(pooling_kernels, set), *p = &pooling_kernels_portable;
    pooling_fn *pairs[][2] = {{k->max_f32, p->max_f32},
                              {k->sum_f32, p->sum_f32},
                              {k->max_u8, p->max_u8},
                              {k->max_i8, p->max_i8}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        outputs o = random_outputs(seed, count);
        r.y = o.actual;
        pairs[i][0](&r);
        r.y = o.expected;
        pairs[i][1](&r);
        if (i >= 2) {
            assert_memory_equal(o.actual, o.expected, (size_t)count * sizeof(float));
        }
        compare_and_free(o, 0);
    }
    free(x);
}

static void pooling_matches_portable(void **state) {
    (void)state;
    on_every_set(pooling_trial);
}

/* ---- Thin layers and scaling ---- */

static float thin_output(const thin_run *r, int64_t lanes, int64_t row, int64_t pixel, int64_t k) {
    double sum = r->bias[k];
    for (int64_t tap = 0; tap < r->down.size * THIN_TAPS; tap++) {
        int64_t line = window_input_at(&r->down, row, tap / THIN_TAPS);
        int64_t column = window_input_at(&r->across, pixel, tap % THIN_TAPS);
        bool inside = line >= 0 && line < r->down.input && column >= 0 && column < r->across.input;
        for (int64_t c = 0; inside && c < r->inputs; c++) {
            int64_t weight = (tap / THIN_TAPS * r->inputs + c) * THIN_TAPS + tap % THIN_TAPS;
            sum += r->x[line * r->row_step + column * r->column_step + c * r->channel_step] *
                   (double)r->weights[weight * lanes + k];
        }
    }
    return fminf(fmaxf((float)sum, r->low), r->high);
}

static void thin_trial(isa set, uint64_t *seed) {
    int64_t lanes = KERNELS_FOR(matrix_kernels, set)->lanes;
    thin_run r = {.low = -1, .high = 2, .inputs = random_between(seed, 1, 5)};
    r.outputs = random_between(seed, 1, lanes);
    r.down = random_axis(seed, random_between(seed, 1, 4), 2, 1);
    do {
        r.across = random_axis(seed, THIN_TAPS, random_between(seed, 1, 2), 1);
        r.across.input += 20;
        r.across.output = random_between(seed, 1, r.across.input);
    } while (!thin_fits(&r.across));
    bool planar = random_between(seed, 0, 1);
    r.column_step = planar ? 1 : r.inputs;
    r.row_step = r.across.input * r.column_step;
    r.channel_step = planar ? r.down.input * r.row_step : 1;
    r.y_pitch = r.outputs + random_between(seed, 0, 2);
    r.rows = (interval){0, r.down.output};
    float *x = random_floats(seed, r.inputs * r.down.input * r.across.input);
    float *weights = random_floats(seed, r.down.size * r.inputs * THIN_TAPS * lanes);
    float *bias = random_floats(seed, r.outputs);
    int64_t pixels = r.down.output * r.across.output;
    outputs o = random_outputs(seed, span(pixels, r.y_pitch, r.outputs));
    r.x = x;
    r.weights = weights;
    r.bias = bias;
    r.y = o.actual;
    KERNELS_FOR(conv_kernels, set)->thin(&r);
    for (int64_t p = 0; p < pixels; p++) {
        for (int64_t k = 0; k < r.outputs; k++) {
            o.expected[p * r.y_pitch + k] =
                thin_output(&r, lanes, p / r.across.output, p % r.across.output, k);
        }
    }
    compare_and_free(o, 1e-5F);
    free(x);
    free(weights);
    free(bias);
}

static void thin_layers_convolve(void **state) {
    (void)state;
    on_every_set(thin_trial);
}

static void scaling_trial(isa set, uint64_t *seed) {
    scaling_run r = {.pixels = random_between(seed, 1, 20)};
    r.channels = random_between(seed, 1, 90);
    r.x_pitch = r.channels + random_between(seed, 0, 2);
    r.y_pitch = r.channels + random_between(seed, 0, 2);
    float *x = random_floats(seed, span(r.pixels, r.x_pitch, r.channels));
    float *factors = random_floats(seed, 2 * r.channels);
    outputs o = random_outputs(seed, span(r.pixels, r.y_pitch, r.channels));
    x[0] = NAN;
    r.x = x;
    r.scale = factors + r.channels;
    r.shift = random_between(seed, 0, 1) ? factors : NULL;
    r.y = o.actual;
    KERNELS_FOR(conv_kernels, set)->scale_rows(&r);
    for (int64_t p = 0; p < r.pixels; p++) {
        for (int64_t c = 0; c < r.channels; c++) {
            float y = x[p * r.x_pitch + c] * r.scale[c] + (r.shift ? r.shift[c] : 0);
            o.expected[p * r.y_pitch + c] = y < 0 ? 0 : y;
        }
    }
    compare_and_free(o, 1e-6F);
    free(x);
    free(factors);
}

static void rows_are_scaled(void **state) {
    (void)state;
    on_every_set(scaling_trial);
}

/* ---- Depthwise ---- */

/* Every output by itself, through the portable kernel that takes a list of taps. */
static void depthwise_by_lists(depthwise_run r) {
    window_geometry g = {2, {r.down, r.across}};
    int64_t offsets[MOST_TAPS], taps[MOST_TAPS],
        strides[] = {r.across.input * r.x_pitch, r.x_pitch};
    r.offsets = offsets;
    r.taps = taps;
    r.pixels = r.group = 1;
    for (int64_t pixel = 0; pixel < window_output_count(&g); pixel++) {
        int64_t position[2];
        window_position(&g, pixel, position);
        r.count = window_list(&g, position, strides, offsets, taps);
        depthwise_run one = r;
        one.y += pixel * r.y_pitch;
        conv_kernels_portable.listed(&one);
    }
}

typedef void filter_fn(isa set, winograd_scheme scheme, const depthwise_run *r);

/* Filters a random image, each channel by itself. Only some filters have a scheme. */
static void check_filter(filter_fn *filter, isa set, winograd_scheme scheme, window_geometry g,
                         uint64_t *seed) {
    int64_t channels = random_between(seed, WINOGRAD_LEAST_CHANNELS, 50);
    depthwise_run r = {
        .low = -1,
        .high = 2,
        .channels = channels,
        .y_pitch = channels + 1,
        .x_pitch = channels + 3,
        .across = g.axes[1],
        .pixels = g.axes[1].output,
        .down = g.axes[0],
        .rows = g.axes[0].output,
    };
    float *x = random_floats(seed, span(window_input_count(&g), r.x_pitch, channels));
    float *weights = random_floats(seed, window_tap_count(&g) * channels);
    r.x = x;
    r.weights = weights;
    r.bias = random_bits(seed) % 2 ? weights : NULL;
    outputs o = random_outputs(seed, span(window_output_count(&g), r.y_pitch, channels));
    r.y = o.actual;
    filter(set, scheme, &r);
    r.y = o.expected;
    depthwise_by_lists(r);
    compare_and_free(o, 2e-5F);
    free(x);
    free(weights);
}

static void filter_by_sliding(isa set, winograd_scheme scheme, const depthwise_run *r) {
    (void)scheme;
    KERNELS_FOR(conv_kernels, set)->sliding(r)(r);
}

static void sliding_trial(isa set, uint64_t *seed) {
    int64_t size = 1 + 2 * random_between(seed, 1, 3);
    window_geometry g = {2, {random_axis(seed, random_between(seed, 1, size), 2, 2)}};
    g.axes[1] = random_axis(seed, size, size < 7 ? random_between(seed, 1, 2) : 1, 1);
    check_filter(filter_by_sliding, set, WINOGRAD_SCHEMES, g, seed);
}

static void sliding_matches_lists(void **state) {
    (void)state;
    on_every_set(sliding_trial);
}

/* ---- The kernels that take runs of pixels ---- */

typedef struct run_case {
    int64_t pixels, channels, pitch;
    float *x, *weights;
} run_case;

enum { RUN_TAPS = 3, RUN_REACH = 64 };

static void run_kernel(const conv_kernels *k, int which, const run_case *c, float *y) {
    static const int64_t offsets[RUN_TAPS] = {0, 5, RUN_REACH}, taps[RUN_TAPS] = {2, 0, 1};
    window_axis axis = {.input = c->pixels,
                        .output = c->pixels,
                        .size = RUN_TAPS,
                        .stride = 2,
                        .dilation = 1,
                        .pad_before = 2};
    if (which == 0) {
        k->listed(&(depthwise_run){.y = y,
                                   .x = c->x,
                                   .x_start = 0,
                                   .weights = c->weights,
                                   .bias = c->weights,
                                   .low = -1,
                                   .high = 1,
                                   .channels = c->channels,
                                   .y_pitch = c->pitch,
                                   .x_pitch = c->pitch,
                                   .across = {.stride = 1},
                                   .column = 0,
                                   .pixels = c->pixels,
                                   .offsets = offsets,
                                   .taps = taps,
                                   .count = RUN_TAPS,
                                   .group = c->channels % 4 ? 1 : 4,
                                   .turn_pitch = 1});
    } else if (which == 1) {
        k->dots(&(dot_run){.y = y,
                           .x = c->x,
                           .weights = c->weights,
                           .bias = 0.5F,
                           .pixels = c->pixels,
                           .channels = c->channels,
                           .y_pitch = c->pitch,
                           .x_step = c->pitch,
                           .offsets = offsets,
                           .taps = taps,
                           .count = RUN_TAPS});
    } else if (which < 4) {
        k->scatter(&(scatter_run){.y = y,
                                  .x = c->x,
                                  .weights = which == 2 ? c->weights : NULL,
                                  .pixels = c->pixels,
                                  .channels = c->channels,
                                  .y_pitch = c->pitch,
                                  .x_pitch = c->pitch,
                                  .tap_pitch = RUN_REACH / 2,
                                  .axis = &axis,
                                  .first = 0});
    } else {
        k->fill_rows(y, c->pitch, which == 4 ? c->x : NULL, c->pixels, c->channels);
    }
}

static void runs_trial(isa set, uint64_t *seed) {
    run_case c = {.pixels = random_between(seed, 1, 20)};
    c.channels = random_between(seed, 1, 50);
    c.pitch = c.channels + random_between(seed, 0, 1);
    c.x = random_floats(seed, span(c.pixels, c.pitch, c.channels) + RUN_REACH);
    c.weights = random_floats(seed, RUN_TAPS * c.channels + 3);
    for (int which = 0; which < 6; which++) {
        outputs o = random_outputs(seed, span(c.pixels, c.pitch, c.channels));
        run_kernel(KERNELS_FOR(conv_kernels, set), which, &c, o.actual);
        run_kernel(&conv_kernels_portable, which, &c, o.expected);
        compare_and_free(o, 1e-5F);
    }
    free(c.x);
    free(c.weights);
}

static void runs_match_portable(void **state) {
    (void)state;
    on_every_set(runs_trial);
}

/* ---- Winograd: with each channel filtered alone, the three transforms make a convolution ---- */

static void filter_by_transforms(isa set, winograd_scheme scheme, const depthwise_run *r) {
    const winograd_kernels *k = KERNELS_FOR(winograd_kernels, set);
    winograd_shape s = winograd_shape_of(scheme);
    int64_t points = (int64_t)s.points * (s.square ? s.points : 1),
            pitch = round_up(r->channels, 16);
    int64_t count = ceil_div(r->across.output, s.outputs);
    float *matrices = calloc((size_t)(points * pitch), sizeof(float));
    float *data = malloc((size_t)(points * count * r->channels) * sizeof(float));
    assert_true(matrices && data);
    for (int64_t tap = 0; tap < r->down.size * s.taps; tap++) {
        memcpy(matrices + tap * pitch, r->weights + tap * r->channels,
               (size_t)r->channels * sizeof(float));
    }
    k->weights(scheme, matrices, pitch, pitch);
    int64_t top = r->down.pad_before, left = r->across.pad_before,
            row = r->across.input * r->x_pitch;
    winograd_strip strip = {.start = -top * row - left * r->x_pitch,
                            .row_step = row,
                            .column_step = r->x_pitch,
                            .rows = {top, top + r->down.input},
                            .columns = {left, left + r->across.input}};
    winograd_tiles tiles = {.data = data,
                            .point_pitch = count * r->channels,
                            .tile_pitch = r->channels,
                            .count = count,
                            .channels = r->channels};
    k->input(scheme, r->x, &strip, &tiles);
    for (int64_t i = 0; i < points * tiles.point_pitch; i++) {
        data[i] *= matrices[i / tiles.point_pitch * pitch + i % r->channels];
    }
    winograd_output to = {.y = r->y, .bias = r->bias, .low = r->low, .high = r->high};
    to.y_strip = (winograd_strip){.start = 0,
                                  .row_step = r->across.output * r->y_pitch,
                                  .column_step = r->y_pitch,
                                  .rows = {0, r->down.output},
                                  .columns = {0, r->across.output}};
    k->output(scheme, &tiles, &to);
    free(matrices);
    free(data);
}

static void winograd_trial(isa set, uint64_t *seed) {
    winograd_scheme scheme = random_bits(seed) % WINOGRAD_SCHEMES;
    winograd_shape s = winograd_shape_of(scheme);
    window_geometry g = {2, {random_axis(seed, s.square ? s.taps : 1, 1, 1)}};
    g.axes[0].output = s.square ? random_between(seed, 1, s.outputs) : 1;
    g.axes[1] = random_axis(seed, s.taps, 1, 1);
    check_filter(filter_by_transforms, set, scheme, g, seed);
}

static void lean_trial(isa set, uint64_t *seed) {
    enum { CHANNELS = 4 * LEAN_CHANNELS, TILES = 2 * LEAN_TILES, WIDTH = 16 };
    const winograd_kernels *k = KERNELS_FOR(winograd_kernels, set);
    if (!k->lean || random_bits(seed) % 32 != 0) {
        return;
    }
    int64_t lanes = KERNELS_FOR(matrix_kernels, set)->lanes;
    float *weights = random_floats(seed, (int64_t)WIDTH * CHANNELS * 9);
    float *inputs = random_floats(seed, (int64_t)CHANNELS * TILES * LEAN_POINTS);
    outputs o = random_outputs(seed, (int64_t)LEAN_POINTS * TILES * WIDTH);
    k->lean(&(winograd_lean){.weights = weights,
                             .inputs = inputs,
                             .channels = CHANNELS,
                             .to = {.data = o.actual,
                                    .point_pitch = (int64_t)TILES * WIDTH,
                                    .tile_pitch = WIDTH,
                                    .count = TILES,
                                    .channels = WIDTH}});
    memset(o.expected, 0, (size_t)o.count * sizeof(float));
    for (int64_t c = 0; c < CHANNELS; c++) {
        float points[LEAN_POINTS][WIDTH];
        for (int64_t i = 0; i < (int64_t)9 * WIDTH; i++) {
            int64_t tap = i / WIDTH, output = i % WIDTH;
            points[tap][output] =
                weights[((output / lanes * CHANNELS + c) * 9 + tap) * lanes + output % lanes];
        }
        winograd_kernels_portable.weights(WINOGRAD_4X4_3X3, points[0], WIDTH, WIDTH);
        for (int64_t i = 0; i < o.count; i++) {
            int64_t point = i / WIDTH / TILES, slot = c / LEAN_CHANNELS * TILES + i / WIDTH % TILES;
            o.expected[i] +=
                points[point][i % WIDTH] *
                inputs[(slot * LEAN_POINTS + point) * LEAN_CHANNELS + c % LEAN_CHANNELS];
        }
    }
    compare_and_free(o, 2e-5F);
    free(weights);
    free(inputs);
}

static void lean_matches_transformed_weights(void **state) {
    (void)state;
    on_every_set(lean_trial);
}

static void transforms_convolve(void **state) {
    (void)state;
    on_every_set(winograd_trial);
}

/* One loud pixel in even surroundings spoils the outputs of its tile whose windows miss it. */
static void guard_trial(isa set, uint64_t *seed) {
    enum { COLUMNS = 21, WIDTH = COLUMNS + 2, CHANNELS = 19, PIXELS = 6 * WIDTH };
    static float x[PIXELS * CHANNELS], scratch[2048];
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        x[i] = 1;
    }
    float importance[CHANNELS];
    memcpy(importance, x, sizeof importance);
    int64_t loud = random_between(seed, 0, PIXELS - 1), row = loud / WIDTH, column = loud % WIDTH;
    bool finite = random_bits(seed) % 2;
    x[loud * CHANNELS + random_between(seed, 0, CHANNELS - 1)] = finite ? 1e4F : INFINITY;
    winograd_guard guard = {.shape = winograd_shape_of(WINOGRAD_4X4_3X3),
                            .x = x,
                            .inputs = {.start = 0,
                                       .row_step = (int64_t)WIDTH * CHANNELS,
                                       .column_step = CHANNELS,
                                       .rows = {0, 6},
                                       .columns = {0, WIDTH},
                                       .planes = {0, 1}},
                            .importance = importance,
                            .channels = CHANNELS,
                            .taps = 3,
                            .reach = 6,
                            .rows = 4,
                            .columns = COLUMNS,
                            .scratch = scratch};
    assert_true(winograd_guard_floats(COLUMNS, 6) <= (int64_t)COUNT_OF(scratch));
    int64_t list[4 * COLUMNS], seen = 0;
    int64_t found = KERNELS_FOR(winograd_kernels, set)->suspects(&guard, list);
    for (int64_t output = 0; output < (int64_t)COUNT_OF(list); output++) {
        int64_t top = output / COLUMNS, left = output % COLUMNS, start = left / 4 * 4;
        bool in_window = row >= top && row < top + 3 && column >= left && column < left + 3;
        if (column >= start && column < start + 6 && !(finite && in_window)) {
            assert_true(seen < found);
            assert_int_equal(list[seen++], output);
        }
    }
    assert_int_equal(seen, found);
}

static void guard_finds_the_quiet_outputs(void **state) {
    (void)state;
    on_every_set(guard_trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pooling_matches_portable),
        cmocka_unit_test(thin_layers_convolve),
        cmocka_unit_test(rows_are_scaled),
        cmocka_unit_test(sliding_matches_lists),
        cmocka_unit_test(runs_match_portable),
        cmocka_unit_test(transforms_convolve),
        cmocka_unit_test(lean_matches_transformed_weights),
        cmocka_unit_test(guard_finds_the_quiet_outputs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
