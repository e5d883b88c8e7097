/* The rotation of kernels/rotation.h, term by term and in double. */
#pragma once

#include "kernels/rotation.h"

static inline void rotate_by_definition(double *to, const float *from, const rotation *r) {
    for (int64_t i = 0; i < r->channels; i++) {
        int64_t block = rotation_size_at(r->channels, i);
        to[i] = 0;
        for (int64_t j = i - i % block; j < i - i % block + block; j++) {
            double sign = __builtin_popcountll((uint64_t)(i & j & (block - 1))) % 2 ? -1 : 1;
            to[i] += sign * from[j] * r->factors[j];
        }
    }
}
