#include "formats/content_digest.h"

#include <string.h>

uint64_t content_digest_copy(uint64_t digest, void *to, const void *from, size_t size) {
    for (size_t done = 0; done < size; done += DIGEST_BLOCK) {
        memcpy((uint8_t *)to + done, (const uint8_t *)from + done, digest_block_at(done, size));
        digest = content_digest(digest, (const uint8_t *)to + done, digest_block_at(done, size));
    }
    return digest;
}

status content_digest_read(uint64_t *digest, const input_file *file, size_t offset, size_t size,
                           void *to) {
    for (size_t done = 0; done < size; done += DIGEST_BLOCK) {
        TRY(file_read_unchecked(file, offset + done, digest_block_at(done, size),
                                (uint8_t *)to + done));
        *digest = content_digest(*digest, (const uint8_t *)to + done, digest_block_at(done, size));
    }
    return file_check_unchanged(file);
}
