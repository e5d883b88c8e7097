/* Rounding to 16 bits, which the formats "int16" and "paired16" share. */
#pragma once

#include "kernels/isa/vec_bytes.h"
#include "kernels/matrix/isa/balance.h"

/* Rounds plain panels in place, or leaves B in the plain format and gives false. */
bool ISA_NAME(int16_round_weights)(gemm_b *b);

/* A kernel's `prepare_rows`. It rounds each row into blocks of BALANCED_DEPTH words, and makes
 * their steps the band's first row terms. It uses the block's room. */
void ISA_NAME(int16_round_rows)(const band *d, int64_t first, int count, const row_list *from,
                                int64_t row_pitch, int64_t block_pitch);
size_t ISA_NAME(int16_block_room)(const gemm_b *b);

static inline bool suits_int16(const gemm_request *r) {
    return r->accuracy == GEMM_ROUNDED && gemm_gains_from(16) && ISA_NAME(may_balance)(r);
}
