/* A 64-bit digest that is fast enough to cover every weight of a model as it is read. Fingerprints
 * are made of it, so it is the same in every release and on every CPU. It detects change, but not
 * forgery. Each function continues from `digest`, which starts as 0. */
#pragma once

#include "base/common.h"

uint64_t content_digest(uint64_t digest, const void *bytes, size_t size);

static inline uint64_t content_digest_number(uint64_t digest, uint64_t number) {
    return content_digest(digest, &number, sizeof number);
}

/* Bytes are digested in blocks of this size, so a caller may take them one at a time. */
enum { DIGEST_BLOCK = 512 << 10 };

static inline size_t digest_block_at(size_t offset, size_t size) {
    return size - offset < DIGEST_BLOCK ? size - offset : DIGEST_BLOCK;
}
