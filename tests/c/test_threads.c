/* Sixteen threads share new models, an expression and a profile, with mixed shapes, while weights
 * are packed, dropped and restored. `make test-races` also looks for races. */
#include "workloads.h"

enum { THREADS = 16, ROUNDS = 2 };

static digests expected;
static commons shared;
static bool in_step;
static pthread_barrier_t start;
static atomic_int arrivals;

static void after_call(const char *call) {
    (void)call;
}

static void *run_workloads(void *unused) {
    int index = arrivals++;
    pthread_barrier_wait(&start);
    for (size_t turn = 0; turn < COUNT_OF(workloads); turn++) {
        size_t workload = (turn + (size_t)(in_step ? 0 : index)) % COUNT_OF(workloads);
        int size = (index + (int)turn) % SIZES;
        if (in_step) {
            pthread_barrier_wait(&start);
        }
        if (workloads[workload](&shared, size) != expected[workload][size]) {
            print_error("workload %zu gave other bits at size %d\n", workload, size);
            mistakes++;
        }
    }
    return unused;
}

/* In step, all threads come upon each empty cache at once. Out of step, all workloads overlap. */
static void all_get_the_bits_of_one_thread(void **state) {
    (void)state;
    commons alone = make_commons(1);
    run_every_workload(&alone, expected);
    free_commons(&alone);
    pthread_barrier_init(&start, NULL, THREADS);
    for (int round = 0; round < ROUNDS; round++) {
        shared = make_commons(2 + round);
        in_step = round % 2;
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++) {
            assert_int_equal(pthread_create(&threads[i], NULL, run_workloads, NULL), 0);
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
        }
        free_commons(&shared);
    }
    assert_int_equal(mistakes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(all_get_the_bits_of_one_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
