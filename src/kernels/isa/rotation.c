#include "kernels/isa/rotation.h"

#include <math.h>

#include "kernels/isa/streaming.h"
#include "kernels/quantize.h"

enum { BLOCK_VECTORS = ROTATION_BLOCK / LANES };

/* ---- Rotating ---- */

ALWAYS_INLINE vf mix_lanes(vf x, int distance) {
    vf signs = vf_select((vi_lane_numbers() & distance) != 0, vf_splat(-1), vf_splat(1));
    return vf_fma(x, signs, vf_exchange(x, distance));
}

/* Mixes each run of `size` channels, in one vector or in several. */
ALWAYS_INLINE void mix_vectors(vf *x, int vectors, int size) {
    UNROLL for (int stage = 0; stage < __builtin_ctz((unsigned)(size / vectors)); stage++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            x[v] = mix_lanes(x[v], 1 << stage);
        }
    }
    UNROLL for (int stage = 0; stage < __builtin_ctz((unsigned)vectors); stage++) {
        UNROLL for (int pair = 0; pair < vectors / 2; pair++) {
            int apart = 1 << stage, v = pair / apart * 2 * apart + pair % apart;
            vf first = x[v], second = x[v + apart];
            x[v] = first + second;
            x[v + apart] = first - second;
        }
    }
}

/* Rotates the whole blocks of `size` channels from `*done` on. */
ALWAYS_INLINE vf rotate_blocks(float *to, const float *from, rotation r, int size, int64_t *done,
                               vf peak) {
    const int vectors = size / LANES;
    for (int64_t k = *done; k + size <= r.channels; *done = k += size) {
        vf x[BLOCK_VECTORS], peaks[2] = {peak, peak};
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            x[v] = vf_load(from + k + v * LANES) * vf_load(r.factors + k + v * LANES);
        }
        mix_vectors(x, vectors, size);
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf_store(to + k + v * LANES, x[v]);
            peaks[v % 2] = vf_raise_peak(peaks[v % 2], x[v]);
        }
        peak = (vf)vi_max((vi)peaks[0], (vi)peaks[1]);
    }
    return peak;
}

/* Gives the peak of each lane. */
static vf rotate_row(float *to, const float *from, const rotation *given) {
    rotation r = *given;
    int64_t done = 0;
    vf peak = rotate_blocks(to, from, r, ROTATION_BLOCK, &done, vf_zero());
    peak = rotate_blocks(to, from, r, ROTATION_BLOCK / 2, &done, peak);
    peak = rotate_blocks(to, from, r, ROTATION_BLOCK / 4, &done, peak);
    peak = rotate_blocks(to, from, r, ROTATION_BLOCK / 8, &done, peak);
    for (; done < r.channels; done += LANES) {
        int64_t lanes = min_i64(r.channels - done, LANES);
        vf x = vf_load_n(from + done, lanes) * vf_load_n(r.factors + done, lanes);
        mix_vectors(&x, 1, ROTATION_UNIT);
        vf_store(to + done, x);
        peak = vf_raise_peak(peak, x);
    }
    /* Rounding reads four vectors at a time. */
    for (; done % ((int64_t)QUAD * LANES) != 0; done += LANES) {
        vf_store(to + done, vf_zero());
    }
    return peak;
}

static void rotate(float *to, const float *from, const rotation *r) {
    rotate_row(to, from, r);
}

/* ---- Rounding ---- */

/* Its inverse is finite, so a row of zeros needs no case of its own. */
ALWAYS_INLINE vf step_for(vf peak, float limit) {
    vf step = vf_max(vf_splat(1e-37F), vf_spread_peak(peak) * (1 / limit));
    return vf_fma(step, vf_zero(), step); /* infinity becomes NaN */
}

static float round_numbers(float *numbers, int64_t count, float limit) {
    vf peak = vf_zero();
    for (int64_t i = 0; i < count; i += LANES) {
        peak = vf_raise_peak(peak, vf_load_n(numbers + i, min_i64(count - i, LANES)));
    }
    vf step = step_for(peak, limit), factor = 1 / step;
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t lanes = min_i64(count - i, LANES);
        vf_store_n(numbers + i, vf_round(vf_load_n(numbers + i, lanes) * factor), lanes);
    }
    return step[0];
}

/* Without VNNI, x86 adds the products of two neighbours in 16 bits. That cannot saturate if the
 * sum of the two codes is within the limit too, which costs half a bit. */
static vf raise_peak_by_pairs(vf peak, const float *rotated, int64_t channels) {
    for (int64_t k = 0; k < channels; k += LANES) {
        vf x = vf_load(rotated + k);
        peak = vf_raise_peak(peak, x + vf_exchange(x, 1));
    }
    return peak;
}

row_terms ISA_NAME(round_row)(float *to, int64_t block_pitch, const float *from, const rotation *r,
                              float limit, float *buffer) {
    int64_t words = r->channels / QUAD;
    vf peak = rotate_row(buffer, from, r);
    if (HAS_SMALL_DOT4 && !has_native_dot4()) {
        peak = raise_peak_by_pairs(peak, buffer, r->channels);
    }
    vf step = step_for(peak, limit), factor = 1 / step;
    vu sum = {0};
    for (int64_t done = 0, in_block = 0; done < words; done += LANES, in_block += LANES) {
        if (in_block == ROUNDED_BLOCK_WORDS) {
            to += block_pitch;
            in_block = 0;
        }
        vi codes[QUAD];
        UNROLL for (int64_t v = 0; v < QUAD; v++) {
            codes[v] = vi_round(vf_load(buffer + done * QUAD + v * LANES) * factor);
        }
        sum += ((vu)codes[0] + (vu)codes[1]) + ((vu)codes[2] + (vu)codes[3]);
        if (done + LANES <= words) {
            vf_store(to + in_block, vi_pack_bytes(codes));
        } else {
            vf_store_n(to + in_block, vi_pack_bytes(codes), words - done);
        }
    }
    return (row_terms){.step = step[0],
                       .correction = (int32_t)(vu_sum(sum) * (uint32_t)(DOT4_BIAS - 128))};
}

static void round_rows(float *to, const float *from, int64_t from_pitch, int64_t rows,
                       const rotation *r, float *buffer) {
    for (int64_t row = 0; row < rows;
         row++, from += from_pitch, to += rounded_row_words(r->channels)) {
        row_terms terms = ISA_NAME(round_row)(to, ROUNDED_BLOCK_WORDS, from, r, INT8_MAX, buffer);
        memcpy(to + r->channels / QUAD, &terms, sizeof terms);
    }
}

const rotation_kernels ISA_NAME(rotation_kernels) = {
    .rotate = rotate, .round_numbers = round_numbers, .round_rows = round_rows};
