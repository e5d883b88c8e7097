/* Attention on every instruction set, against sums in double. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "isa_setting.h"
#include "kernels/attention/attention.h"
#include "kernels/matrix/gemm.h"
#include "random_floats.h"

enum { MOST_KEYS = 150, MOST_DEPTH = 70 };

static int rounded_heads;

static void check_row(const attention_head *h, const attention_row *row, attention_span window) {
    const float *mask = window.mask;
    double weights[MOST_KEYS] = {0}, total = exp((double)row->sink);
    for (int64_t key = window.begin; key < window.end; key++) {
        double score = 0;
        for (int64_t i = 0; i < h->depth; i++) {
            score += (double)row->q[i] * h->k[key * h->k_pitch + i * h->k_step] * h->scale;
        }
        score = h->softcap > 0 ? h->softcap * tanh(score / h->softcap) : score;
        weights[key] = exp(score + (mask ? mask[key] : 0));
        total += weights[key];
    }
    for (int64_t i = 0; i < h->value_depth; i++) {
        double sum = 0;
        for (int64_t key = window.begin; key < window.end; key++) {
            sum += weights[key] * h->v[key * h->v_pitch + i];
        }
        assert_true(fabs(row->out[i] - (total > 0 ? sum / total : 0)) < (h->rounds ? 1e-3 : 2e-6));
    }
}

static attention_span random_window(uint64_t *seed, int64_t keys, float *mask) {
    attention_span window = {.begin = 0, .end = keys, .mask = random_bits(seed) % 2 ? mask : NULL};
    if (random_bits(seed) % 2) {
        window.begin = random_between(seed, 0, keys - 1);
        window.end = random_between(seed, window.begin + 1, keys);
    }
    int64_t length = random_between(seed, 0, keys);
    bool only_biases = random_bits(seed) % 4 == 0;
    for (int64_t key = 0; key < keys && !only_biases; key++) {
        mask[key] = key >= length || mask[key] < -0.6F ? -INFINITY : mask[key];
    }
    return window;
}

static void check_blocks(isa set, bool may_round, uint64_t seed) {
    attention_head h = {.keys = random_between(&seed, 1, MOST_KEYS),
                        .depth = random_between(&seed, 1, MOST_DEPTH),
                        .value_depth = random_between(&seed, 1, (int64_t)2 * MOST_DEPTH),
                        .scale = 0.4F,
                        .empty_rows = EMPTY_ROWS_ZERO,
                        .mask_step = 1};
    bool transposed = random_bits(&seed) % 4 == 0;
    h.k_pitch = transposed ? 1 : h.depth;
    h.k_step = transposed ? h.keys : 1;
    h.v_pitch = h.value_depth;
    h.softcap = random_bits(&seed) % 4 == 0 ? 1.5F : 0;
    h.rounds = may_round && attention_may_round(&h, ATTENTION_BLOCK_ROWS);
    rounded_heads += h.rounds;
    h.k = random_floats(&seed, h.keys * h.depth);
    h.v = random_floats(&seed, h.keys * h.value_depth);
    void *memory = mem_alloc_aligned(attention_space_bytes(&h, ATTENTION_BLOCK_ROWS));
    attention_space space = attention_space_init(&h, ATTENTION_BLOCK_ROWS, memory, set);
    for (int block = 0; block < 3; block++) {
        int count = (int)random_between(&seed, 1, block == 2 ? ATTENTION_BLOCK_ROWS : 6);
        float *q = random_floats(&seed, count * h.depth),
              *masks = random_floats(&seed, count * h.keys);
        float *out = random_floats(&seed, count * h.value_depth);
        attention_row rows[ATTENTION_BLOCK_ROWS];
        attention_span windows[ATTENTION_BLOCK_ROWS];
        for (int r = 0; r < count; r++) {
            windows[r] = random_window(&seed, h.keys, masks + r * h.keys);
            rows[r] = (attention_row){.q = q + r * h.depth,
                                      .out = out + r * h.value_depth,
                                      .span = windows[r],
                                      .sink = r % 5 == 4 ? 0.5F : -INFINITY};
            if (windows[r].mask) {
                attention_survey(&h, &rows[r].span, &space);
            }
        }
        attention_block(&h, rows, count, &space);
        for (int r = 0; r < count; r++) {
            check_row(&h, &rows[r], windows[r]);
        }
        mem_free(q);
        mem_free(masks);
        mem_free(out);
    }
    mem_free(memory);
    mem_free((void *)h.k);
    mem_free((void *)h.v);
}

static void test_attention(void **state) {
    (void)state;
    for (isa set = 0; set < ISA_COUNT; set++) {
        for (uint64_t seed = 0; seed < 120 && cpu_supports(set); seed++) {
            check_blocks(set, false, seed);
        }
    }
}

static void test_attention_on_16_bits(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        check_blocks(cpu()->isa, true, seed);
    }
    assert_true((rounded_heads > 20) == (gemm_gains_from(16) && cpu()->vnni));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_attention),
                                       cmocka_unit_test(test_attention_on_16_bits)};
    return setting_runs_here() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
