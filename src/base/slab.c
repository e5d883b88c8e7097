#include "base/slab.h"

#include "base/memory.h"
#include "base/os/threads.h"

enum {
    LEAST_SHARED = 256 << 10,
    MOST_SHARED = 4 << 20,
    SLAB_BYTES = 16 << 20, /* what is never handed out is never touched, so it costs nothing */
};

typedef struct slab {
    _Alignas(CACHE_LINE) size_t used;
    size_t blocks;
} slab;

/* In front of every block. */
typedef struct prefix {
    _Alignas(CACHE_LINE) slab *owner; /* NULL if the block is an allocation of its own */
} prefix;

static slab *open_slab;

static prefix *take_shared(size_t bytes) {
    if (!open_slab || open_slab->used + bytes > SLAB_BYTES) {
        open_slab = mem_alloc_aligned(SLAB_BYTES);
        if (!open_slab) {
            return NULL;
        }
        *open_slab = (slab){sizeof(slab), 0};
    }
    prefix *p = (prefix *)((char *)open_slab + open_slab->used);
    p->owner = open_slab;
    open_slab->used += bytes;
    open_slab->blocks++;
    return p;
}

void *slab_alloc(size_t size) {
    prefix *p = NULL;
    if (size >= LEAST_SHARED && size <= MOST_SHARED) {
        library_lock();
        p = take_shared(sizeof *p + (size_t)round_up((int64_t)size, CACHE_LINE));
        library_unlock();
    } else if (size < SIZE_MAX / 2) {
        p = mem_alloc_aligned(sizeof *p + size);
        if (p) {
            p->owner = NULL;
        }
    }
    return p ? p + 1 : NULL;
}

void slab_free(void *block) {
    prefix *p = block ? (prefix *)block - 1 : NULL;
    if (!p || !p->owner) {
        mem_free(p);
        return;
    }
    slab *owner = p->owner;
    library_lock();
    bool empty = --owner->blocks == 0;
    open_slab = empty && owner == open_slab ? NULL : open_slab;
    library_unlock();
    if (empty) {
        mem_free(owner);
    }
}
