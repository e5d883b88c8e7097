#include "ops/index/select.h"

#include <math.h>
#include <string.h>

#include "base/watch.h"
#include "kernels/sampling.h"

enum {
    INPUT_BOXES,
    INPUT_SCORES,
    INPUT_MAX_PER_CLASS,
    INPUT_MAX_OVERLAP,
    INPUT_MIN_SCORE,
    INPUT_COUNT
};

static status check_shapes(const fact *boxes, const fact *scores) {
    if ((boxes->rank != RANK_UNKNOWN && boxes->rank != 3) ||
        (scores->rank != RANK_UNKNOWN && scores->rank != 3) ||
        dim_differ(fact_dim(boxes, 2), dim_of(4)) ||
        dim_differ(fact_dim(boxes, 0), fact_dim(scores, 0)) ||
        dim_differ(fact_dim(boxes, 1), fact_dim(scores, 2))) {
        return fail(SPRAT_ERROR_SHAPE,
                    "boxes must be [batch, n, 4] and scores [batch, classes, n]");
    }
    if (dim_less(dim_of(INT32_MAX), fact_dim(boxes, 1))) {
        return fail(SPRAT_ERROR_LIMIT, "there are 2^31 boxes or more");
    }
    return SPRAT_OK;
}

static status suppress_infer(inference *c) {
    c->out[0].type = SPRAT_I64;
    TRY(fact_set_rank(&c->out[0], 2));
    c->out[0].shape[1] = dim_of(3);
    for (int i = 0; i < INPUT_COUNT; i++) {
        dtype wanted = i == INPUT_MAX_PER_CLASS ? SPRAT_I64 : SPRAT_F32;
        if (fact_is_present(c->in[i]) && c->in[i]->type != wanted) {
            return fail(SPRAT_ERROR_MODEL, "input %d must be %s", i, dtype_label(wanted).text);
        }
        if (i > INPUT_SCORES && fact_is_present(c->in[i]) &&
            dim_less(dim_of(1), fact_count(c->in[i]))) {
            return fail(SPRAT_ERROR_SHAPE, "input %d must be a scalar", i);
        }
    }
    return check_shapes(c->in[INPUT_BOXES], c->in[INPUT_SCORES]);
}

/* Each class of each batch item is a task, whose list holds a count and then the chosen boxes. */
typedef struct suppress_job {
    const step *step;
    int64_t classes, box_count, max_per_class;
    float max_overlap;
    const float *min_score;
    int32_t *lists;
} suppress_job;

static size_t worker_bytes(int64_t box_count) {
    int64_t each = sizeof(uint64_t) + BOX_FIELDS * sizeof(float);
    return (size_t)round_up(box_count * each + 1, CACHE_LINE);
}

static status suppress_prepare(step *s, arena *plan) {
    (void)plan;
    const view *scores = &s->in[INPUT_SCORES];
    s->scratch_bytes = worker_bytes(scores->shape[2]) * (size_t)s->threads +
                       2 * (size_t)view_count(scores) * sizeof(int32_t);
    return SPRAT_OK;
}

/* Larger for a higher score, and among equal scores for an earlier box. */
static uint64_t rank_key(float score, int64_t box) {
    uint32_t bits = 0;
    score += 0.0F; /* -0 becomes 0 */
    memcpy(&bits, &score, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | 1U << 31;
    return (uint64_t)bits << 32 | (UINT32_MAX - (uint32_t)box);
}

static void sift_down(uint64_t *heap, int64_t count, int64_t place) {
    uint64_t key = heap[place];
    for (int64_t child = 2 * place + 1; child < count; child = 2 * place + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] <= key) {
            break;
        }
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = key;
}

/* A heap, because few of the candidates are usually looked at. */
static int64_t heap_candidates(const suppress_job *job, const float *scores, uint64_t *heap) {
    int64_t count = 0;
    float floor = job->min_score ? *job->min_score : 0;
    for (int64_t box = 0; box < job->box_count; box++) {
        if (scores[box] > floor || !job->min_score) {
            heap[count++] = rank_key(scores[box], box);
        }
    }
    for (int64_t place = count / 2 - 1; place >= 0; place--) {
        sift_down(heap, count, place);
    }
    return count;
}

static void read_box(const float *given, bool centred, float box[BOX_FIELDS]) {
    for (int axis = 0; axis < 2; axis++) {
        float a = given[axis];
        float b = given[axis + 2];
        box[BOX_LOW + axis] = centred ? a - b / 2 : a < b ? a : b;
        box[BOX_HIGH + axis] = centred ? a + b / 2 : a < b ? b : a;
    }
    box[BOX_AREA] = (box[BOX_HIGH] - box[BOX_LOW]) * (box[BOX_HIGH + 1] - box[BOX_LOW + 1]);
}

static void suppress_class(const suppress_job *job, int64_t task, uint64_t *heap) {
    const step *s = job->step;
    int64_t n = job->box_count;
    const float *boxes = (const float *)s->in[INPUT_BOXES].data + task / job->classes * n * 4;
    int64_t left = heap_candidates(job, (const float *)s->in[INPUT_SCORES].data + task * n, heap);
    float *kept = (float *)(heap + n);
    int32_t *list = job->lists + task * (job->max_per_class + 1);
    int32_t count = 0;
    while (left > 0 && count < job->max_per_class && !watch_stops(count + 16)) {
        int64_t index = UINT32_MAX - (uint32_t)heap[0];
        heap[0] = heap[--left];
        sift_down(heap, left, 0);
        float box[BOX_FIELDS];
        read_box(boxes + index * 4, ((const non_max_suppression_attrs *)s->attrs)->centred, box);
        if (!KERNELS(sampling_kernels)->overlaps_any(box, kept, n, count, job->max_overlap)) {
            for (int i = 0; i < BOX_FIELDS; i++) {
                kept[i * n + count] = box[i];
            }
            list[++count] = (int32_t)index;
        }
    }
    list[0] = count;
}

static void suppress_classes(void *context, int64_t begin, int64_t end, int worker) {
    const suppress_job *job = context;
    char *scratch = (char *)job->step->scratch + (size_t)worker * worker_bytes(job->box_count);
    for (int64_t task = begin; task < end; task++) {
        suppress_class(job, task, (uint64_t *)scratch);
    }
}

static const void *optional_scalar(const view *v) {
    return v->type != SPRAT_NONE && view_count(v) == 1 ? v->data : NULL;
}

static status write_rows(const suppress_job *job, const run_context *c, int64_t tasks) {
    int64_t total = 0;
    for (int64_t task = 0; task < tasks; task++) {
        total += job->lists[task * (job->max_per_class + 1)];
    }
    void *result = NULL;
    TRY(step_output(job->step, c, 0, 2, (int64_t[]){total, 3}, &result));
    int64_t *row = result;
    for (int64_t task = 0; task < tasks; task++) {
        const int32_t *list = job->lists + task * (job->max_per_class + 1);
        for (int32_t i = 0; i < list[0]; i++, row += 3) {
            row[0] = task / job->classes;
            row[1] = task % job->classes;
            row[2] = list[i + 1];
        }
    }
    return SPRAT_OK;
}

static status suppress_run(const step *s, const run_context *c) {
    const int64_t *shape = s->in[INPUT_SCORES].shape;
    const int64_t *max_per_class = optional_scalar(&s->in[INPUT_MAX_PER_CLASS]);
    const float *max_overlap = optional_scalar(&s->in[INPUT_MAX_OVERLAP]);
    suppress_job job = {
        .step = s,
        .classes = shape[1],
        .box_count = shape[2],
        .max_per_class = max_per_class ? clamp_i64(*max_per_class, 0, shape[2]) : 0,
        .max_overlap = max_overlap ? *max_overlap : 0,
        .min_score = optional_scalar(&s->in[INPUT_MIN_SCORE]),
        .lists = (int32_t *)((char *)s->scratch + worker_bytes(shape[2]) * (size_t)s->threads),
    };
    if (isnan(job.max_overlap) || job.max_overlap < 0 || job.max_overlap > 1) {
        return fail(SPRAT_ERROR_SHAPE, "the overlap threshold is %g, not between 0 and 1",
                    job.max_overlap);
    }
    int64_t tasks = job.max_per_class > 0 ? shape[0] * shape[1] : 0;
    pool_ranges(c->pool, tasks, 8 * job.box_count, suppress_classes, &job);
    return write_rows(&job, c, tasks);
}

const op op_non_max_suppression = {
    .name = "non_max_suppression",
    .flags = OP_DYNAMIC,
    .min_inputs = 2,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .attrs_size = sizeof(non_max_suppression_attrs),
    .fields = (const field[]){FIELD(non_max_suppression_attrs, centred), {0}},
    .infer = suppress_infer,
    .prepare = suppress_prepare,
    .run = suppress_run,
};
