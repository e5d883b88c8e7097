#include "ops/nn/conv.h"

#include <inttypes.h>

status conv_check_operands(const inference *c) {
    dtype type = c->in[0]->type;
    if (type != SPRAT_F32 && type != SPRAT_F64) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "it takes floats, not %s", dtype_label(type).text);
    }
    for (int i = 1; i < c->input_count; i++) {
        if (fact_is_present(c->in[i]) && c->in[i]->type != type) {
            return fail(SPRAT_ERROR_MODEL, "its inputs must have one type");
        }
    }
    return SPRAT_OK;
}

status conv_check_groups(int64_t groups, dim channels, const char *side) {
    if (groups < 1 || groups > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_MODEL, "there cannot be %" PRId64 " groups", groups);
    }
    if (dim_is_fixed(channels) && channels.value % groups != 0) {
        return fail(SPRAT_ERROR_SHAPE,
                    "%" PRId64 " %s channels do not make %" PRId64 " equal groups", channels.value,
                    side, groups);
    }
    return SPRAT_OK;
}

status conv_check_channels(const fact *x, dim inputs, const fact *bias, dim outputs) {
    if (dim_differ(fact_dim(x, 1), inputs)) {
        return fail(SPRAT_ERROR_SHAPE, "the input has %s channels, but the weights take %s",
                    dim_label(fact_dim(x, 1)).text, dim_label(inputs).text);
    }
    if (bias && fact_is_present(bias) && bias->rank != RANK_UNKNOWN &&
        (bias->rank != 1 || dim_differ(bias->shape[0], outputs))) {
        return fail(SPRAT_ERROR_SHAPE, "the bias must be a vector of the %s output channels",
                    dim_label(outputs).text);
    }
    return SPRAT_OK;
}

status conv_infer_shape(const conv_attrs *attrs, const fact *x, const fact *weights,
                        const fact *bias, fact *y) {
    TRY(window_infer(&attrs->window, x, weights, y));
    dim outputs = fact_dim(weights, 0);
    TRY(conv_check_groups(attrs->groups, outputs, "output"));
    TRY(conv_check_channels(x, dim_mul(fact_dim(weights, 1), dim_of(attrs->groups)), bias,
                            outputs));
    if (y->rank != RANK_UNKNOWN) {
        y->shape[1] = outputs;
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    TRY(conv_check_operands(c));
    return conv_infer_shape(c->attrs, c->in[0], c->in[1], c->in[2], &c->out[0]);
}

static void count_cost(const inference *c, cost *total) {
    const fact *weights = c->in[1];
    total->multiply_adds =
        weights->rank == RANK_UNKNOWN
            ? dim_unknown()
            : dim_mul(fact_count(&c->out[0]), fact_span(weights, 1, weights->rank));
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    const conv_attrs *a = c->attrs;
    return input == 0 ? window_map_axis(&a->window, c->in[1], axis, false) : AXIS_NONE;
}

const op op_conv = {
    .name = "conv",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(conv_attrs),
    .fields = (const field[]){WINDOW_FIELDS(conv_attrs), FIELD(conv_attrs, groups), {0}},
    .infer = infer,
    .cost = count_cost,
    .map_axis = map_axis,
};
