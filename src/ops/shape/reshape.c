#include "ops/shape/reshape.h"
#include "ops/shape/shape.h"
#include "ops/shape/views.h"

void arrange_reshaped(step *s) {
    if (!view_reshape(&s->in[0], s->out)) {
        view_set_order(&s->in[0], NULL);
        view_set_order(s->out, NULL);
    }
}

int map_reshaped_axis(const inference *c, int input, int axis, int output) {
    const fact *x = c->in[0], *y = &c->out[output];
    for (int target = 0; input == 0 && target < y->rank; target++) {
        if (dim_equal(x->shape[axis], y->shape[target]) &&
            (dim_equal(fact_span(x, 0, axis), fact_span(y, 0, target)) ||
             dim_equal(fact_span(x, axis + 1, x->rank), fact_span(y, target + 1, y->rank)))) {
            return target;
        }
    }
    return AXIS_NONE;
}

/* Equal symbolic sizes cancel first, since the division of two sums rarely comes out. */
static dim remaining_size(const fact *x, const fact *y, int free_axis) {
    if (x->rank == RANK_UNKNOWN) {
        return dim_unknown();
    }
    fact left = *x;
    dim divisor = dim_of(1);
    for (int target = 0; target < y->rank; target++) {
        dim size = target == free_axis ? dim_of(1) : y->shape[target];
        for (int axis = 0; axis < left.rank && !dim_is_fixed(size); axis++) {
            if (dim_equal(left.shape[axis], size)) {
                size = left.shape[axis] = dim_of(1);
            }
        }
        divisor = dim_mul(divisor, size);
    }
    return dim_div(fact_count(&left), divisor);
}

static status fail_reshape(const inference *c, const char *reason) {
    text target = {0};
    for (int axis = 0; axis < c->out->rank; axis++) {
        text_format(&target, "%s%s", axis ? "," : "", dim_label(fact_item(c->in[1], axis)).text);
    }
    return fail(SPRAT_ERROR_SHAPE, "cannot reshape to [%s]: %s", text_finish_label(&target).text,
                reason);
}

static status infer_reshape(inference *c) {
    const reshape_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    fact *y = c->out;
    int rank = 0, free_axis = AXIS_NONE;
    TRY(integer_list_length(c->in[1], "shape", &rank));
    if (rank < 0) {
        return SPRAT_OK;
    }
    TRY(fact_set_rank(y, rank));
    for (int axis = 0; axis < rank; axis++) {
        dim size = fact_item(c->in[1], axis);
        if (dim_is(size, 0) && attrs->zero_copies) {
            if (x->rank != RANK_UNKNOWN && axis >= x->rank) {
                return fail_reshape(c, "a 0 stands for an axis that the input lacks");
            }
            size = fact_dim(x, axis);
        } else if (dim_is(size, -1) && free_axis == AXIS_NONE) {
            free_axis = axis;
        } else if (dim_less(size, dim_of(0))) {
            return fail_reshape(c, "only one size may be negative, and it must be -1");
        } else if (!dim_at_most(dim_of(0), size)) {
            size = dim_unknown();
        }
        y->shape[axis] = size;
    }
    if (free_axis != AXIS_NONE) {
        y->shape[free_axis] = dim_of(1);
        if (dim_is(fact_count(y), 0)) {
            return fail_reshape(c, "beside a size of 0, the -1 could be any size");
        }
        y->shape[free_axis] = remaining_size(x, y, free_axis);
    }
    if (fact_is_fixed(x) && fact_is_fixed(y) && !dim_equal(fact_count(x), fact_count(y))) {
        return fail_reshape(c, "the number of elements differs");
    }
    pass_items(c);
    return SPRAT_OK;
}

const op op_reshape = {
    .name = "reshape",
    .flags = OP_VIEW,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(reshape_attrs),
    .fields = (const field[]){FIELD(reshape_attrs, zero_copies), {0}},
    .value_inputs = 1 << 1,
    .infer = infer_reshape,
    .arrange = arrange_reshaped,
    .map_axis = map_reshaped_axis,
};

value *emit_reshape(builder *b, value *x, value *shape) {
    return emit(b, &op_reshape, &(reshape_attrs){.zero_copies = false}, INPUTS(x, shape));
}

value *emit_reshape_to(builder *b, value *x, const int64_t *shape, int rank) {
    value *sizes = emit_i64s(b, shape, rank);
    return emit(b, &op_reshape, &(reshape_attrs){.zero_copies = true}, INPUTS(x, sizes));
}

value *emit_reshape_last(builder *b, value *x, value *sizes) {
    return emit_reshape(b, x, emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, -1), sizes)));
}
