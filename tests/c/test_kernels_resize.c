/* Each instruction set's resize passes, against the same sums in double. Buffers have their exact
 * sizes, so that a sanitiser sees any read past an end. */
#include "testing.h"

#include <math.h>

#include "ops/nn/resize_pass.h"

enum { ROUNDS = 250 };

static resize_attrs random_attrs(uint64_t *seed, resize_mode mode) {
    return (resize_attrs){
        .mode = mode,
        .coordinates = (resize_coordinates)random_between(seed, 0, RESIZE_CROP),
        .rounding = (resize_rounding)random_between(seed, 0, RESIZE_CEIL),
        .cubic_a = -0.75F,
        .antialias = random_between(seed, 0, 1),
        .exclude_outside = random_between(seed, 0, 1),
    };
}

static const resize_table *random_table(uint64_t *seed, const resize_attrs *attrs, int64_t longest,
                                        arena *memory) {
    int64_t input = random_between(seed, 1, longest);
    int64_t output = random_between(seed, 1, longest);
    resize_axis axis = {.input = input,
                        .output = output,
                        .numerator = (double)output,
                        .denominator = (double)input,
                        .roi_start = 0,
                        .roi_end = 1};
    if (attrs->coordinates == RESIZE_CROP) {
        axis.roi_start = random_float(seed) * 0.6 + 0.5;
        axis.roi_end = random_float(seed) * 0.6 + 0.5;
    }
    resize_table *table = arena_new(memory, resize_table, 1);
    assert_ok(resize_table_build(attrs, &axis, memory, table));
    for (int64_t i = 0; i < output; i++) {
        assert_in_range(table->starts[i], 0, input - table->taps);
    }
    return table;
}

static resize_pass_spec random_spec(uint64_t *seed, resize_mode mode, dtype type, arena *memory) {
    static const int64_t channels[] = {1, 1, 1, 2, 3, 4, 7, 8, 15, 16, 17, 70};
    resize_attrs attrs = random_attrs(seed, mode);
    resize_pass_spec spec = {.planes = random_between(seed, 1, 3), .from = type, .to = type};
    spec.channels = channels[random_between(seed, 0, COUNT_OF(channels) - 1)];
    spec.truncates = type != SPRAT_F32 && resize_truncates(&attrs);
    bool several_tiles = random_between(seed, 0, 7) == 0;
    int64_t axes = random_between(seed, 0, 5);
    if (axes != 0) {
        spec.rows = random_table(seed, &attrs, several_tiles ? 6 : 24, memory);
    }
    if (axes != 1) {
        spec.columns =
            random_table(seed, &attrs, several_tiles ? 6000 / spec.channels : 40, memory);
    }
    return spec;
}

static int64_t size_of(const resize_table *table, bool output) {
    return !table ? 1 : output ? table->output : table->input;
}

static int64_t count_of(const resize_pass_spec *spec, bool output) {
    return spec->planes * size_of(spec->rows, output) * size_of(spec->columns, output) *
           spec->channels;
}

static double weight_of(const resize_table *table, int64_t i, int64_t tap) {
    return table && table->weights ? table->weights[i * table->taps + tap] : 1;
}

static double expected_sample(const resize_pass_spec *spec, const void *input, int64_t index) {
    const resize_table *rows = spec->rows;
    const resize_table *columns = spec->columns;
    int64_t pixel = index / spec->channels;
    int64_t x = pixel % size_of(columns, true);
    int64_t y = pixel / size_of(columns, true) % size_of(rows, true);
    int64_t plane = pixel / size_of(columns, true) / size_of(rows, true);
    double sum = 0;
    for (int64_t v = 0; v < (rows ? rows->taps : 1); v++) {
        int64_t row = plane * size_of(rows, false) + (rows ? rows->starts[y] + v : 0);
        for (int64_t u = 0; u < (columns ? columns->taps : 1); u++) {
            int64_t source = row * size_of(columns, false) + (columns ? columns->starts[x] + u : 0);
            sum += weight_of(rows, y, v) * weight_of(columns, x, u) *
                   element_f64(spec->from, input, source * spec->channels + index % spec->channels);
        }
    }
    if (spec->truncates) { /* what lies between -1 and 1 becomes 0 */
        sum = fabs(sum) < 0.5 ? 0 : sum - copysign(0.5, sum);
    }
    return spec->to == SPRAT_U8   ? fmin(fmax(sum, 0), 255)
           : spec->to == SPRAT_I8 ? fmin(fmax(sum, -128), 127)
                                  : sum;
}

static void *random_input(uint64_t *seed, const resize_pass_spec *spec) {
    int64_t count = count_of(spec, false);
    void *input = mem_alloc((size_t)count * dtype_size(spec->from));
    for (int64_t i = 0; i < count; i++) {
        if (spec->from == SPRAT_F32) {
            ((float *)input)[i] = random_float(seed);
        } else {
            ((uint8_t *)input)[i] = (uint8_t)random_bits(seed);
        }
    }
    return input;
}

static void check_pass(const resize_pass_spec *spec, const void *input, const double *expected,
                       double tolerance, arena *memory) {
    resize_pass *pass = NULL;
    assert_ok(resize_pass_plan(spec, memory, &pass));
    int64_t count = count_of(spec, true);
    void *output = mem_calloc((size_t)count, dtype_size(spec->to));
    void *scratch = mem_alloc(resize_pass_scratch(pass));
    resize_pass_run(pass, output, input, scratch, NULL);
    for (int64_t i = 0; i < count; i++) {
        assert_true(fabs(element_f64(spec->to, output, i) - expected[i]) <= tolerance);
    }
    mem_free(scratch);
    mem_free(output);
}

static void check_every_set(resize_mode mode, dtype type, double tolerance) {
    uint64_t seed = mode * 100 + type;
    for (int round = 0; round < ROUNDS; round++) {
        arena memory = {0};
        resize_pass_spec spec = random_spec(&seed, mode, type, &memory);
        void *input = random_input(&seed, &spec);
        double *expected = arena_new(&memory, double, count_of(&spec, true));
        for (int64_t i = 0; i < count_of(&spec, true); i++) {
            expected[i] = expected_sample(&spec, input, i);
        }
        for (isa set = ISA_PORTABLE; set < ISA_COUNT; set++) {
            if (cpu_supports(set)) {
                spec.kernels = KERNELS_FOR(resize_kernels, set);
                check_pass(&spec, input, expected, tolerance, &memory);
            }
        }
        mem_free(input);
        arena_free(&memory);
    }
}

static void nearest_copies_exactly(void **state) {
    (void)state;
    check_every_set(RESIZE_NEAREST, SPRAT_F32, 0);
    check_every_set(RESIZE_NEAREST, SPRAT_U8, 0);
}

static void floats_keep_their_precision(void **state) {
    (void)state;
    check_every_set(RESIZE_LINEAR, SPRAT_F32, 1e-6);
    check_every_set(RESIZE_CUBIC, SPRAT_F32, 1e-6);
}

static void bytes_are_rounded_or_cut_and_saturate(void **state) {
    (void)state;
    check_every_set(RESIZE_LINEAR, SPRAT_U8, 0.501);
    check_every_set(RESIZE_LINEAR, SPRAT_I8, 0.501);
    check_every_set(RESIZE_CUBIC, SPRAT_U8, 0.501);
    check_every_set(RESIZE_CUBIC, SPRAT_I8, 0.501);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nearest_copies_exactly),
        cmocka_unit_test(floats_keep_their_precision),
        cmocka_unit_test(bytes_are_rounded_or_cut_and_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
