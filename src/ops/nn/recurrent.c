#include "ops/nn/recurrent.h"

const char *const recurrent_direction_names[] = {"forward", "reverse", "bidirectional", NULL};

static dtype wanted_type(const inference *c, int index) {
    bool weights = index == RECURRENT_INPUT_WEIGHTS || index == RECURRENT_STATE_WEIGHTS;
    if (weights && fact_is_present(c->in[RECURRENT_SCALES])) {
        return SPRAT_I8;
    }
    bool counts = index == RECURRENT_LENGTHS || index == RECURRENT_ZEROS;
    return counts ? SPRAT_I32 : c->in[RECURRENT_X]->type;
}

static status check_input(const inference *c, int index, const char *name, int rank,
                          const dim *shape) {
    const fact *f = c->in[index];
    if (!fact_is_present(f)) {
        return SPRAT_OK;
    }
    dtype type = wanted_type(c, index);
    if (f->type != type) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be %s", name, dtype_name(type));
    }
    if (f->rank != RANK_UNKNOWN && f->rank != rank) {
        return fail(SPRAT_ERROR_SHAPE, "the %s must have %d axes", name, rank);
    }
    for (int axis = 0; axis < f->rank; axis++) {
        if (dim_differ(f->shape[axis], shape[axis])) {
            return fail(SPRAT_ERROR_SHAPE, "axis %d of the %s must have size %s", axis, name,
                        dim_label(shape[axis]).text);
        }
    }
    return SPRAT_OK;
}

static status check_form(const inference *c) {
    const recurrent_attrs *attrs = c->attrs;
    dtype type = c->in[RECURRENT_X]->type;
    if (type != SPRAT_F32 && (type != SPRAT_F64 || fact_is_present(c->in[RECURRENT_SCALES]))) {
        return fail(SPRAT_ERROR_MODEL, "the input must be float32, or float64 like the weights");
    }
    if (c->output_count != recurrent_output_count(attrs)) {
        return fail(SPRAT_ERROR_MODEL, "there must be %d outputs", recurrent_output_count(attrs));
    }
    if (attrs->cell != CELL_LSTM &&
        (fact_is_present(c->in[RECURRENT_MEMORY]) || fact_is_present(c->in[RECURRENT_PEEPHOLES]))) {
        return fail(SPRAT_ERROR_MODEL, "only an LSTM has a cell state and peepholes");
    }
    return attrs->clip >= 0 ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "the clip cannot be negative");
}

static status infer(inference *c) {
    TRY(check_form(c));
    const fact *x = c->in[RECURRENT_X];
    dim time = fact_dim(x, 0), batch = fact_dim(x, 1), features = fact_dim(x, 2);
    dim ways = dim_of(recurrent_directions(c->attrs));
    dim units = fact_dim(c->in[RECURRENT_STATE_WEIGHTS], 2);
    dim gates = dim_mul(units, dim_of(recurrent_gate_count(c->attrs)));
    const dim state[] = {ways, batch, units}, both_products[] = {ways, dim_add(gates, gates)};
    TRY(check_input(c, RECURRENT_X, "input", 3, (dim[]){time, batch, features}));
    TRY(check_input(c, RECURRENT_STATE_WEIGHTS, "recurrent weights", 3,
                    (dim[]){ways, gates, units}));
    TRY(check_input(c, RECURRENT_INPUT_WEIGHTS, "input weights", 3,
                    (dim[]){ways, gates, features}));
    TRY(check_input(c, RECURRENT_BIAS, "bias", 2, both_products));
    TRY(check_input(c, RECURRENT_SCALES, "scales", 2, both_products));
    TRY(check_input(c, RECURRENT_ZEROS, "zero points", 2, both_products));
    TRY(check_input(c, RECURRENT_LENGTHS, "sequence lengths", 1, &batch));
    TRY(check_input(c, RECURRENT_STATE, "initial state", 3, state));
    TRY(check_input(c, RECURRENT_MEMORY, "initial cell state", 3, state));
    TRY(check_input(c, RECURRENT_PEEPHOLES, "peepholes", 2,
                    (dim[]){ways, dim_mul(units, dim_of(3))}));
    c->out[RECURRENT_OUT_Y] =
        (fact){.type = x->type, .rank = 4, .shape = {time, ways, batch, units}};
    for (int i = RECURRENT_OUT_STATE; i < c->output_count; i++) {
        c->out[i] = (fact){.type = x->type, .rank = 3, .shape = {ways, batch, units}};
    }
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    dim weights = dim_add(fact_count(c->in[RECURRENT_INPUT_WEIGHTS]),
                          fact_count(c->in[RECURRENT_STATE_WEIGHTS]));
    const fact *x = c->in[RECURRENT_X];
    total->multiply_adds = dim_mul(weights, dim_mul(fact_dim(x, 0), fact_dim(x, 1)));
}

static int map_axis(const inference *c, int input, int axis, int output) {
    if (fact_is_present(c->in[RECURRENT_SCALES])) {
        return AXIS_NONE; /* the batch shares its ranges */
    }
    bool batched = input == RECURRENT_X || input == RECURRENT_STATE || input == RECURRENT_MEMORY;
    if ((batched && axis == 1) || input == RECURRENT_LENGTHS) {
        return output == RECURRENT_OUT_Y ? 2 : 1;
    }
    return AXIS_NONE;
}

static const char *const cell_names[] = {"rnn", "gru", "lstm", NULL};
static const char *const activation_names[] = {
    "sigmoid",          "tanh", "relu",     "hard_sigmoid", "affine", "scaled_tanh", "leaky_relu",
    "thresholded_relu", "elu",  "softsign", "softplus",     NULL};

static const field fields[] = {
    ENUM_FIELD(recurrent_attrs, cell, cell_names),
    ENUM_FIELD(recurrent_attrs, direction, recurrent_direction_names),
    ENUM_FIELD(recurrent_attrs, activations, activation_names),
    FIELD(recurrent_attrs, alphas),
    FIELD(recurrent_attrs, betas),
    FIELD(recurrent_attrs, clip),
    FIELD(recurrent_attrs, coupled),
    FIELD(recurrent_attrs, linear_before_reset),
    {0},
};

const op op_recurrent = {
    .name = "recurrent",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 3,
    .max_inputs = RECURRENT_INPUTS,
    .outputs = VARIADIC,
    .attrs_size = sizeof(recurrent_attrs),
    .fields = fields,
    .infer = infer,
    .cost = count_cost,
    .map_axis = map_axis,
};
