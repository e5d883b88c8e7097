/* The shape rules of the integer products. */
#include "ops/quant/integer_product.h"

#include "ops/math/matmul.h"
#include "ops/quant/quantize.h"

integer_form integer_form_of(const node *n) {
    if (n->op == &op_conv_integer) {
        return (integer_form){
            .convolves = true, .conv = *(const conv_attrs *)n->attrs, .to = SPRAT_I32};
    }
    return n->op == &op_matmul_integer ? (integer_form){.to = SPRAT_I32}
                                       : *(const integer_form *)n->attrs;
}

/* The float operator of the same shapes, which knows the rules. */
typedef struct float_twin {
    const op *op;
    inference c;
    integer_form form;
    fact facts[3];
    const fact *in[3];
} float_twin;

static void make_twin(const inference *c, float_twin *twin) {
    static const matmul_attrs untransposed;
    *twin = (float_twin){.c = *c, .form = integer_form_of(c->node)};
    for (int i = 0; i <= INTEGER_WEIGHTS; i++) {
        twin->facts[i].type = SPRAT_F32;
        fact_copy_shape(&twin->facts[i], c->in[i]);
    }
    for (size_t i = 0; i < COUNT_OF(twin->in); i++) {
        twin->in[i] = &twin->facts[i];
    }
    twin->op = twin->form.convolves ? &op_conv : &op_matmul;
    twin->c.attrs = twin->form.convolves ? (const void *)&twin->form.conv : &untransposed;
    twin->c.in = twin->in;
    twin->c.input_count = twin->op->max_inputs;
}

static status check_parameter(const inference *c, int input, const char *name, dtype type,
                              dim channels) {
    if (input >= c->input_count || !fact_is_present(c->in[input])) {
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

static status check_residual(const inference *c) {
    if (INTEGER_RESIDUAL >= c->input_count) {
        return SPRAT_OK;
    }
    const fact *residual = c->in[INTEGER_RESIDUAL];
    bool known = fact_is_present(residual) && fact_is_fixed(residual) && fact_is_fixed(c->out);
    return !known || fact_same_shape(residual, c->out)
               ? SPRAT_OK
               : fail(SPRAT_ERROR_SHAPE, "what is added must have the product's shape");
}

status integer_product_infer(inference *c) {
    const fact *x = c->in[INTEGER_X], *weights = c->in[INTEGER_WEIGHTS];
    if (!dtype_is_int8(x->type) || !dtype_is_int8(weights->type)) {
        return fail(SPRAT_ERROR_MODEL, "the operands must be int8 or uint8");
    }
    float_twin twin;
    make_twin(c, &twin);
    c->out->type = SPRAT_F32;
    TRY(twin.op->infer(&twin.c));
    c->out->type = twin.form.to;
    dim one = dim_of(1);
    dim channels = twin.form.convolves  ? fact_dim(weights, 0)
                   : weights->rank == 1 ? one
                                        : fact_dim(weights, -1);
    TRY(check_parameter(c, INTEGER_X_ZERO, "input's zero point", x->type, one));
    TRY(check_parameter(c, INTEGER_WEIGHT_ZERO, "weights' zero point", weights->type, channels));
    TRY(check_parameter(c, INTEGER_SCALE, "scale", SPRAT_F32, channels));
    TRY(check_parameter(c, INTEGER_BIAS, "bias", SPRAT_F32, channels));
    TRY(check_parameter(c, INTEGER_OUT_SCALE, "output's scale", SPRAT_F32, one));
    TRY(check_parameter(c, INTEGER_OUT_ZERO, "output's zero point", twin.form.to, one));
    if (INTEGER_WANTED < c->input_count && x->rank != RANK_UNKNOWN &&
        fact_is_present(c->in[INTEGER_WANTED]) &&
        dim_differ(fact_count(c->in[INTEGER_WANTED]), fact_span(x, 0, x->rank - 1))) {
        return fail(SPRAT_ERROR_SHAPE, "there must be a flag for each row");
    }
    return check_residual(c);
}

void integer_product_cost(const inference *c, cost *total) {
    float_twin twin;
    make_twin(c, &twin);
    twin.op->cost(&twin.c, total);
}

int integer_product_map_axis(const inference *c, int input, int axis, int output) {
    float_twin twin;
    make_twin(c, &twin);
    if (input == INTEGER_RESIDUAL) {
        return axis;
    }
    bool is_channel = twin.form.convolves && axis == 1;
    return input == INTEGER_X && !is_channel ? twin.op->map_axis(&twin.c, input, axis, output)
                                             : AXIS_NONE;
}

const op op_matmul_integer = {
    .name = "matmul_integer",
    .min_inputs = 2,
    .max_inputs = INTEGER_SCALE,
    .outputs = 1,
    .infer = integer_product_infer,
    .arrange = integer_product_arrange,
    .prepare = integer_product_prepare,
    .run = integer_product_run,
    .cost = integer_product_cost,
    .map_axis = integer_product_map_axis,
};

const op op_conv_integer = {
    .name = "conv_integer",
    .min_inputs = 2,
    .max_inputs = INTEGER_SCALE,
    .outputs = 1,
    .attrs_size = sizeof(conv_attrs),
    .fields = (const field[]){WINDOW_FIELDS(conv_attrs), FIELD(conv_attrs, groups), {0}},
    .infer = integer_product_infer,
    .arrange = integer_product_arrange,
    .prepare = integer_product_prepare,
    .run = integer_product_run,
    .cost = integer_product_cost,
    .map_axis = integer_product_map_axis,
};
