#include <inttypes.h>

#include "ops/shape/reshape.h"
#include "ops/shape/shape.h"
#include "ops/shape/views.h"

/* Marks the listed axes. `known` is false if they are not all fixed. */
static status mark_axes(const fact *list, int rank, bool marked[MAX_RANK], bool *known) {
    int64_t axes[MAX_RANK];
    int count = 0;
    *known = fact_integers(list, axes, MAX_RANK, &count);
    for (int i = 0; i < count; i++) {
        int axis = 0;
        TRY(axis_resolve(axes[i], rank, &axis));
        if (marked[axis]) {
            return fail(SPRAT_ERROR_SHAPE, "axis %" PRId64 " is listed twice", axes[i]);
        }
        marked[axis] = true;
    }
    return SPRAT_OK;
}

static status infer_squeeze(inference *c) {
    const fact *x = c->in[0], *axes = c->in[1];
    int count = 0;
    TRY(integer_list_length(axes, "axes", &count));
    bool removed[MAX_RANK] = {0}, known = fact_is_fixed(x);
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (fact_is_present(axes)) {
        TRY(mark_axes(axes, x->rank, removed, &known));
    }
    if (!known) {
        return count < 0 ? SPRAT_OK : fact_set_rank(c->out, x->rank - count);
    }
    c->out->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (removed[axis] && dim_differ(x->shape[axis], dim_of(1))) {
            return fail(SPRAT_ERROR_SHAPE, "axis %d has size %s, not 1", axis,
                        dim_label(x->shape[axis]).text);
        }
        if (fact_is_present(axes) ? !removed[axis] : !dim_is(x->shape[axis], 1)) {
            c->out->shape[c->out->rank++] = x->shape[axis];
        }
    }
    pass_items(c);
    return SPRAT_OK;
}

const op op_squeeze = {
    .name = "squeeze",
    .flags = OP_VIEW,
    .min_inputs = 1,
    .max_inputs = 2,
    .outputs = 1,
    .value_inputs = 1 << 1,
    .infer = infer_squeeze,
    .arrange = arrange_reshaped,
    .map_axis = map_reshaped_axis,
};

static status infer_unsqueeze(inference *c) {
    const fact *x = c->in[0];
    int count = 0;
    TRY(integer_list_length(c->in[1], "axes", &count));
    if (x->rank == RANK_UNKNOWN || count < 0) {
        return SPRAT_OK;
    }
    TRY(fact_set_rank(c->out, x->rank + count));
    bool added[MAX_RANK] = {0}, known = false;
    TRY(mark_axes(c->in[1], c->out->rank, added, &known));
    for (int axis = 0, source = 0; known && axis < c->out->rank; axis++) {
        c->out->shape[axis] = added[axis] ? dim_of(1) : x->shape[source++];
    }
    pass_items(c);
    return SPRAT_OK;
}

const op op_unsqueeze = {
    .name = "unsqueeze",
    .flags = OP_VIEW,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .value_inputs = 1 << 1,
    .infer = infer_unsqueeze,
    .arrange = arrange_reshaped,
    .map_axis = map_reshaped_axis,
};

value *emit_squeeze(builder *b, value *x, int axis) {
    return emit(b, &op_squeeze, NULL, INPUTS(x, emit_i64s(b, I64S(axis))));
}

value *emit_unsqueeze(builder *b, value *x, int axis) {
    return emit(b, &op_unsqueeze, NULL, INPUTS(x, emit_i64s(b, I64S(axis))));
}
