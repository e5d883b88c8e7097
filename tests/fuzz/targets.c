#include "targets.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/recycle.h"

enum { DEADLINE_MILLISECONDS = 100, MOST_SECONDS = 10, MOST_STEPS = 500 };

static const char LIMITS[] = "memory=64M,unpacked_bytes=8M,folding=64K";

const target targets[] = {
    {"graph", fuzz_graph, change_all, mutate_graph},
    {.name = "operator", .run = fuzz_operator, .change = change_all},
    {.name = "model", .run = fuzz_model, .change = change_all},
    {"nnef", fuzz_nnef, change_graph_text, mutate_text},
    {.name = "weights", .run = fuzz_nnef, .change = change_files},
    {.name = "archive", .run = fuzz_model, .change = change_archive},
    {.name = "frozen", .run = fuzz_frozen, .change = change_frozen},
    {"value", fuzz_value, change_all, mutate_text},
    {"expression", fuzz_expression, change_all, mutate_text},
    {"profile", fuzz_profile, change_all, mutate_text},
#ifdef FUZZ_COMMAND
    {"npy", fuzz_npy, change_all, mutate_text},
    {.name = "npz", .run = fuzz_npz, .change = change_all},
#endif
    {0},
};

const target *target_named(const char *name) {
    const target *t = targets;
    while (t->name && strcmp(t->name, name) != 0) {
        t++;
    }
    return t->name ? t : NULL;
}

static bool time_is_capped;

static void give_up(int signal_number) {
    static const char message[] = "broken promise: an input takes little time\n";
    (void)signal_number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    abort();
}

void cap_time(void) {
    time_is_capped = true;
    signal(SIGPROF, give_up);
}

/* It counts the process's own time, so that a busy machine raises no false alarm. */
static void set_alarm(int seconds) {
    if (time_is_capped) {
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {.tv_sec = seconds}}, NULL);
    }
}

static bool out_of_steps(void *steps) {
    return ++*(int *)steps > MOST_STEPS;
}

sprat_run_options limited_run(int *steps) {
    *steps = 0;
    return (sprat_run_options){.cancelled = out_of_steps,
                               .context = steps,
                               .timeout = time_is_capped ? DEADLINE_MILLISECONDS / 1000.0 : 0};
}

static outcome attempt(const target *t, const uint8_t *data, size_t size, int milliseconds) {
    require(!sprat_limits_parse(LIMITS) && !sprat_limit_set(SPRAT_LIMIT_MILLISECONDS, milliseconds),
            "the limits are set");
    int64_t used = sprat_memory_used();
    set_alarm(MOST_SECONDS);
    outcome result = t->run(data, size);
    set_alarm(0);
    recycled_release();
    require(sprat_memory_used() == used, "all memory comes back");
    return result;
}

outcome target_run(const target *t, const uint8_t *data, size_t size) {
    uint8_t *exact = memcpy(malloc(size ? size : 1), data, size);
    outcome result = attempt(t, exact, size, time_is_capped ? DEADLINE_MILLISECONDS : 0);
    /* A small file must load soon even if there is no deadline. */
    if (result == REFUSED && strstr(last_refusal(), "milliseconds=")) {
        result = attempt(t, exact, size, 0);
    }
    free(exact);
    return result;
}
