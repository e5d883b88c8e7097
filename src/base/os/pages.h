/* What the allocator needs of the system beyond malloc(). */
#pragma once

#include "base/common.h"

/* Aligned to a cache line, and on huge pages if it is large. free() frees it. */
void *pages_allocate(size_t size);

/* The real size of a block from malloc() or the function above; 0 for NULL. */
size_t pages_block_size(void *block);

/* Gives the whole pages of a range back. Their content is lost, but they stay addressable. */
void pages_discard(void *start, size_t size);

/* Gives back what the C library keeps of freed blocks. */
void pages_trim(void);

/* Maps an open file, whose pages are shared until one is written. That never changes the file. NULL
 * on failure. */
void *pages_map(int descriptor, size_t size);
void pages_unmap(void *start, size_t size);
