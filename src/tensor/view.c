#include "tensor/view.h"

#include <stdlib.h>
#include <string.h>

view view_dense(dtype type, int rank, const int64_t *shape, void *data) {
    view v; /* filled piece by piece, since clearing and copying it would show in tiny runs */
    v.type = type;
    v.rank = rank;
    v.data = data;
    v.constant = NULL;
#pragma GCC unroll 12
    for (int axis = 0; axis < MAX_RANK; axis++) {
        v.shape[axis] = v.strides[axis] = 0;
    }
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        v.shape[axis] = shape[axis];
        v.strides[axis] = stride;
        stride *= shape[axis];
    }
    return v;
}

view view_of_tensor(tensor *t) {
    view v = view_dense(t->type, t->rank, t->shape, t->data);
    v.constant = t;
    return v;
}

int64_t view_span(const view *v, int begin, int end) {
    int64_t count = 1;
    for (int axis = begin; axis < end; axis++) {
        count *= v->shape[axis];
    }
    return count;
}

void view_set_order(view *v, const int *order) {
    int64_t stride = 1;
    for (int i = v->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        v->strides[axis] = stride;
        stride *= v->shape[axis];
    }
}

bool view_has_order(const view *v, const int *order) {
    int64_t stride = 1;
    for (int i = v->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        if (v->shape[axis] != 1 && v->strides[axis] != stride) {
            return view_count(v) == 0;
        }
        stride *= v->shape[axis];
    }
    return true;
}

void view_order(const view *v, int *order) {
    /* Axes whose strides say nothing keep their places; the others are sorted among theirs. */
    int places[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < v->rank; axis++) {
        order[axis] = axis;
        if (v->shape[axis] <= 1 || v->strides[axis] == 0) {
            continue;
        }
        int i = count;
        places[count++] = axis;
        for (; i > 0 && llabs(v->strides[order[places[i - 1]]]) < llabs(v->strides[axis]); i--) {
            order[places[i]] = order[places[i - 1]];
        }
        order[places[i]] = axis;
    }
}

view view_permute(const view *v, const int *order) {
    view permuted = *v;
    for (int axis = 0; axis < v->rank; axis++) {
        permuted.shape[axis] = v->shape[order[axis]];
        permuted.strides[axis] = v->strides[order[axis]];
    }
    return permuted;
}

void view_narrow(view *v, int axis, int64_t start, int64_t count) {
    ASSERT(axis >= 0 && axis < v->rank && count >= 0);
    v->shape[axis] = count;
    v->data = (char *)v->data + start * v->strides[axis] * (int64_t)dtype_size(v->type);
}

view view_slice(const view *v, int axis, int64_t start, int64_t count) {
    view part = *v;
    view_narrow(&part, axis, start, count);
    return part;
}

bool view_same_shape(const view *a, const view *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof(int64_t)) == 0;
}

bool view_same_strides(const view *a, const view *b) {
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] != 1 && a->strides[axis] != b->strides[axis]) {
            return view_count(a) == 0;
        }
    }
    return true;
}

void view_broadcast_strides(const view *v, int rank, const int64_t *shape, int64_t *strides) {
    for (int axis = 0; axis < rank; axis++) {
        int own = axis - (rank - v->rank);
        bool repeats = own < 0 || v->shape[own] == 1 || shape[axis] == 1;
        strides[axis] = repeats ? 0 : v->strides[own];
    }
}

bool view_reshape(const view *v, view *reshaped) {
    if (view_is_dense(v)) {
        view_set_order(reshaped, NULL);
        return true;
    }
    /* From the back, hand out each evenly strided run of v's axes to the new axes that fill it. */
    int axis = v->rank - 1;
    int64_t left = 1, stride = 1;
    for (int target = reshaped->rank - 1; target >= 0; target--) {
        int64_t size = reshaped->shape[target];
        for (; left % size != 0; axis--) {
            if (v->shape[axis] == 1) {
                continue;
            }
            if (left == 1) {
                stride = v->strides[axis];
            } else if (v->strides[axis] != stride * left) {
                return false;
            }
            left *= v->shape[axis];
        }
        reshaped->strides[target] = stride;
        stride *= size;
        left /= size;
    }
    return true;
}

view_key view_key_of(const view *v) {
    view_key key = {.offset = (char *)v->data - (char *)v->constant->data, .rank = v->rank};
    for (int axis = 0; axis < v->rank; axis++) {
        key.shape[axis] = v->shape[axis];
        key.strides[axis] = v->shape[axis] == 1 ? 0 : v->strides[axis];
    }
    return key;
}

label view_label(const view *v) {
    text out = {0};
    text_format(&out, "%s%s", dtype_label(v->type).text, shape_label(v->rank, v->shape).text);
    return text_finish_label(&out);
}
