/* The Fourier passes and the recurrent cells of every instruction set. */
#include <math.h>
#include <string.h>

#include "kernels/cell.h"
#include "kernels/fft.h"
#include "testing.h"

enum { MOST = 400, MAX_UNITS = 40, GATES = 4 };

static void check_pass(const fft_pass *pass, fft_signals from) {
    double expected[2][MOST] = {0};
    fft_kernels_portable.pass(pass, from, (fft_signals){expected[0], expected[1]});
    for (isa set = 0; set < ISA_COUNT; set++) {
        double actual[2][MOST] = {0};
        if (cpu_supports(set)) {
            KERNELS_FOR(fft_kernels, set)->pass(pass, from, (fft_signals){actual[0], actual[1]});
            assert_memory_equal(actual, expected, sizeof actual);
        }
    }
}

static void passes_agree_bit_for_bit(void **state) {
    (void)state;
    static const int radices[] = {2, 3, 4, 5, 7};
    uint64_t seed = 1;
    double x[2][MOST], tables[MOST];
    for (int i = 0; i < 2 * MOST; i++) {
        x[i / MOST][i % MOST] = random_float(&seed);
    }
    for (size_t i = 0; i < COUNT_OF(radices); i++) {
        fft_plan plan;
        fft_prepare(&plan, (int64_t)radices[i] * 3, tables);
        for (int64_t run = 1; run < 19; run++) {
            check_pass(&(fft_pass){.radix = radices[i],
                                   .count = 3,
                                   .run = run,
                                   .roots = plan.roots,
                                   .root_step = 1},
                       (fft_signals){x[0], x[1]});
        }
    }
}

enum { FROM_INPUT, FROM_STATE, PEEPHOLES, STATE, MEMORY, OUT, ARRAYS };

static void check_cell(const cell *c, const cell_kernels *kernels, bool resets, uint64_t seed) {
    float f[ARRAYS][GATES * MAX_UNITS];
    double d[ARRAYS][GATES * MAX_UNITS];
    for (int i = 0; i < ARRAYS * GATES * MAX_UNITS; i++) {
        d[i % ARRAYS][i / ARRAYS] = f[i % ARRAYS][i / ARRAYS] = random_float(&seed);
    }
    bool peeps = c->kind == CELL_LSTM && seed % 2;
    cell_row floats = {.from_input = f[FROM_INPUT],
                       .from_state = f[FROM_STATE],
                       .peepholes = peeps ? f[PEEPHOLES] : NULL,
                       .state = f[STATE],
                       .memory = f[MEMORY],
                       .out = f[OUT]};
    cell_row doubles = {.from_input = d[FROM_INPUT],
                        .from_state = d[FROM_STATE],
                        .peepholes = peeps ? d[PEEPHOLES] : NULL,
                        .state = d[STATE],
                        .memory = d[MEMORY],
                        .out = d[OUT]};
    (resets ? kernels->reset : kernels->update)(c, &floats);
    (resets ? cell_kernels_f64.reset : cell_kernels_f64.update)(c, &doubles);
    for (int i = 0; i < ARRAYS * GATES * MAX_UNITS; i++) {
        double expected = d[i % ARRAYS][i / ARRAYS];
        assert_true(fabs(f[i % ARRAYS][i / ARRAYS] - expected) <= 2e-6 * (1 + fabs(expected)));
    }
}

static void cells_agree_with_doubles(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int trial = 0; trial < 600; trial++) {
        cell c = {.kind = (cell_kind)(trial % 3),
                  .size = random_between(&seed, 1, MAX_UNITS),
                  .functions = {{.kind = CELL_SIGMOID}, {.kind = CELL_TANH}, {.kind = CELL_TANH}},
                  .clip = trial % 5 == 0 ? 0.7F : 0,
                  .coupled = random_between(&seed, 0, 1),
                  .linear_before_reset = random_between(&seed, 0, 1)};
        if (trial % 2) {
            c.functions[random_between(&seed, CELL_GATE, CELL_OUTPUT)] = (cell_function){
                .kind = (cell_activation)random_between(&seed, CELL_SIGMOID, CELL_SOFTPLUS),
                .alpha = 0.3F,
                .beta = 0.6F};
        }
        for (isa set = 0; set < ISA_COUNT; set++) {
            if (cpu_supports(set)) {
                check_cell(&c, KERNELS_FOR(cell_kernels, set), trial % 12 == 1, seed);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_agree_bit_for_bit),
        cmocka_unit_test(cells_agree_with_doubles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
