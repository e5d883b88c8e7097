/* Best similarity against plain loops, with operands of exactly their size. */
#include "testing.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "isa_setting.h"
#include "kernels/similarity/similarity.h"

static vector_set only_set(const void *context, int64_t index) {
    (void)index;
    return *(const vector_set *)context;
}

static double element(const similarity *s, const uint8_t *row, int64_t k) {
    if (s->bits) {
        return row[k / 8] >> (s->bits == BITS_BIG ? 7 - k % 8 : k % 8) & 1;
    }
    return ((const float *)row)[k];
}

static double plain_best(const similarity *s, vector_set set, int64_t query) {
    double best = -INFINITY;
    for (int64_t r = 0; r < set.count; r++) {
        const uint8_t *row =
            (const uint8_t *)set.data + (size_t)(set.rows ? set.rows[r] : r) * s->row_bytes;
        double score = 0;
        for (int64_t k = 0, at = query * s->depth; k < s->depth; k++, at++) {
            score += s->metric == SPRAT_METRIC_DOT
                         ? ((const float *)s->queries)[at] * element(s, row, k)
                         : -__builtin_popcount(((const uint8_t *)s->queries)[at] ^ row[k]);
        }
        best = fmax(best, score);
    }
    return s->metric == SPRAT_METRIC_DOT ? best : -best;
}

static void *random_elements(uint64_t *seed, int64_t count, bool floats) {
    void *data = malloc((size_t)count * (floats ? sizeof(float) : 1));
    for (int64_t i = 0; i < count; i++) {
        if (floats) {
            ((float *)data)[i] = random_float(seed);
        } else {
            ((uint8_t *)data)[i] = (uint8_t)random_bits(seed);
        }
    }
    return data;
}

static void check_one(uint64_t *seed, sprat_metric metric, bit_order bits) {
    bool dots = metric == SPRAT_METRIC_DOT, floats = dots && !bits;
    int64_t size = random_between(seed, 1, bits ? 20 : 140), rows = random_between(seed, 1, 220);
    int64_t order[220];
    for (int64_t r = 0; r < rows; r++) {
        order[r] = random_between(seed, 0, rows - 1);
    }
    vector_set set = {.data = random_elements(seed, rows * size, floats),
                      .count = rows,
                      .rows = random_bits(seed) % 4 ? NULL : order};
    float best[40];
    similarity s = {
        .metric = metric,
        .depth = bits ? 8 * size : size,
        .query_count = random_between(seed, 1, COUNT_OF(best)),
        .set_count = 1,
        .set_at = only_set,
        .context = &set,
        .set_type = floats ? SPRAT_F32 : SPRAT_U8,
        .row_bytes = (size_t)size * (floats ? sizeof(float) : 1),
        .bits = bits,
        .best = best,
    };
    s.queries = random_elements(seed, s.query_count * s.depth, dots);
    void *scratch = mem_alloc_aligned(similarity_scratch_bytes(&s));
    similarity_run(&s, scratch, NULL);
    for (int64_t query = 0; query < s.query_count; query++) {
        assert_true(fabs(best[query] - plain_best(&s, set, query)) < 2e-5);
    }
    mem_free(scratch);
    free((void *)s.queries);
    free((void *)set.data);
}

static void best_scores_match_plain_loops(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 40; round++) {
        check_one(&seed, SPRAT_METRIC_DOT, BITS_NONE);
        check_one(&seed, SPRAT_METRIC_DOT, round % 2 ? BITS_BIG : BITS_LITTLE);
        check_one(&seed, SPRAT_METRIC_HAMMING, BITS_NONE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(best_scores_match_plain_loops)};
    return setting_runs_here() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
