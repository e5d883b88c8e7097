#include "base/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/os/pages.h"

enum { LARGE_BLOCK = 64 << 10 };

static _Alignas(CACHE_LINE) _Atomic int64_t used;
static _Alignas(CACHE_LINE) atomic_long failure_countdown = -1;

static _Thread_local struct {
    size_t size;
    bool by_limit;
} refusal;

long mem_fail_after(long count) {
    return atomic_exchange(&failure_countdown, count);
}

int64_t mem_used(void) {
    return used;
}

static int64_t add_used(int64_t bytes) {
    return atomic_fetch_add_explicit(&used, bytes, memory_order_relaxed) + bytes;
}

static bool refuse(size_t size, bool by_limit) {
    refusal.size = size;
    refusal.by_limit = by_limit;
    return false;
}

void mem_explain_failure(void) {
    if (refusal.by_limit) {
        limit_explain(SPRAT_LIMIT_MEMORY, "out of memory: %zu bytes are needed on top of %" PRId64,
                      refusal.size, (int64_t)used);
    } else if (refusal.size > 0) {
        error_set("out of memory: %zu bytes are needed", refusal.size);
    } else {
        error_set("out of memory");
    }
    refuse(0, false);
}

/* A large block counts before it is allocated, so that threads cannot pass the limit together. */
static int64_t counted_ahead(size_t size) {
    return size >= LARGE_BLOCK ? (int64_t)size : 0;
}

static bool reserve(size_t size) {
    int64_t limit = limit_of(SPRAT_LIMIT_MEMORY);
    if (atomic_load_explicit(&failure_countdown, memory_order_relaxed) >= 0 &&
        atomic_fetch_sub(&failure_countdown, 1) == 0) {
        return refuse(size, false);
    }
    if (size > (size_t)limit) {
        return refuse(size, true);
    }
    int64_t ahead = counted_ahead(size);
    if ((ahead ? add_used(ahead) : used + (int64_t)size) > limit) {
        add_used(-ahead);
        return refuse(size, true);
    }
    return true;
}

/* A block counts as its real size, which is all that is known of it when it is freed. */
static void *settle(void *block, size_t size) {
    add_used((int64_t)pages_block_size(block) - counted_ahead(size));
    if (!block) {
        refuse(size, false);
    }
    return block;
}

void *mem_alloc(size_t size) {
    return reserve(size) ? settle(malloc(size ? size : 1), size) : NULL;
}

void *mem_calloc(size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        refuse(SIZE_MAX, true);
        return NULL;
    }
    return reserve(bytes) ? settle(calloc(1, bytes ? bytes : 1), bytes) : NULL;
}

void *mem_realloc(void *block, size_t size) {
    int64_t before = (int64_t)pages_block_size(block);
    void *moved = reserve(size) ? settle(realloc(block, size ? size : 1), size) : NULL;
    add_used(moved ? -before : 0);
    return moved;
}

void *mem_alloc_aligned(size_t size) {
    return reserve(size) ? settle(pages_allocate(size ? size : 1), size) : NULL;
}

void mem_free(void *block) {
    if (block) {
        add_used(-(int64_t)pages_block_size(block));
        free(block);
    }
}

void mem_discard(void *start, size_t size) {
    pages_discard(start, size);
    add_used(-(int64_t)size);
}

void mem_reclaim(size_t size) {
    add_used((int64_t)size);
}

status buffer_reserve(buffer *b, size_t size, size_t keep) {
    if (b->data && size <= b->capacity) {
        return SPRAT_OK;
    }
    /* Something that grew once is likely to grow again. */
    size_t roomy = b->capacity + b->capacity / 2;
    bool affordable = used + (int64_t)roomy < limit_of(SPRAT_LIMIT_MEMORY);
    size_t capacity = size < roomy && affordable ? roomy : size;
    void *data = mem_alloc_aligned(capacity);
    if (!data) {
        return fail_memory();
    }
    if (b->data) {
        memcpy(data, b->data, keep);
    }
    mem_free(b->data);
    *b = (buffer){data, capacity};
    return SPRAT_OK;
}

void buffer_free(buffer *b) {
    mem_free(b->data);
    *b = (buffer){0};
}

status list_grow(void *items, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity) {
        return SPRAT_OK;
    }
    size_t grown = count > *capacity * 2 + 4 ? count : *capacity * 2 + 4;
    size_t bytes = 0;
    void *block = NULL;
    memcpy(&block, items, sizeof block);
    block = __builtin_mul_overflow(grown, item_size, &bytes) ? NULL : mem_realloc(block, bytes);
    if (!block) {
        return fail_memory();
    }
    memcpy(items, &block, sizeof block);
    *capacity = grown;
    return SPRAT_OK;
}
