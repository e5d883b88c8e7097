#include "base/slab.h"

#include "base/memory.h"
#include "base/os/pages.h"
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
    size_t size, discarded;
    bool mapped;
} prefix;
_Static_assert(sizeof(prefix) == SLAB_PREFIX_BYTES, "mappings leave that much room");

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
    *p = (prefix){.owner = open_slab, .size = bytes - sizeof *p};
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
            *p = (prefix){.size = size};
        }
    }
    return p ? p + 1 : NULL;
}

void slab_shrink(void *block, size_t size) {
    prefix *p = (prefix *)block - 1;
    size = (size_t)round_up((int64_t)size, CACHE_LINE);
    size_t spare = size < p->size ? p->size - size : 0;
    p->size -= spare;
    if (spare > 0 && !p->owner) {
        p->discarded = spare;
        mem_discard((char *)block + size, spare);
    } else if (spare > 0) {
        library_lock();
        bool is_last = (char *)block + size + spare == (char *)p->owner + p->owner->used;
        p->owner->used -= is_last ? spare : 0;
        library_unlock();
    }
}

size_t slab_size(const void *block) {
    return ((const prefix *)block - 1)->size;
}

void *slab_adopt(void *mapping, size_t size) {
    prefix *p = mapping;
    *p = (prefix){.size = size - sizeof *p, .mapped = true};
    return p + 1;
}

void slab_free(void *block) {
    prefix *p = block ? (prefix *)block - 1 : NULL;
    if (p && p->mapped) {
        pages_unmap(p, sizeof *p + p->size);
        return;
    }
    if (!p || !p->owner) {
        mem_reclaim(p ? p->discarded : 0);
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
