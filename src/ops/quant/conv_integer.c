#include "ops/quant/float_twin.h"

static status infer_conv(inference *c) {
    return infer_like_float_twin(c, &op_conv, fact_dim(c->in[WEIGHTS], 0));
}

/* These two rules of op_conv look at no types. */
static void count_conv_cost(const inference *c, cost *total) {
    op_conv.cost(c, total);
}

static int map_conv_axis(const inference *c, int input, int axis, int output) {
    return axis != 1 ? op_conv.map_axis(c, input, axis, output) : AXIS_NONE;
}

const op op_conv_integer = {
    .name = "conv_integer",
    .min_inputs = 2,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .attrs_size = sizeof(conv_attrs),
    .fields = (const field[]){WINDOW_FIELDS(conv_attrs), FIELD(conv_attrs, groups), {0}},
    .infer = infer_conv,
    .cost = count_conv_cost,
    .map_axis = map_conv_axis,
};
