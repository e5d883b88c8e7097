/* libFuzzer's entry points:  fuzzer --target=NAME [libFuzzer's arguments]
 * With no target, it lists them. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "targets.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor,
                                 size_t donor_size, uint8_t *out, size_t capacity, unsigned seed);

static const target *chosen;

/* libFuzzer counts only wall time. So `ulimit -St` ends the work, as this signal asks it to. */
static void stop_fuzzing(int signal_number) {
    (void)signal_number;
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    static const char option[] = "--target=";
    if (*count > 1 && strncmp((*arguments)[1], option, strlen(option)) == 0) {
        chosen = target_named((*arguments)[1] + strlen(option));
    }
    if (!chosen) {
        for (const target *t = targets; t->name; t++) {
            puts(t->name);
        }
        exit(*count > 1 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    signal(SIGXCPU, stop_fuzzing);
    cap_time();
    return 0;
}

extern uint8_t __start___sancov_cntrs[], __stop___sancov_cntrs[];

/* An input that is far slower than most shows no coverage, so that the corpus stays quick. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { SLOW = 30, MEMORY = 256 };
    static double usual = CLOCKS_PER_SEC / 1000.0;
    clock_t start = clock();
    target_run(chosen, data, size);
    double taken = (double)(clock() - start);
    if (taken > SLOW * usual) {
        memset(__start___sancov_cntrs, 0, (size_t)(__stop___sancov_cntrs - __start___sancov_cntrs));
    } else {
        usual += (taken - usual) / MEMORY;
    }
    return 0;
}

static void change_bytes(mutation *m) {
    m->size = LLVMFuzzerMutate(m->data, m->size, m->capacity);
}

static size_t mutate(mutation m) {
    if (chosen->mutate && draw(&m.seed, 5) != 0) {
        chosen->mutate(&m);
    } else {
        chosen->change(&m);
    }
    return m.size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate((mutation){.data = data,
                             .size = size,
                             .capacity = capacity,
                             .seed = seed,
                             .change_bytes = change_bytes,
                             .donor = data,
                             .donor_size = size});
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor,
                                 size_t donor_size, uint8_t *out, size_t capacity, unsigned seed) {
    size = size < capacity ? size : capacity;
    memcpy(out, data, size);
    return mutate((mutation){.data = out,
                             .size = size,
                             .capacity = capacity,
                             .seed = seed,
                             .change_bytes = change_bytes,
                             .donor = donor,
                             .donor_size = donor_size});
}
