#include <inttypes.h>

#include "graph/evaluate.h"
#include "ops/control/box.h"
#include "ops/control/container.h"

static status infer_sequence_split(inference *c) {
    const fact *x = c->in[0], *lengths = c->in[1];
    c->out->type = SPRAT_SEQUENCE_OF(x->type);
    if (dtype_is_container(x->type) ||
        (fact_is_present(lengths) && !dtype_fits_int64(lengths->type))) {
        return fail(SPRAT_ERROR_MODEL, "it takes a tensor, and int64 lengths");
    }
    TRY(fact_set_rank(c->out, 1));
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    int axis = 0;
    TRY(axis_resolve(((const sequence_split_attrs *)c->attrs)->axis, x->rank, &axis));
    if (!fact_is_present(lengths)) {
        c->out->shape[0] = x->shape[axis];
    } else if (lengths->rank == 1) {
        c->out->shape[0] = lengths->shape[0];
    } else if (lengths->rank > 1 ||
               (lengths->rank == 0 && dim_less(fact_item(lengths, 0), dim_of(1)))) {
        return fail(SPRAT_ERROR_SHAPE, "the lengths must be a vector, or one positive number");
    } else if (lengths->rank == 0) {
        c->out->shape[0] = dim_ceil_div(x->shape[axis], fact_item(lengths, 0));
    }
    return SPRAT_OK;
}

static void drop_axis(view *v, int axis) {
    v->rank--;
    for (; axis < v->rank; axis++) {
        v->shape[axis] = v->shape[axis + 1];
        v->strides[axis] = v->strides[axis + 1];
    }
}

static status run_sequence_split(const step *s, const run_context *c) {
    const sequence_split_attrs *attrs = s->attrs;
    const view *x = &s->in[0], *lengths = &s->in[1];
    int axis = axis_from_front(attrs->axis, x->rank);
    bool given = lengths->type != SPRAT_NONE, listed = given && lengths->rank == 1;
    int64_t position = 0, size = x->shape[axis], count = s->out->shape[0];
    for (int64_t i = 0; i < count; i++) {
        int64_t length = given ? element_i64(lengths->type, lengths->data, listed ? i : 0) : 1;
        length = listed ? length : min_i64(length, size - position);
        if (length < 0 || length > size - position ||
            (i == count - 1 && length != size - position)) {
            return fail(SPRAT_ERROR_SHAPE, "the lengths do not add up to %" PRId64, size);
        }
        view part = view_slice(x, axis, position, length);
        if (!given && !attrs->keep_axis) {
            drop_axis(&part, axis);
        }
        TRY(box_view(&part, c, (sprat_tensor *)s->out->data + i));
        position += length;
    }
    return SPRAT_OK;
}

const op op_sequence_split = {
    .name = "sequence_split",
    .min_inputs = 1,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(sequence_split_attrs),
    .fields = (const field[]){FIELD(sequence_split_attrs, axis),
                              FIELD(sequence_split_attrs, keep_axis),
                              {0}},
    .value_inputs = 1 << 1,
    .infer = infer_sequence_split,
    .run = run_sequence_split,
};

static status infer_sequence_join(inference *c) {
    dtype type = c->in[0]->type;
    c->out->type = SPRAT_ITEM(type);
    if (SPRAT_KIND(type) != SPRAT_SEQUENCE || dtype_is_container(c->out->type)) {
        return fail(SPRAT_ERROR_MODEL, "the input must be a sequence of tensors");
    }
    return SPRAT_OK;
}

/* An item as the part of the result that it becomes. */
static status item_view(const step *s, int64_t index, view *part, int *axis) {
    const sequence_join_attrs *attrs = s->attrs;
    const sprat_tensor *item = (const sprat_tensor *)s->in->data + index;
    if (item->dtype != s->out->type) {
        return fail(SPRAT_ERROR_SHAPE, "item %" PRId64 " of the sequence is missing", index);
    }
    int rank = item->rank + attrs->new_axis;
    TRY(axis_resolve(attrs->axis, rank, axis));
    int64_t shape[MAX_RANK + 1], count = 0;
    for (int i = 0, own = 0; i < rank; i++) {
        shape[i] = attrs->new_axis && i == *axis ? 1 : item->shape[own++];
    }
    TRY(shape_count(rank, shape, &count));
    *part = view_dense(s->out->type, rank, shape, item->data);
    return SPRAT_OK;
}

static status run_sequence_join(const step *s, const run_context *c) {
    int64_t count = view_count(s->in);
    if (count == 0) {
        return fail(SPRAT_ERROR_SHAPE, "the sequence is empty");
    }
    view whole, part;
    int axis = 0;
    TRY(item_view(s, 0, &whole, &axis));
    for (int64_t i = 1; i < count; i++) {
        TRY(item_view(s, i, &part, &axis));
        bool fits = part.rank == whole.rank;
        for (int other = 0; fits && other < part.rank; other++) {
            fits = other == axis || part.shape[other] == whole.shape[other];
        }
        if (!fits) {
            return fail(SPRAT_ERROR_SHAPE, "item %" PRId64 ", %s, does not fit those before it", i,
                        view_label(&part).text);
        }
        whole.shape[axis] += part.shape[axis];
    }
    TRY(step_output(s, c, 0, whole.rank, whole.shape, &whole.data));
    view_set_order(&whole, NULL);
    for (int64_t i = 0, position = 0; i < count; i++) {
        TRY(item_view(s, i, &part, &axis));
        view target = view_slice(&whole, axis, position, part.shape[axis]);
        view_copy(&target, &part, c->pool);
        position += part.shape[axis];
    }
    return SPRAT_OK;
}

const op op_sequence_join = {
    .name = "sequence_join",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(sequence_join_attrs),
    .fields = (const field[]){FIELD(sequence_join_attrs, axis),
                              FIELD(sequence_join_attrs, new_axis),
                              {0}},
    .infer = infer_sequence_join,
    .run = run_sequence_join,
};
