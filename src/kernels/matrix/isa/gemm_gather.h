/* Reads a row of A for the tiles that need it scaled, and measures it on the way. AVX-512 only. */
#pragma once

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec.h"
#include "kernels/matrix/gemm_paired.h"

typedef struct row_measure {
    vf energy, peak;
} row_measure;

ALWAYS_INLINE void measure(row_measure *m, vf x) {
    enum { LARGER_MAGNITUDE = 0x0B };
    m->energy = vf_fma(x, x, m->energy);
    m->peak = _mm512_range_ps(m->peak, x, LARGER_MAGNITUDE);
}

/* to = from * scales. Two measures take turns, to halve the wait for their latency. */
ALWAYS_INLINE void gather_run(float *to, const float *from, const float *scales, int64_t count,
                              row_measure m[2]) {
    int64_t k = 0;
    for (; k + (int64_t)2 * LANES <= count; k += (int64_t)2 * LANES) {
        UNROLL for (int64_t i = 0; i < 2; i++) {
            vf x = vf_load(from + k + i * LANES) * vf_load(scales + k + i * LANES);
            vf_store(to + k + i * LANES, x);
            measure(&m[i], x);
        }
    }
    for (; k < count; k += LANES) {
        int64_t lanes = min_i64(count - k, LANES);
        vf x = vf_load_n(from + k, lanes) * vf_load_n(scales + k, lanes);
        vf_store(to + k, x);
        measure(m, x);
    }
}

ALWAYS_INLINE row_measure gather_row(const gemm_b *b, float *to, int64_t block_pitch,
                                     const float *const *from, int64_t segment_depth) {
    row_measure m[2] = {0};
    const float *scales = b->balance->depth_scales;
    for (int64_t k = 0, in_segment = 0, in_block = 0; k < b->depth;) {
        int64_t count = min_i64(segment_depth - in_segment, BALANCED_DEPTH - in_block);
        gather_run(to + in_block, *from + in_segment, scales + k, count, m);
        k += count;
        in_segment += count;
        in_block += count;
        if (in_segment == segment_depth) {
            in_segment = 0;
            from++;
        }
        if (in_block == BALANCED_DEPTH) {
            in_block = 0;
            to += block_pitch;
        }
    }
    return (row_measure){m[0].energy + m[1].energy, vf_max(m[0].peak, m[1].peak)};
}
