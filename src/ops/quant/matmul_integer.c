#include "ops/math/matmul.h"
#include "ops/quant/float_twin.h"

static status infer_matmul(inference *c) {
    const fact *weights = c->in[WEIGHTS];
    return infer_like_float_twin(c, &op_matmul,
                                 weights->rank == 1 ? dim_of(1) : fact_dim(weights, -1));
}

static void count_matmul_cost(const inference *c, cost *total) {
    op_matmul.cost(ask_float_twin(c, &op_matmul, &(float_twin){0}), total);
}

static int map_matmul_axis(const inference *c, int input, int axis, int output) {
    return input == X ? op_matmul.map_axis(ask_float_twin(c, &op_matmul, &(float_twin){0}), input,
                                           axis, output)
                      : AXIS_NONE;
}

const op op_matmul_integer = {
    .name = "matmul_integer",
    .min_inputs = 2,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .infer = infer_matmul,
    .cost = count_matmul_cost,
    .map_axis = map_matmul_axis,
};
