#include "ops/index/gather.h"

#include "kernels/index.h"
#include "ops/index/indices.h"

/* Exporters read a size by gathering from a shape. */
static void gather_items(inference *c, int axis) {
    const fact *x = c->in[0];
    const fact *indices = c->in[1];
    dim *items = fact_is_fixed(x) && fact_is_fixed(indices) ? inference_items(c, 0) : NULL;
    if (!items) {
        return;
    }
    int64_t size = x->shape[axis].value;
    int64_t inner = fact_span(x, axis + 1, x->rank).value;
    int64_t index_count = fact_count(indices).value;
    int64_t count = fact_count(&c->out[0]).value;
    for (int64_t i = 0; i < count; i++) {
        dim index = fact_item(indices, i / inner % index_count);
        if (dim_is_fixed(index) && index.value >= -size && index.value < size) {
            int64_t position = index.value < 0 ? index.value + size : index.value;
            items[i] =
                fact_item(x, (i / inner / index_count * size + position) * inner + i % inner);
        }
    }
}

static status gather_infer(inference *c) {
    const gather_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    const fact *indices = c->in[1];
    TRY(indices_check_type(indices));
    if (x->rank == RANK_UNKNOWN || indices->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    int axis = 0;
    TRY(axis_resolve(attrs->axis, x->rank, &axis));
    fact *y = &c->out[0];
    TRY(fact_set_rank(y, x->rank - 1 + indices->rank));
    for (int i = 0; i < y->rank; i++) {
        y->shape[i] = i < axis                   ? x->shape[i]
                      : i < axis + indices->rank ? indices->shape[i - axis]
                                                 : x->shape[i + 1 - indices->rank];
    }
    gather_items(c, axis);
    return SPRAT_OK;
}

static int gather_axis(const step *s) {
    return axis_from_front(((const gather_attrs *)s->attrs)->axis, s->in[0].rank);
}

/* The output keeps the input's order, with the indices' axes in the place of the gathered one. */
static void gather_arrange(step *s) {
    int axis = gather_axis(s);
    int index_rank = s->in[1].rank;
    int order[MAX_RANK];
    int out_order[MAX_RANK];
    int placed = 0;
    view_order(&s->in[0], order);
    for (int i = 0; i < s->in[0].rank; i++) {
        if (order[i] != axis) {
            out_order[placed++] = order[i] < axis ? order[i] : order[i] + index_rank - 1;
            continue;
        }
        for (int k = 0; k < index_rank; k++) {
            out_order[placed++] = axis + k;
        }
    }
    view_set_order(&s->in[0], order);
    view_set_order(&s->in[1], NULL);
    view_set_order(&s->out[0], out_order);
}

/* In memory the input is [outer, size, unit], and the output [outer, count, unit]. */
typedef struct gather_params {
    int64_t outer, size, count;
    size_t unit;
} gather_params;

/* The number of elements that lie in memory between two neighbours on the axis. */
static int64_t inner_elements(const view *x, int axis, const view *y, int index_rank) {
    if (x->shape[axis] > 1) {
        return x->strides[axis];
    }
    for (int k = axis + index_rank - 1; k >= axis; k--) {
        if (y->shape[k] > 1) {
            return y->strides[k];
        }
    }
    return view_count(y);
}

static status gather_prepare(step *s, arena *plan) {
    gather_params *p = s->params = arena_new(plan, gather_params, 1);
    if (!p) {
        return fail_memory();
    }
    int axis = gather_axis(s);
    int64_t inner = inner_elements(&s->in[0], axis, &s->out[0], s->in[1].rank);
    p->size = s->in[0].shape[axis];
    p->count = view_count(&s->in[1]);
    p->outer = view_count(&s->out[0]) / p->count / inner;
    p->unit = (size_t)inner * dtype_size(s->in[0].type);
    s->scratch_bytes = (size_t)p->count * sizeof(int64_t);
    return SPRAT_OK;
}

static void gather_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const gather_params *p = s->params;
    const int64_t *positions = s->scratch;
    const char *from = (const char *)s->in[0].data + (size_t)(begin / p->count * p->size) * p->unit;
    for (int64_t first = begin % p->count; begin < end; first = 0) {
        int64_t count = min_i64(p->count - first, end - begin);
        take_items((char *)s->out[0].data + (size_t)begin * p->unit, from, positions + first, count,
                   p->unit);
        from += (size_t)p->size * p->unit;
        begin += count;
    }
}

static status gather_run(const step *s, const run_context *c) {
    const gather_params *p = s->params;
    if (!indices_resolve(&s->in[1], 0, p->count, p->size, s->scratch)) {
        return fail_on_indices(&s->in[1], &p->size, 1);
    }
    pool_ranges(c->pool, p->outer * p->count, 4 + (int64_t)p->unit / 2, gather_range, (void *)s);
    return SPRAT_OK;
}

static int gather_map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    int gathered = axis_from_front(((const gather_attrs *)c->attrs)->axis, c->in[0]->rank);
    if (input == 1) {
        return gathered + axis;
    }
    if (axis == gathered) {
        return AXIS_NONE;
    }
    return axis < gathered ? axis : axis + c->in[1]->rank - 1;
}

const op op_gather = {
    .name = "gather",
    .flags = OP_ONLY_MOVES,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(gather_attrs),
    .fields = (const field[]){FIELD(gather_attrs, axis), {0}},
    .infer = gather_infer,
    .arrange = gather_arrange,
    .prepare = gather_prepare,
    .run = gather_run,
    .map_axis = gather_map_axis,
};

value *emit_gather(builder *b, value *x, value *indices, int axis) {
    return emit(b, &op_gather, &(gather_attrs){axis}, INPUTS(x, indices));
}
