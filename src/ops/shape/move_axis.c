#include "ops/shape/shape.h"
#include "ops/shape/transpose.h"

const op op_move_axis = {
    .name = "move_axis",
    .flags = OP_VIEW,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(move_axis_attrs),
    .fields = (const field[]){FIELD(move_axis_attrs, from), FIELD(move_axis_attrs, to), {0}},
    .infer = infer_permuted,
    .arrange = arrange_permuted,
    .map_axis = map_permuted_axis,
};

value *emit_move_axis(builder *b, value *x, int from, int to) {
    return emit(b, &op_move_axis, &(move_axis_attrs){from, to}, INPUTS(x));
}
