#include "ops/math/along.h"

#include "kernels/copy.h"

axis_split split_at_axis(const view *v, int axis) {
    axis = axis_from_front(axis, v->rank);
    int64_t length = v->shape[axis];
    if (length <= 1) { /* its stride means nothing */
        return (axis_split){.outer = view_span(v, 0, axis) * view_span(v, axis + 1, v->rank),
                            .length = length,
                            .inner = 1};
    }
    int64_t inner = v->strides[axis];
    return (axis_split){
        .outer = view_count(v) / (length * inner), .length = length, .inner = inner};
}

int axis_beside(int axis, uint32_t involved, bool kept) {
    if (involved >> axis & 1) {
        return AXIS_NONE;
    }
    return kept ? axis : axis - __builtin_popcount(involved & ((1U << axis) - 1));
}

void arrange_like_input(step *s, uint32_t dropped) {
    view *x = &s->in[0];
    int order[MAX_RANK], shorter[MAX_RANK], rank = 0;
    view_order(x, order);
    view_set_order(x, order);
    for (int position = 0; position < x->rank; position++) {
        int axis = axis_beside(order[position], dropped, false);
        if (axis != AXIS_NONE) {
            shorter[rank++] = axis;
        }
    }
    for (int i = 0; i < s->output_count; i++) {
        view_set_order(&s->out[i], s->out[i].rank == x->rank ? order : shorter);
    }
}

status infer_floats_along(inference *c, int axis) {
    const fact *x = c->in[0];
    if (x->type != SPRAT_F32 && x->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "expected floats, but got %s", dtype_label(x->type).text);
    }
    fact_copy_shape(&c->out[0], x);
    return x->rank == RANK_UNKNOWN ? SPRAT_OK : axis_resolve(axis, x->rank, &axis);
}

void put_innermost(view *x, int axis) {
    int order[MAX_RANK], rank = 0;
    view_order(x, order);
    for (int position = 0; position < x->rank; position++) {
        order[rank] = order[position];
        rank += order[position] != axis;
    }
    order[rank] = axis;
    view_set_order(x, order);
}

void avoid_narrow_columns(view *x, int axis) {
    enum { NARROW = 8 };
    int64_t stride = x->strides[axis];
    if (x->shape[axis] > SHORT_LINE && stride > 1 && stride < NARROW) {
        put_innermost(x, axis);
    }
}

void transpose_dense(size_t size, void *to, const void *from, int64_t rows, int64_t columns) {
    int64_t unit = (int64_t)size;
    copy_block block = {.unit = size,
                        .rows = columns,
                        .columns = rows,
                        .to = {rows * unit, unit},
                        .from = {unit, columns * unit}};
    KERNELS(copy_kernels)->block(to, from, &block);
}

matrix_span rows_as_columns(column_stage *room, const matrix_span *rows, int64_t first) {
    int64_t size = number_size(rows->type), count = min_i64(COLUMN_STAGE, rows->rows - first);
    transpose_dense((size_t)size, room, (const char *)rows->data + first * rows->columns * size,
                    count, rows->columns);
    return (matrix_span){
        .type = rows->type, .data = room, .rows = rows->columns, .columns = count, .pitch = count};
}
