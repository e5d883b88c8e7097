/* For kernels that walk a small patch of pixels with a vector across the channels. */
#pragma once

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec.h"
#include "kernels/window.h"

/* Bit i says whether first + i lies in the interval, for i below `count`. */
ALWAYS_INLINE uint32_t bits_inside(interval inside, int64_t first, int count) {
    int64_t begin = clamp_i64(inside.begin - first, 0, count);
    return (1U << clamp_i64(inside.end - first, begin, count)) - (1U << begin);
}

/* The last vector of a row overlaps the one before, and computes some channels twice. */
ALWAYS_INLINE int64_t whole_vector_at(int64_t channel, int64_t channels) {
    return min_i64(channel, channels - LANES);
}

/* These two keep the compiler from hoisting an offset, or a test, for each pixel of the patch out
 * of the loops, where they would spill. */

ALWAYS_INLINE int64_t step_on(int64_t at, int64_t step) {
    at += step;
    __asm__ volatile("" : "+r"(at));
    return at;
}

ALWAYS_INLINE uint32_t opaque_bits(uint32_t bits) {
    __asm__ volatile("" : "+r"(bits));
    return bits;
}

/* Keeps the vector in a register. Otherwise each instruction that uses it would load it again. */
ALWAYS_INLINE vf load_once(const float *from) {
    vf item = vf_load(from);
#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
    __asm__("" : "+v"(item));
#endif
    return item;
}
