/* The binary, cast, reduce and norm kernels of every instruction set against the portable ones. */
#include <math.h>
#include <string.h>

#include "kernels/cast.h"
#include "kernels/norm.h"
#include "kernels/reduce.h"
#include "testing.h"

enum { ROWS = 19, MAX_LENGTH = 70, ROOM = 2 * ROWS * MAX_LENGTH };

static float a[ROOM], b[ROOM];

/* Writes its results to `out`, which has ROOM floats. */
typedef void exercise(isa set, int variant, int64_t length, float *out);

/* All of `out` is compared, so a write past the end shows. With no tolerance, bits are. */
static void compare_sets(exercise *run, int variants, float tolerance) {
    _Alignas(8) static float got[ROOM], expected[ROOM];
    for (isa set = ISA_PORTABLE + 1; set < ISA_COUNT; set++) {
        for (int i = 0; cpu_supports(set) && i < variants * MAX_LENGTH; i++) {
            memset(got, 1, sizeof got);
            memset(expected, 1, sizeof expected);
            run(set, i / MAX_LENGTH, i % MAX_LENGTH + 1, got);
            run(ISA_PORTABLE, i / MAX_LENGTH, i % MAX_LENGTH + 1, expected);
            if (tolerance == 0) {
                assert_memory_equal(got, expected, sizeof got);
            }
            for (int k = 0; tolerance > 0 && k < ROOM; k++) {
                float allowed = tolerance * fmaxf(1, fabsf(expected[k]));
                assert_true(isnan(expected[k]) ? isnan(got[k])
                                               : fabsf(got[k] - expected[k]) <= allowed);
            }
        }
    }
}

static void run_arithmetic(isa set, int variant, int64_t length, float *out) {
    operand x = {a, variant % 3 == 1}, y = {b, variant % 3 == 2};
    KERNELS_FOR(binary_kernels, set)->f32(variant / 3, out, x, y, length);
}

static void run_comparison(isa set, int variant, int64_t length, float *out) {
    const binary_kernels *k = KERNELS_FOR(binary_kernels, set);
    k->compare(BINARY_EQUAL + variant, SPRAT_F32, (uint8_t *)out, a, b, length);
    k->select(sizeof(float), out + MAX_LENGTH, (uint8_t *)out, a, b, length);
}

static void run_cast(isa set, int variant, int64_t length, float *out) {
    static const sprat_dtype types[] = {SPRAT_F16, SPRAT_BF16, SPRAT_U8,  SPRAT_I8,   SPRAT_I4,
                                        SPRAT_I16, SPRAT_I32,  SPRAT_I64, SPRAT_BOOL, SPRAT_F64};
    const cast_kernels *k = KERNELS_FOR(cast_kernels, set);
    k->from_f32(types[variant], out, a, length, (cast_options){0});
    k->to_f32(out + ROOM / 2, types[variant], out, length);
}

static void run_reduce(isa set, int variant, int64_t length, float *out) {
    const reduce_kernels *k = KERNELS_FOR(reduce_kernels, set);
    k->rows(variant, out, a, ROWS, length);
    k->columns(variant, out + ROOM / 2, a, length + 1, ROWS, length);
}

static void run_locate(isa set, int variant, int64_t length, float *out) {
    const reduce_kernels *k = KERNELS_FOR(reduce_kernels, set);
    int64_t found[3][MAX_LENGTH + LOCATE_SLACK] = {0}, begin = 0;
    k->locate_in_rows(found[0], a, ROWS, length, variant & 1, variant & 2);
    k->locate_in_columns(found[1], a, length + 1, ROWS, length, variant & 1, variant & 2);
    k->locate_beyond(found[2], MAX_LENGTH + 1, a, &begin, length, variant & 2 ? 1 : -1,
                     variant & 1);
    memcpy(out, found, sizeof found);
}

static void run_softmax(isa set, int variant, int64_t length, float *out) {
    const norm_kernels *k = KERNELS_FOR(norm_kernels, set);
    k->softmax_rows(out, a, ROWS, length, variant);
    k->softmax_columns(out + ROOM / 2, a, MAX_LENGTH, ROWS, length, variant);
}

static void run_layer_norm(isa set, int variant, int64_t length, float *out) {
    const float *extra = variant & 2 ? b : NULL;
    norm_rows job = {.to = out,
                     .from = a,
                     .residual = extra,
                     .sum = out + ROOM / 2,
                     .scale = extra,
                     .bias = extra,
                     .length = length,
                     .epsilon = 0.1F,
                     .rms = variant & 1};
    KERNELS_FOR(norm_kernels, set)->layer_norm(&job, 1, ROWS);
}

static void run_two_pass_norm(isa set, int variant, int64_t length, float *out) {
    const norm_kernels *k = KERNELS_FOR(norm_kernels, set);
    k->moments(out, out + MAX_LENGTH, a, length, ROWS, length, variant);
    operand operands[NORM_OPERANDS] = {
        {.data = a}, {b, variant}, {b + 1, variant}, {b + 2, !variant}, {.data = b + 3}};
    k->normalize(out + ROOM / 2, operands, length);
}

static void exact_kernels_match_portable(void **state) {
    (void)state;
    compare_sets(run_arithmetic, 3 * BINARY_AND, 1e-30F);
    compare_sets(run_comparison, 6, 0);
    compare_sets(run_cast, 10, 0);
    compare_sets(run_locate, 4, 0);
}

static void summing_kernels_are_close_to_portable(void **state) {
    (void)state;
    compare_sets(run_reduce, REDUCE_MAX + 1, 1e-5F);
    compare_sets(run_softmax, 2, 2e-6F);
    compare_sets(run_layer_norm, 4, 2e-6F);
    compare_sets(run_two_pass_norm, 2, 2e-6F);
}

int main(void) {
    uint64_t seed = 3;
    for (int i = 0; i < ROOM; i++) {
        a[i] = i % 211 == 20 ? NAN : i % 7 == 0 ? 2 : 2 * random_float(&seed);
        b[i] = i % 5 == 4 && !isnan(a[i]) ? a[i] : 2 * random_float(&seed);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_kernels_match_portable),
        cmocka_unit_test(summing_kernels_are_close_to_portable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
