#include "ops/math/elimination.h"

const op op_inverse = {
    .name = "inverse",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = elimination_infer,
    .prepare = elimination_prepare,
    .run = elimination_run,
    .cost = elimination_cost,
    .map_axis = elimination_map_axis,
};
