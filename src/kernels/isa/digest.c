#include "kernels/digest.h"

#include "kernels/isa/vec.h"

typedef uint64_t words __attribute__((vector_size(sizeof(vu))));

enum { VECTORS = DIGEST_STRIPE / sizeof(words) };

/* Written out, since compilers would multiply all 64 bits. */
ALWAYS_INLINE words scramble(words x) {
#if defined(SPRAT_AVX512)
    __m512i swapped = _mm512_shuffle_epi32((__m512i)x, _MM_PERM_CDAB);
    return (words)_mm512_mul_epu32((__m512i)x, swapped) + (words)swapped;
#elif defined(SPRAT_AVX2)
    __m256i swapped = _mm256_shuffle_epi32((__m256i)x, _MM_SHUFFLE(2, 3, 0, 1));
    return (words)_mm256_mul_epu32((__m256i)x, swapped) + (words)swapped;
#elif defined(SPRAT_NEON)
    uint64x2_t swapped = (uint64x2_t)vrev64q_u32((uint32x4_t)x);
    return (words)vmlal_u32(swapped, vmovn_u64((uint64x2_t)x), vmovn_u64(swapped));
#else
    for (int i = 0; i < LANES / 2; i++) {
        x[i] = (x[i] & UINT32_MAX) * (x[i] >> 32) + (x[i] << 32 | x[i] >> 32);
    }
    return x;
#endif
}

static void absorb(uint64_t lanes[DIGEST_LANES], const void *bytes, size_t stripes) {
    words state[VECTORS];
    memcpy(state, lanes, sizeof state);
    for (const uint8_t *next = bytes; stripes > 0; stripes--, next += DIGEST_STRIPE) {
#pragma GCC unroll 16
        for (size_t k = 0; k < VECTORS; k++) {
            state[k] = scramble(state[k] ^ (words)vf_load(next + k * sizeof(words)));
        }
    }
    memcpy(lanes, state, sizeof state);
}

const digest_kernels ISA_NAME(digest_kernels) = {.absorb = absorb};
