/* Attention's operands as 16-bit integers, two to a word.
 *
 * Each key and each value has a step of its own, so that a masked one affects nothing. They are
 * rounded to 14 bits. The operand that meets them is scaled by the sum of its magnitudes, so that
 * no sum of products can overflow. */
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_bytes.h"

/* These multiply to under 2^31, with room for what rounding adds. */
#define LARGEST_KEY_CODE 8191.0F
#define LARGEST_CODE_SUM 261000.0F
#define LEAST_STEP 1e-37F /* its inverse is finite */

ALWAYS_INLINE vf multiply_add(bool rounds, vf sum, vf a, vf b) {
#if HAS_FAST_DOT2
    if (rounds) {
        return vf_dot2(true, sum, a, b);
    }
#endif
    (void)rounds;
    return vf_fma(a, b, sum);
}

/* A word of a query or a key joins two elements that lie LANES apart. */
static inline int64_t depth_words(int64_t depth) {
    return (depth + (int64_t)2 * LANES - 1) / ((int64_t)2 * LANES) * LANES;
}

typedef struct magnitudes {
    vf sum, peak;
} magnitudes;

ALWAYS_INLINE void add_magnitude(magnitudes *m, vf magnitude) {
    m->sum += magnitude;
    m->peak = vf_max(m->peak, magnitude);
}

/* Not finite if a magnitude is not. */
ALWAYS_INLINE vf step_by_magnitudes(magnitudes m) {
    return vf_max(vf_max(m.peak * (1 / 32700.0F), vf_splat(LEAST_STEP)),
                  m.sum * (1 / LARGEST_CODE_SUM));
}

/* Rounds a vector of queries in place, and gives their steps. Its elements lie `pitch` apart, and
 * are padded with zeros to whole vectors. */
static inline vf round_queries(vf *queries, int64_t pitch, int64_t depth) {
    magnitudes m = {0};
    for (int64_t i = 0; i < depth; i++) {
        add_magnitude(&m, vf_abs(queries[i * pitch]));
    }
    vf step = step_by_magnitudes(m), factor = 1 / step;
    for (int64_t word = 0; word < depth_words(depth); word++) {
        int64_t low = word + word / LANES * LANES, high = low + LANES;
        queries[word * pitch] = vf_join_halves(
            queries[low * pitch], high < depth ? queries[high * pitch] : vf_zero(), factor, factor);
    }
    return vf_fma(step, vf_zero(), step); /* infinity becomes NaN */
}

ALWAYS_INLINE vf load_within(const float *row, int64_t at, int64_t depth) {
    return at + LANES <= depth ? vf_load(row + at) : vf_load_n(row + at, max_i64(depth - at, 0));
}

/* Finds LANES rows, of which the last may repeat, and their steps: NaN for a row that is not
 * finite. */
ALWAYS_INLINE vf measure_rows(const float *rows[LANES], const float *data, int64_t pitch,
                              int64_t first, int64_t count, int64_t depth) {
    vf peaks[LANES];
    for (int r = 0; r < LANES; r++) {
        rows[r] = data + min_i64(first + r, count - 1) * pitch;
        peaks[r] = vf_zero();
        for (int64_t i = 0; i < depth; i += LANES) {
            peaks[r] = vf_raise_peak(peaks[r], load_within(rows[r], i, depth));
        }
    }
    vf_transpose(peaks);
    vf peak = vf_zero();
    _Pragma("GCC unroll 16") for (int r = 0; r < LANES; r++) {
        peak = (vf)vi_max((vi)peak, (vi)peaks[r]);
    }
    vf step = vf_max(vf_splat(LEAST_STEP), peak * (1 / LARGEST_KEY_CODE));
    return vf_fma(step, vf_zero(), step);
}

/* A word of the values joins one element of two neighbouring keys. */
static inline void round_keys(const attention_head *given, const attention_space *space,
                              int64_t begin, int64_t end) {
    const attention_head h = *given;
    const int64_t line = CACHE_LINE / sizeof(float);
    int64_t k_pitch = round_up(h.depth, line), v_pitch = round_up(h.value_depth, line);
    for (int64_t first = begin; first < end; first += LANES) {
        const float *keys[LANES], *values[LANES];
        vf k_steps = measure_rows(keys, h.k, h.k_pitch, first, h.keys, h.depth);
        vf v_steps = measure_rows(values, h.v, h.v_pitch, first, h.keys, h.value_depth);
        vf_store(space->k_steps + first, k_steps);
        vf_store(space->v_steps + first, v_steps);
        vf k_factors = 1 / k_steps, v_factors = 1 / v_steps;
        for (int64_t r = 0; r < LANES; r++) {
            vf factor = vf_splat(k_factors[r]);
            for (int64_t i = 0; i < h.depth; i += (int64_t)2 * LANES) {
                vf_store(space->k + (first + r) * k_pitch + i / 2,
                         vf_join_halves(load_within(keys[r], i, h.depth),
                                        load_within(keys[r], i + LANES, h.depth), factor, factor));
            }
        }
        for (int64_t r = 0; r < LANES; r += 2) {
            vf even = vf_splat(v_factors[r]), odd = vf_splat(v_factors[r + 1]);
            for (int64_t i = 0; i < v_pitch; i += LANES) {
                vf_store(space->v + (first + r) / 2 * v_pitch + i,
                         vf_join_halves(load_within(values[r], i, h.value_depth),
                                        load_within(values[r + 1], i, h.value_depth), even, odd));
            }
        }
    }
}
