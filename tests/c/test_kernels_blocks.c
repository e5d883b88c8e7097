/* Products with block-quantised weights on every instruction set. The numbers are small integers
 * and powers of two, so every path must give exactly the result of a plain loop. */
#include <stdlib.h>
#include <string.h>

#include "kernels/matrix/block_gemm.h"
#include "testing.h"
#include "vnni.h"

enum { MAX_ROWS = 9, MAX_COLUMNS = 100, MAX_BLOCKS = 5, MAX_DEPTH = 48 * MAX_BLOCKS, PANEL = 64 };

typedef struct problem {
    block_weights w;
    int64_t rows, depth;
    uint8_t codes[MAX_COLUMNS * MAX_DEPTH], zeros[MAX_COLUMNS * MAX_BLOCKS];
    float scales[MAX_COLUMNS * MAX_BLOCKS], bias[MAX_COLUMNS], a[MAX_ROWS * MAX_DEPTH];
    float expected[MAX_ROWS * MAX_COLUMNS];
} problem;

static float weight(const problem *p, int64_t n, int64_t k) {
    const block_weights *w = &p->w;
    int64_t bit = (n * p->depth + k) * w->bits, block = n * w->blocks + k / w->block;
    if (w->codebook) {
        return w->codebook[p->codes[bit / 8] >> (4 - bit % 8) & 15] * p->scales[block];
    }
    int code = p->codes[bit / 8] >> bit % 8 & ((1 << w->bits) - 1);
    return (float)(code - (w->has_zeros ? p->zeros[block] : 1 << (w->bits - 1))) * p->scales[block];
}

static void make_problem(problem *p, uint64_t *seed) {
    *p = (problem){.w = {.columns = random_between(seed, 1, MAX_COLUMNS),
                         .blocks = random_between(seed, 1, MAX_BLOCKS),
                         .block = 16 * random_between(seed, 1, 3),
                         .bits = 1 << random_between(seed, 1, 3),
                         .has_zeros = random_between(seed, 0, 1)},
                   .rows = random_between(seed, 1, MAX_ROWS)};
    static const float codebook[] = {3, -1, 0, 9, -7, 2, 5, -4, 8, 1, -2, 6, -9, 4, 7, -5};
    if (p->w.bits == 4 && !p->w.has_zeros && random_between(seed, 0, 1)) {
        p->w.codebook = codebook;
    }
    p->depth = p->w.blocks * p->w.block;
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
    for (int64_t i = 0; i < p->rows * p->w.columns; i++) {
        int64_t m = i / p->w.columns, n = i % p->w.columns;
        p->expected[i] = p->bias[n];
        for (int64_t k = 0; k < p->depth; k++) {
            p->expected[i] += p->a[m * p->depth + k] * weight(p, n, k);
        }
    }
}

static void check_product(const problem *p, const block_kernels *kernels, block_product product) {
    float out[MAX_ROWS * MAX_COLUMNS] = {0};
    product.out = out;
    for (; product.column < p->w.columns; product.column += kernels->panel) {
        (product.terms ? kernels->multiply_rounded : kernels->multiply_floats)(&product);
    }
    for (size_t i = 0; i < COUNT_OF(out); i++) {
        assert_true(out[i] == p->expected[i]);
    }
}

static void check_set(const problem *p, isa set) {
    static float expanded[MAX_DEPTH * PANEL];
    const block_kernels *kernels = KERNELS_FOR(block_kernels, set);
    block_weights w = p->w;
    w.data = malloc((size_t)(round_up(w.columns, kernels->panel) * w.blocks * block_bytes(&w)));
    for (int64_t column = 0; column < w.columns; column += kernels->panel) {
        kernels->pack(&w, column, p->codes, p->scales, p->zeros);
        kernels->expand(&w, column, 0, w.blocks, expanded);
        for (int64_t i = 0; i < p->depth * kernels->panel; i++) {
            int64_t n = column + i % kernels->panel;
            assert_true(expanded[i] == (n < w.columns ? weight(p, n, i / kernels->panel) : 0));
        }
    }
    check_product(p, kernels, (block_product){w, p->rows, .a = p->a, .bias = p->bias});
    int8_t rounded[MAX_ROWS * MAX_DEPTH];
    block_terms terms[MAX_ROWS * MAX_BLOCKS];
    for (int64_t m = 0; m < p->rows; m++) {
        kernels->round_row(&w, p->a + m * p->depth, p->depth, rounded + m * p->depth,
                           terms + m * w.blocks);
    }
    for (int native = 0; native <= has_vnni(set) && !w.codebook; native++) {
        check_product(p, kernels,
                      (block_product){w, p->rows, 0, rounded, terms, p->bias, .native = native});
    }
    free(w.data);
}

static void products_are_exact(void **state) {
    (void)state;
    static problem p;
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        make_problem(&p, &seed);
        for (isa set = 0; set < ISA_COUNT; set++) {
            if (cpu_supports(set)) {
                check_set(&p, set);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
