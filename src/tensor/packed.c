/* The packed forms of a constant, and dropping its own elements while a form can stand in for them.
 * The elements keep their address throughout: only their pages go. */
#include "tensor/packed.h"

#include <string.h>

#include "base/memory.h"
#include "base/os/threads.h"
#include "base/watch.h"

enum { LEAST_EVICTED_BYTES = 64 << 10 };

typedef struct packed_form {
    struct packed_form *next;
    const packing *how;
    void *form;
    size_t key_size;
    uint8_t key[];
} packed_form;

static bool is_evictable(const tensor *t) {
    return !t->base && tensor_bytes(t) >= LEAST_EVICTED_BYTES;
}

static void pin_locked(tensor *t) {
    if (t->evicted_for) {
        mem_reclaim(tensor_bytes(t));
        t->evicted_for->how->restore(t->evicted_for->form);
        t->evicted_for = NULL;
    }
    t->pins++;
}

void tensor_pin(tensor *t) {
    if (is_evictable(t)) {
        library_lock();
        pin_locked(t);
        library_unlock();
    }
}

void tensor_unpin(tensor *t) {
    if (!is_evictable(t)) {
        return;
    }
    library_lock();
    ASSERT(t->pins > 0);
    t->pins--;
    for (const packed_form *f = t->packed; f && t->pins == 0 && !t->evicted_for; f = f->next) {
        if (f->how->holds_all && f->how->holds_all(f->form)) {
            t->evicted_for = f;
            mem_discard(t->data, tensor_bytes(t));
        }
    }
    library_unlock();
}

void tensor_keep(tensor *t) {
    if (is_evictable(t)) {
        library_lock();
        if (!t->kept) {
            pin_locked(t);
            t->kept = true;
        }
        library_unlock();
    }
}

static void destroy_form(packed_form *entry) {
    (entry->how->destroy ? entry->how->destroy : mem_free)(entry->form);
    mem_free(entry);
}

void tensor_destroy_forms(tensor *t) {
    if (t->evicted_for) {
        mem_reclaim(tensor_bytes(t));
    }
    for (packed_form *entry = t->packed, *next = NULL; entry; entry = next) {
        next = entry->next;
        destroy_form(entry);
    }
}

static packed_form *find_form(packed_form *entry, const packing *how, const void *key,
                              size_t key_size) {
    while (entry && !(entry->how == how && entry->key_size == key_size &&
                      (key_size == 0 || memcmp(entry->key, key, key_size) == 0))) {
        entry = entry->next;
    }
    return entry;
}

/* Building takes too long for the lock: threads that race each build the form, and one wins. */
static status add_form(tensor *owner, const packing *how, const void *key, size_t key_size,
                       void *context, const void **form) {
    packed_form *fresh = mem_calloc(1, sizeof *fresh + key_size);
    if (!fresh) {
        return fail_memory();
    }
    status built = how->build(context, &fresh->form);
    if (built != SPRAT_OK) {
        mem_free(fresh);
        return built;
    }
    fresh->how = how;
    built = watch_status();
    if (built != SPRAT_OK) {
        destroy_form(fresh);
        return built;
    }
    fresh->key_size = key_size;
    memcpy(fresh->key, key_size ? key : "", key_size);
    packed_form *head = owner->packed, *found = NULL;
    do {
        fresh->next = head;
        found = find_form(head, how, key, key_size);
    } while (!found && !atomic_compare_exchange_weak(&owner->packed, &head, fresh));
    *form = found ? found->form : fresh->form;
    if (found) {
        destroy_form(fresh);
    }
    return SPRAT_OK;
}

status tensor_packed(tensor *owner, const packing *how, const void *key, size_t key_size,
                     void *context, const void **form) {
    const packed_form *found = find_form(owner->packed, how, key, key_size);
    if (found) {
        *form = found->form;
        return SPRAT_OK;
    }
    tensor_pin(owner);
    status added = add_form(owner, how, key, key_size, context, form);
    tensor_unpin(owner);
    return added;
}

static status build_serial(void *context, void **form) {
    static _Atomic int64_t last;
    (void)context;
    int64_t *serial = *form = mem_alloc(sizeof *serial);
    if (!serial) {
        return fail_memory();
    }
    *serial = ++last;
    return SPRAT_OK;
}

status tensor_serial(tensor *t, int64_t *serial) {
    static const packing numbering = {.build = build_serial};
    static const int64_t none = 0;
    const void *form = &none;
    TRY(t ? tensor_packed(t, &numbering, NULL, 0, NULL, &form) : SPRAT_OK);
    *serial = *(const int64_t *)form;
    return SPRAT_OK;
}
