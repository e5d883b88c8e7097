/* Every allocation goes through here, and counts against SPRAT_LIMIT_MEMORY. Each function returns
 * NULL on failure, and never for size 0. */
#pragma once

#include "base/error.h"

void *mem_alloc(size_t size);
void *mem_calloc(size_t count, size_t size);
void *mem_realloc(void *block, size_t size);

/* Aligned to a cache line and, when large, backed by huge pages. Not for mem_realloc. */
void *mem_alloc_aligned(size_t size);

void mem_free(void *block);

/* The bytes that count against the limit on memory. */
int64_t mem_used(void);

/* Gives the whole pages of a range back to the system. They stay usable, with unknown contents, and
 * count again after mem_reclaim(), which must come before they are used or freed. */
void mem_discard(void *start, size_t size);
void mem_reclaim(size_t size);

/* For tests: the allocation `count` from now fails, once. A negative count turns that off.
 * Returns what was left of the previous count. */
long mem_fail_after(long count);

/* Aligned memory that only grows, so that a warm run need not allocate. Starts as {0}. */
typedef struct buffer {
    void *data;
    size_t capacity;
} buffer;

/* Makes room for `size` bytes, keeping the first `keep`. */
status buffer_reserve(buffer *b, size_t size, size_t keep);
void buffer_free(buffer *b);

/* A growing list. Starts as {0}; free its `items` with mem_free. */
#define LIST(type)              \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

status list_grow(void *items, size_t *capacity, size_t count, size_t item_size);

/* Appends an item, and gives a status. `list` is a pointer, and is evaluated several times. */
#define list_push(list, ...)                                                                    \
    (list_grow(&(list)->items, &(list)->capacity, (list)->count + 1, sizeof(*(list)->items)) == \
             SPRAT_OK                                                                           \
         ? ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count++, SPRAT_OK)            \
         : SPRAT_ERROR_MEMORY)
