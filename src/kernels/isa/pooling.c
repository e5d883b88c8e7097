#include "kernels/pooling.h"

#include <math.h>

#include "kernels/isa/vec.h"

enum { BLOCK = 4, BYTE_LANES = LANES * 4 };

typedef uint8_t vb __attribute__((vector_size(BYTE_LANES)));

/* `vectors` vectors of one output, each with `lanes` channels. */
ALWAYS_INLINE void pool_vectors(const pooling_run *r, float *y, const float *x, int vectors,
                                int64_t lanes, bool max) {
    vf total[BLOCK] = {0};
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
        total[v] = vf_splat(max ? -INFINITY : 0.0F);
    }
    for (int64_t t = 0; t < r->taps; t++) {
        const float *tap = x + r->offsets[t];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++) {
            vf item = lanes == LANES ? vf_load(tap + v * LANES) : vf_load_n(tap, lanes);
            total[v] =
                max ? vf_select(item == item, vf_max(item, total[v]), item) : total[v] + item;
        }
    }
    float divisor = (float)r->divisor;
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
        vf_store_n(y + v * LANES, max || divisor == 1 ? total[v] : total[v] / divisor, lanes);
    }
}

ALWAYS_INLINE void pool_floats(const pooling_run *run, bool max) {
    const pooling_run r = *run;
    for (int64_t p = 0; p < r.pixels; p++) {
        float *y = (float *)r.y + p * r.y_step;
        const float *x = (const float *)r.x + p * r.x_step;
        int64_t c = 0;
        for (; c + BLOCK * LANES <= r.channels; c += BLOCK * LANES) {
            pool_vectors(&r, y + c, x + c, BLOCK, LANES, max);
        }
        if (c > 0 && r.channels - c > LANES) { /* it overlaps the block before */
            c = r.channels - BLOCK * LANES;
            pool_vectors(&r, y + c, x + c, BLOCK, LANES, max);
            continue;
        }
        for (; c < r.channels; c += LANES) {
            pool_vectors(&r, y + c, x + c, 1, min_i64(LANES, r.channels - c), max);
        }
    }
}

static void max_f32(const pooling_run *r) {
    pool_floats(r, true);
}

static void sum_f32(const pooling_run *r) {
    pool_floats(r, false);
}

/* Flipping the top bit orders signed bytes as unsigned ones. */
ALWAYS_INLINE void max_bytes(const pooling_run *r, uint8_t *y, const uint8_t *x, size_t count,
                             uint8_t flip) {
    vb best = {0};
    for (int64_t t = 0; t < r->taps; t++) {
        vb item = {0};
        memcpy(&item, x + r->offsets[t], count);
        item ^= flip;
        vb larger = (vb)(item > best);
        best = (larger & item) | (~larger & best);
    }
    best ^= flip;
    memcpy(y, &best, count);
}

static void pool_bytes(const pooling_run *r, uint8_t flip) {
    enum { SHORT = 16 };
    for (int64_t p = 0; p < r->pixels; p++) {
        uint8_t *y = (uint8_t *)r->y + p * r->y_step;
        const uint8_t *x = (const uint8_t *)r->x + p * r->x_step;
        int64_t c = 0;
        for (; c + BYTE_LANES <= r->channels; c += BYTE_LANES) {
            max_bytes(r, y + c, x + c, BYTE_LANES, flip);
        }
        for (; c + SHORT <= r->channels; c += SHORT) {
            max_bytes(r, y + c, x + c, SHORT, flip);
        }
        if (c < r->channels) {
            max_bytes(r, y + c, x + c, (size_t)(r->channels - c), flip);
        }
    }
}

static void max_u8(const pooling_run *r) {
    pool_bytes(r, 0);
}

static void max_i8(const pooling_run *r) {
    pool_bytes(r, 0x80);
}

const pooling_kernels ISA_NAME(pooling_kernels) = {
    .max_f32 = max_f32,
    .sum_f32 = sum_f32,
    .max_u8 = max_u8,
    .max_i8 = max_i8,
};
