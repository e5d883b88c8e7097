/* Products with block-quantised weights. The numbers are small integers
 * and powers of two, so every path must give exactly the result of a plain loop. */
#include "base/memory.h"
#include "isa_setting.h"
#include "kernels/matrix/gemm.h"
#include "testing.h"

enum { MAX_ROWS = 19, MAX_COLUMNS = 100, MAX_BLOCKS = 5, MAX_DEPTH = 48 * MAX_BLOCKS };

typedef struct problem {
    gemm_blocks w;
    int64_t rows, depth, columns;
    uint8_t codes[MAX_COLUMNS * MAX_DEPTH], zeros[MAX_COLUMNS * MAX_BLOCKS];
    float scales[MAX_COLUMNS * MAX_BLOCKS], bias[MAX_COLUMNS], a[MAX_ROWS * MAX_DEPTH];
    float expected[MAX_ROWS * MAX_COLUMNS];
} problem;

static float weight(const problem *p, int64_t n, int64_t k) {
    const gemm_blocks *w = &p->w;
    int64_t bit = (n * p->depth + k) * w->bits, block = (n * p->depth + k) / w->size;
    if (w->codebook) {
        return w->codebook[p->codes[bit / 8] >> (4 - bit % 8) & 15] * p->scales[block];
    }
    int code = p->codes[bit / 8] >> bit % 8 & ((1 << w->bits) - 1);
    return (float)(code - (w->has_zeros ? p->zeros[block] : 1 << (w->bits - 1))) * p->scales[block];
}

static void make_problem(problem *p, uint64_t *seed) {
    *p = (problem){.w = {.size = 16 * (int32_t)random_between(seed, 1, 3),
                         .bits = (uint8_t)(1 << random_between(seed, 1, 3)),
                         .has_zeros = random_between(seed, 0, 1)},
                   .columns = random_between(seed, 1, MAX_COLUMNS),
                   .rows = random_between(seed, 1, random_between(seed, 0, 1) ? 4 : MAX_ROWS)};
    static const float codebook[] = {3, -1, 0, 9, -7, 2, 5, -4, 8, 1, -2, 6, -9, 4, 7, -5};
    if (p->w.bits == 4 && !p->w.has_zeros && random_between(seed, 0, 1)) {
        p->w.codebook = codebook;
    }
    p->depth = p->w.size * random_between(seed, 1, MAX_BLOCKS);
    for (size_t i = 0; i < sizeof p->codes; i++) {
        p->codes[i] = (uint8_t)random_bits(seed);
    }
    for (size_t i = 0; i < sizeof p->zeros; i++) {
        p->zeros[i] = (uint8_t)(random_bits(seed) % (1U << p->w.bits));
        p->scales[i] = random_between(seed, 0, 1) ? 1 : -0.5F;
        p->bias[i % MAX_COLUMNS] = (float)random_between(seed, -9, 9);
    }
    for (int64_t i = 0; i < p->rows * p->depth; i++) {
        p->a[i] = (float)(i % 16 == 3 ? -INT8_MAX : random_between(seed, -INT8_MAX, INT8_MAX));
    }
    for (int64_t i = 0; i < p->rows * p->columns; i++) {
        int64_t m = i / p->columns, n = i % p->columns;
        p->expected[i] = p->bias[n];
        for (int64_t k = 0; k < p->depth; k++) {
            p->expected[i] += p->a[m * p->depth + k] * weight(p, n, k);
        }
    }
}

static void check_product(const problem *p) {
    float out[MAX_ROWS * MAX_COLUMNS] = {0};
    gemm_request request = {.weights = {.type = SPRAT_U8,
                                        .data = p->codes,
                                        .depth = p->depth,
                                        .columns = p->columns,
                                        .column_stride = p->depth * p->w.bits / 8,
                                        .blocks = p->w,
                                        .scales = p->scales,
                                        .zeros = p->w.has_zeros ? p->zeros : NULL}};
    gemm g = {.rows = p->rows,
              .a = {.data = p->a, .pitch = p->depth},
              .b = gemm_b_choose(&request, NULL),
              .out = out,
              .out_pitch = p->columns,
              .epilogue.bias = p->bias,
              .planned_rows = p->rows};
    g.b.data = mem_alloc_aligned(g.b.bytes);
    gemm_b_pack(&g.b, &request.weights);
    void *scratch = mem_alloc_aligned(gemm_scratch_bytes(&g.b, g.rows));
    gemm_run(&g, scratch, NULL);
    for (size_t i = 0; i < COUNT_OF(out); i++) {
        assert_true(out[i] == p->expected[i]);
    }
    mem_free(g.b.data);
    mem_free(scratch);
}

static void products_are_exact(void **state) {
    (void)state;
    static problem p;
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        make_problem(&p, &seed);
        check_product(&p);
        p.w.rounds_input = !p.w.codebook;
        check_product(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_are_exact)};
    return setting_runs_here() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
