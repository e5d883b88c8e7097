/* Distances on every instruction set. The numbers are small integers, so each must be exact. */
#include <stdlib.h>

#include "kernels/distances.h"
#include "ops/math/arithmetic.h"
#include "testing.h"

/* It has its exact size, so that a sanitiser sees any access past the end. */
static void *random_numbers(uint64_t *seed, bool wide, int64_t count) {
    void *data = malloc((size_t)count * (wide ? sizeof(double) : sizeof(float)));
    for (int64_t i = 0; i < count; i++) {
        if (wide) {
            ((double *)data)[i] = (double)random_between(seed, -99, 99);
        } else {
            ((float *)data)[i] = (float)random_between(seed, -99, 99);
        }
    }
    return data;
}

static void check_tile(uint64_t *seed, const distance_kernels *kernels, bool wide) {
    int64_t rows = random_between(seed, 1, 20), columns = random_between(seed, 1, 40);
    int64_t depth = random_between(seed, 1, 9);
    void *x = random_numbers(seed, wide, rows * depth);
    void *points = random_numbers(seed, wide, depth * columns);
    void *to = random_numbers(seed, wide, rows * columns);
    distance_tile tile = {.to = to,
                          .x = x,
                          .points = points,
                          .rows = rows,
                          .columns = columns,
                          .depth = depth,
                          .pitch = columns};
    (wide ? kernels->f64 : kernels->f32)(&tile);
    for (int64_t i = 0; i < rows * columns; i++) {
        double sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            double difference = number_at(wide, x, i / columns * depth + k) -
                                number_at(wide, points, k * columns + i % columns);
            sum += difference * difference;
        }
        assert_true(number_at(wide, to, i) == sum);
    }
    free(x);
    free(points);
    free(to);
}

static void distances_are_exact(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (isa set = 0; set < ISA_COUNT; set++) {
        for (int trial = 0; cpu_supports(set) && trial < 100; trial++) {
            check_tile(&seed, KERNELS_FOR(distance_kernels, set), trial % 2);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(distances_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
