#include "tensor/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "base/memory.h"
#include "base/watch.h"
#include "tensor/packed.h"

status shape_count(int rank, const int64_t *shape, int64_t *count) {
    if (rank < 0 || rank > limit_of(SPRAT_LIMIT_RANK)) {
        return fail_limit(SPRAT_LIMIT_RANK, "a tensor has %d axes", rank);
    }
    /* Zeros are left out of the check, so that strides cannot overflow either. */
    int64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            return fail(SPRAT_ERROR_SHAPE, "the shape %s has a negative size",
                        shape_label(rank, shape).text);
        }
        empty = empty || shape[axis] == 0;
        if (__builtin_mul_overflow(product, max_i64(shape[axis], 1), &product) ||
            product > MAX_ELEMENTS) {
            return fail(SPRAT_ERROR_LIMIT, "the shape %s is past the limit of 2^40 elements",
                        shape_label(rank, shape).text);
        }
    }
    *count = empty ? 0 : product;
    return SPRAT_OK;
}

status shape_check(dtype type, int rank, const int64_t *shape, int64_t *count) {
    TRY(shape_count(rank, shape, count));
    int64_t bytes = *count * (int64_t)dtype_size(type);
    if (bytes > limit_of(SPRAT_LIMIT_TENSOR_BYTES)) {
        return fail_limit(SPRAT_LIMIT_TENSOR_BYTES, "%s%s takes %" PRId64 " bytes",
                          dtype_label(type).text, shape_label(rank, shape).text, bytes);
    }
    return SPRAT_OK;
}

label shape_label(int rank, const int64_t *shape) {
    text out = {0};
    text_format(&out, "[");
    for (int axis = 0; axis < rank; axis++) {
        text_format(&out, "%s%" PRId64, axis ? "," : "", shape[axis]);
    }
    text_format(&out, "]");
    return text_finish_label(&out);
}

static status create_header(dtype type, int rank, const int64_t *shape, tensor **result) {
    *result = NULL;
    int64_t count = 0;
    TRY(shape_check(type, rank, shape, &count));
    if (dtype_size(type) == 0) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "a tensor cannot hold %s", dtype_label(type).text);
    }
    tensor *t = mem_alloc(sizeof *t);
    if (!t) {
        return fail_memory();
    }
    *t = (tensor){.type = type, .rank = rank, .count = count, .references = 1, .pins = 1};
    for (int axis = 0; axis < rank; axis++) {
        t->shape[axis] = shape[axis];
    }
    *result = t;
    return SPRAT_OK;
}

status tensor_create(dtype type, int rank, const int64_t *shape, tensor **result) {
    TRY(create_header(type, rank, shape, result));
    status made = watch_spend((*result)->count);
    if (made == SPRAT_OK) {
        (*result)->data = mem_alloc_aligned(tensor_bytes(*result));
        made = (*result)->data ? SPRAT_OK : fail_memory();
    }
    if (made != SPRAT_OK) {
        tensor_release(*result);
        *result = NULL;
    }
    return made;
}

status tensor_from(const sprat_tensor *source, tensor **result) {
    TRY(tensor_create(source->dtype, source->rank, source->shape, result));
    tensor *t = *result;
    if (t->count > 0) {
        memcpy(t->data, source->data, tensor_bytes(t));
    }
    status copied = elements_rehome(t->type, t->data, t->count, &t->heap);
    if (copied != SPRAT_OK) {
        tensor_release(t);
        *result = NULL;
    }
    return copied;
}

status tensor_within(tensor *base, void *data, int rank, const int64_t *shape, tensor **result) {
    TRY(create_header(base->type, rank, shape, result));
    (*result)->data = data;
    (*result)->base = tensor_retain(base->base ? base->base : base);
    return SPRAT_OK;
}

tensor *tensor_retain(tensor *t) {
    t->references++;
    tensor_pin(t);
    return t;
}

void tensor_release(tensor *t) {
    if (t) {
        tensor_unpin(t);
        tensor_release_unpinned(t);
    }
}

void tensor_release_unpinned(tensor *t) {
    if (--t->references > 0) {
        return;
    }
    tensor_destroy_forms(t);
    if (t->base) {
        tensor_release(t->base);
    } else {
        mem_free(t->data);
    }
    arena_free(&t->heap);
    mem_free(t);
}

void copy_bools(void *to, const void *from, int64_t count) {
    typedef int8_t bytes __attribute__((vector_size(16)));
    int64_t i = 0;
    for (; i + (int64_t)sizeof(bytes) <= count; i += sizeof(bytes)) {
        bytes some;
        memcpy(&some, (const uint8_t *)from + i, sizeof some);
        some = (some != 0) & 1;
        memcpy((uint8_t *)to + i, &some, sizeof some);
    }
    for (; i < count; i++) {
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i] != 0;
    }
}

static status rehome_item(sprat_tensor *item, arena *heap) {
    if (item->dtype == SPRAT_NONE) {
        return SPRAT_OK;
    }
    int64_t count = 0;
    TRY(shape_count(item->rank, item->shape, &count));
    item->shape = arena_copy(heap, item->shape, (size_t)item->rank * sizeof(int64_t));
    item->data = arena_copy(heap, item->data, (size_t)count * dtype_size(item->dtype));
    if (!item->shape || !item->data) {
        return fail_memory();
    }
    return elements_rehome(item->dtype, item->data, count, heap);
}

/* Maps that share their keys, as a classifier's do, go on sharing one copy. */
static status rehome_maps(sprat_tensor *maps, int64_t count, arena *heap) {
    static const int64_t pair = 2;
    sprat_tensor *halves = arena_new(heap, sprat_tensor, 2 * count);
    const sprat_tensor *previous = NULL;
    if (!halves) {
        return fail_memory();
    }
    for (int64_t i = 0; i < count; i++, halves += 2) {
        const sprat_tensor *own = maps[i].data;
        bool shared = previous && own->data == previous->data && own->shape == previous->shape;
        halves[0] = shared ? halves[-2] : own[0];
        halves[1] = own[1];
        TRY(shared ? SPRAT_OK : rehome_item(&halves[0], heap));
        TRY(rehome_item(&halves[1], heap));
        maps[i] = (sprat_tensor){maps[i].dtype, 1, &pair, halves};
        previous = own;
    }
    return SPRAT_OK;
}

static bool are_maps(dtype type, const sprat_tensor *items, int64_t count) {
    bool maps = SPRAT_KIND(type) == SPRAT_SEQUENCE && SPRAT_KIND(SPRAT_ITEM(type)) == SPRAT_MAP;
    for (int64_t i = 0; maps && i < count; i++) {
        maps = items[i].dtype == SPRAT_ITEM(type) && items[i].rank == 1 && items[i].shape[0] == 2;
    }
    return maps;
}

/* Into one block, each with a NUL after it. */
static status rehome_strings(sprat_string *strings, int64_t count, arena *heap) {
    size_t total = 0;
    bool overflows = false;
    for (int64_t i = 0; i < count; i++) {
        overflows |= __builtin_add_overflow(total, strings[i].size, &total) || ++total == 0;
    }
    char *to = overflows ? NULL : arena_alloc(heap, total, 1);
    if (!to) {
        return count == 0 ? SPRAT_OK : fail_memory();
    }
    for (int64_t i = 0; i < count; to += strings[i++].size + 1) {
        strings[i].data = memcpy(to, strings[i].size ? strings[i].data : "", strings[i].size);
    }
    return SPRAT_OK;
}

status elements_rehome(dtype type, void *elements, int64_t count, arena *heap) {
    if (type == SPRAT_BOOL) {
        copy_bools(elements, elements, count);
    }
    if (are_maps(type, elements, count)) {
        return rehome_maps(elements, count, heap);
    }
    if (type == SPRAT_STRING) {
        return rehome_strings(elements, count, heap);
    }
    for (int64_t i = 0; i < count && dtype_is_container(type); i++) {
        TRY(rehome_item((sprat_tensor *)elements + i, heap));
    }
    return SPRAT_OK;
}

bool tensor_is_finite(const tensor *t) {
    for (int64_t i = 0; i < t->count; i++) {
        if (!isfinite(t->type == SPRAT_F32 ? ((const float *)t->data)[i]
                                           : ((const double *)t->data)[i])) {
            return false;
        }
    }
    return true;
}
