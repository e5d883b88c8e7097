/* The unary kernels of every instruction set against the C library in double precision. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/unary.h"
#include "testing.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double swish(double x) {
    return x * sigmoid(1.5 * x);
}

static double softplus(double x) {
    return x > 40 ? x : log1p(exp(x));
}

static double elu(double x) {
    return x < 0 ? expm1(x) : x;
}

static double gelu(double x) {
    return x * (erfc(-x / sqrt(2)) / 2);
}

static double gelu_tanh(double x) {
    return x * sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

typedef struct stated_error {
    const char *name;
    unary_function function;
    double (*exact)(double);
    double units; /* of 2^-24, as vec_math.h states them */
    bool relative_to_x;
} stated_error;

static const stated_error stated_errors[] = {
    {.name = "exp", .function = {.kind = UNARY_EXP}, .exact = exp, .units = 4},
    {.name = "log", .function = {.kind = UNARY_LOG}, .exact = log, .units = 3},
    {.name = "erf", .function = {.kind = UNARY_ERF}, .exact = erf, .units = 5},
    {.name = "sin", .function = {.kind = UNARY_SIN}, .exact = sin, .units = 4},
    {.name = "cos", .function = {.kind = UNARY_COS}, .exact = cos, .units = 4},
    {.name = "tan", .function = {.kind = UNARY_TAN}, .exact = tan, .units = 8},
    {.name = "atan", .function = {.kind = UNARY_ATAN}, .exact = atan, .units = 4},
    {.name = "asin", .function = {.kind = UNARY_ASIN}, .exact = asin, .units = 6},
    {.name = "acos", .function = {.kind = UNARY_ACOS}, .exact = acos, .units = 4},
    {.name = "sinh", .function = {.kind = UNARY_SINH}, .exact = sinh, .units = 1.01},
    {.name = "cosh", .function = {.kind = UNARY_COSH}, .exact = cosh, .units = 1.01},
    {.name = "asinh", .function = {.kind = UNARY_ASINH}, .exact = asinh, .units = 1.01},
    {.name = "acosh", .function = {.kind = UNARY_ACOSH}, .exact = acosh, .units = 1.01},
    {.name = "atanh", .function = {.kind = UNARY_ATANH}, .exact = atanh, .units = 1.01},
    {.name = "log1p", .function = {.kind = UNARY_LOG1P}, .exact = log1p, .units = 1.01},
    {.name = "expm1", .function = {.kind = UNARY_EXPM1}, .exact = expm1, .units = 1.01},
    {.name = "tanh", .function = {.kind = UNARY_TANH}, .exact = tanh, .units = 6},
    {.name = "sigmoid", .function = {.kind = UNARY_SIGMOID}, .exact = sigmoid, .units = 6},
    {.name = "softplus", .function = {.kind = UNARY_SOFTPLUS}, .exact = softplus, .units = 8},
    {.name = "elu",
     .function = {.kind = UNARY_ELU, .alpha = 1, .beta = 1},
     .exact = elu,
     .units = 4},
    {"swish", {.kind = UNARY_SWISH, .alpha = 1.5F}, swish, 4, true},
    {"gelu", {.kind = UNARY_GELU}, gelu, 4, true},
    {"gelu_tanh", {.kind = UNARY_GELU_TANH}, gelu_tanh, 4, true},
    {.name = "floor", .function = {.kind = UNARY_FLOOR}, .exact = floor, .units = 0},
    {.name = "ceil", .function = {.kind = UNARY_CEIL}, .exact = ceil, .units = 0},
    {.name = "round", .function = {.kind = UNARY_ROUND}, .exact = rint, .units = 0},
    {.name = "sqrt", .function = {.kind = UNARY_SQRT}, .exact = sqrt, .units = 1},
};

enum { SAMPLES = 1 << 18 };

/* Every magnitude, then densely where the functions bend, then the special values. */
static void fill_samples(float *x) {
    uint64_t seed = 1;
    for (int i = 0; i < SAMPLES; i++) {
        uint32_t bits = random_bits(&seed);
        memcpy(&x[i], &bits, sizeof bits);
        if (i % 4 != 0) {
            x[i] = random_float(&seed) * (i % 4 == 1 ? 120.0F : 6.0F);
        }
    }
    const float special[] = {0.0F, -0.0F, 1, -1, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX};
    memcpy(x, special, sizeof special);
}

static bool within(const stated_error *stated, float x, float got) {
    double exact = stated->exact(x);
    if (isnan(exact)) {
        return isnan(got);
    }
    if (isinf((float)exact)) {
        return got == (float)exact;
    }
    double scale = stated->relative_to_x ? fabsf(x) : fabs(exact);
    return fabs(got - exact) <= stated->units * 0x1p-24 * scale + 2 * FLT_TRUE_MIN;
}

static void errors_are_as_stated(void **state) {
    (void)state;
    static float x[SAMPLES], y[SAMPLES];
    fill_samples(x);
    for (isa set = 0; set < ISA_COUNT; set++) {
        for (size_t f = 0; cpu_supports(set) && f < COUNT_OF(stated_errors); f++) {
            const stated_error *stated = &stated_errors[f];
            KERNELS_FOR(unary_kernels, set)->apply(&stated->function, y, 0, x, 0, 1, SAMPLES);
            for (int i = 0; i < SAMPLES; i++) {
                if (!within(stated, x[i], y[i])) {
                    print_error("%s: %s(%.9g) = %.9g, not %.9g\n", isa_name(set), stated->name,
                                x[i], y[i], stated->exact(x[i]));
                    _fail(__FILE__, __LINE__);
                }
            }
        }
    }
}

static void doubles_are_close_to_long_doubles(void **state) {
    (void)state;
    static const struct {
        unary_kind kind;
        long double (*exact)(long double);
        double units; /* of 2^-53 */
    } functions[] = {
        {UNARY_EXP, expl, 3},     {UNARY_EXPM1, expm1l, 4}, {UNARY_LOG, logl, 3},
        {UNARY_LOG1P, log1pl, 4}, {UNARY_SIN, sinl, 4},     {UNARY_COS, cosl, 4},
        {UNARY_TANH, tanhl, 8},   {UNARY_SINH, sinhl, 10},  {UNARY_COSH, coshl, 8},
        {UNARY_ASINH, asinhl, 8}, {UNARY_ACOSH, acoshl, 8}, {UNARY_ATANH, atanhl, 8},
        {UNARY_SQRT, sqrtl, 1},   {UNARY_FLOOR, floorl, 0}, {UNARY_CEIL, ceill, 0},
        {UNARY_ROUND, rintl, 0},
    };
    enum { COUNT = SAMPLES / 8 };
    static double x[COUNT], y[COUNT];
    uint64_t seed = 4;
    for (int i = 0; i < COUNT; i++) {
        uint64_t bits = (uint64_t)random_bits(&seed) << 32 | random_bits(&seed);
        memcpy(&x[i], &bits, sizeof bits);
        if (i % 4 != 0) {
            x[i] = (random_float(&seed) + 1e-7 * random_float(&seed)) * (i % 4 == 1 ? 760 : 3);
        }
    }
    const double special[] = {0.0,       -0.0, 1,       -1,       INFINITY,
                              -INFINITY, NAN,  DBL_MAX, -DBL_MAX, M_PI,
                              M_PI_2,    2.5,  709.7,   710.4,    DBL_TRUE_MIN};
    memcpy(x, special, sizeof special);
    for (isa set = 0; set < ISA_COUNT; set++) {
        for (size_t f = 0; cpu_supports(set) && f < COUNT_OF(functions); f++) {
            KERNELS_FOR(unary_kernels, set)
                ->f64(&(unary_function){.kind = functions[f].kind}, y, x, COUNT - 1);
            for (int i = 0; i < COUNT - 1; i++) {
                long double exact = functions[f].exact(x[i]);
                long double allowed = functions[f].units * 0x1p-53 * fabsl(exact) + DBL_TRUE_MIN;
                bool close = y[i] == (double)exact || fabsl(y[i] - exact) <= allowed;
                if (isnan(exact) ? !isnan(y[i]) : !close || !signbit(y[i]) != !signbit(exact)) {
                    print_error("%s: function %zu of %.17g is %.17g, not %.17Lg\n", isa_name(set),
                                f, x[i], y[i], exact);
                    _fail(__FILE__, __LINE__);
                }
            }
        }
    }
}

enum { ROWS = 3, PITCH = 40, UNTOUCHED = 77 };

static void check_rows(isa set, const unary_function *f, const float *x, int columns) {
    float got[ROWS * PITCH];
    for (int i = 0; i < ROWS * PITCH; i++) {
        got[i] = UNTOUCHED;
    }
    KERNELS_FOR(unary_kernels, set)->apply(f, got, PITCH, x, PITCH, ROWS, columns);
    for (int i = 0; i < ROWS * PITCH; i++) {
        float alone = UNTOUCHED, portable = UNTOUCHED;
        if (i % PITCH < columns) {
            KERNELS_FOR(unary_kernels, set)->apply(f, &alone, 0, &x[i], 0, 1, 1);
            unary_kernels_portable.apply(f, &portable, 0, &x[i], 0, 1, 1);
        }
        assert_true(isnan(portable) ? isnan(got[i]) : got[i] == alone);
        assert_false(fabsf(got[i] - portable) > 1e-6F * fmaxf(1, fabsf(portable)));
    }
}

static void rows_and_tails_match_portable(void **state) {
    (void)state;
    uint64_t seed = 2;
    float x[ROWS * PITCH];
    for (int i = 0; i < ROWS * PITCH; i++) {
        x[i] = i == 1 ? NAN : 3 * random_float(&seed);
    }
    for (isa set = 0; set < ISA_COUNT; set++) {
        for (unary_kind kind = 0; cpu_supports(set) && kind < UNARY_NOT; kind++) {
            for (int columns = 0; columns <= PITCH; columns++) {
                check_rows(set, &(unary_function){.kind = kind, .alpha = 0.25F, .beta = 0.5F}, x,
                           columns);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_as_stated),
        cmocka_unit_test(doubles_are_close_to_long_doubles),
        cmocka_unit_test(rows_and_tails_match_portable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
