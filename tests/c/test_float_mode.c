/* No call raises the caller's floating-point flags, changes its mode, or depends on it. */
#include "workloads.h"

#include <fenv.h>

static bool watching;
static int traps;

static void after_call(const char *call) {
    if (watching &&
        (fetestexcept(FE_ALL_EXCEPT) != 0 || fegetround() != FE_UPWARD || fegetexcept() != traps)) {
        print_error("%s changed the floating-point flags or mode\n", call);
        mistakes++;
        feclearexcept(FE_ALL_EXCEPT);
    }
}

static void run_with_traps(int wanted_traps) {
    static digests expected, results;
    commons usual = make_commons(1), own = make_commons(2);
    run_every_workload(&usual, expected);

    fenv_t saved;
    feholdexcept(&saved);
    fesetround(FE_UPWARD);
    feenableexcept(wanted_traps); /* which some processors lack */
    traps = fegetexcept();
    watching = true;
    run_every_workload(&own, results);
    watching = false;
    fesetenv(&saved);

    free_commons(&usual);
    free_commons(&own);
    assert_int_equal(mistakes, 0);
    assert_memory_equal(results, expected, sizeof expected);
}

static void flags_stay_clear_and_rounding_does_not_matter(void **state) {
    (void)state;
    run_with_traps(0);
}

static void the_callers_traps_never_fire(void **state) {
    (void)state;
    run_with_traps(FE_ALL_EXCEPT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_stay_clear_and_rounding_does_not_matter),
        cmocka_unit_test(the_callers_traps_never_fire),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
