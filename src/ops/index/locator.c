#include "ops/index/locator.h"

#include "kernels/index.h"
#include "ops/index/indices.h"

enum { LONG_RUN = 16 }; /* worth a call of a vector kernel */

status infer_by_element(const fact *x, const fact *indices, int axis, fact *picked) {
    TRY(indices_check_type(indices));
    fact_copy_shape(picked, indices);
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    TRY(axis_resolve(axis, x->rank, &axis));
    if (indices->rank == RANK_UNKNOWN) {
        return fact_set_rank(picked, x->rank);
    }
    if (indices->rank != x->rank) {
        return fail(SPRAT_ERROR_SHAPE, "the indices must have the data's rank");
    }
    for (int i = 0; i < x->rank; i++) {
        if (i != axis && dim_less(x->shape[i], indices->shape[i])) {
            return fail(SPRAT_ERROR_SHAPE, "the indices are longer than the data on axis %d", i);
        }
    }
    return SPRAT_OK;
}

status infer_by_tuple(const fact *x, const fact *indices, int batch_axes, fact *picked) {
    TRY(indices_check_type(indices));
    if (batch_axes < 0) {
        return fail(SPRAT_ERROR_MODEL, "the number of batch axes is negative");
    }
    if (x->rank == RANK_UNKNOWN || indices->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (batch_axes >= indices->rank || batch_axes > x->rank) {
        return fail(SPRAT_ERROR_SHAPE, "%d batch axes leave none for the indices", batch_axes);
    }
    for (int i = 0; i < batch_axes; i++) {
        if (dim_differ(x->shape[i], indices->shape[i])) {
            return fail(SPRAT_ERROR_SHAPE, "the data and the indices differ on batch axis %d", i);
        }
    }
    int outer = indices->rank - 1;
    dim length = indices->shape[outer];
    if (!dim_is_fixed(length)) {
        return SPRAT_OK;
    }
    if (length.value > x->rank - batch_axes) {
        return fail(SPRAT_ERROR_SHAPE, "a tuple of %s indices is more than the data has axes for",
                    dim_label(length).text);
    }
    int inner = batch_axes + (int)length.value;
    TRY(fact_set_rank(picked, outer + x->rank - inner));
    for (int i = 0; i < picked->rank; i++) {
        picked->shape[i] = i < outer ? indices->shape[i] : x->shape[inner + i - outer];
    }
    return SPRAT_OK;
}

locator locator_by_element(const view *x, const view *indices, int axis) {
    axis = axis_from_front(axis, x->rank);
    locator l = {.count = view_count(indices), .unit = 1, .length = 1, .walk = {1}};
    l.sizes[0] = x->shape[axis];
    l.strides[0] = x->shape[axis] > 1 ? x->strides[axis] : 0;
    for (int i = 0; i < x->rank; i++) {
        if (indices->shape[i] > 1) {
            l.walk[l.rank] = indices->shape[i];
            l.walk_steps[l.rank++] = i == axis ? 0 : x->strides[i];
        }
    }
    l.rank += l.rank == 0;
    return l;
}

locator locator_by_tuple(const view *x, const view *indices, int batch_axes) {
    int outer = indices->rank - 1;
    int inner = batch_axes + (int)indices->shape[outer];
    locator l = {
        .count = view_span(indices, 0, outer),
        .unit = view_span(x, inner, x->rank),
        .length = inner - batch_axes,
        .rank = 2,
        .walk = {view_span(indices, 0, batch_axes), view_span(indices, batch_axes, outer)},
        .walk_steps = {view_span(x, batch_axes, inner), 0},
    };
    for (int i = 0; i < l.length; i++) {
        l.sizes[i] = x->shape[batch_axes + i];
        l.strides[i] = view_span(x, batch_axes + i + 1, inner);
    }
    return l;
}

static bool locate_tuples(const locator *l, const view *indices, int64_t first, int64_t count,
                          int64_t *positions) {
    const int32_t *narrow = indices->type == SPRAT_I32 ? indices->data : NULL;
    const int64_t *wide = indices->data;
    for (int64_t i = 0, at = first * l->length; i < count; i++) {
        int64_t position = 0;
        for (int k = 0; k < l->length; k++, at++) {
            int64_t index = narrow ? narrow[at] : wide[at];
            index += index < 0 ? l->sizes[k] : 0;
            if ((uint64_t)index >= (uint64_t)l->sizes[k]) {
                return false;
            }
            position += index * l->strides[k];
        }
        positions[i] = position;
    }
    return true;
}

/* Scales the positions, and adds what the items' own coordinates contribute. */
static void add_walk(const locator *l, int64_t first, int64_t count, int64_t scale,
                     int64_t *positions) {
    int64_t at[MAX_RANK] = {0};
    int64_t base = 0;
    int last = l->rank - 1;
    for (int i = last; i >= 0; i--) {
        at[i] = first % l->walk[i];
        first /= l->walk[i];
        base += at[i] * l->walk_steps[i];
    }
    int64_t stride = l->walk_steps[last];
    for (int64_t done = 0; done < count;) {
        int64_t end = min_i64(count, done + l->walk[last] - at[last]);
        if (end - done >= LONG_RUN) {
            KERNELS(index_kernels)->offset(positions + done, end - done, scale, base, stride);
            base += (end - done) * stride;
            done = end;
        }
        for (; done < end; done++, base += stride) {
            positions[done] = positions[done] * scale + base;
        }
        at[last] = l->walk[last];
        for (int i = last; i > 0 && at[i] == l->walk[i]; i--) {
            base += l->walk_steps[i - 1] - at[i] * l->walk_steps[i];
            at[i] = 0;
            at[i - 1]++;
        }
    }
}

bool locate(const locator *l, const view *indices, int64_t first, int64_t count,
            int64_t *positions) {
    bool single = l->length == 1;
    if (!(single ? indices_resolve(indices, first, count, l->sizes[0], positions)
                 : locate_tuples(l, indices, first, count, positions))) {
        return false;
    }
    add_walk(l, first, count, single ? l->strides[0] : 1, positions);
    return true;
}

status locator_fail(const locator *l, const view *indices) {
    return fail_on_indices(indices, l->sizes, l->length);
}
