/* Converting rows between bool and the numeric types.
 *
 * Floats round once, to the nearest with ties to even. Integers wrap. A float becomes an integer by
 * truncating, saturating to 32 bits (64 for u32 and the wider types) and wrapping; NaN gives 0. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/minifloat.h"

typedef struct cast_options {
    bool saturate;          /* to an 8-bit float */
    cast_rounding rounding; /* to SPRAT_F8E8M0 */
} cast_options;

/* Converts `count` elements. The rows must not overlap. */
void cast_row_with(sprat_dtype to_type, void *to, sprat_dtype from_type, const void *from,
                   int64_t count, cast_options options);

/* With ONNX's defaults: it saturates, and rounds exponents up. */
void cast_row(sprat_dtype to_type, void *to, sprat_dtype from_type, const void *from,
              int64_t count);

/* The steps that cast_row() is made of. */
typedef struct cast_kernels {
    /* Any type. */
    void (*to_f32)(float *to, sprat_dtype type, const void *from, int64_t count);
    void (*from_f32)(sprat_dtype type, void *to, const float *from, int64_t count,
                     cast_options options);
    /* Bool and the integers. */
    void (*to_i64)(int64_t *to, sprat_dtype type, const void *from, int64_t count);
    void (*from_i64)(sprat_dtype type, void *to, const int64_t *from, int64_t count);
    /* i32, i64 and u64; also from bool and u8. */
    void (*to_f64)(double *to, sprat_dtype type, const void *from, int64_t count);
    void (*from_f64)(sprat_dtype type, void *to, const double *from, int64_t count);
    /* Rounds to the neighbour with an odd last bit, after which a second rounding is exact. */
    void (*to_odd_f32)(float *to, const double *from, int64_t count);
    void (*widen_bytes)(int32_t *to, const uint8_t *from, int64_t count);
    void (*narrow_to_bytes)(uint8_t *to, const int32_t *from, int64_t count);
} cast_kernels;
DECLARE_KERNELS(cast_kernels);
