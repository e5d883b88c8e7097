#include "kernels/index.h"
#include "kernels/isa/vec.h"

/* Leaves the sign bit of `outside` set if the position is out of range. */
ALWAYS_INLINE int64_t resolve(int64_t index, int64_t size, uint64_t *outside) {
    int64_t position = index + (size & (index >> 63));
    *outside |= (uint64_t)position | ((uint64_t)size - 1 - (uint64_t)position);
    return position;
}

static bool resolve32(int64_t *restrict positions, const int32_t *restrict indices, int64_t count,
                      int64_t size) {
    uint64_t outside = 0;
    for (int64_t i = 0; i < count; i++) {
        positions[i] = resolve(indices[i], size, &outside);
    }
    return outside >> 63 == 0;
}

static bool resolve64(int64_t *restrict positions, const int64_t *restrict indices, int64_t count,
                      int64_t size) {
    uint64_t outside = 0;
    for (int64_t i = 0; i < count; i++) {
        positions[i] = resolve(indices[i], size, &outside);
    }
    return outside >> 63 == 0;
}

static void offset(int64_t *positions, int64_t count, int64_t scale, int64_t base, int64_t stride) {
    for (int64_t i = 0; i < count; i++, base += stride) {
        positions[i] = positions[i] * scale + base;
    }
}

static void add_rows(float *to, const float *from, const int64_t *positions, int64_t count,
                     int64_t length) {
    int64_t tail = length % LANES, whole = length - tail;
    for (int64_t i = 0; i < count; i++, from += length) {
        float *row = to + positions[i] * length;
        for (int64_t c = 0; c < whole; c += LANES) {
            vf_store(row + c, vf_load(row + c) + vf_load(from + c));
        }
        if (tail > 0) {
            vf_store_n(row + whole, vf_load_n(row + whole, tail) + vf_load_n(from + whole, tail),
                       tail);
        }
    }
}

static void count_integers(uint64_t *to, uint64_t start, uint64_t stride, int64_t first,
                           int count) {
    start += (uint64_t)first * stride;
    for (int i = 0; i < count; i++, start += stride) {
        to[i] = start;
    }
}

static void count_doubles(double *to, double start, double stride, int64_t first, int count) {
    for (int i = 0; i < count; i++) {
        to[i] = start + ((double)first + i) * stride;
    }
}

const index_kernels ISA_NAME(index_kernels) = {
    .resolve32 = resolve32,
    .resolve64 = resolve64,
    .offset = offset,
    .add_rows = add_rows,
    .count_integers = count_integers,
    .count_doubles = count_doubles,
};
