/* Filling `to` and digesting it as content_digest() does, a block at a time while that is in the
 * cache. */
#pragma once

#include "base/os/file.h"
#include "kernels/content_digest.h"

uint64_t content_digest_copy(uint64_t digest, void *to, const void *from, size_t size);
status content_digest_read(uint64_t *digest, const input_file *file, size_t offset, size_t size,
                           void *to);
