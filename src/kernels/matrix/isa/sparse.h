/* Skipping the zeros of sparse rows, such as one-hot features or what a wide ReLU leaves. Each row
 * is judged by itself, and summed in the plain tile's order. */
#pragma once

#include "kernels/matrix/isa/f32.h"

typedef void multiply_fn(const tile *t, int rows, int vectors);

/* The start of a band's `nonzeros`. A list for each row follows. */
typedef struct sparse_band {
    bool any;   /* of its rows is listed */
    bool skips; /* in the block at hand. Zeros times weights that are not finite must give NaN */
} sparse_band;

/* Lists the nonzeros of the sparse rows. A row is one segment of floats, in pieces of `piece` that
 * lie `piece_pitch` apart; no block crosses a piece's end. */
void ISA_NAME(list_nonzeros)(const band *d, int64_t piece, int64_t piece_pitch);
bool ISA_NAME(is_listed)(const band *d, int64_t row);

/* Multiplies a tile's listed rows, and hands each run of the others to `dense`. */
void ISA_NAME(multiply_skipping)(const tile *t, int rows, int vectors, multiply_fn *dense);

static inline sparse_band *sparse_band_of(const band *d) {
    return (sparse_band *)d->nonzeros;
}
