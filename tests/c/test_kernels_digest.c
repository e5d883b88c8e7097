/* The digest's inner loop against its definition, on every instruction set. */
#include "testing.h"

#include <string.h>

#include "kernels/digest.h"

static void lanes_are_right_on_every_set(void **state) {
    (void)state;
    enum { MOST = 5 };
    uint8_t bytes[MOST * DIGEST_STRIPE + 1];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (uint8_t)random_between(&seed, 0, 255);
    }
    for (isa set = ISA_PORTABLE; set < ISA_COUNT; set++) {
        for (size_t stripes = 0; cpu_supports(set) && stripes <= MOST; stripes++) {
            uint64_t lanes[DIGEST_LANES], expected[DIGEST_LANES];
            memcpy(lanes, bytes + 7, sizeof lanes);
            memcpy(expected, lanes, sizeof lanes);
            for (size_t i = 0; i < stripes * DIGEST_LANES; i++) {
                uint64_t x = 0;
                memcpy(&x, bytes + 1 + i * sizeof x, sizeof x);
                x ^= expected[i % DIGEST_LANES];
                expected[i % DIGEST_LANES] = (x % (1ULL << 32)) * (x >> 32) + (x << 32) + (x >> 32);
            }
            KERNELS_FOR(digest_kernels, set)->absorb(lanes, bytes + 1, stripes);
            assert_memory_equal(lanes, expected, sizeof lanes);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(lanes_are_right_on_every_set)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
