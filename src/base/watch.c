#include "base/watch.h"

#include "base/limits.h"
#include "base/os/clock.h"

enum { GOING, CANCELLED, LATE, BAD_TIMEOUT, BAD_LIMITS };

static _Thread_local watch *current;

static void bring_deadline_forward(watch *w, double seconds, double timeout) {
    double deadline = clock_seconds() + seconds;
    if (w->deadline == 0 || deadline < w->deadline) {
        w->deadline = deadline;
        w->timeout = timeout;
    }
}

void watch_enter(watch *w, const sprat_run_options *options) {
    watch *outer = current;
    *w = (watch){.outer = outer, .work_until_poll = WORK_BETWEEN_POLLS, .budget = NO_BUDGET};
    current = w;
    if (outer) {
        w->cancelled = outer->cancelled;
        w->context = outer->context;
        w->deadline = outer->deadline;
        w->timeout = outer->timeout;
        atomic_init(&w->stop, outer->stop);
    }
    if (options && options->cancelled) {
        w->cancelled = options->cancelled;
        w->context = options->context;
    }
    int64_t milliseconds = outer ? 0 : limit_of(SPRAT_LIMIT_MILLISECONDS);
    if (milliseconds > 0) {
        bring_deadline_forward(w, (double)milliseconds / 1000, 0);
    }
    if (options && options->timeout > 0) {
        bring_deadline_forward(w, options->timeout, options->timeout);
    } else if (options && options->timeout != 0) {
        w->stop = BAD_TIMEOUT;
    }
    if (!limits_are_readable()) {
        w->stop = BAD_LIMITS;
    }
}

void watch_leave(const watch *w) {
    current = w->outer;
}

void watch_follow(watch *w, const watch *leader) {
    *w = (watch){.outer = current,
                 .leader = leader,
                 .work_until_poll = WORK_BETWEEN_POLLS,
                 .budget = NO_BUDGET};
    current = w;
}

watch *watch_current(void) {
    return current;
}

watch *watch_pause(void) {
    watch *paused = current;
    current = NULL;
    return paused;
}

void watch_resume(watch *paused) {
    current = paused;
}

static void poll(watch *w) {
    w->work_until_poll = WORK_BETWEEN_POLLS;
    if (w->stop != GOING) {
        return;
    }
    if (w->leader) {
        w->stop = w->leader->stop;
    } else if (w->deadline != 0 && clock_seconds() > w->deadline) {
        w->stop = LATE;
    } else if (w->cancelled) {
        current = NULL;
        if (w->cancelled(w->context)) {
            w->stop = CANCELLED;
        }
        current = w;
    }
}

bool watch_stops(int64_t work) {
    watch *w = current;
    if (!w) {
        return false;
    }
    work = clamp_i64(work, 0, NO_BUDGET);
    if (w->budget != NO_BUDGET && w->budget >= 0) {
        w->budget -= work;
    }
    w->work_until_poll -= work;
    if (w->work_until_poll < 0) {
        poll(w);
    }
    return w->stop != GOING || w->budget < 0;
}

static status status_of(const watch *w) {
    switch (w ? w->stop : GOING) {
    case GOING:
        return w && w->budget < 0 ? fail_limit(SPRAT_LIMIT_FOLDING, "folding takes too much work")
                                  : SPRAT_OK;
    case CANCELLED:
        return fail(SPRAT_ERROR_CANCELLED, "the call was cancelled");
    case LATE:
        return w->timeout > 0 ? fail(SPRAT_ERROR_CANCELLED,
                                     "the call was cancelled by its timeout of %g s", w->timeout)
                              : fail_limit(SPRAT_LIMIT_MILLISECONDS, "the call takes too long");
    case BAD_TIMEOUT:
        return fail(SPRAT_ERROR_ARGUMENT, "a timeout must be a positive number of seconds");
    default:
        return limits_refuse_environment();
    }
}

status watch_status(void) {
    return status_of(current);
}

status watch_spend(int64_t work) {
    return watch_stops(work) ? watch_status() : SPRAT_OK;
}

status watch_poll(void) {
    watch *w = current;
    if (w) {
        poll(w);
    }
    return status_of(w);
}

int64_t watch_budget(int64_t work) {
    watch *w = current;
    int64_t left = w ? w->budget : NO_BUDGET;
    if (w) {
        w->budget = work;
    }
    return left;
}
