#include "kernels/content_digest.h"

#include <string.h>

#include "kernels/digest.h"

enum { PAIR = 2 * sizeof(uint64_t) };

/* The fractions of the square roots of 3 and 5. */
static const uint64_t LEFT_KEY = 0xBB67AE8584CAA73BU, RIGHT_KEY = 0x3C6EF372FE94F82BU;

/* Folds the two halves of a 128-bit product. */
static uint64_t mix(uint64_t left, uint64_t right) {
    __extension__ unsigned __int128 product =
        (unsigned __int128)(left ^ LEFT_KEY) * (right ^ RIGHT_KEY);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The last pair of words is filled up with zeros. */
static uint64_t mix_pairs(uint64_t state, const uint8_t *bytes, size_t size) {
    uint64_t pair[2];
    for (; size >= PAIR; size -= PAIR, bytes += PAIR) {
        memcpy(pair, bytes, PAIR);
        state = mix(pair[0], pair[1] ^ state);
    }
    pair[0] = pair[1] = 0;
    memcpy(pair, bytes, size);
    return mix(pair[0], pair[1] ^ state);
}

static uint64_t digest_block(uint64_t digest, const uint8_t *bytes, size_t size) {
    uint64_t state = mix(size, digest);
    size_t stripes = size / DIGEST_STRIPE;
    if (stripes > 0) {
        uint64_t lanes[DIGEST_LANES];
        for (uint64_t k = 0; k < DIGEST_LANES; k++) {
            lanes[k] = mix(k, state);
        }
        KERNELS(digest_kernels)->absorb(lanes, bytes, stripes);
        state = mix_pairs(state, (const uint8_t *)lanes, sizeof lanes);
    }
    return mix(0, mix_pairs(state, bytes + stripes * DIGEST_STRIPE, size % DIGEST_STRIPE));
}

uint64_t content_digest(uint64_t digest, const void *bytes, size_t size) {
    for (size_t done = 0; done < size; done += DIGEST_BLOCK) {
        digest = digest_block(digest, (const uint8_t *)bytes + done, digest_block_at(done, size));
    }
    return digest;
}
