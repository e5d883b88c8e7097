#include "ops/shape/transpose.h"
#include "ops/shape/shape.h"

static status transpose_order(const transpose_attrs *attrs, int rank, int order[MAX_RANK]) {
    if (attrs->rank != 0 && attrs->rank != rank) {
        return fail(SPRAT_ERROR_SHAPE, "the permutation has %d axes, but the input has %d",
                    attrs->rank, rank);
    }
    bool taken[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        TRY(axis_resolve(attrs->rank ? attrs->order[i] : rank - 1 - i, rank, &order[i]));
        if (taken[order[i]]) {
            return fail(SPRAT_ERROR_MODEL, "the permutation has axis %d twice", order[i]);
        }
        taken[order[i]] = true;
    }
    return SPRAT_OK;
}

static status move_order(const move_axis_attrs *attrs, int rank, int order[MAX_RANK]) {
    int from = 0, to = 0;
    TRY(axis_resolve(attrs->from, rank, &from));
    TRY(axis_resolve(attrs->to, rank, &to));
    for (int i = 0, other = 0; i < rank; i++) {
        other += other == from;
        order[i] = i == to ? from : other++;
    }
    return SPRAT_OK;
}

status permutation_of(const node *n, int rank, int order[MAX_RANK]) {
    return n->op == &op_transpose ? transpose_order(n->attrs, rank, order)
                                  : move_order(n->attrs, rank, order);
}

status infer_permuted(inference *c) {
    const fact *x = c->in[0];
    if (x->rank == RANK_UNKNOWN) {
        int rank = c->node->op == &op_transpose ? ((const transpose_attrs *)c->attrs)->rank : 0;
        return rank ? fact_set_rank(c->out, rank) : SPRAT_OK;
    }
    int order[MAX_RANK];
    TRY(permutation_of(c->node, x->rank, order));
    c->out->rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) {
        c->out->shape[axis] = x->shape[order[axis]];
    }
    /* Exporters transpose small matrices of pads. */
    dim *items = x->items && x->rank == 2 ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(x).value; i++) {
        int64_t rows = x->shape[0].value, columns = x->shape[1].value;
        items[i] = x->items[order[0] == 0 ? i : i % rows * columns + i / rows];
    }
    return SPRAT_OK;
}

void arrange_permuted(step *s) {
    int order[MAX_RANK] = {0};
    permutation_of(s->node, s->in->rank, order);
    for (int axis = 0; axis < s->in->rank; axis++) {
        s->out->strides[axis] = s->in->strides[order[axis]];
    }
}

int map_permuted_axis(const inference *c, int input, int axis, int output) {
    int order[MAX_RANK] = {0};
    permutation_of(c->node, c->in[input]->rank, order);
    for (int target = 0; target < c->out[output].rank; target++) {
        if (order[target] == axis) {
            return target;
        }
    }
    return AXIS_NONE;
}

const op op_transpose = {
    .name = "transpose",
    .flags = OP_VIEW,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(transpose_attrs),
    .fields = (const field[]){FIELD(transpose_attrs, rank), FIELD(transpose_attrs, order), {0}},
    .infer = infer_permuted,
    .arrange = arrange_permuted,
    .map_axis = map_permuted_axis,
};

value *emit_transpose(builder *b, value *x, const int *order, int rank) {
    transpose_attrs attrs = {.rank = rank};
    for (int axis = 0; axis < rank && axis < MAX_RANK; axis++) {
        attrs.order[axis] = order[axis];
    }
    return emit(b, &op_transpose, &attrs, INPUTS(x));
}
