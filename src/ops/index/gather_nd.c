#include "ops/index/gather.h"
#include "ops/index/gather_items.h"
#include "ops/index/locator.h"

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
    .run = run_gather_items,
    .map_axis = nd_map_axis,
};
