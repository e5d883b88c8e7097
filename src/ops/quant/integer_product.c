#include "ops/quant/integer_product.h"

#include "ops/math/matmul.h"
#include "ops/quant/quantize.h"

enum { X, WEIGHTS, X_ZERO, WEIGHT_ZERO, INPUT_COUNT };

/* The same question, for the float operator of the same shapes, which knows the rules. */
typedef struct float_twin {
    inference c;
    fact facts[3];
    const fact *in[3];
} float_twin;

static inference *ask_twin(const inference *c, const op *o, float_twin *twin) {
    static const matmul_attrs untransposed;
    *twin = (float_twin){.c = *c};
    for (int i = X; i <= WEIGHTS; i++) {
        twin->facts[i].type = SPRAT_F32;
        fact_copy_shape(&twin->facts[i], c->in[i]);
    }
    for (size_t i = 0; i < COUNT_OF(twin->in); i++) {
        twin->in[i] = &twin->facts[i];
    }
    twin->c.attrs = o == &op_conv ? c->attrs : &untransposed;
    twin->c.in = twin->in;
    twin->c.input_count = o->max_inputs;
    return &twin->c;
}

static status check_zero(const inference *c, int input, const char *name, dtype type,
                         dim channels) {
    if (!fact_is_present(c->in[input])) {
        return SPRAT_OK;
    }
    if (c->in[input]->type != type) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be %s", name, dtype_name(type));
    }
    dim count = fact_count(c->in[input]);
    if (dim_differ(count, dim_of(1)) && dim_differ(count, channels)) {
        return fail(SPRAT_ERROR_SHAPE, "the %s must be one number%s", name,
                    dim_is(channels, 1) ? "" : ", or one for each output channel");
    }
    return SPRAT_OK;
}

static status infer_like(inference *c, const op *o, dim channels) {
    const fact *x = c->in[X], *weights = c->in[WEIGHTS];
    if (!dtype_is_int8(x->type) || !dtype_is_int8(weights->type)) {
        return fail(SPRAT_ERROR_MODEL, "the operands must be int8 or uint8");
    }
    c->out->type = SPRAT_I32;
    TRY(o->infer(ask_twin(c, o, &(float_twin){0})));
    c->out->type = SPRAT_I32;
    TRY(check_zero(c, X_ZERO, "input's zero point", x->type, dim_of(1)));
    return check_zero(c, WEIGHT_ZERO, "weights' zero point", weights->type, channels);
}

static status infer_matmul(inference *c) {
    const fact *weights = c->in[WEIGHTS];
    return infer_like(c, &op_matmul, weights->rank == 1 ? dim_of(1) : fact_dim(weights, -1));
}

static void count_matmul_cost(const inference *c, cost *total) {
    op_matmul.cost(ask_twin(c, &op_matmul, &(float_twin){0}), total);
}

static int map_matmul_axis(const inference *c, int input, int axis, int output) {
    return input == X
               ? op_matmul.map_axis(ask_twin(c, &op_matmul, &(float_twin){0}), input, axis, output)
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

static status infer_conv(inference *c) {
    return infer_like(c, &op_conv, fact_dim(c->in[WEIGHTS], 0));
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
