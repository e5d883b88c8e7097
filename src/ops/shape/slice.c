#include <inttypes.h>

#include "ops/shape/shape.h"
#include "ops/shape/views.h"

enum { DATA, STARTS, ENDS, AXES, STEPS, SLICE_INPUTS };

/* Wraps a bound, and clamps it to [low, high]. */
static dim place_bound(dim bound, dim size, dim low, dim high) {
    /* Exporters spell "to the end" as the largest 32- or 64-bit integer. */
    int64_t far = dim_is_fixed(size) ? MAX_ELEMENTS + 1 : INT32_MAX;
    if (dim_is_fixed(bound) && (bound.value >= far || bound.value <= -far)) {
        return bound.value > 0 ? high : dim_min(low, high);
    }
    if (dim_less(bound, dim_of(0))) {
        return dim_min(dim_max(dim_add(bound, size), low), high);
    }
    if (dim_is(bound, 0) && dim_equal(high, size)) {
        return bound;
    }
    if (!dim_at_most(dim_of(0), bound)) {
        dim wraps = dim_min(dim_max(dim_sub(dim_of(0), bound), dim_of(0)), dim_of(1));
        bound = dim_max(dim_add(bound, dim_mul(wraps, size)), low);
    }
    return dim_min(bound, high);
}

static slice_range range_of(dim size, dim start, dim end, int64_t stride) {
    dim high = stride > 0 ? size : dim_sub(size, dim_of(1));
    start = place_bound(start, size, dim_of(0), high);
    end = place_bound(end, size, dim_of(stride > 0 ? 0 : -1), high);
    stride = clamp_i64(stride, -MAX_ELEMENTS, MAX_ELEMENTS);
    dim length = dim_max(stride > 0 ? dim_sub(end, start) : dim_sub(start, end), dim_of(0));
    return (slice_range){.start = start,
                         .count = dim_ceil_div(length, dim_of(stride > 0 ? stride : -stride)),
                         .step = stride};
}

/* The axes and steps, with their defaults filled in. `count` is -1 if they are not known. */
static status read_lists(const fact *const *in, int64_t *axes, int64_t *steps, int *count) {
    static const char *const names[] = {NULL, "starts", "ends", "axes", "steps"};
    *count = -1;
    for (int i = STARTS; i < SLICE_INPUTS; i++) {
        int length = 0;
        TRY(integer_list_length(in[i], names[i], &length));
        if (length >= 0 && *count >= 0 && length != *count) {
            return fail(SPRAT_ERROR_SHAPE, "there are %d %s for %d starts", length, names[i],
                        *count);
        }
        *count = length >= 0 ? length : *count;
    }
    for (int i = 0; i < *count; i++) {
        axes[i] = i;
        steps[i] = 1;
    }
    int length = 0;
    if ((fact_is_present(in[AXES]) && !fact_integers(in[AXES], axes, MAX_RANK, &length)) ||
        (fact_is_present(in[STEPS]) && !fact_integers(in[STEPS], steps, MAX_RANK, &length))) {
        *count = -1;
    }
    return SPRAT_OK;
}

static status find_ranges(const fact *const *in, slice_range *ranges, bool *known) {
    const fact *x = in[DATA];
    int64_t axes[MAX_RANK], steps[MAX_RANK];
    int count = 0;
    TRY(read_lists(in, axes, steps, &count));
    *known = count >= 0 && x->rank != RANK_UNKNOWN;
    for (int axis = 0; axis < x->rank; axis++) {
        ranges[axis] = (slice_range){.start = dim_of(0), .count = x->shape[axis], .step = 1};
    }
    bool sliced[MAX_RANK] = {0};
    for (int i = 0; *known && i < count; i++) {
        int axis = 0;
        TRY(axis_resolve(axes[i], x->rank, &axis));
        if (sliced[axis] || steps[i] == 0) {
            return fail(SPRAT_ERROR_SHAPE, "axis %" PRId64 " %s", axes[i],
                        sliced[axis] ? "is listed twice" : "has a step of 0");
        }
        sliced[axis] = true;
        ranges[axis] =
            range_of(x->shape[axis], fact_item(in[STARTS], i), fact_item(in[ENDS], i), steps[i]);
    }
    return SPRAT_OK;
}

bool slice_ranges(const fact *const *inputs, slice_range ranges[MAX_RANK]) {
    bool known = false;
    return find_ranges(inputs, ranges, &known) == SPRAT_OK && known;
}

static void slice_items(inference *c, const slice_range *ranges) {
    const fact *x = c->in[DATA];
    for (int axis = 0; axis < x->rank; axis++) {
        if (!dim_is_fixed(ranges[axis].start)) {
            return;
        }
    }
    dim *items = x->items ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(c->out).value; i++) {
        int64_t rest = i, source = 0, stride = 1;
        for (int axis = x->rank - 1; axis >= 0; axis--) {
            const slice_range *r = &ranges[axis];
            source += (r->start.value + rest % r->count.value * r->step) * stride;
            rest /= r->count.value;
            stride *= x->shape[axis].value;
        }
        items[i] = x->items[source];
    }
}

static status infer_slice(inference *c) {
    int rank = c->in[DATA]->rank;
    slice_range ranges[MAX_RANK];
    bool known = false;
    TRY(find_ranges(c->in, ranges, &known));
    if (!known) {
        return rank == RANK_UNKNOWN ? SPRAT_OK : fact_set_rank(c->out, rank);
    }
    c->out->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        c->out->shape[axis] = ranges[axis].count;
    }
    slice_items(c, ranges);
    return SPRAT_OK;
}

static void arrange_slice(step *s) {
    fact facts[SLICE_INPUTS];
    const fact *inputs[SLICE_INPUTS];
    for (int i = 0; i < SLICE_INPUTS; i++) {
        facts[i] = fact_of_view(&s->in[i]);
        inputs[i] = &facts[i];
    }
    slice_range ranges[MAX_RANK] = {0};
    slice_ranges(inputs, ranges);
    const view *x = &s->in[DATA];
    for (int axis = 0; axis < x->rank; axis++) {
        s->offset += ranges[axis].start.value * x->strides[axis];
        s->out->strides[axis] =
            x->strides[axis] * (s->out->shape[axis] > 1 ? ranges[axis].step : 1);
    }
}

static int map_slice_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    slice_range ranges[MAX_RANK];
    bool whole = input == DATA && slice_ranges(c->in, ranges) && ranges[axis].step == 1 &&
                 dim_is(ranges[axis].start, 0) &&
                 dim_equal(ranges[axis].count, c->in[DATA]->shape[axis]);
    return whole ? axis : AXIS_NONE;
}

const op op_slice = {
    .name = "slice",
    .flags = OP_VIEW,
    .min_inputs = 3,
    .max_inputs = SLICE_INPUTS,
    .outputs = 1,
    .value_inputs = 1 << STARTS | 1 << ENDS | 1 << AXES | 1 << STEPS,
    .infer = infer_slice,
    .arrange = arrange_slice,
    .map_axis = map_slice_axis,
};

value *emit_slice(builder *b, value *x, int axis, int64_t start, int64_t end) {
    value *first = emit_i64s(b, &start, 1);
    return emit_slice_between(b, x, axis, first, emit_i64s(b, &end, 1));
}

value *emit_slice_between(builder *b, value *x, int axis, value *start, value *end) {
    return emit(b, &op_slice, NULL, INPUTS(x, start, end, emit_i64s(b, I64S(axis))));
}
