/* Paired products on integers. They are exact, since sums wrap and the corrections cancel, so they
 * need no guard, and give the bits of the plain tile. Each operand leaves its top bit free for the
 * addition.
 *
 * The including file names the instructions, as for paired_tile.h, and defines add_row_terms(). */
#pragma once

#include "kernels/matrix/isa/epilogue.h"

#define PAIRED_ADD_SUMS add_integers
#include "kernels/matrix/isa/paired_tile.h"

/* Adds what the words of a row add to each of its sums. `firsts` and `seconds` are the paired
 * words, in the same lanes, and `others` the rest. Each is zero in the other lanes. */
ALWAYS_INLINE vf add_row_terms(vf sum, vf firsts, vf seconds, vf others);

/* A band's row terms are the steps, and then these. */
static uint32_t *row_corrections(const band *d) {
    return (uint32_t *)d->row_terms + d->rows;
}

static float *paired_row(const band *d, int64_t row) {
    return (float *)d->room + row * BALANCED_PITCH;
}

static uint32_t row_correction(const band *d, const float *row) {
    vf sums[3] = {0};
    for (int64_t k = 0, steps = d->g->b.steps; k < steps; k += (int64_t)3 * LANES) {
        const float *words = row + offset_in_row(d, k);
        uint64_t present = ((uint64_t)1 << min_i64(steps - k, (int64_t)3 * LANES)) - 1;
        uint64_t firsts = 0x249249249249 & present >> 2, others = present & ~(firsts | firsts << 1);
        UNROLL for (int i = 0; i < 3; i++, words += LANES, firsts >>= LANES, others >>= LANES) {
            sums[i] = add_row_terms(sums[i], _mm512_maskz_loadu_ps((__mmask16)firsts, words),
                                    _mm512_maskz_loadu_ps((__mmask16)firsts, words + 1),
                                    _mm512_maskz_loadu_ps((__mmask16)others, words));
        }
    }
    return vu_sum((vu)sums[0] + (vu)sums[1] + (vu)sums[2]);
}

/* Once a group of rows is written, so that no load has to wait for a store. */
static void correct_rows(const band *d, int64_t first, int count) {
    for (int64_t row = first; row < first + count; row++) {
        d->a.starts[row] = paired_row(d, row);
        row_corrections(d)[row] = row_correction(d, paired_row(d, row));
    }
}

static void correct_columns(const gemm_b *b, float *corrections) {
    for (int64_t n = 0; n < b->columns; n += LANES) {
        int64_t column = n - n % b->panel, pitch = panel_pitch(b, column);
        const float *words = (const float *)panel_data(b, column) + (n - column);
        vf sum = vf_zero();
        for (int64_t k = 0; k + 3 <= b->steps; k += 3, words += 3 * pitch) {
            sum = multiply_add(vf_load(words + pitch), vf_load(words), sum);
        }
        vf_store(corrections + n, sum);
    }
}

typedef struct paired_terms {
    const float *steps, *column_corrections;
    const uint32_t *row_corrections;
} paired_terms;

static inline paired_terms paired_terms_at(const tile *t, int64_t first, const float *corrections) {
    return (paired_terms){.steps = (const float *)t->band->row_terms + first,
                          .column_corrections = corrections + t->column,
                          .row_corrections = row_corrections(t->band) + first};
}

/* The true sums of integers, as floats. */
ALWAYS_INLINE vf corrected(const paired_terms *terms, vf raw, int64_t row, int64_t column) {
    return vf_from_int((vi)((vu)raw - (vu)vf_load(terms->column_corrections + column) -
                            terms->row_corrections[row]));
}
