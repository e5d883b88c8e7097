#include "ops/shape/reshape.h"
#include "ops/shape/shape.h"
#include "ops/shape/views.h"

static status infer_identity(inference *c) {
    fact_copy_shape(c->out, c->in[0]);
    pass_items(c);
    return SPRAT_OK;
}

const op op_identity = {
    .name = "identity",
    .flags = OP_VIEW,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_identity,
    .arrange = arrange_reshaped,
    .map_axis = map_axis_broadcast,
};
