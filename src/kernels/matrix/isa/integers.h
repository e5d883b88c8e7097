/* What the formats of integers share. */
#pragma once

#include "kernels/isa/vec_bytes.h"
#include "kernels/matrix/isa/f32.h"

/* A format's `fill`, for bytes. With `flips` each has its top bit flipped. */
void ISA_NAME(fill_quads)(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part,
                          bool flips);

/* Whether the paired tile is the faster one, for integers. */
static inline bool pairs_integers(void) {
    return LANES == 16 && has_native_dot4() && cpu_pairs_products();
}
