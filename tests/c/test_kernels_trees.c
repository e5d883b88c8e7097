/* The loops of the tree engine, on every instruction set, against plain ones. */
#include <math.h>
#include <string.h>

#include "kernels/trees.h"
#include "testing.h"

enum { COLUMNS = 3, STEPS = 300, NODES = 255 };

static const int64_t row_counts[] = {1, 17, 64, 129, 300, SCAN_ROWS};

static void check_keys(const tree_kernels *k) {
    const float rising[] = {-INFINITY, -1, -0x1p-149F, 0, 0x1p-149F, 1, INFINITY, NAN};
    const float others[] = {-0.0F, -NAN};
    uint32_t keys[ROW_PADDING] = {0};
    memcpy(keys, rising, sizeof rising);
    memcpy(keys + COUNT_OF(rising), others, sizeof others);
    k->keys_of_floats(keys, COUNT_OF(rising) + COUNT_OF(others));
    for (size_t i = 1; i < COUNT_OF(rising); i++) {
        assert_true(keys[i - 1] < keys[i]);
    }
    assert_int_equal(keys[3], ZERO_KEY);
    assert_int_equal(keys[8], ZERO_KEY);
    assert_int_equal(keys[7], NAN_KEY);
    assert_int_equal(keys[9], NAN_KEY);
}

static void check_ranks(const tree_kernels *k, uint64_t *seed) {
    uint32_t cuts[SCAN_STATES], keys[SCAN_ROWS];
    uint8_t ranks[SCAN_ROWS];
    for (int i = 0; i < SCAN_ROWS; i++) {
        cuts[i / 2] = keys[i] = random_bits(seed);
    }
    for (int levels = 1; levels <= 8; levels++) {
        k->rank(cuts, levels, keys, SCAN_ROWS - levels, ranks);
        for (int i = 0; i < SCAN_ROWS - levels; i++) {
            int at = 1;
            while (at < 1 << levels) {
                at = 2 * at + (keys[i] >= cuts[at]);
            }
            assert_int_equal(ranks[i], at - (1 << levels));
        }
    }
}

static uint32_t random_byte(uint64_t *seed, int most) {
    return (uint32_t)random_between(seed, 0, most) * 0x01010101U;
}

static void check_scans(const tree_kernels *k, uint64_t *seed) {
    uint8_t ranks[COLUMNS * SCAN_ROWS], states[SCAN_ROWS];
    scan_step steps[STEPS];
    for (size_t i = 0; i < sizeof ranks; i++) {
        ranks[i] = (uint8_t)random_bits(seed);
    }
    for (scan_step *s = steps; s < steps + STEPS; s++) {
        *s = (scan_step){.ranks = random_bits(seed) % COLUMNS * SCAN_ROWS,
                         .state = random_byte(seed, 9),
                         .low = random_byte(seed, 255),
                         .span = random_byte(seed, 255),
                         .target = random_byte(seed, 9)};
    }
    for (size_t n = 0; n < COUNT_OF(row_counts); n++) {
        k->scan(steps, STEPS, ranks, row_counts[n], states);
        for (int64_t i = 0; i < row_counts[n]; i++) {
            uint8_t state = 0;
            for (const scan_step *s = steps; s < steps + STEPS; s++) {
                bool within = (uint8_t)(ranks[s->ranks + i] - s->low) <= (uint8_t)s->span;
                state = within && state == (uint8_t)s->state ? (uint8_t)s->target : state;
            }
            assert_int_equal(states[i], state);
        }
    }
}

static void check_sums(const tree_kernels *k, uint64_t *seed) {
    float weights[SCAN_STATES];
    uint32_t bits[SCAN_STATES];
    for (int i = 0; i < SCAN_STATES; i++) {
        weights[i] = random_float(seed);
    }
    memcpy(bits, weights, sizeof bits);
    for (int count = 1; count <= SCAN_STATES; count += 15) {
        uint8_t states[SCAN_ROWS];
        float sums[SCAN_ROWS];
        for (int i = 0; i < SCAN_ROWS; i++) {
            states[i] = (uint8_t)random_between(seed, 0, count - 1);
            sums[i] = 1;
        }
        k->add_states(bits, count, states, SCAN_ROWS - 3, sums);
        for (int i = 0; i < SCAN_ROWS - 3; i++) {
            assert_true(sums[i] == 1 + weights[states[i]]);
        }
    }
    for (int64_t width = 1; width < 40; width++) {
        const uint32_t starts[] = {SCAN_STATES - (uint32_t)width, 5};
        float sums[SCAN_ROWS] = {0};
        k->add_rows(weights, width, starts, 2, sums);
        assert_memory_equal(sums, weights + starts[0], (size_t)width * sizeof(float));
        assert_memory_equal(sums + round_up(width, ROW_PADDING), weights + starts[1],
                            (size_t)width * sizeof(float));
    }
}

static void check_walks(const tree_kernels *k, uint64_t *seed) {
    walk_node nodes[NODES];
    uint32_t keys[COLUMNS * SCAN_ROWS], payloads[SCAN_ROWS];
    walk_lane lanes[SCAN_ROWS + WALK_GROUP];
    for (uint32_t i = 0; i < NODES; i++) {
        bool leaf = 2 * i + 2 >= NODES || (i > 2 && random_bits(seed) % 4 == 0);
        nodes[i] = leaf ? (walk_node){.low = i, .next = i}
                        : (walk_node){.low = random_bits(seed),
                                      .count = ZERO_KEY,
                                      .column = i % COLUMNS,
                                      .next = 2 * i + 1};
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        keys[i] = random_bits(seed);
    }
    for (uint32_t count = 1; count < SCAN_ROWS; count += 1 + count / 8) {
        for (uint32_t i = 0; i < count; i++) {
            lanes[i] = (walk_lane){.node = i % 3, .keys = i * COLUMNS, .result = i};
        }
        k->walk(nodes, keys, lanes, count, (int)count % 4, payloads);
        for (uint32_t i = 0; i < count; i++) {
            const walk_node *n = &nodes[i % 3];
            while (n->count) {
                n = &nodes[n->next + (keys[i * COLUMNS + n->column] - n->low < n->count)];
            }
            assert_int_equal(payloads[i], n->low);
        }
    }
}

static void every_set_agrees_with_plain_loops(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (isa set = 0; set < ISA_COUNT; set++) {
        if (cpu_supports(set)) {
            const tree_kernels *k = KERNELS_FOR(tree_kernels, set);
            check_keys(k);
            check_ranks(k, &seed);
            check_scans(k, &seed);
            check_sums(k, &seed);
            check_walks(k, &seed);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_set_agrees_with_plain_loops)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
