#include "ops/index/gather_items.h"
#include "kernels/index.h"
#include "ops/index/locator.h"

typedef struct gather_job {
    const step *step;
    atomic_bool failed;
} gather_job;

static void gather_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    gather_job *job = context;
    const step *s = job->step;
    const locator *l = s->params;
    size_t unit = (size_t)l->unit * dtype_size(s->out[0].type);
    int64_t positions[LOCATE_BATCH];
    for (int64_t first = begin; first < end; first += LOCATE_BATCH) {
        int64_t count = min_i64(LOCATE_BATCH, end - first);
        if (!locate(l, &s->in[1], first, count, positions)) {
            job->failed = true;
            return;
        }
        take_items((char *)s->out[0].data + (size_t)first * unit, s->in[0].data, positions, count,
                   unit);
    }
}

status run_gather_items(const step *s, const run_context *c) {
    const locator *l = s->params;
    gather_job job = {s, false};
    pool_ranges(c->pool, l->count, 8 + 2 * l->unit, gather_range, &job);
    return job.failed ? locator_fail(l, &s->in[1]) : SPRAT_OK;
}

status keep_locator(step *s, arena *plan, locator l) {
    s->params = arena_copy(plan, &l, sizeof l);
    return s->params ? SPRAT_OK : fail_memory();
}
