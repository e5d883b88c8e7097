#include "ops/shape/shape.h"
#include "ops/shape/views.h"

static status infer_expand(inference *c) {
    const fact *x = c->in[0];
    int rank = 0;
    TRY(integer_list_length(c->in[1], "shape", &rank));
    if (rank < 0) {
        return SPRAT_OK;
    }
    c->out->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        c->out->shape[axis] = fact_item(c->in[1], axis);
    }
    TRY(fact_broadcast(c->out, x));
    if (dim_is(fact_count(x), 1) && x->items) {
        dim *items = inference_items(c, 0);
        for (int64_t i = 0; items && i < fact_count(c->out).value; i++) {
            items[i] = x->items[0];
        }
    } else if (x->items && dim_equal(fact_count(x), fact_count(c->out))) {
        pass_items(c);
    }
    return SPRAT_OK;
}

static void arrange_expand(step *s) {
    view_broadcast_strides(&s->in[0], s->out->rank, s->out->shape, s->out->strides);
}

static int map_expand_axis(const inference *c, int input, int axis, int output) {
    return input == 0 ? map_axis_broadcast(c, input, axis, output) : AXIS_NONE;
}

const op op_expand = {
    .name = "expand",
    .flags = OP_VIEW,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .value_inputs = 1 << 1,
    .infer = infer_expand,
    .arrange = arrange_expand,
    .map_axis = map_expand_axis,
};

value *emit_expand(builder *b, value *x, value *shape) {
    return emit(b, &op_expand, NULL, INPUTS(x, shape));
}
