#include "model/handover.h"

#include <string.h>

#include "base/recycle.h"
#include "graph/evaluate.h"

/* Lies just in front of the elements, so that one pointer is enough to free everything. */
typedef struct header {
    int64_t shape[MAX_RANK];
    arena heap;
} header;

enum { HEADER_BYTES = 2 * CACHE_LINE };
_Static_assert(sizeof(header) <= HEADER_BYTES, "the header must fit in front of the elements");

static header *header_of(const sprat_tensor *t) {
    return (header *)((char *)t->data - HEADER_BYTES);
}

status handover_create(const view *v, sprat_tensor *result) {
    header *h = recycled_alloc(HEADER_BYTES + view_bytes(v));
    if (!h) {
        status failed = fail_memory();
        return fail_within(failed, "a result of %s", view_label(v).text);
    }
    memcpy(h->shape, v->shape, sizeof h->shape);
    h->heap = (arena){0};
    *result = (sprat_tensor){v->type, v->rank, h->shape, (char *)h + HEADER_BYTES};
    return SPRAT_OK;
}

status handover_seal(const sprat_tensor *t) {
    return elements_rehome(t->dtype, t->data, (int64_t)element_count(t), &header_of(t)->heap);
}

void handover_free(sprat_tensor *t) {
    if (t->data) {
        arena_free(&header_of(t)->heap);
        recycled_free(header_of(t));
    }
    *t = (sprat_tensor){0};
}

status handover_copy(const view *v, sprat_tensor *result) {
    TRY(handover_create(v, result));
    view target = view_dense(v->type, v->rank, v->shape, result->data);
    view_copy(&target, v, NULL);
    status sealed = handover_seal(result);
    if (sealed != SPRAT_OK) {
        handover_free(result);
    }
    return sealed;
}
