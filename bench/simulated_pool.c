/* Linked in the place of the thread pool's hand-over, for bench/scaling.py. One real thread runs
 * the tasks of every worker, and the library's clock then shows the time that they would have taken
 * side by side. */
#include "base/team.h"

/* From the caller's start of a job to a spinning worker's, and back at its end. */
static const double HANDOVER_SECONDS = 2e-6;

static double saved_seconds;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
double __real_clock_seconds(void);
double __wrap_clock_seconds(void);
void __wrap_team_run(thread_pool *pool, int64_t count, task_fn *fn, void *context);

double __wrap_clock_seconds(void) {
    return __real_clock_seconds() - saved_seconds;
}

/* As the real pool: a worker takes its own share first, and then helps the next. */
void __wrap_team_run(thread_pool *pool, int64_t count, task_fn *fn, void *context) {
    int size = count > 1 ? pool_threads(pool) : 1;
    int64_t next[POOL_MAX_THREADS] = {0};
    double busy[POOL_MAX_THREADS] = {0}, longest = 0, start = __real_clock_seconds(), now = start;
    for (int i = 0; i < size; i++) {
        next[i] = ceil_div(count * i, size);
    }
    for (int64_t done = 0; done < count; done++) {
        int worker = 0;
        for (int i = 1; i < size; i++) {
            worker = busy[i] < busy[worker] ? i : worker;
        }
        int share = worker;
        while (next[share] == ceil_div(count * (share + 1), size)) {
            share = (share + 1) % size;
        }
        double before = now;
        fn(context, next[share]++, worker);
        now = __real_clock_seconds();
        busy[worker] += now - before;
        longest = busy[worker] > longest ? busy[worker] : longest;
    }
    saved_seconds += now - start - longest - (size > 1 ? HANDOVER_SECONDS : 0);
}
// NOLINTEND(bugprone-reserved-identifier)
