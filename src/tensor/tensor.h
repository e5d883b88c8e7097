/* Constants: dense, shared tensors that never change once they are filled. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "tensor/dtype.h"

enum { MAX_RANK = SPRAT_MAX_RANK };

/* No tensor has more elements, so sizes in bytes and most sums of sizes cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 40)

/* The number of elements. Fails on a negative size, or past MAX_RANK or MAX_ELEMENTS. */
status shape_count(int rank, const int64_t *shape, int64_t *count);
/* The same, and checks the limit on a tensor's bytes. */
status shape_check(dtype type, int rank, const int64_t *shape, int64_t *count);
label shape_label(int rank, const int64_t *shape);

typedef struct tensor {
    dtype type;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t count;
    void *data;
    arena heap;          /* what strings and containers point to */
    struct tensor *base; /* the owner of `data`, if that is another tensor */
    atomic_long references;
    _Atomic(struct packed_form *) packed;
    /* These three are under the library's lock. */
    long pins;
    bool kept;
    const struct packed_form *evicted_for;
} tensor;

/* The elements are left unset. */
status tensor_create(dtype type, int rank, const int64_t *shape, tensor **result);

/* A deep copy of the caller's tensor. */
status tensor_from(const sprat_tensor *source, tensor **result);

/* A tensor that shares a contiguous part of the elements of `base`, from `data` on. */
status tensor_within(tensor *base, void *data, int rank, const int64_t *shape, tensor **result);

/* A reference also pins the elements. Without pins they are dropped while a packed form holds them
 * all, and the next pin brings them back, at the same address. */
tensor *tensor_retain(tensor *t);
void tensor_release(tensor *t);

/* Gives up the pin of one reference, which must then be released with the second function. */
void tensor_unpin(tensor *t);
void tensor_release_unpinned(tensor *t);

/* Pins the elements for as long as the tensor lives. */
void tensor_keep(tensor *t);

static inline size_t tensor_bytes(const tensor *t) {
    return (size_t)t->count * dtype_size(t->type);
}

/* For f32 and f64. */
bool tensor_is_finite(const tensor *t);

static inline sprat_tensor tensor_public(const tensor *t) {
    return (sprat_tensor){t->type, t->rank, t->shape, t->data};
}

/* 0 for SPRAT_NONE. */
static inline size_t element_count(const sprat_tensor *t) {
    size_t count = t->dtype != SPRAT_NONE;
    for (int axis = 0; axis < t->rank; axis++) {
        count *= (size_t)t->shape[axis];
    }
    return count;
}

/* Copies bools from outside, where any byte but 0 is true, as the 0 and 1 that operators rely on.
 * `to` may be `from`. */
void copy_bools(void *to, const void *from, int64_t count);

/* Makes `count` elements the library's own: copies whatever they point to into `heap`, points them
 * at the copies, and makes each bool 0 or 1. */
status elements_rehome(dtype type, void *elements, int64_t count, arena *heap);

/* A way to derive something from a constant: packed weights, a hash index, a compiled pattern. */
typedef struct packing {
    status (*build)(void *context, void **form);
    void (*destroy)(void *form); /* NULL: mem_free */
    /* Optional: whether the form has every bit of the constant, and writing them back into it. */
    bool (*holds_all)(const void *form);
    void (*restore)(const void *form);
} packing;

/* Finds the form that `how` and the bytes of `key` name, building it on first need. It lives as
 * long as `owner`, and every state shares it. The key must hold all that the form depends on
 * besides the owner, with no padding. Safe from any thread. */
status tensor_packed(tensor *owner, const packing *how, const void *key, size_t key_size,
                     void *context, const void **form);
