/* Rotating and rounding one row, for the formats that take such rows. */
#pragma once

#include "kernels/isa/vec_bytes.h"
#include "kernels/rotation.h"

/* A row's words may lie in blocks of this many, with a pitch. */
enum { ROUNDED_BLOCK_WORDS = 192 };

/* The largest code is `limit`, or less where this CPU's products could saturate. */
row_terms ISA_NAME(round_row)(float *to, int64_t block_pitch, const float *from, const rotation *r,
                              float limit, float *buffer);
