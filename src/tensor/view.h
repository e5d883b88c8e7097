/* Views: how a plan sees a tensor. Layouts are strides, so transposing and slicing move nothing. */
#pragma once

#include "tensor/tensor.h"

typedef struct view {
    dtype type; /* SPRAT_NONE for an input left out */
    int rank;
    void *data; /* the first element */
    /* Set if the elements lie in a model's constant, which can keep packed forms of them. */
    tensor *constant;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; /* in elements; may be negative, or 0 where an axis repeats */
} view;

/* A row-major view. */
view view_dense(dtype type, int rank, const int64_t *shape, void *data);
view view_of_tensor(tensor *t);

static inline int64_t view_count(const view *v) {
    int64_t count = 1;
    for (int axis = 0; axis < v->rank; axis++) {
        count *= v->shape[axis];
    }
    return count;
}

static inline size_t view_bytes(const view *v) {
    return (size_t)view_count(v) * dtype_size(v->type);
}

/* The product of the sizes of axes [begin, end). */
int64_t view_span(const view *v, int begin, int end);

/* An order lists the axes from outermost to innermost in memory: channels last is {0, 2, 3, 1}.
 * Axes of size 1 fit any order, so their strides mean nothing: never read them. */

/* Gives `v` the strides of dense memory in that order; NULL is row-major. */
void view_set_order(view *v, const int *order);
bool view_has_order(const view *v, const int *order);

static inline bool view_is_dense(const view *v) {
    return view_has_order(v, NULL);
}

/* The order that is closest to the view's strides; row-major where they do not tell. */
void view_order(const view *v, int *order);

/* The view whose axis i is v's axis order[i]. */
view view_permute(const view *v, const int *order);

/* `count` positions of one axis, from `start` on. */
view view_slice(const view *v, int axis, int64_t start, int64_t count);
void view_narrow(view *v, int axis, int64_t start, int64_t count); /* the same, in place */

bool view_same_shape(const view *a, const view *b);

/* Whether two views of one shape place their elements alike. */
bool view_same_strides(const view *a, const view *b);

/* Strides that read `v` as the larger shape, aligned at the last axis: 0 where it repeats. */
void view_broadcast_strides(const view *v, int rank, const int64_t *shape, int64_t *strides);

/* Sets the strides of `reshaped` so that it walks v's elements in row-major order, if any do. */
bool view_reshape(const view *v, view *reshaped);

/* Names the elements of a view of a constant, as the start of a key for tensor_packed(). */
typedef struct view_key {
    int64_t offset, rank, shape[MAX_RANK], strides[MAX_RANK];
} view_key;
view_key view_key_of(const view *v);

/* "float32[1,384]" */
label view_label(const view *v);
