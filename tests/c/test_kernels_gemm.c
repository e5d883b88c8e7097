/* The product of floats, against sums in double. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "isa_setting.h"
#include "kernels/matrix/gemm.h"
#include "random_floats.h"

/* Row-major operands, and the ways to hand them over. */
typedef struct problem {
    int64_t m, k, n, segments;
    float *a, *b;
    enum { A_PLAIN, A_TRANSPOSED, A_OFFSETS, A_FORMS } form;
    bool b_transposed;
    gemm_accuracy accuracy;
    gemm_epilogue epilogue;
} problem;

static problem random_problem(uint64_t *seed, int64_t m, int64_t k, int64_t n) {
    return (problem){.m = m,
                     .k = k,
                     .n = n,
                     .segments = 1,
                     .a = random_floats(seed, m * k),
                     .b = random_floats(seed, k * n)};
}

static void free_problem(problem *p) {
    mem_free(p->a);
    mem_free(p->b);
}

static float *transposed(const float *from, int64_t rows, int64_t columns) {
    float *to = mem_alloc((size_t)(rows * columns) * sizeof(float));
    for (int64_t i = 0; i < rows * columns; i++) {
        to[i % columns * rows + i / columns] = from[i];
    }
    return to;
}

static gemm_b pack(const problem *p) {
    float *turned = transposed(p->b, p->k, p->n);
    gemm_request request = {.weights = p->b_transposed ? gemm_floats(turned, p->k, p->n, 1, p->k)
                                                       : gemm_floats(p->b, p->k, p->n, p->n, 1),
                            .constant = true,
                            .accuracy = p->accuracy};
    gemm_b b = gemm_b_choose(&request, NULL);
    b.data = mem_alloc_aligned(b.bytes);
    float_mode saved = float_mode_enter();
    set_flushes_denormals(true);
    gemm_b_pack(&b, &request.weights);
    float_mode_leave(saved);
    mem_free(turned);
    return b;
}

/* Gives rows of n + 1 floats, whose last must stay as it was. */
static float *multiply(const problem *p, thread_pool *pool) {
    float *turned = transposed(p->a, p->m, p->k);
    int64_t *offsets = mem_calloc((size_t)(p->m + p->segments), sizeof(int64_t));
    for (int64_t i = 0; i < p->m * p->segments; i++) {
        offsets[i / p->segments] = i / p->segments * p->k;
        offsets[p->m + i % p->segments] = i % p->segments * (p->k / p->segments);
    }
    const gemm_a forms[A_FORMS] = {
        {.data = p->a, .pitch = p->k},
        {.data = turned, .pitch = 1, .step = p->m},
        {.data = p->a,
         .segments = p->segments,
         .row_offsets = offsets,
         .segment_offsets = offsets + p->m},
    };
    gemm g = {.rows = p->m,
              .a = forms[p->form],
              .b = pack(p),
              .out = mem_calloc((size_t)(p->m * (p->n + 1)), sizeof(float)),
              .out_pitch = p->n + 1,
              .epilogue = p->epilogue,
              .planned_rows = p->m % 2 ? GEMM_MANY_ROWS : 0};
    void *scratch = mem_alloc_aligned(gemm_scratch_bytes(&g.b, p->m) * (size_t)pool_threads(pool));
    float_mode saved = float_mode_enter();
    set_flushes_denormals(true);
    gemm_run(&g, scratch, pool);
    float_mode_leave(saved);
    void *blocks[] = {turned, offsets, g.b.data, scratch};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        mem_free(blocks[i]);
    }
    return g.out;
}

static double expected(const problem *p, int64_t row, int64_t column) {
    const gemm_epilogue *e = &p->epilogue;
    const float *bias = e->bias, *residuals = e->residual;
    double x = 0, residual = residuals ? residuals[row * e->residual_pitch + column] : 0;
    for (int64_t k = 0; k < p->k; k++) {
        x += (double)p->a[row * p->k + k] * p->b[k * p->n + column];
    }
    x = x * (e->scale == 0 ? 1 : e->scale) + (bias ? bias[column] : 0);
    x += e->residual_last ? 0 : residual;
    if (e->activation.kind == UNARY_RELU) {
        x = fmax(x, 0);
    } else if (e->activation.kind == UNARY_CLIP) {
        x = fmin(fmax(x, e->activation.alpha), e->activation.beta);
    } else if (e->activation.kind == UNARY_TANH) {
        x = tanh(x);
    }
    return x + (e->residual_last ? residual : 0);
}

static void check(const problem *p, thread_pool *pool) {
    float *alone = multiply(p, NULL), *shared = multiply(p, pool);
    assert_memory_equal(alone, shared, (size_t)(p->m * (p->n + 1)) * sizeof(float));
    for (int64_t row = 0; row < p->m; row++) {
        const float *got = alone + row * (p->n + 1);
        for (int64_t column = 0; column < p->n; column++) {
            double error = fabs(got[column] - expected(p, row, column));
            assert_true(error <= 2e-6 * sqrt((double)p->k + 1));
        }
        assert_true(got[p->n] == 0);
    }
    mem_free(alone);
    mem_free(shared);
}

static void test_every_tile_and_tail(void **state) {
    uint64_t seed = 1;
    for (int64_t m = 1; m <= 17; m++) {
        for (int64_t n = 1; n <= 115; n += n < 50 ? 1 : 16) {
            problem p = random_problem(&seed, m, n < 64 ? (m + n) % 7 : 512 + m % 3, n);
            p.accuracy = GEMM_FULL;
            check(&p, *state);
            free_problem(&p);
        }
    }
}

static void test_operand_forms_and_epilogues(void **state) {
    static const unary_function activations[] = {{.kind = UNARY_IDENTITY},
                                                 {.kind = UNARY_RELU},
                                                 {UNARY_CLIP, -0.5F, 1.5F},
                                                 {.kind = UNARY_TANH}};
    uint64_t seed = 2;
    for (int round = 0; round < 240; round++) {
        int64_t segments = random_between(&seed, 1, round % 2 ? 9 : 2);
        int64_t k = segments * random_between(&seed, 1, round % 2 ? 110 : 450);
        int64_t m = random_between(&seed, 1, round % 16 ? 24 : 300);
        problem p = random_problem(&seed, m, k, random_between(&seed, 1, 130));
        float *extra = random_floats(&seed, (p.m + 1) * p.n);
        uint32_t bits = random_bits(&seed);
        if (round % 3 == 0) {
            /* Pairing does not suit this row, so it reaches the epilogue by another way. */
            memset(p.a + p.m / 2 * p.k + 1, 0, (size_t)(p.k - 1) * sizeof(float));
        }
        p.segments = segments;
        p.form = bits % A_FORMS;
        p.b_transposed = bits & 4;
        p.accuracy = bits & 8 ? GEMM_FULL : GEMM_PLAIN;
        p.epilogue = (gemm_epilogue){
            .scale = bits & 16 ? 0.75F : 0,
            .bias = bits & 32 ? extra : NULL,
            .residual = bits & 64 ? extra + p.n : NULL,
            .residual_pitch = p.n,
            .residual_last = bits & 128,
            .activation = activations[(bits >> 8) % COUNT_OF(activations)],
        };
        check(&p, *state);
        mem_free(extra);
        free_problem(&p);
    }
}

/* Sparse rows beside dense ones. A weight that is not finite still reaches every row. */
static void test_sparse_rows(void **state) {
    uint64_t seed = 8;
    for (int round = 0; round < 60; round++) {
        int64_t m = random_between(&seed, 1, round % 10 ? 20 : 260);
        problem p = random_problem(&seed, m, random_between(&seed, 90, 1200),
                                   random_between(&seed, 1, 150));
        for (int64_t row = 0; row < m; row++) {
            int64_t rarity = random_between(&seed, round % 2 ? 1 : 8, row % 3 ? 12 : 2000);
            for (int64_t k = 0; k < p.k; k++) {
                p.a[row * p.k + k] *= random_between(&seed, 1, rarity) == 1 ? 1.0F : 0.0F;
            }
        }
        p.form = round % A_FORMS;
        p.accuracy = round % 4 < 2 ? GEMM_FULL : GEMM_PLAIN;
        check(&p, *state);
        int64_t column = p.n / 2;
        p.b[random_between(&seed, 0, p.k - 1) * p.n + column] = round % 2 ? INFINITY : NAN;
        float *out = multiply(&p, *state);
        for (int64_t i = 0; i < m * p.n; i++) {
            assert_true((bool)isfinite(out[i + i / p.n]) == (i % p.n != column));
        }
        mem_free(out);
        free_problem(&p);
    }
}

/* ---- Data that paired products dislike ---- */

typedef enum hardship {
    ONE_LOUD_CHANNEL,
    LOUD_CHANNEL,
    LOUD_CHANNEL_WITH_SMALL_WEIGHTS,
    UNEVEN_COLUMNS,
    UNEVEN_ROWS,
    TABULAR,
    POSITIVE,
    ONE_HOT,
    SPARSE_WEIGHTS,
    ZERO_LINES,
    PERIODIC,
    PURE_TONES,
    EXTREME_ROWS,
    TINY_WEIGHTS,
    DISJOINT,
    HARDSHIPS,
} hardship;

static float harden_a(hardship kind, float x, int64_t row, int64_t k) {
    switch (kind) {
    case LOUD_CHANNEL:
    case LOUD_CHANNEL_WITH_SMALL_WEIGHTS:
        return k % 101 == 3 ? x * 3000 : x;
    case ONE_LOUD_CHANNEL:
        return k == row * 7 ? (float)(20 + row * 25) : x;
    case UNEVEN_ROWS:
        return ldexpf(x, (int)row * 3 - 30);
    case TABULAR:
        return (x + 3) * powf(10, (float)(k * 7 % 11 - 3));
    case POSITIVE:
        return x + 50;
    case ONE_HOT:
        return k == row * 5 ? 1.0F : 0.0F;
    case ZERO_LINES:
        return row % 3 == 0 ? 0 : k % 4 == 0 ? x * 1e6F : x;
    case PERIODIC:
        return k % 6 < 2 ? 1 + x / 8 : x / 8;
    case PURE_TONES:
        return sinf((float)(k * (row + 1)) * 6.2831853F / 768) + x * 1e-4F;
    case EXTREME_ROWS:
        return ldexpf(x, row % 2 ? 110 : -100);
    case DISJOINT:
        return k % 5 < 2 ? x : fabsf(x) * 1e-4F;
    default:
        return x;
    }
}

static float harden_b(hardship kind, float x, int64_t k, int64_t column) {
    switch (kind) {
    case LOUD_CHANNEL_WITH_SMALL_WEIGHTS:
        return k % 101 == 3 ? x / 3000 : x;
    case UNEVEN_COLUMNS:
        return ldexpf(x, (int)(column % 40) - 20);
    case TABULAR:
        return x / powf(10, (float)(k * 7 % 11 - 3));
    case POSITIVE:
        return x + 2;
    case SPARSE_WEIGHTS:
        return (k + column) % 17 == 0 ? x : 0;
    case ZERO_LINES:
        return k % 4 == 0 || column % 5 == 0 ? 0 : x;
    case PURE_TONES:
        return cosf((float)(k * (column + 40) % 768) * 6.2831853F / 768);
    case TINY_WEIGHTS:
        return column == 7 ? x * 1e-25F : x;
    case DISJOINT:
        return column == 0 ? (k % 5 < 2 ? 0 : fabsf(x) * 1e6F) : x;
    default:
        return x;
    }
}

static void harden(problem *p, hardship kind) {
    for (int64_t i = 0; i < p->m * p->k; i++) {
        p->a[i] = harden_a(kind, p->a[i], i / p->k, i % p->k);
    }
    for (int64_t i = 0; i < p->k * p->n; i++) {
        p->b[i] = harden_b(kind, p->b[i], i / p->n, i % p->n);
    }
}

static double row_error(const problem *p, const float *out, int64_t row) {
    double error = 0, energy = 0;
    for (int64_t column = 0; column < p->n; column++) {
        double want = expected(p, row, column);
        error += pow(out[row * (p->n + 1) + column] - want, 2);
        energy += want * want;
    }
    return error == 0 ? 0 : sqrt(error / energy);
}

static void test_balancing_keeps_accuracy(void **state) {
    uint64_t seed = 3;
    for (hardship kind = 0; kind < HARDSHIPS; kind++) {
        problem p = random_problem(&seed, 21, 768, 100);
        harden(&p, kind);
        float *plain = multiply(&p, NULL);
        p.accuracy = GEMM_FULL;
        float *balanced = multiply(&p, *state);
        for (int64_t row = 0; row < p.m; row++) {
            assert_true(row_error(&p, balanced, row) <= fmax(2e-6, 4 * row_error(&p, plain, row)));
        }
        mem_free(plain);
        mem_free(balanced);
        free_problem(&p);
    }
}

static void test_rounding_keeps_eleven_bits(void **state) {
    static const hardship kinds[] = {HARDSHIPS,      LOUD_CHANNEL_WITH_SMALL_WEIGHTS,
                                     UNEVEN_COLUMNS, UNEVEN_ROWS,
                                     TABULAR,        POSITIVE,
                                     ONE_HOT,        ZERO_LINES,
                                     EXTREME_ROWS};
    uint64_t seed = 6;
    for (int64_t round = 0; round < 36; round++) {
        hardship kind = kinds[round % (int64_t)COUNT_OF(kinds)];
        problem p = random_problem(&seed, 1 + round % 19, 3 * (32 + round * 9), 64 + round * 3);
        harden(&p, kind);
        p.segments = 3;
        p.form = (round + round / 9) % A_FORMS;
        p.accuracy = GEMM_ROUNDED;
        float *alone = multiply(&p, NULL), *shared = multiply(&p, *state);
        assert_memory_equal(alone, shared, (size_t)(p.m * (p.n + 1)) * sizeof(float));
        for (int64_t row = 0; row < p.m; row++) {
            assert_true(row_error(&p, alone, row) < 1.5e-3);
        }
        mem_free(alone);
        mem_free(shared);
        free_problem(&p);
    }
}

static void test_unpacking_gives_back_every_bit(void **state) {
    (void)state;
    uint64_t seed = 7;
    for (hardship kind = 0; kind <= HARDSHIPS; kind++) {
        problem p = random_problem(&seed, 1, 500, 70);
        harden(&p, kind);
        p.b[0] = kind == HARDSHIPS ? 1e-42F : -0.0F;
        p.accuracy = GEMM_FULL;
        float *again = random_floats(&seed, p.k * p.n);
        gemm_b b = pack(&p);
        gemm_b_unpack(&b, SPRAT_F32, again, p.n, 1);
        bool same = memcmp((void *)again, (void *)p.b, (size_t)(p.k * p.n) * sizeof(float)) == 0;
        assert_true(same == gemm_b_is_exact(&b));
        assert_true(same || kind == HARDSHIPS);
        mem_free(b.data);
        mem_free(again);
        free_problem(&p);
    }
}

/* A logarithm would magnify the noise that pairing leaves in outputs far quieter than their row. */
static void test_many_silent_outputs_stay_silent(void **state) {
    uint64_t seed = 8;
    problem p = random_problem(&seed, 7, 600, 96);
    for (int64_t i = 0; i < p.m * p.k; i++) {
        p.a[i] = i % 5 < 2 ? p.a[i] : 0;
    }
    for (int64_t i = 0; i < p.k * p.n; i++) {
        p.b[i] = i / p.n % 5 < 2 && i % 3 == 0 ? 0 : p.b[i];
    }
    p.accuracy = GEMM_FULL;
    float *out = multiply(&p, *state);
    for (int64_t i = 0; i < p.m * p.n; i += 3) {
        assert_true(out[i + i / p.n] == 0);
    }
    mem_free(out);
    free_problem(&p);
}

static void test_integers_stay_exact(void **state) {
    uint64_t seed = 4;
    problem p = random_problem(&seed, 9, 500, 70);
    for (int64_t i = 0; i < p.m * p.k; i++) {
        p.a[i] = roundf(p.a[i] * 3000);
    }
    for (int64_t i = 0; i < p.k * p.n; i++) {
        p.b[i] = roundf(p.b[i] * 20);
    }
    p.accuracy = GEMM_FULL;
    float *out = multiply(&p, *state);
    for (int64_t row = 0; row < p.m; row++) {
        assert_true(row_error(&p, out, row) == 0);
    }
    mem_free(out);
    free_problem(&p);
}

static void test_nan_and_infinity_stay_in_their_lines(void **state) {
    uint64_t seed = 5;
    for (int in_weights = 0; in_weights < 2; in_weights++) {
        problem p = random_problem(&seed, 11, 430, 80);
        p.a[2 * p.k + 3] = INFINITY;
        p.a[6 * p.k + 429] = NAN;
        p.b[5 * p.n + 9] = in_weights ? -INFINITY : 0;
        p.b[3 * p.n + 70] = 0;
        p.accuracy = GEMM_FULL;
        float *out = multiply(&p, *state);
        for (int64_t i = 0; i < p.m * p.n; i++) {
            double want = expected(&p, i / p.n, i % p.n), got = out[i + i / p.n];
            assert_true(isnan(want) ? isnan(got) : got == want || fabs(got - want) < 3e-5);
        }
        mem_free(out);
        free_problem(&p);
    }
}

static int start_pool(void **state) {
    return pool_create(3, (thread_pool **)state) != SPRAT_OK;
}

static int stop_pool(void **state) {
    pool_release(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_tile_and_tail),
        cmocka_unit_test(test_operand_forms_and_epilogues),
        cmocka_unit_test(test_sparse_rows),
        cmocka_unit_test(test_balancing_keeps_accuracy),
        cmocka_unit_test(test_rounding_keeps_eleven_bits),
        cmocka_unit_test(test_unpacking_gives_back_every_bit),
        cmocka_unit_test(test_many_silent_outputs_stay_silent),
        cmocka_unit_test(test_integers_stay_exact),
        cmocka_unit_test(test_nan_and_infinity_stay_in_their_lines),
    };
    return setting_runs_here() ? cmocka_run_group_tests(tests, start_pool, stop_pool) : SKIPPED;
}
