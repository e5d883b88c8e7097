#include "ops/nn/conv.h"

/* The output before any cropping. */
static dim full_size(const conv_transpose_attrs *a, int axis, dim input, dim size) {
    dim last = dim_mul(dim_sub(input, dim_of(1)), dim_of(window_stride(&a->window, axis)));
    return dim_add(dim_add(last, window_extent(&a->window, axis, size)),
                   dim_of(a->output_padding[axis]));
}

static status output_size(const conv_transpose_attrs *a, int axis, dim input, dim size,
                          dim *output) {
    const window *w = &a->window;
    if (a->output_padding[axis] < 0 || a->output_padding[axis] > WINDOW_LIMIT ||
        a->output_size[axis] < 0 || w->ceil_mode) {
        return fail(SPRAT_ERROR_MODEL, "the output's padding or size is out of range");
    }
    dim full = full_size(a, axis, input, size);
    if (dim_is_fixed(input) && dim_is_fixed(size) &&
        !(dim_is_fixed(full) && full.value <= MAX_ELEMENTS)) {
        return fail(SPRAT_ERROR_SHAPE, "axis %d of the output is too large", axis + 2);
    }
    if (a->output_size[axis] > 0) {
        *output = dim_of(a->output_size[axis]);
    } else if (w->padding != WINDOW_EXPLICIT) {
        *output = dim_mul(input, dim_of(window_stride(w, axis)));
    } else {
        *output = dim_sub(full, dim_of(w->pad_before[axis] + w->pad_after[axis]));
    }
    if (dim_less(*output, dim_of(0))) {
        return fail(SPRAT_ERROR_SHAPE, "the pads crop more than the %s outputs of axis %d",
                    dim_label(full).text, axis + 2);
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    const conv_transpose_attrs *a = c->attrs;
    const fact *x = c->in[0], *weights = c->in[1];
    int rank = RANK_UNKNOWN;
    dim sizes[MAX_SPATIAL];
    TRY(conv_check_operands(c));
    TRY(window_check(&a->window, x, weights, &rank, sizes));
    TRY(conv_check_groups(a->groups, fact_dim(weights, 0), "input"));
    dim outputs = dim_mul(fact_dim(weights, 1), dim_of(a->groups));
    TRY(conv_check_channels(x, fact_dim(weights, 0), c->in[2], outputs));
    if (rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    fact *y = &c->out[0];
    TRY(fact_set_rank(y, rank + 2));
    y->shape[0] = fact_dim(x, 0);
    y->shape[1] = outputs;
    for (int axis = 0; axis < rank; axis++) {
        TRY(output_size(a, axis, fact_dim(x, axis + 2), sizes[axis], &y->shape[axis + 2]));
    }
    return SPRAT_OK;
}

dim conv_transpose_crop(const conv_transpose_attrs *a, int axis, dim input, dim size, dim output) {
    if (a->output_size[axis] == 0 && a->window.padding == WINDOW_EXPLICIT) {
        return dim_of(a->window.pad_before[axis]);
    }
    dim total = dim_max(dim_sub(full_size(a, axis, input, size), output), dim_of(0));
    return (a->window.padding == WINDOW_SAME_UPPER ? dim_div : dim_ceil_div)(total, dim_of(2));
}

static void count_cost(const inference *c, cost *total) {
    const fact *weights = c->in[1];
    total->multiply_adds =
        weights->rank == RANK_UNKNOWN
            ? dim_unknown()
            : dim_mul(fact_count(c->in[0]), fact_span(weights, 1, weights->rank));
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    const conv_transpose_attrs *a = c->attrs;
    if (input != 0 || (axis >= 2 && (a->output_padding[axis - 2] || a->output_size[axis - 2]))) {
        return AXIS_NONE;
    }
    return window_map_axis(&a->window, c->in[1], axis, false);
}

const op op_conv_transpose = {
    .name = "conv_transpose",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(conv_transpose_attrs),
    .fields = (const field[]){WINDOW_FIELDS(conv_transpose_attrs),
                              FIELD(conv_transpose_attrs, groups),
                              FIELD(conv_transpose_attrs, output_padding),
                              FIELD(conv_transpose_attrs, output_size),
                              {0}},
    .infer = infer,
    .cost = count_cost,
    .map_axis = map_axis,
};
