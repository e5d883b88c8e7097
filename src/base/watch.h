/* Ending a call early: the caller's callback, the deadline, and the budget of constant folding.
 *
 * A call into the library enters a watch, which stays with its thread. Code that can take longer
 * than it takes to read and write its data reports its work there, in units of roughly one float
 * moved, and so learns when to give up. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

enum {
    NODE_WORK = 4096, /* what handling one node of a graph counts as */
    SMALL_WORK =
        1 << 16, /* a step need not report this little, which would cost more than it tells */
    WORK_BETWEEN_POLLS = 1 << 22, /* a few milliseconds */
};

typedef struct watch {
    struct watch *outer;
    const struct watch *leader; /* on a worker: the watch of the thread that it helps */
    bool (*cancelled)(void *context);
    void *context;
    double deadline; /* by clock_seconds(); 0 if there is none */
    double timeout;  /* that set the deadline; 0 if the limit did */
    int64_t work_until_poll, budget;
    atomic_int stop; /* why; 0 while the call may go on */
} watch;

/* `options` may be NULL. A call within another keeps the outer one's callback and deadline. */
void watch_enter(watch *w, const sprat_run_options *options);
void watch_leave(const watch *w);

/* For a worker, during one job. `leader` may be NULL. */
void watch_follow(watch *w, const watch *leader);
watch *watch_current(void);

/* Around the program's own callbacks, whose calls into the library are new ones. */
watch *watch_pause(void);
void watch_resume(watch *paused);

/* For loops that cannot fail: true if they should give up, and so from then on. Their results are
 * then incomplete, so the caller must check watch_status() before it uses or caches them. */
bool watch_stops(int64_t work);
status watch_status(void);

/* The two together, for code that can fail. */
status watch_spend(int64_t work);

/* Asks the callback and the clock now, and gives the status. */
status watch_poll(void);

/* For a loop that holds the current watch, and whose turns take nanoseconds: before a turn, whether
 * to poll; after it, whether the watch has stopped. */
static inline bool watch_is_due(const watch *w) {
    return w->work_until_poll < 0;
}

static inline bool watch_stopped_after(watch *w, int64_t work) {
    w->work_until_poll -= work;
    return atomic_load_explicit(&w->stop, memory_order_relaxed) != 0;
}

/* Sets how much more work loops may do before they give up, and returns what was left of the
 * previous budget. Setting a new budget lets them go on again. */
#define NO_BUDGET (INT64_MAX / 2)
int64_t watch_budget(int64_t work);
