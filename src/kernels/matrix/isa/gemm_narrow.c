#include "kernels/matrix/gemm_narrow.h"

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec.h"
#include "kernels/matrix/gemm_tiles.h"

typedef uint16_t narrow_vector __attribute__((vector_size(LANES * 2)));

ALWAYS_INLINE vf load_narrow(const uint16_t *from, bool f16) {
    narrow_vector bits;
    memcpy(&bits, from, sizeof bits);
#if defined(SPRAT_AVX512)
    return f16 ? (vf)_mm512_cvtph_ps((__m256i)bits)
               : (vf)((vu)_mm512_cvtepu16_epi32((__m256i)bits) << 16);
#elif defined(SPRAT_AVX2)
    return f16 ? (vf)_mm256_cvtph_ps((__m128i)bits)
               : (vf)((vu)_mm256_cvtepu16_epi32((__m128i)bits) << 16);
#elif defined(SPRAT_NEON)
    return f16 ? (vf)vcvt_f32_f16((float16x4_t)bits) : (vf)vshll_n_u16((uint16x4_t)bits, 16);
#else
    (void)f16;
    return (vf)(__builtin_convertvector(bits, vu) << 16);
#endif
}

ALWAYS_INLINE void multiply_as(float *sums, const float *x, const uint16_t *from, int64_t depth,
                               bool f16) {
    enum { BYTES_AHEAD = 8192, PER_LINE = CACHE_LINE / sizeof(uint16_t) };
    vf totals[NARROW_VECTORS] = {0};
    for (int64_t first = 0; first < depth; first += TILE_DEPTH) {
        vf parts[NARROW_VECTORS] = {0};
        for (int64_t k = first; k < min_i64(first + TILE_DEPTH, depth); k++) {
            UNROLL for (int v = 0; v < NARROW_VECTORS; v++, from += LANES) {
                if (v * LANES % PER_LINE == 0) {
                    prefetch_to_l2((uintptr_t)from + BYTES_AHEAD);
                }
                parts[v] = vf_fma(vf_splat(x[k]), load_narrow(from, f16), parts[v]);
            }
        }
        UNROLL for (int v = 0; v < NARROW_VECTORS; v++) {
            totals[v] += parts[v];
        }
    }
    memcpy(sums, totals, sizeof totals);
}

static void multiply(float *sums, const float *x, const narrow_b *b, int64_t column) {
    if (b->type == SPRAT_F16) {
        multiply_as(sums, x, b->data + column * b->depth, b->depth, true);
    } else {
        multiply_as(sums, x, b->data + column * b->depth, b->depth, false);
    }
}

const narrow_kernels ISA_NAME(narrow_kernels) = {
#if !defined(SPRAT_PORTABLE)
    .reads_f16 = true,
#endif
    .multiply = multiply,
};
