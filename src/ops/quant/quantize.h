/* Linear quantisation: a code stands for (code - zero) * scale.
 *
 * The f32 scale has one element for the whole tensor; or one for each position on `axis`; or, with
 * a block size, the tensor's shape with that axis divided by it. The zero has the scale's shape
 * and the codes' type, and is 0 if it is left out. Codes are integers of up to 32 bits, or f32
 * where a cast to or from a small float does the rounding. */
#pragma once

#include "graph/builder.h"
#include "kernels/quantize.h"

enum { QUANTIZE_SCALE = 1, QUANTIZE_ZERO };

typedef struct quantize_attrs {
    int axis;
    int64_t block; /* 0 for none */
    dtype to;      /* of the result */
} quantize_attrs;

/* (x, scale, zero?): from f32. Rounds ties to even, and saturates. */
extern const op op_quantize;

/* (codes, scale, zero?): to f32. */
extern const op op_dequantize;

/* (x) -> (scale, zero): the uint8 codes that just cover both x and 0. */
extern const op op_quantization_range;

/* Whether a value is known to have one element. */
static inline bool fact_is_single(const fact *f) {
    return dim_is(fact_count(f), 1);
}

/* The code of a type of up to 8 bits, from one element of a scale and a zero. Either may be an
 * input that is left out. */
byte_code byte_code_of(dtype type, const view *scale, const view *zero, int64_t index);

/* The uint8 code that just covers a range that holds 0. */
byte_code byte_code_covering(float_range range);

/* For a whole tensor. Without a zero, the codes are uint8. */
value *emit_quantize(builder *b, value *x, value *scale, value *zero);
value *emit_dequantize(builder *b, value *codes, value *scale, value *zero);
