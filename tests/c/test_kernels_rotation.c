/* Rotating and rounding rows, against the definition. */
#include <math.h>
#include <string.h>

#include "isa_setting.h"
#include "random_floats.h"
#include "rotation_reference.h"

enum { MOST_CHANNELS = 400 };

typedef struct rounded_row {
    int8_t codes[MOST_CHANNELS + sizeof(row_terms)];
    row_terms terms;
} rounded_row;

static rounded_row round_one(const float *x, const rotation *r) {
    float room[MOST_CHANNELS + ROTATION_SLACK], words[MOST_CHANNELS] = {0};
    KERNELS(rotation_kernels)->round_rows(words, x, 0, 1, r, room);
    rounded_row row;
    memcpy(row.codes, words, sizeof row.codes);
    memcpy(&row.terms, row.codes + r->channels, sizeof row.terms);
    return row;
}

static void test_every_length_is_rotated_and_rounded(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int64_t channels = ROTATION_UNIT; channels <= MOST_CHANNELS; channels += ROTATION_UNIT) {
        float *x = random_floats(&seed, channels), *factors = random_floats(&seed, channels);
        rotation r = {.factors = factors, .channels = channels};
        double expected[MOST_CHANNELS], peak = 0;
        float rotated[MOST_CHANNELS + ROTATION_SLACK];
        rotate_by_definition(expected, x, &r);
        KERNELS(rotation_kernels)->rotate(rotated, x, &r);
        rounded_row row = round_one(x, &r);
        for (int64_t k = 0; k < channels; k++) {
            assert_true(fabs(rotated[k] - expected[k]) < 1e-5);
            assert_true(fabs(row.codes[k] * (double)row.terms.step - expected[k]) <
                        0.501 * row.terms.step);
            peak = fmax(peak, fabs(expected[k]));
        }
        assert_true(row.terms.step < peak / 63);
        mem_free(x);
        mem_free(factors);
    }
}

static void test_a_row_that_is_not_finite_has_no_step(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int trial = 0; trial < 200; trial++) {
        int64_t channels = ROTATION_UNIT * random_between(&seed, 1, MOST_CHANNELS / ROTATION_UNIT);
        float *x = random_floats(&seed, channels), *factors = random_floats(&seed, channels);
        x[random_between(&seed, 0, channels - 1)] = trial % 2 ? NAN : -INFINITY;
        rotation r = {.factors = factors, .channels = channels};
        assert_true(isnan(round_one(x, &r).terms.step));
        mem_free(x);
        mem_free(factors);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_length_is_rotated_and_rounded),
        cmocka_unit_test(test_a_row_that_is_not_finite_has_no_step),
    };
    return setting_runs_here() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
