#include "ops/shape/delay.h"

static status infer_delay(inference *c) {
    const delay_attrs *attrs = c->attrs;
    if (attrs->delay < 0 || attrs->overlap < 0 || attrs->delay > MAX_ELEMENTS ||
        attrs->overlap > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_MODEL, "the delay and the overlap must be from 0 to 2^40");
    }
    fact_copy_shape(c->out, c->in[0]);
    if (c->out->rank != RANK_UNKNOWN) {
        int axis = 0;
        TRY(axis_resolve(attrs->axis, c->out->rank, &axis));
        c->out->shape[axis] = dim_add(c->out->shape[axis], dim_of(attrs->overlap));
    }
    return SPRAT_OK;
}

static void cost_delay(const inference *c, cost *total) {
    const delay_attrs *attrs = c->attrs;
    fact kept = *c->in[0];
    kept.shape[axis_from_front(attrs->axis, kept.rank)] = dim_of(attrs->delay + attrs->overlap);
    total->buffer_bytes = dim_mul(fact_count(&kept), dim_of((int64_t)dtype_size(kept.type)));
}

static int map_delay_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    int along = axis_from_front(((const delay_attrs *)c->attrs)->axis, c->in[input]->rank);
    return axis == along ? AXIS_NONE : axis;
}

const op op_delay = {
    .name = "delay",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(delay_attrs),
    .fields =
        (const field[]){
            FIELD(delay_attrs, axis), FIELD(delay_attrs, delay), FIELD(delay_attrs, overlap), {0}},
    .infer = infer_delay,
    .cost = cost_delay,
    .map_axis = map_delay_axis,
};
