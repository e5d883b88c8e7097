#include "ops/index/scatter.h"

#include <math.h>
#include <string.h>

#include "kernels/copy.h"
#include "kernels/index.h"
#include "ops/index/locator.h"
#include "ops/math/arithmetic.h"

enum { INPUT_X, INPUT_INDICES, INPUT_UPDATES };

static const char *const kind_names[] = {"assign", "add", "mul", "max", "min", NULL};

/* ---- Shapes ---- */

static bool may_have_same_shape(const fact *a, const fact *b) {
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN) {
        return true;
    }
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++) {
        same = !dim_differ(a->shape[axis], b->shape[axis]);
    }
    return same;
}

static status check_updates(inference *c, const fact *wanted) {
    dtype type = c->in[INPUT_X]->type;
    bool arithmetic = type == SPRAT_F32 || type == SPRAT_F64 || type == SPRAT_BOOL ||
                      (dtype_is_integer(type) && dtype_bits(type) >= 8);
    if (((const scatter_attrs *)c->attrs)->kind != SCATTER_ASSIGN && !arithmetic) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "there is no reduction of %s", dtype_label(type).text);
    }
    if (c->in[INPUT_UPDATES]->type != type) {
        return fail(SPRAT_ERROR_MODEL, "the updates must have the data's type");
    }
    if (!may_have_same_shape(c->in[INPUT_UPDATES], wanted)) {
        return fail(SPRAT_ERROR_SHAPE, "the updates must be %s", fact_label(wanted).text);
    }
    fact_copy_shape(&c->out[0], c->in[INPUT_X]);
    return SPRAT_OK;
}

static status elements_infer(inference *c) {
    fact wanted = fact_unknown(c->in[INPUT_X]->type);
    TRY(infer_by_element(c->in[INPUT_X], c->in[INPUT_INDICES],
                         ((const scatter_attrs *)c->attrs)->axis, &wanted));
    return check_updates(c, &wanted);
}

static status nd_infer(inference *c) {
    fact wanted = fact_unknown(c->in[INPUT_X]->type);
    TRY(infer_by_tuple(c->in[INPUT_X], c->in[INPUT_INDICES], 0, &wanted));
    return check_updates(c, &wanted);
}

/* ---- Combining ---- */

/* Rounding its result to f32 gives what f32 arithmetic would. */
static inline double combine_floats(scatter_kind kind, double old, double update) {
    if (kind == SCATTER_ADD) {
        return old + update;
    }
    if (kind == SCATTER_MUL) {
        return old * update;
    }
    return isnan(update) || (kind == SCATTER_MAX ? update > old : update < old) ? update : old;
}

static uint64_t load_integer(dtype type, const void *data, int64_t i) {
    return type == SPRAT_U64 ? ((const uint64_t *)data)[i] : (uint64_t)element_i64(type, data, i);
}

static void combine_integer(scatter_kind kind, dtype type, void *to, const void *from, int64_t i) {
    uint64_t old = load_integer(type, to, i);
    uint64_t update = load_integer(type, from, i);
    bool greater = dtype_is_signed(type) ? (int64_t)update > (int64_t)old : update > old;
    uint64_t result = kind == SCATTER_ADD                ? old + update
                      : kind == SCATTER_MUL              ? old * update
                      : greater == (kind == SCATTER_MAX) ? update
                                                         : old;
    size_t size = dtype_size(type);
    if (size == 1) {
        ((uint8_t *)to)[i] = type == SPRAT_BOOL ? result != 0 : (uint8_t)result;
    } else if (size == 2) {
        ((uint16_t *)to)[i] = (uint16_t)result;
    } else if (size == 4) {
        ((uint32_t *)to)[i] = (uint32_t)result;
    } else {
        ((uint64_t *)to)[i] = result;
    }
}

static void combine_item(scatter_kind kind, dtype type, void *to, const void *from, int64_t count) {
    if (kind == SCATTER_ADD && dtype_size(type) >= 4) {
        binary_row(BINARY_ADD, type, to, (operand){.data = to}, (operand){.data = from}, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (type == SPRAT_F32) {
            ((float *)to)[i] =
                (float)combine_floats(kind, ((float *)to)[i], ((const float *)from)[i]);
        } else if (type == SPRAT_F64) {
            ((double *)to)[i] = combine_floats(kind, ((double *)to)[i], ((const double *)from)[i]);
        } else {
            combine_integer(kind, type, to, from, i);
        }
    }
}

/* For items too short to repay a call. Integers wrap, so their sign does not matter. */
static void add_short_items(dtype type, void *to, const void *from, const int64_t *positions,
                            int64_t count, int64_t unit) {
#define ADD_ITEMS(element)                                                                     \
    for (int64_t k = 0; k < unit; k++) {                                                       \
        for (int64_t i = 0; i < count; i++) {                                                  \
            ((element *)to)[positions[i] * unit + k] += ((const element *)from)[i * unit + k]; \
        }                                                                                      \
    }
    if (type == SPRAT_F32) {
        ADD_ITEMS(float)
    } else if (type == SPRAT_F64) {
        ADD_ITEMS(double)
    } else if (dtype_size(type) == 4) {
        ADD_ITEMS(uint32_t)
    } else {
        ADD_ITEMS(uint64_t)
    }
#undef ADD_ITEMS
}

static void combine_single_floats(scatter_kind kind, float *to, const float *from,
                                  const int64_t *positions, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[positions[i]] = (float)combine_floats(kind, to[positions[i]], from[i]);
    }
}

static void apply_updates(const step *s, const char *updates, const int64_t *positions,
                          int64_t count) {
    scatter_kind kind = ((const scatter_attrs *)s->attrs)->kind;
    const locator *l = s->params;
    const view *y = &s->out[0];
    size_t unit = (size_t)l->unit * dtype_size(y->type);
    if (kind == SCATTER_ASSIGN) {
        put_items(y->data, updates, positions, count, unit);
    } else if (kind == SCATTER_ADD && dtype_size(y->type) >= 4 && l->unit < 8) {
        add_short_items(y->type, y->data, updates, positions, count, l->unit);
    } else if (y->type == SPRAT_F32 && kind == SCATTER_ADD) {
        KERNELS(index_kernels)
            ->add_rows(y->data, (const float *)updates, positions, count, l->unit);
    } else if (y->type == SPRAT_F32 && l->unit == 1) {
        combine_single_floats(kind, y->data, (const float *)updates, positions, count);
    } else {
        for (int64_t i = 0; i < count; i++) {
            combine_item(kind, y->type, (char *)y->data + (size_t)positions[i] * unit,
                         updates + (size_t)i * unit, l->unit);
        }
    }
}

/* ---- Running ---- */

static void scatter_arrange(step *s) {
    view_set_order(&s->in[INPUT_INDICES], NULL);
    view_set_order(&s->in[INPUT_UPDATES], NULL);
}

static status prepare_with(step *s, arena *plan, locator l) {
    for (int i = INPUT_INDICES; i <= INPUT_UPDATES; i++) {
        if (view_bytes(&s->in[i]) == view_bytes(&s->out[0])) {
            s->scratch_bytes += (size_t)round_up((int64_t)view_bytes(&s->in[i]), CACHE_LINE);
        }
    }
    s->params = arena_copy(plan, &l, sizeof l);
    return s->params ? SPRAT_OK : fail_memory();
}

static status elements_prepare(step *s, arena *plan) {
    int axis = ((const scatter_attrs *)s->attrs)->axis;
    return prepare_with(s, plan, locator_by_element(&s->out[0], &s->in[INPUT_INDICES], axis));
}

static status nd_prepare(step *s, arena *plan) {
    return prepare_with(s, plan, locator_by_tuple(&s->out[0], &s->in[INPUT_INDICES], 0));
}

/* A plan may put the output on any input of its shape, which is then read from a copy. */
static view apart_from_output(const step *s, int input, char **scratch) {
    view v = s->in[input];
    if (v.data == s->out[0].data && view_bytes(&v) == view_bytes(&s->out[0])) {
        v.data = memcpy(*scratch, v.data, view_bytes(&v));
        *scratch += round_up((int64_t)view_bytes(&v), CACHE_LINE);
    }
    return v;
}

typedef struct scatter_job {
    const step *step;
    view indices, updates;
    int64_t group; /* items; two groups never write to one place */
    atomic_bool failed;
} scatter_job;

static void scatter_groups(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    scatter_job *job = context;
    const locator *l = job->step->params;
    size_t unit = (size_t)l->unit * dtype_size(job->updates.type);
    int64_t positions[LOCATE_BATCH];
    for (int64_t first = begin * job->group; first < end * job->group; first += LOCATE_BATCH) {
        int64_t count = min_i64(LOCATE_BATCH, end * job->group - first);
        if (!locate(l, &job->indices, first, count, positions)) {
            job->failed = true;
            return;
        }
        apply_updates(job->step, (const char *)job->updates.data + (size_t)first * unit, positions,
                      count);
    }
}

static status scatter_run(const step *s, const run_context *c) {
    const locator *l = s->params;
    const view *x = &s->in[INPUT_X];
    const view *y = &s->out[0];
    char *scratch = s->scratch;
    scatter_job job = {.step = s, .group = l->count};
    job.indices = apart_from_output(s, INPUT_INDICES, &scratch);
    job.updates = apart_from_output(s, INPUT_UPDATES, &scratch);
    if (x->data != y->data) {
        copy_strided(dtype_size(y->type), y->rank, y->shape, y->data, y->strides, x->data,
                     x->strides, c->pool);
    }
    if (l->count == 0) {
        return SPRAT_OK;
    }
    for (int i = 0; i < l->rank && l->walk_steps[i] != 0; i++) {
        job.group /= l->walk[i];
    }
    pool_ranges(c->pool, l->count / job.group, job.group * (8 + 2 * l->unit), scatter_groups, &job);
    return job.failed ? locator_fail(l, &job.indices) : SPRAT_OK;
}

static int elements_map_axis(const inference *c, int input, int axis, int output) {
    (void)input;
    (void)output;
    const fact *x = c->in[INPUT_X];
    bool along = axis != axis_from_front(((const scatter_attrs *)c->attrs)->axis, x->rank) &&
                 dim_equal(x->shape[axis], c->in[INPUT_INDICES]->shape[axis]);
    return along ? axis : AXIS_NONE;
}

static const field scatter_fields[] = {
    ENUM_FIELD(scatter_attrs, kind, kind_names),
    FIELD(scatter_attrs, axis),
    {0},
};

const op op_scatter_elements = {
    .name = "scatter_elements",
    .flags = OP_IN_PLACE,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(scatter_attrs),
    .fields = scatter_fields,
    .infer = elements_infer,
    .arrange = scatter_arrange,
    .prepare = elements_prepare,
    .run = scatter_run,
    .map_axis = elements_map_axis,
};

const op op_scatter_nd = {
    .name = "scatter_nd",
    .flags = OP_IN_PLACE,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(scatter_attrs),
    .fields = scatter_fields,
    .infer = nd_infer,
    .arrange = scatter_arrange,
    .prepare = nd_prepare,
    .run = scatter_run,
};
