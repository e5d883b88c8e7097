/* The fuzz targets, on their samples and on seeded changes to them. */
#include "testing.h"

#include <stdlib.h>
#include <string.h>

#include "trials.h"

/* Gives the number of files that match. */
static size_t replay(const target *t, const char *files, outcome least) {
    sample_list samples = samples_read(SAMPLES, t->name, files);
    for (size_t i = 0; i < samples.count; i++) {
        if (target_run(t, samples.items[i].data, samples.items[i].size) < least) {
            assert_string_equal(last_refusal(), "no error");
        }
    }
    free(samples.items);
    return samples.count;
}

static void samples_work(void **state) {
    (void)state;
    for (const target *t = targets; t->name; t++) {
        assert_true(replay(t, "*.*", WORKED) > 0 || t->run == fuzz_operator);
    }
}

static void assert_both_outcomes(const input_kind *kind, long count, bool knows_grammar) {
    trials t = {.folder = SAMPLES, .kind = kind, .count = count, .knows_grammar = knows_grammar};
    trials_run(&t);
    assert_in_range(t.outcomes[REFUSED], 1, count - 1);
    assert_in_range(t.outcomes[WORKED], 1, count - 1);
}

static void damaged_inputs_work_or_are_refused(void **state) {
    (void)state;
    for (const input_kind *kind = input_kinds; kind->name; kind++) {
        assert_both_outcomes(kind, 300, false);
    }
}

static void mutated_inputs_work_or_are_refused(void **state) {
    (void)state;
    assert_both_outcomes(&(input_kind){.name = "ONNX graphs", .target = "graph", .files = "*.onnx"},
                         1000, true);
    for (const input_kind *kind = input_kinds; kind->name; kind++) {
        if (target_named(kind->target)->mutate && strcmp(kind->files, "*.bin") != 0) {
            assert_both_outcomes(kind, 200, true);
        }
    }
}

static void random_operators_work_or_are_refused(void **state) {
    (void)state;
    enum { COUNT = 3000, LONGEST = 64 };
    int ran = 0;
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++) {
        uint8_t choices[LONGEST];
        size_t size = 1 + draw(&seed, LONGEST);
        for (size_t j = 0; j < size; j++) {
            choices[j] = (uint8_t)draw(&seed, 256);
        }
        ran += target_run(target_named("operator"), choices, size) == WORKED;
    }
    assert_in_range(ran, COUNT / 20, COUNT - COUNT / 20);
}

/* Each once broke a promise that its target checks, and may now be refused. */
static void former_faults_do_no_harm(void **state) {
    (void)state;
    cap_time();
    for (const target *t = targets; t->name; t++) {
        replay(t, "fault-*", REFUSED);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_work),
        cmocka_unit_test(damaged_inputs_work_or_are_refused),
        cmocka_unit_test(mutated_inputs_work_or_are_refused),
        cmocka_unit_test(random_operators_work_or_are_refused),
        cmocka_unit_test(former_faults_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
