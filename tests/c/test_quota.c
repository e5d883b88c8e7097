/* The default number of threads, on a machine whose /proc, /sys and affinity mask are made up. */
#include "signal_model.h"

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/os/machine.h"

typedef struct machine {
    int threads; /* that it should get */
    int processors;
    const char *files[8][2]; /* paths and their contents */
} machine;

static const machine *current;

FILE *fopen(const char *path, const char *mode) {
    if (!current) {
        FILE *(*real)(const char *, const char *) = NULL;
        *(void **)&real = dlsym(RTLD_NEXT, "fopen");
        return real(path, mode);
    }
    for (size_t i = 0; i < COUNT_OF(current->files) && current->files[i][0]; i++) {
        if (strcmp(current->files[i][0], path) == 0) {
            return fmemopen((void *)current->files[i][1], strlen(current->files[i][1]), "r");
        }
    }
    errno = ENOENT;
    return NULL;
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    (void)pid;
    CPU_ZERO_S(size, set);
    for (int i = 0; i < (current ? current->processors : 1); i++) {
        CPU_SET_S(2 * (size_t)i, size, set);
    }
    return 0;
}

#define GROUPS "/proc/self/cgroup"
#define V2 "/sys/fs/cgroup"
#define V1 "/sys/fs/cgroup/cpu"

static const machine machines[] = {
    /* A cpuset alone, with neither /proc nor /sys, and with /proc alone. */
    {.threads = 6, .processors = 6},
    {6, 6, {{GROUPS, "0::/a/b\n"}}},
    /* Version 2: in a container, without a quota, rounded up, and the tightest of the ancestors. */
    {2, 8, {{GROUPS, "0::/\n"}, {V2 "/cpu.max", "200000 100000\n"}}},
    {8, 8, {{GROUPS, "0::/\n"}, {V2 "/cpu.max", "max 100000\n"}}},
    {1, 8, {{GROUPS, "0::/a\n"}, {V2 "/a/cpu.max", "5000 100000\n"}}},
    {3, 8, {{GROUPS, "0::/a/b\n"}, {V2 "/a/b/cpu.max", "700 100"}, {V2 "/a/cpu.max", "250 100"}}},
    {4, 4, {{GROUPS, "0::/\n"}, {V2 "/cpu.max", "1600000 100000\n"}}},
    /* Version 1: a container sees the host's path, but has its own group at the root. */
    {3,
     8,
     {{GROUPS, "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n"},
      {V1 "/cpu.cfs_quota_us", "300000\n"},
      {V1 "/cpu.cfs_period_us", "100000\n"}}},
    {2,
     8,
     {{GROUPS, "4:cpuacct,cpu:/a\n0::/\n"},
      {V1 "/a/cpu.cfs_quota_us", "100000\n"},
      {V1 "/a/cpu.cfs_period_us", "50000\n"}}},
    {8,
     8,
     {{GROUPS, "4:cpu:/\n"},
      {V1 "/cpu.cfs_quota_us", "-1\n"},
      {V1 "/cpu.cfs_period_us", "100000\n"}}},
    /* Another controller's group, and files that make no sense. */
    {8,
     8,
     {{GROUPS, "4:cpuset:/a\n3:cpu:/\n"},
      {V1 "/a/cpu.cfs_quota_us", "1\n"},
      {V1 "/a/cpu.cfs_period_us", "1\n"}}},
    {8, 8, {{GROUPS, "\n/\n::\n0::/\n"}, {V2 "/cpu.max", "7 0\n"}}},
};

static int threads_on(const machine *m) {
    sprat_model *model = NULL;
    sprat_tensor x = {SPRAT_F32, 3, (int64_t[]){1, CHANNELS, MAX_PUSH}, numbers}, y = {0};
    current = m;
    status result = make_signal_model(0, &model);
    result = result ? result : sprat_model_run(model, &x, &y, NULL);
    current = NULL;
    assert_ok(result);
    int threads = sprat_model_threads(model);
    sprat_tensor_free(&y);
    sprat_model_free(model);
    return threads;
}

static void the_default_follows_the_cpuset_and_the_quota(void **state) {
    (void)state;
    unsetenv("SPRAT_THREADS");
    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        assert_int_equal(threads_on(&machines[i]), machines[i].threads);
    }
}

static int64_t memory_on(const machine *m) {
    current = m;
    int64_t bytes = machine_memory();
    current = NULL;
    return bytes;
}

/* Swap adds the same amount to each. */
static void the_memory_follows_the_tightest_quota(void **state) {
    (void)state;
    int64_t whole = memory_on(&machines[0]);
    int64_t small = memory_on(&(machine){.files = {{GROUPS, "0::/a/b\n"},
                                                   {V2 "/a/b/memory.max", "max\n"},
                                                   {V2 "/a/memory.max", "1000000\n"}}});
    assert_true(small >= 1000000 && small < whole);
    machine first = {
        .files = {{GROUPS, "6:memory:/a\n"}, {V2 "/memory/memory.limit_in_bytes", "3000000\n"}}};
    assert_int_equal(memory_on(&first), small + 2000000);
    first.files[1][1] = "9223372036854771712\n";
    assert_int_equal(memory_on(&first), whole);
}

static void the_environment_comes_first(void **state) {
    (void)state;
    setenv("SPRAT_THREADS", "5", 1);
    assert_int_equal(threads_on(&machines[2]), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_follows_the_cpuset_and_the_quota),
        cmocka_unit_test(the_memory_follows_the_tightest_quota),
        cmocka_unit_test(the_environment_comes_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
