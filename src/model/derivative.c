/* Models that are made from another on demand, and kept with it. */
#include <string.h>

#include "model/model_internal.h"

enum { MOST_KEPT = 16 };

typedef struct derivative {
    struct derivative *next;
    sprat_model *model;
    size_t key_size;
    char key[];
} derivative;

static sprat_model *share(sprat_model *m) {
    if (m) {
        m->references++;
    }
    return m;
}

status model_derivative(sprat_model *m, const text *key, derive_fn *make, void *context,
                        sprat_model **result) {
    *result = NULL;
    if (key->failed) {
        return fail_memory();
    }
    int count = 0;
    for (const derivative *d = m->derivatives; d; d = d->next, count++) {
        if (d->key_size == key->size && memcmp(d->key, key->data, key->size) == 0) {
            *result = share(d->model);
            return SPRAT_OK;
        }
    }
    TRY(make(m, context, count < MOST_KEPT, result));
    derivative *fresh = count < MOST_KEPT ? mem_alloc(sizeof *fresh + key->size) : NULL;
    if (fresh) {
        *fresh =
            (derivative){.next = m->derivatives, .model = share(*result), .key_size = key->size};
        memcpy(fresh->key, key->data, key->size);
        while (!atomic_compare_exchange_weak(&m->derivatives, &fresh->next, fresh)) {
        }
    }
    return SPRAT_OK;
}

void model_trim_derivatives(sprat_model *m) {
    for (const derivative *d = m->derivatives; d; d = d->next) {
        if (d->model) {
            model_free_idle_states(d->model);
        }
    }
}

void model_free_derivatives(sprat_model *m) {
    for (derivative *d = m->derivatives, *next = NULL; d; d = next) {
        next = d->next;
        model_free(d->model);
        mem_free(d);
    }
}
