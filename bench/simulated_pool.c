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

/* Each worker runs its share in one go, as a core would with its own cache. None helps another,
 * though in the real pool those that finish early do. */
void __wrap_team_run(thread_pool *pool, int64_t count, task_fn *fn, void *context) {
    int size = count > 1 ? pool_threads(pool) : 1;
    double longest = 0, start = __real_clock_seconds(), now = start;
    for (int worker = 0; worker < size; worker++) {
        int64_t end = ceil_div(count * (worker + 1), size);
        for (int64_t task = ceil_div(count * worker, size); task < end; task++) {
            fn(context, task, worker);
        }
        double before = now;
        now = __real_clock_seconds();
        longest = now - before > longest ? now - before : longest;
    }
    saved_seconds += now - start - longest - (size > 1 ? HANDOVER_SECONDS : 0);
}
// NOLINTEND(bugprone-reserved-identifier)
