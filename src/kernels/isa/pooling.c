#include "kernels/pooling.h"

#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_typed.h"

enum { BLOCK = 4, BYTE_LANES = LANES * 4 };

/* `vectors` vectors of one output, the last of them with `last_words`. */
ALWAYS_INLINE void pool_vectors(sprat_dtype type, bool max, const pooling_run *r, float *y,
                                const float *x, int vectors, int64_t last_words) {
    vf total[BLOCK];
    UNROLL for (int v = 0; v < vectors; v++) {
        total[v] = !max                ? vf_zero()
                   : type == SPRAT_F32 ? vf_splat(-INFINITY)
                                       : (vf)vd_splat(-INFINITY);
    }
    for (int64_t t = 0; t < r->taps; t++) {
        const float *tap = x + r->offsets[t] * (number_size(type) / 4);
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf item = vf_load_n(tap + v * LANES, v + 1 < vectors ? LANES : last_words);
            total[v] = typed_combine(max ? BINARY_MAX : BINARY_ADD, type, item, total[v]);
        }
    }
    if (!max && r->divisor != 1) {
        vf divisor = type == SPRAT_F32 ? vf_splat((float)r->divisor) : (vf)vd_splat(r->divisor);
        UNROLL for (int v = 0; v < vectors; v++) {
            total[v] = typed_combine(BINARY_DIV, type, total[v], divisor);
        }
    }
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        vf_store_n(y + v * LANES, total[v], v + 1 < vectors ? LANES : last_words);
    }
}

/* Positions count words of four bytes, so that one loop serves both types. */
ALWAYS_INLINE void pool_floats(sprat_dtype type, bool max, const pooling_run *run) {
    const pooling_run r = *run;
    const int64_t size = number_size(type) / 4, words = r.channels * size,
                  block = (int64_t)BLOCK * LANES;
    for (int64_t p = 0; p < r.pixels; p++) {
        float *y = (float *)r.y + p * r.y_step * size;
        const float *x = (const float *)r.x + p * r.x_step * size;
        int64_t c = 0;
        for (; c + block <= words; c += block) {
            pool_vectors(type, max, &r, y + c, x + c, BLOCK, LANES);
        }
        for (; type == SPRAT_F32 && words - c > LANES; c += (int64_t)2 * LANES) {
            pool_vectors(type, max, &r, y + c, x + c, 2, min_i64(LANES, words - c - LANES));
        }
        for (; c < words; c += LANES) {
            pool_vectors(type, max, &r, y + c, x + c, 1, min_i64(LANES, words - c));
        }
    }
}

static void max_f32(const pooling_run *r) {
    pool_floats(SPRAT_F32, true, r);
}

static void sum_f32(const pooling_run *r) {
    pool_floats(SPRAT_F32, false, r);
}

static void max_f64(const pooling_run *r) {
    pool_floats(SPRAT_F64, true, r);
}

static void sum_f64(const pooling_run *r) {
    pool_floats(SPRAT_F64, false, r);
}

/* Flipping the top bit orders signed bytes as unsigned ones. */
ALWAYS_INLINE void max_bytes(const pooling_run *r, uint8_t *y, const uint8_t *x, size_t count,
                             uint8_t flip) {
    vub best = {0};
    for (int64_t t = 0; t < r->taps; t++) {
        vub item = {0};
        memcpy(&item, x + r->offsets[t], count);
        item ^= flip;
        vub larger = (vub)(item > best);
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
    .max_f64 = max_f64,
    .sum_f64 = sum_f64,
    .max_u8 = max_u8,
    .max_i8 = max_i8,
};
