/* A 64-bit digest that is fast enough to cover every weight of a model as it is read. Fingerprints
 * are made of it, so it is the same in every release and on every CPU. It detects change, but not
 * forgery. Each function continues from `digest`, which starts as 0. */
#pragma once

#include "base/os/file.h"

uint64_t content_digest(uint64_t digest, const void *bytes, size_t size);

static inline uint64_t content_digest_number(uint64_t digest, uint64_t number) {
    return content_digest(digest, &number, sizeof number);
}

/* These give the same, and also fill `to`, a block at a time so that it is digested in the cache.
 */
uint64_t content_digest_copy(uint64_t digest, void *to, const void *from, size_t size);
status content_digest_read(uint64_t *digest, const input_file *file, size_t offset, size_t size,
                           void *to);
