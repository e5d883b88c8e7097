/* Strided copies against a loop over every element. Bytes that a copy does not own must stay. */
#include "testing.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/copy.h"

enum { RANK = 4, UNTOUCHED = 0xA5 };

/* Strides in elements, with the first element `offset` into a buffer of `size`. */
typedef struct layout {
    int64_t strides[RANK], offset, size;
} layout;

/* A random order of the axes, some with gaps. A source may also run backwards or repeat. */
static layout random_layout(uint64_t *seed, int rank, const int64_t *shape, bool source) {
    int order[RANK] = {0, 1, 2, 3};
    for (int i = 1; i < rank; i++) {
        int other = (int)random_between(seed, 0, i);
        order[i] = order[other];
        order[other] = i;
    }
    layout l = {.size = 1};
    for (int i = 0; i < rank; i++) {
        int axis = order[i];
        int64_t twist = random_between(seed, 0, 11);
        int64_t stride = source && twist == 0 ? 0 : l.size + (twist == 1);
        l.strides[axis] = source && twist == 2 ? -stride : stride;
        l.offset += l.strides[axis] < 0 ? (shape[axis] - 1) * stride : 0;
        l.size += (shape[axis] - 1) * stride;
    }
    return l;
}

static int64_t random_size(uint64_t *seed, int rank) {
    static const int64_t longest[] = {0, 70000, 300, 40, 17};
    return random_between(seed, 1, random_between(seed, 0, 2) == 0 ? 5 : longest[rank]);
}

/* With `kernels` it calls their block, at rank 2. */
static void check_copy(uint64_t *seed, int rank, const copy_kernels *kernels, thread_pool *pool) {
    static const int64_t units[] = {1, 1, 2, 4, 4, 4, 8, 16, 24};
    int64_t unit = units[random_between(seed, 0, COUNT_OF(units) - 1)];
    int64_t shape[RANK];
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = random_size(seed, rank);
        count *= shape[axis];
    }
    layout to = random_layout(seed, rank, shape, false);
    layout from = random_layout(seed, rank, shape, true);
    size_t bytes = (size_t)(to.size * unit);
    uint8_t *source = mem_alloc((size_t)(from.size * unit));
    uint8_t *actual = memset(mem_alloc(bytes), UNTOUCHED, bytes);
    uint8_t *expected = memset(mem_alloc(bytes), UNTOUCHED, bytes);
    for (int64_t i = 0; i < from.size * unit; i++) {
        source[i] = (uint8_t)random_bits(seed);
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t target = 0;
        int64_t origin = from.offset;
        for (int64_t axis = 0, rest = i; axis < rank; rest /= shape[axis++]) {
            target += rest % shape[axis] * to.strides[axis];
            origin += rest % shape[axis] * from.strides[axis];
        }
        memcpy(expected + target * unit, source + origin * unit, (size_t)unit);
    }
    const uint8_t *first = source + from.offset * unit;
    if (kernels) {
        copy_block block = {.unit = (size_t)unit,
                            .rows = shape[0],
                            .columns = shape[1],
                            .to = {to.strides[0] * unit, to.strides[1] * unit},
                            .from = {from.strides[0] * unit, from.strides[1] * unit}};
        kernels->block(actual, first, &block);
    } else {
        copy_strided((size_t)unit, rank, shape, actual, to.strides, first, from.strides, pool);
    }
    assert_true(memcmp(actual, expected, bytes) == 0);
    mem_free(source);
    mem_free(actual);
    mem_free(expected);
}

static void blocks_are_right_on_every_set(void **state) {
    (void)state;
    for (isa set = ISA_PORTABLE; set < ISA_COUNT; set++) {
        uint64_t seed = 1;
        for (int round = 0; cpu_supports(set) && round < 2000; round++) {
            check_copy(&seed, 2, KERNELS_FOR(copy_kernels, set), NULL);
        }
    }
}

static void plans_are_right_at_every_rank(void **state) {
    (void)state;
    thread_pool *pool = NULL;
    assert_ok(pool_create(3, &pool));
    uint64_t seed = 2;
    for (int round = 0; round < 2500; round++) {
        check_copy(&seed, round % (RANK + 1), NULL, round % 2 ? pool : NULL);
    }
    pool_release(pool);
}

static void an_empty_copy_writes_nothing(void **state) {
    (void)state;
    for (int axis = 0; axis < 3; axis++) {
        int64_t shape[] = {2, 2, 2};
        uint8_t to[8] = {0};
        shape[axis] = 0;
        copy_strided(1, 3, shape, to, (int64_t[]){4, 2, 1}, "abcdefgh", (int64_t[]){2, 4, 1}, NULL);
        assert_memory_equal(to, (uint8_t[8]){0}, sizeof to);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_right_on_every_set),
        cmocka_unit_test(plans_are_right_at_every_rank),
        cmocka_unit_test(an_empty_copy_writes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
