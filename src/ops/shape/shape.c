#include "ops/shape/shape.h"

static void axis_range(const shape_attrs *attrs, int rank, int *start, int *end) {
    *start = (int)clamp_i64(attrs->start < 0 ? attrs->start + rank : attrs->start, 0, rank);
    *end = (int)clamp_i64(attrs->end < 0 ? attrs->end + rank : attrs->end, *start, rank);
}

static status infer_shape(inference *c) {
    const fact *x = c->in[0];
    c->out->type = SPRAT_I64;
    TRY(fact_set_rank(c->out, 1));
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    int start = 0, end = 0;
    axis_range(c->attrs, x->rank, &start, &end);
    c->out->shape[0] = dim_of(end - start);
    dim *items = inference_items(c, 0);
    for (int axis = start; items && axis < end; axis++) {
        items[axis - start] = x->shape[axis];
    }
    return SPRAT_OK;
}

static status run_shape(const step *s, const run_context *c) {
    (void)c;
    int start = 0, end = 0;
    axis_range(s->attrs, s->in->rank, &start, &end);
    for (int axis = start; axis < end; axis++) {
        ((int64_t *)s->out->data)[axis - start] = s->in->shape[axis];
    }
    return SPRAT_OK;
}

const op op_shape = {
    .name = "shape",
    .flags = OP_SHAPE_ONLY,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(shape_attrs),
    .fields = (const field[]){FIELD(shape_attrs, start), FIELD(shape_attrs, end), {0}},
    .infer = infer_shape,
    .arrange = arrange_any,
    .run = run_shape,
};

value *emit_shape(builder *b, value *x) {
    return emit_shape_range(b, x, 0, MAX_RANK);
}

value *emit_shape_range(builder *b, value *x, int64_t start, int64_t end) {
    return emit(b, &op_shape, &(shape_attrs){start, end}, INPUTS(x));
}

value *emit_size_of_axis(builder *b, value *x, int axis) {
    return emit_shape_range(b, x, axis, axis == -1 ? MAX_RANK : axis + 1);
}
