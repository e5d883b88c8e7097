/* Cutting work into tasks for the pool, and reporting it to the watch. */
#include "base/team.h"
#include "base/watch.h"

enum {
    /* The least work, in floats moved, that is worth a task of its own. */
    TASK_COST = 12 << 10,
    TASKS_PER_THREAD = 4,
    TASK_WORK = 4096, /* what a watch is told of a task of unknown cost */
    /* The most work of a long range between two looks at the watch. */
    SLICE_WORK = 1 << 24,
};

typedef struct watched_job {
    task_fn *fn;
    void *context;
} watched_job;

static void run_watched_task(void *context, int64_t task, int worker) {
    const watched_job *job = context;
    if (!watch_stops(TASK_WORK)) {
        job->fn(job->context, task, worker);
    }
}

void pool_run(thread_pool *pool, int64_t count, task_fn *fn, void *context) {
    if (count == 1) {
        fn(context, 0, 0);
    } else if (!watch_stops(0)) {
        team_run(pool, count, run_watched_task, &(watched_job){fn, context});
    }
}

typedef struct range_job {
    int64_t count, tasks;
    range_fn *fn;
    void *context;
} range_job;

static void run_range(void *context, int64_t task, int worker) {
    const range_job *job = context;
    interval range = share_of(job->count, job->tasks, task);
    job->fn(job->context, range.begin, range.end, worker);
}

void pool_ranges(thread_pool *pool, int64_t count, int64_t item_cost, range_fn *fn, void *context) {
    int64_t tasks = 1;
    if (pool) {
        int threads = pool_threads(pool);
        double worthwhile = (double)count * (double)item_cost / TASK_COST;
        int64_t most = min_i64(count, (int64_t)threads * TASKS_PER_THREAD);
        tasks = worthwhile < (double)most ? (int64_t)worthwhile : most;
        tasks -= tasks > threads ? tasks % threads : 0;
    }
    if (tasks > 1) {
        range_job job = {.count = count, .tasks = tasks, .fn = fn, .context = context};
        team_run(pool, tasks, run_range, &job);
    } else if (count > 0) {
        fn(context, 0, count, 0);
    }
}

typedef struct long_job {
    int64_t item_cost;
    range_fn *fn;
    void *context;
} long_job;

static void run_slices(void *context, int64_t begin, int64_t end, int worker) {
    const long_job *job = context;
    int64_t slice = end - begin;
    if ((double)slice * (double)job->item_cost > SLICE_WORK) {
        slice = max_i64(SLICE_WORK / job->item_cost, 1);
    }
    for (; begin < end && !watch_stops(min_i64(slice, end - begin) * job->item_cost);
         begin += slice) {
        job->fn(job->context, begin, min_i64(begin + slice, end), worker);
    }
}

void pool_long_ranges(thread_pool *pool, int64_t count, int64_t item_cost, range_fn *fn,
                      void *context) {
    if ((double)count * (double)item_cost <= SMALL_WORK) {
        pool_ranges(pool, count, item_cost, fn, context);
    } else if (!watch_stops(0)) {
        pool_ranges(pool, count, item_cost, run_slices,
                    &(long_job){.item_cost = item_cost, .fn = fn, .context = context});
    }
}
