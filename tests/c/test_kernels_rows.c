/* The kernels that work on rows, of every instruction set against the portable ones. */
#include <math.h>
#include <string.h>

#include "kernels/cast.h"
#include "kernels/locate.h"
#include "kernels/masks.h"
#include "kernels/norm_f64.h"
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

static const sprat_dtype wide_types[] = {SPRAT_F32, SPRAT_F64, SPRAT_I32, SPRAT_I64, SPRAT_U64};

/* `a` or `b`, in another type. */
static const void *as_type(sprat_dtype type, const float *x) {
    static int64_t converted[2][ROOM];
    cast_row(type, converted[x == b], SPRAT_F32, x, ROOM);
    return converted[x == b];
}

static void run_typed_arithmetic(isa set, int variant, int64_t length, float *out) {
    static const sprat_dtype types[] = {SPRAT_I8,  SPRAT_U8,  SPRAT_I16, SPRAT_U16,
                                        SPRAT_I32, SPRAT_U32, SPRAT_I64, SPRAT_U64};
    sprat_dtype type = types[variant % COUNT_OF(types)];
    binary_kind kind = variant / COUNT_OF(types);
    int64_t three = 3;
    operand divisor = {&three, true}, y = {as_type(type, b), length % 3 == 0};
    if (binary_has_kernel(kind, type) && kind != BINARY_ATAN2) {
        bool may_fail = binary_divides(kind) || kind == BINARY_POW;
        assert_true(KERNELS_FOR(binary_kernels, set)
                        ->arithmetic(kind, type, out, (operand){.data = as_type(type, a)},
                                     may_fail ? divisor : y, length));
    }
}

static void run_comparison(isa set, int variant, int64_t length, float *out) {
    const mask_kernels *k = KERNELS_FOR(mask_kernels, set);
    sprat_dtype type = variant / 6 < 5 ? wide_types[variant / 6] : SPRAT_I8;
    operand x = {.data = as_type(type, a)}, y = {as_type(type, b), length % 3 == 0};
    k->compare(BINARY_EQUAL + variant % 6, type, (uint8_t *)out, x, y, length);
    k->select(1 << length % 4, out + MAX_LENGTH, (operand){.data = out}, x, y, length);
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
    sprat_dtype type = wide_types[variant / (REDUCE_MAX + 1)];
    matrix_span m = {type, as_type(type, a), ROWS, length, length + 1};
    int64_t results[2][MAX_LENGTH];
    k->rows(variant % (REDUCE_MAX + 1), results[0], &m);
    k->columns(variant % (REDUCE_MAX + 1), results[1], &m);
    cast_row(SPRAT_F32, out, type, results[0], ROWS);
    cast_row(SPRAT_F32, out + ROOM / 2, type, results[1], length);
}

static void run_locate(isa set, int variant, int64_t length, float *out) {
    const locate_kernels *k = KERNELS_FOR(locate_kernels, set);
    sprat_dtype type = wide_types[variant / 4];
    matrix_span m = {type, as_type(type, a), ROWS, length, length + 1};
    int64_t found[5][MAX_LENGTH + LOCATE_SLACK] = {0}, begin = 0;
    k->in_rows(found[0], &m, variant & 1, variant & 2);
    k->in_columns(found[1], &m, variant & 1, variant & 2);
    if (type == SPRAT_F32 || type == SPRAT_I64) {
        k->beyond(type, found[2], MAX_LENGTH + 1, m.data, &begin, length, as_type(type, b),
                  variant & 1);
    }
    cast_row(SPRAT_F64, found[3], SPRAT_F32, a, length);
    k->make_keys(SPRAT_F64, found[3], length, variant & 1);
    k->rank((uint8_t *)found[4], found[3], min_i64(length, MOST_RANKED));
    memcpy(out, found, sizeof found);
}

static void run_norms_f64(isa set, int variant, int64_t length, float *out) {
    const norm_f64_kernels *k = KERNELS_FOR(norm_f64_kernels, set);
    static double y[ROWS * MAX_LENGTH];
    matrix_span m = {SPRAT_F64, as_type(SPRAT_F64, a), ROWS, length, length};
    norm_rows job = {.to = y,
                     .from = m.data,
                     .scale = as_type(SPRAT_F64, b),
                     .period = variant & 2,
                     .length = length,
                     .epsilon = 0.1F,
                     .rms = variant & 1};
    if (variant < 4) {
        k->softmax(y, &m, variant & 1, variant & 2);
    } else if (variant < 8) {
        k->layer_norm(&job, 0, ROWS);
    } else {
        k->unit_lines(variant - 8, y, &m, length % 2);
    }
    cast_row(SPRAT_F32, out, SPRAT_F64, y, ROWS * length);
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
    compare_sets(run_typed_arithmetic, 8 * BINARY_EQUAL, 0);
    compare_sets(run_comparison, 6 * 6, 0);
    compare_sets(run_cast, 10, 0);
    compare_sets(run_locate, 4 * 4, 0);
}

static void summing_kernels_are_close_to_portable(void **state) {
    (void)state;
    compare_sets(run_reduce, 5 * (REDUCE_MAX + 1), 1e-5F);
    compare_sets(run_norms_f64, 11, 2e-7F);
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
