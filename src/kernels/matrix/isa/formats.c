/* The table of weight formats. A product gets the first that suits it. */
#include "kernels/matrix/isa/f32.h"

#define FORMATS(ROW) \
    ROW(bf16)        \
    ROW(f16)         \
    ROW(columns)     \
    ROW(rows)        \
    ROW(int16)       \
    ROW(paired)      \
    ROW(f32)         \
    ROW(f64)         \
    ROW(blocks)      \
    ROW(int8)

#define DECLARE(name) extern const weight_format ISA_NAME(name##_format);
#define ADDRESS(name) &ISA_NAME(name##_format),

FORMATS(DECLARE)

const matrix_kernels ISA_NAME(matrix_kernels) = {
    .lanes = LANES,
    .formats = (const weight_format *const[]){FORMATS(ADDRESS) NULL},
    .plain = &ISA_NAME(f32_format),
    .dots = ISA_NAME(f32_dots),
};
