/* What the header offers clients that read tables and write numbers. */
#include "testing.h"

#include <math.h>

static void numbers_round_once_and_do_not_saturate(void **state) {
    (void)state;
    /* The second would be a tie, and round down, if it went through f32. */
    static const double given[] = {1, 1 + 0x1p-11 + 0x1p-40, -65504, 1e6};
    uint16_t halves[4];
    assert_ok(sprat_convert(SPRAT_F16, halves, SPRAT_F64, given, 4));
    assert_memory_equal(halves, ((uint16_t[]){0x3C00, 0x3C01, 0xFBFF, 0x7C00}), sizeof halves);
    uint8_t code = 0;
    float back = 0;
    assert_ok(sprat_convert(SPRAT_F8E4M3FN, &code, SPRAT_F64, &given[3], 1));
    assert_ok(sprat_convert(SPRAT_F32, &back, SPRAT_F8E4M3FN, &code, 1));
    assert_true(isnan(back));
}

static void any_byte_but_zero_is_true(void **state) {
    (void)state;
    enum { COUNT = 3000 };
    static uint8_t given[COUNT];
    static int32_t numbers[COUNT];
    for (int i = 0; i < COUNT; i++) {
        given[i] = (uint8_t)i;
    }
    assert_ok(sprat_convert(SPRAT_I32, numbers, SPRAT_BOOL, given, COUNT));
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(numbers[i], given[i] != 0);
    }
}

static void only_numbers_convert(void **state) {
    (void)state;
    static const sprat_dtype others[] = {SPRAT_NONE, SPRAT_STRING, 14,
                                         SPRAT_SEQUENCE_OF(SPRAT_F32)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        assert_int_equal(sprat_convert(others[i], NULL, SPRAT_F32, NULL, 0), SPRAT_ERROR_ARGUMENT);
        assert_int_equal(sprat_convert(SPRAT_F32, NULL, others[i], NULL, 0), SPRAT_ERROR_ARGUMENT);
    }
}

static void the_closest_spelling_of_a_column_wins(void **state) {
    (void)state;
    static const char *const columns[] = {"home.dest", "Age", " age ", "2nd", "a-b",
                                          "a.b",       "a_b", "x.y",   "x-y"};
    static const struct {
        const char *name;
        size_t count, first;
    } cases[] = {{"home_dest", 1, 0}, {"Age", 1, 1}, {"_age_", 1, 2}, {"AGE", 2, 1},
                 {"_2nd", 1, 3},      {"a_b", 1, 6}, {"x_y", 2, 7},   {"home", 0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t places[2] = {0};
        assert_int_equal(sprat_match_column(cases[i].name, columns, COUNT_OF(columns), places),
                         cases[i].count);
        assert_int_equal(places[0], cases[i].first);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_round_once_and_do_not_saturate),
        cmocka_unit_test(any_byte_but_zero_is_true),
        cmocka_unit_test(only_numbers_convert),
        cmocka_unit_test(the_closest_spelling_of_a_column_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
