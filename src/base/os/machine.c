#include "base/os/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/pool.h"

/* Reads up to two numbers. One that is missing, or is "max", is 0. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
    char path[PATH_MAX + 32], line[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file && fgets(line, sizeof line, file)) {
        char *rest = NULL;
        *first = strtol(line, &rest, 10);
        *second = strtol(rest, NULL, 10);
    }
    if (file) {
        fclose(file);
    }
}

static int64_t processors_of(const char *folder) {
    long quota = 0, period = 0, unused = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

static int64_t memory_of(const char *folder) {
    long bytes = 0, unused = 0;
    read_numbers(folder, "memory.max", &bytes, &unused);
    read_numbers(folder, "memory.limit_in_bytes", &bytes, &unused);
    return bytes > 0 ? bytes : INT64_MAX;
}

/* What cgroups limit. The first version has a tree for each controller, the second one for all. */
typedef struct controller {
    const char *name, *tree;
    int64_t (*quota_of)(const char *folder);
} controller;

/* The tightest quota of a cgroup and its ancestors. */
static int64_t quota_along(const controller *c, const char *root, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    int64_t least = c->quota_of(folder);
    for (char *slash; (slash = strrchr(folder + strlen(root), '/'));) {
        *slash = '\0';
        least = min_i64(least, c->quota_of(folder));
    }
    return least;
}

/* A line reads "4:cpu,cpuacct:/group". */
static bool names_controller(const char *line, const char *group, const char *name) {
    size_t length = strlen(name);
    for (const char *at = line + 1; at < group; at++) {
        if (strchr(":,", at[-1]) && strncmp(at, name, length) == 0 && strchr(":,", at[length])) {
            return true;
        }
    }
    return false;
}

static int64_t cgroup_quota(const controller *c) {
    int64_t least = INT64_MAX;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) {
        return least;
    }
    char line[1024];
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        const char *group = strchr(line, '/');
        if (group && strncmp(line, "0::", 3) == 0) {
            least = min_i64(least, quota_along(c, "/sys/fs/cgroup", group));
        } else if (group && names_controller(line, group, c->name)) {
            least = min_i64(least, quota_along(c, c->tree, group));
        }
    }
    fclose(groups);
    return least;
}

static int64_t usable_processors(void) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
}

int machine_threads(void) {
    const char *setting = getenv("SPRAT_THREADS");
    int64_t threads = setting ? strtol(setting, NULL, 10) : 0;
    if (threads <= 0) {
        static const controller processors = {
            .name = "cpu", .tree = "/sys/fs/cgroup/cpu", .quota_of = processors_of};
        threads = min_i64(usable_processors(), cgroup_quota(&processors));
    }
    return (int)clamp_i64(threads, 1, POOL_MAX_THREADS);
}

int64_t machine_memory(void) {
    static const controller memory = {
        .name = "memory", .tree = "/sys/fs/cgroup/memory", .quota_of = memory_of};
    struct sysinfo machine;
    if (sysinfo(&machine) != 0) {
        return cgroup_quota(&memory);
    }
    return min_i64((int64_t)machine.totalram * machine.mem_unit, cgroup_quota(&memory)) +
           (int64_t)machine.totalswap * machine.mem_unit;
}

bool machine_has_neon_dot(void) {
#if defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    return false;
#endif
}
