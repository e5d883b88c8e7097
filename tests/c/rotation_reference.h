/* The rotation of kernels/rotation.h, term by term and in double. */
#pragma once

#include "kernels/rotation.h"

static inline void rotate_by_definition(double *to, const float *from, const rotation *r) {
    rotation whole = {.channels = r->channels, .stages = ROTATION_BLOCK - 1};
    for (int64_t i = 0; i < r->channels; i++) {
        int64_t block = rotation_size_at(&whole, i), mixed = r->stages & (block - 1);
        to[i] = 0;
        for (int64_t j = i - i % block; j < i - i % block + block; j++) {
            double sign = __builtin_popcountll((uint64_t)(i & j & mixed)) % 2 ? -1 : 1;
            to[i] += (i ^ j) & ~mixed ? 0 : sign * from[j] * r->factors[j];
        }
    }
}
