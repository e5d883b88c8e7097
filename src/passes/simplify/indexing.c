/* Gathers, pads and resizes that need not move anything. */
#include "ops/index/gather.h"
#include "ops/nn/resize.h"
#include "ops/shape/pad.h"
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

static value *emit_stepped_slice(builder *b, value *x, int axis, int64_t first, int64_t last,
                                 int64_t stride) {
    int64_t end = stride > 0 ? last + 1 : last > 0 ? last - 1 : INT64_MIN;
    return emit(b, &op_slice, NULL,
                INPUTS(x, emit_i64s(b, I64S(first)), emit_i64s(b, I64S(end)),
                       emit_i64s(b, I64S(axis)), emit_i64s(b, I64S(stride))));
}

/* -1 if the index is out of range. */
static int64_t position_of(const fact *indices, int64_t i, int64_t size) {
    int64_t index = element_i64(indices->type, indices->data, i);
    return index < -size || index >= size ? -1 : index < 0 ? index + size : index;
}

/* Constant indices that are evenly spaced, on an axis of known size, make a slice. An index out of
 * range keeps its gather, which reports it. */
static void gather_to_slice(builder *b, node *n) {
    value *x = n->inputs[0];
    const fact *indices = &n->inputs[1]->fact;
    int axis = ((const gather_attrs *)n->attrs)->axis;
    dim size = fact_dim(&x->fact, axis);
    int64_t count = fact_count(indices).value;
    if (!indices->data || indices->rank > 1 || count == 0 || !dim_is_fixed(size) || x->fact.items) {
        return;
    }
    int64_t first = position_of(indices, 0, size.value);
    int64_t stride = count > 1 ? position_of(indices, 1, size.value) - first : 1;
    int64_t last = first;
    for (int64_t i = 1; i < count; i++) {
        last += stride;
        if (last < 0 || position_of(indices, i, size.value) != last) {
            return;
        }
    }
    if (first >= 0 && stride != 0) {
        value *slice = emit_stepped_slice(b, x, axis, first, last, stride);
        builder_replace(b, n->outputs[0],
                        indices->rank == 0 ? emit_squeeze(b, slice, axis) : slice);
    }
}

static void drop_empty_pad(builder *b, node *n) {
    pad_amount amounts[MAX_RANK];
    bool empty = pad_amounts(n, amounts);
    for (int axis = 0; empty && axis < n->inputs[0]->fact.rank; axis++) {
        empty = dim_is(amounts[axis].before, 0) && dim_is(amounts[axis].after, 0);
    }
    if (empty) {
        builder_replace(b, n->outputs[0], n->inputs[0]);
    }
}

static void drop_unit_resize(builder *b, node *n) {
    int rank = n->inputs[0]->fact.rank;
    bool unchanged = rank != RANK_UNKNOWN;
    for (int axis = 0; unchanged && axis < rank; axis++) {
        unchanged = node_map_axis(n, RESIZE_INPUT_X, axis, 0) == axis;
    }
    if (unchanged) {
        builder_replace(b, n->outputs[0], n->inputs[0]);
    }
}

const rewrite indexing_rewrites[] = {
    {&op_gather, gather_to_slice},
    {&op_pad, drop_empty_pad},
    {&op_resize, drop_unit_resize},
    {NULL, NULL},
};
