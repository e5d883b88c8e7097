/* What the formats "rotated" and "paired7" share. */
#pragma once

#include "kernels/isa/rotation.h"
#include "kernels/matrix/isa/integers.h"

/* Each weight is packed with 128 added. */
void ISA_NAME(rotated_fill)(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part);
bool ISA_NAME(rotated_unpack)(const gemm_b *b, int64_t row, int64_t column, float *to);

/* For the buffer in which a row is rotated. */
size_t ISA_NAME(rotated_block_room)(const gemm_b *b);

#define ROTATED_PANELS                                                      \
    .input_size = sizeof(float), .sum_size = sizeof(float), .lanes = LANES, \
    .vectors = F32_VECTORS, .step_depth = QUAD, .step_bytes = QUAD,         \
    .block_room = ISA_NAME(rotated_block_room), .starts_as_zeros = true,    \
    .fill = ISA_NAME(rotated_fill), .finish = ISA_NAME(f32_finish)
