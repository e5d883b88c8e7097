/* Memory for packed weights. Blocks that are too small for huge pages of their own share some,
 * since a run streams through all of them and would otherwise miss the TLB every 4 KB. */
#pragma once

#include "base/common.h"

/* Aligned to a cache line. NULL on failure. Safe from any thread. */
void *slab_alloc(size_t size);

/* Gives back what lies past the first `size` bytes, where it can. At most once for a block. */
void slab_shrink(void *block, size_t size);
size_t slab_size(const void *block);

/* Takes over what pages_map() gave. The block starts after its first SLAB_PREFIX_BYTES, which are
 * overwritten. */
enum { SLAB_PREFIX_BYTES = CACHE_LINE };
void *slab_adopt(void *mapping, size_t size);

void slab_free(void *block);
