#include "testing.h"

#include "tensor/dim.h"

enum { SYMBOLS = 3, TRIALS = 6 };

/* A formula, beside its values for a few choices of the symbols. */
typedef struct sample {
    dim formula;
    int64_t values[TRIALS];
} sample;

typedef struct world {
    sample symbols[SYMBOLS];
    int trial;
} world;

static dim value_of_symbol(void *context, dim symbol) {
    const world *w = context;
    for (int i = 0; i < SYMBOLS; i++) {
        if (dim_equal(w->symbols[i].formula, symbol)) {
            return dim_of(w->symbols[i].values[w->trial]);
        }
    }
    return dim_unknown();
}

static sample constant_sample(int64_t number) {
    sample s = {.formula = dim_of(number)};
    for (int i = 0; i < TRIALS; i++) {
        s.values[i] = number;
    }
    return s;
}

static int64_t combine_numbers(int64_t kind, int64_t a, int64_t b) {
    switch (kind) {
    case 0:
        return a + b;
    case 1:
        return a - b;
    case 2:
        return a * b;
    case 3:
        return min_i64(a, b);
    case 4:
        return max_i64(a, b);
    case 5:
        return floor_div(a, b);
    default:
        return ceil_div(a, b);
    }
}

static sample random_sample(const world *w, uint64_t *seed, int depth) {
    static dim (*const combine[])(dim, dim) = {dim_add, dim_sub, dim_mul,     dim_min,
                                               dim_max, dim_div, dim_ceil_div};
    if (depth == 0) {
        int64_t pick = random_between(seed, 0, SYMBOLS + 1);
        return pick < SYMBOLS ? w->symbols[pick] : constant_sample(random_between(seed, -9, 9));
    }
    int64_t kind = random_between(seed, 0, COUNT_OF(combine) - 1);
    sample a = random_sample(w, seed, depth - 1);
    sample b = random_sample(w, seed, (int)random_between(seed, 0, depth - 1));
    for (int i = 0; i < TRIALS && kind >= 5; i++) {
        b = b.values[i] == 0 ? constant_sample(random_between(seed, 1, 8)) : b;
    }
    sample result = {.formula = combine[kind](a.formula, b.formula)};
    for (int i = 0; i < TRIALS; i++) {
        result.values[i] = combine_numbers(kind, a.values[i], b.values[i]);
    }
    return result;
}

static void formulas_and_proofs_agree_with_numbers(void **state) {
    (void)state;
    dim_pool *pool = NULL;
    assert_ok(dim_pool_create(&pool));
    uint64_t seed = 1;
    world w;
    int known = 0, proven = 0;
    for (int round = 0; round < 4000; round++) {
        for (int i = 0; i < SYMBOLS; i++) {
            w.symbols[i].formula = dim_symbol(pool, (const char *[]){"B", "S", "T"}[i]);
            for (int trial = 0; trial < TRIALS; trial++) {
                w.symbols[i].values[trial] = random_between(&seed, trial > 0, 40);
            }
        }
        sample a = random_sample(&w, &seed, 3), b = random_sample(&w, &seed, 1);
        bool at_most = dim_at_most(a.formula, b.formula), less = dim_less(a.formula, b.formula);
        known += !dim_is_unknown(a.formula);
        proven += at_most;
        for (w.trial = 0; w.trial < TRIALS && !dim_is_unknown(a.formula); w.trial++) {
            dim evaluated = dim_substitute(a.formula, value_of_symbol, &w);
            assert_true(dim_is(evaluated, a.values[w.trial]));
            assert_true(!at_most || a.values[w.trial] <= b.values[w.trial]);
            assert_true(!less || a.values[w.trial] < b.values[w.trial]);
        }
    }
    assert_true(known > 3900 && proven > 400);
    dim_pool_release(pool);
}

static dim convolved(dim size, int64_t kernel, int64_t stride) {
    return dim_add(dim_div(dim_sub(size, dim_of(kernel)), dim_of(stride)), dim_of(1));
}

static void equal_sizes_have_one_form(void **state) {
    (void)state;
    dim_pool *pool = NULL;
    assert_ok(dim_pool_create(&pool));
    dim b = dim_symbol(pool, "B"), t = dim_symbol(pool, "T");
    assert_string_equal(dim_label(dim_mul(dim_mul(t, dim_of(384)), b)).text, "384*B*T");
    assert_string_equal(dim_label(convolved(t, 3, 2)).text, "(T-1)/2");
    assert_string_equal(dim_label(convolved(convolved(t, 3, 2), 3, 2)).text, "(T-3)/4");
    dim longer = dim_add(t, dim_of(1));
    assert_true(dim_equal(dim_div(dim_mul(longer, b), longer), b));
    assert_true(dim_equal(dim_broadcast(dim_min(t, dim_of(512)), t), t));
    assert_false(dim_equal(dim_fresh(pool, "T"), t));
    assert_false(dim_equal(dim_unknown(), dim_unknown()));
    assert_true(dim_is_unknown(dim_mul(dim_of(INT64_MAX), dim_of(2))));
    assert_true(dim_is_unknown(dim_div(dim_of(INT64_MIN), dim_of(-1))));
    dim_pool_release(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(formulas_and_proofs_agree_with_numbers),
        cmocka_unit_test(equal_sizes_have_one_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
