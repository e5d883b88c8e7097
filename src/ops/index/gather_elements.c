#include "ops/index/gather.h"
#include "ops/index/gather_items.h"
#include "ops/index/locator.h"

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
    .run = run_gather_items,
    .map_axis = elements_map_axis,
};
