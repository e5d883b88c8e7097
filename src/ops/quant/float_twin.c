#include "ops/quant/float_twin.h"
#include "ops/math/matmul.h"

inference *ask_float_twin(const inference *c, const op *o, float_twin *twin) {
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

status infer_like_float_twin(inference *c, const op *o, dim channels) {
    const fact *x = c->in[X], *weights = c->in[WEIGHTS];
    if (!dtype_is_int8(x->type) || !dtype_is_int8(weights->type)) {
        return fail(SPRAT_ERROR_MODEL, "the operands must be int8 or uint8");
    }
    c->out->type = SPRAT_I32;
    TRY(o->infer(ask_float_twin(c, o, &(float_twin){0})));
    c->out->type = SPRAT_I32;
    TRY(check_zero(c, X_ZERO, "input's zero point", x->type, dim_of(1)));
    return check_zero(c, WEIGHT_ZERO, "weights' zero point", weights->type, channels);
}
