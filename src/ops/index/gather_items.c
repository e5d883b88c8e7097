/* Gathering by element and by tuple. */
#include "kernels/index.h"
#include "ops/index/gather.h"
#include "ops/ml/locator.h"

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

static status gather_run(const step *s, const run_context *c) {
    const locator *l = s->params;
    gather_job job = {s, false};
    pool_ranges(c->pool, l->count, 8 + 2 * l->unit, gather_range, &job);
    return job.failed ? locator_blame(l, &s->in[1]) : SPRAT_OK;
}

static status keep_locator(step *s, arena *plan, locator l) {
    s->params = arena_copy(plan, &l, sizeof l);
    return s->params ? SPRAT_OK : fail_memory();
}

static int axis_of(const void *attrs) {
    return ((const gather_attrs *)attrs)->axis;
}

static status elements_infer(inference *c) {
    return infer_by_element(c->in[0], c->in[1], axis_of(c->attrs), &c->out[0]);
}

static void elements_arrange(step *s) {
    view_set_order(&s->in[1], NULL);
}

static status elements_prepare(step *s, arena *plan) {
    return keep_locator(s, plan, locator_by_element(&s->in[0], &s->in[1], axis_of(s->attrs)));
}

static int elements_map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    if (axis == axis_from_front(axis_of(c->attrs), c->in[0]->rank)) {
        return input == 1 ? axis : AXIS_NONE;
    }
    return dim_equal(c->in[0]->shape[axis], c->in[1]->shape[axis]) ? axis : AXIS_NONE;
}

const op op_gather_elements = {
    .name = "gather_elements",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(gather_attrs),
    .fields = (const field[]){FIELD(gather_attrs, axis), {0}},
    .infer = elements_infer,
    .arrange = elements_arrange,
    .prepare = elements_prepare,
    .run = gather_run,
    .map_axis = elements_map_axis,
};

static int batch_axes_of(const void *attrs) {
    return ((const gather_nd_attrs *)attrs)->batch_axes;
}

static status nd_infer(inference *c) {
    return infer_by_tuple(c->in[0], c->in[1], batch_axes_of(c->attrs), &c->out[0]);
}

static status nd_prepare(step *s, arena *plan) {
    return keep_locator(s, plan, locator_by_tuple(&s->in[0], &s->in[1], batch_axes_of(s->attrs)));
}

static int nd_map_axis(const inference *c, int input, int axis, int output) {
    int outer = c->in[1]->rank - 1;
    if (input == 1 || axis < batch_axes_of(c->attrs)) {
        return axis < outer ? axis : AXIS_NONE;
    }
    int mapped = axis + c->out[output].rank - c->in[0]->rank;
    return mapped >= outer ? mapped : AXIS_NONE;
}

const op op_gather_nd = {
    .name = "gather_nd",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(gather_nd_attrs),
    .fields = (const field[]){FIELD(gather_nd_attrs, batch_axes), {0}},
    .infer = nd_infer,
    .prepare = nd_prepare,
    .run = gather_run,
    .map_axis = nd_map_axis,
};
