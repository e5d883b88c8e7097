/* The NEON part of vec.h. */
#pragma once

#include <arm_neon.h>

#include "kernels/isa/vec_tail.h"

#define VECTOR_REGISTERS 32
#define ISA_NAME(name) name##_neon
#define THIS_ISA ISA_NEON

ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return vfmaq_f32(c, a, b);
}

ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return vf_select(a < b, a, b);
}

ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return vf_select(a > b, a, b);
}

ALWAYS_INLINE vf vf_round(vf v) {
    return vrndnq_f32(v);
}

ALWAYS_INLINE vf vf_floor(vf v) {
    return vrndmq_f32(v);
}

ALWAYS_INLINE vf vf_sqrt(vf v) {
    return vsqrtq_f32(v);
}

ALWAYS_INLINE float vf_sum(vf v) {
    return vaddvq_f32(v);
}

ALWAYS_INLINE float vf_largest(vf v) {
    return vmaxvq_f32(v);
}

ALWAYS_INLINE uint32_t vi_bits(vi holds) {
    return vaddvq_u32((uint32x4_t)(holds & (vi){1, 2, 4, 8}));
}

ALWAYS_INLINE bool vi_any(vi holds) {
    return vmaxvq_u32((uint32x4_t)holds) != 0;
}

ALWAYS_INLINE void vf_transpose(vf rows[LANES]) {
    vf low02 = vzip1q_f32(rows[0], rows[2]), high02 = vzip2q_f32(rows[0], rows[2]);
    vf low13 = vzip1q_f32(rows[1], rows[3]), high13 = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(low02, low13);
    rows[1] = vzip2q_f32(low02, low13);
    rows[2] = vzip1q_f32(high02, high13);
    rows[3] = vzip2q_f32(high02, high13);
}

ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return vmaxq_s32(a, b);
}

ALWAYS_INLINE vi vi_round(vf v) {
    return vcvtnq_s32_f32(v);
}

ALWAYS_INLINE vf vf_exchange(vf v, int distance) {
    return distance == 1 ? vrev64q_f32(v) : vextq_f32(v, v, 2);
}
