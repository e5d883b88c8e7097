/* The table of weight formats. A product gets the first that suits it. */
#include "kernels/matrix/isa/f32.h"
#include "kernels/matrix/isa/integers.h"

#define FORMATS(ROW)  \
    ROW(bf16)         \
    ROW(f16)          \
    ROW(columns)      \
    ROW(columns_f64)  \
    ROW(rows)         \
    ROW(streamed)     \
    ROW(streamed_f64) \
    ROW(paired16)     \
    ROW(int16)        \
    ROW(paired)       \
    ROW(f32)          \
    ROW(f64)          \
    ROW(blocks)       \
    ROW(paired7)      \
    ROW(rotated)      \
    ROW(int8)

#define DECLARE(name) extern const weight_format ISA_NAME(name##_format);
#define ADDRESS(name) &ISA_NAME(name##_format),

FORMATS(DECLARE)

/* Without VNNI, AVX2 has more pipes for integers than for floats, and AVX-512 has not. */
static bool gains_from(int bits) {
    if (bits == 16) {
        return HAS_FAST_DOT2 && (has_native_dot4() || LANES == 8) && cpu_switch("int16") >= 0;
    }
    bool has_bytes = (HAS_SMALL_DOT4 || has_native_dot4()) && cpu_switch("rotated") >= 0;
    return has_bytes && (bits == 8 || (pairs_integers() && cpu_switch("paired7") >= 0));
}

const matrix_kernels ISA_NAME(matrix_kernels) = {
    .lanes = LANES,
    .formats = (const weight_format *const[]){FORMATS(ADDRESS) NULL},
    .plain = &ISA_NAME(f32_format),
    .gains_from = gains_from,
    .dots = ISA_NAME(f32_dots),
};
