/* The part of vec.h that runs on any processor. */
#pragma once

#include <math.h>

#include "kernels/isa/vec_tail.h"

#define VECTOR_REGISTERS 16
#define ISA_NAME(name) name##_portable
#define THIS_ISA ISA_PORTABLE

ALWAYS_INLINE vf vf_fma(vf a, vf b, vf c) {
    return a * b + c;
}

ALWAYS_INLINE vf vf_min(vf a, vf b) {
    return vf_select(a < b, a, b);
}

ALWAYS_INLINE vf vf_max(vf a, vf b) {
    return vf_select(a > b, a, b);
}

ALWAYS_INLINE vf vf_round(vf v) {
    return (vf){rintf(v[0]), rintf(v[1]), rintf(v[2]), rintf(v[3])};
}

ALWAYS_INLINE vf vf_floor(vf v) {
    return (vf){floorf(v[0]), floorf(v[1]), floorf(v[2]), floorf(v[3])};
}

ALWAYS_INLINE vf vf_sqrt(vf v) {
    return (vf){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])};
}

ALWAYS_INLINE float vf_sum(vf v) {
    return (v[0] + v[2]) + (v[1] + v[3]);
}

ALWAYS_INLINE float vf_largest(vf v) {
    vf two = vf_max(v, (vf){v[2], v[3], v[0], v[1]});
    return two[0] > two[1] ? two[0] : two[1];
}

ALWAYS_INLINE uint32_t vi_bits(vi holds) {
    return (uint32_t)((holds[0] & 1) | (holds[1] & 2) | (holds[2] & 4) | (holds[3] & 8));
}

ALWAYS_INLINE bool vi_any(vi holds) {
    return (holds[0] | holds[1] | holds[2] | holds[3]) != 0;
}

ALWAYS_INLINE void vf_transpose(vf rows[LANES]) {
    vf a = rows[0], b = rows[1], c = rows[2], d = rows[3];
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i++) {
        rows[i] = (vf){a[i], b[i], c[i], d[i]};
    }
}

ALWAYS_INLINE vi vi_max(vi a, vi b) {
    return (vi)vf_select(a > b, (vf)a, (vf)b);
}

/* Up to 2^22: adding the bias leaves the rounded number in the low bits. */
ALWAYS_INLINE vi vi_round(vf v) {
    vf bias = vf_splat(0x1.8p23F);
    return (vi)((vu)(v + bias) - (vu)bias);
}

ALWAYS_INLINE vf vf_exchange(vf v, int distance) {
    return (vf){v[distance], v[1 ^ distance], v[2 ^ distance], v[3 ^ distance]};
}
