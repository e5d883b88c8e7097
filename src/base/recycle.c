#include "base/recycle.h"

#include <stdatomic.h>

#include "base/limits.h"
#include "base/memory.h"

enum { WORTH_ALIGNING = 1024, LEAST_KEPT = 32 << 10, MOST_KEPT_BYTES = 128 << 20, SLOTS = 64 };

/* In the cache line in front of a block. */
typedef struct prefix {
    size_t capacity;
} prefix;

static _Atomic(prefix *) kept[SLOTS];
static atomic_size_t
    capacities[SLOTS]; /* only hints: a thread must take a block before it reads it */
static atomic_size_t kept_bytes, next_slot;

static prefix *take(size_t slot) {
    prefix *p = atomic_exchange(&kept[slot], NULL);
    kept_bytes -= p ? p->capacity : 0;
    return p;
}

void *recycled_alloc(size_t size) {
    prefix *p = NULL;
    if (size >= LEAST_KEPT && size <= MOST_KEPT_BYTES) {
        /* Eight sizes to each power of two, so that a result that grows fits its last block. */
        size_t grain = (size_t)1 << (60 - __builtin_clzll(size));
        size = (size + grain - 1) / grain * grain;
        for (size_t age = 1; age <= SLOTS && !p; age++) {
            size_t slot = (next_slot - age) % SLOTS;
            p = capacities[slot] == size && kept[slot] ? take(slot) : NULL;
        }
    }
    if (!p || p->capacity != size) {
        mem_free(p);
        p = size > SIZE_MAX / 2
                ? NULL
                : (size < WORTH_ALIGNING ? mem_alloc : mem_alloc_aligned)(CACHE_LINE + size);
    }
    if (p) {
        p->capacity = size;
    }
    return p ? (char *)p + CACHE_LINE : NULL;
}

/* If memory runs out, free the cached blocks and try again. */
static size_t most_kept(void) {
    return (size_t)min_i64(MOST_KEPT_BYTES, limit_of(SPRAT_LIMIT_MEMORY) / 16);
}

void recycled_free(void *block) {
    prefix *p = (prefix *)((char *)block - CACHE_LINE);
    if (p->capacity >= LEAST_KEPT && p->capacity <= most_kept()) {
        size_t most = most_kept();
        size_t slot = next_slot++ % SLOTS;
        for (size_t i = 0; i < SLOTS && (i == 0 || kept_bytes + p->capacity > most); i++) {
            mem_free(take((slot + i) % SLOTS));
        }
        kept_bytes += p->capacity;
        capacities[slot] = p->capacity;
        p = atomic_exchange(&kept[slot], p);
        kept_bytes -= p ? p->capacity : 0;
    }
    mem_free(p);
}

void recycled_release(void) {
    for (size_t slot = 0; slot < SLOTS; slot++) {
        mem_free(take(slot));
    }
}
