/* Element types. */
#pragma once

#include "base/text.h"

typedef sprat_dtype dtype;

/* Bytes of one element in memory; 0 for SPRAT_NONE and for numbers that are not a type. */
size_t dtype_size(dtype type);

/* Bits that carry the value: 4 for SPRAT_I4. */
int dtype_bits(dtype type);

/* The name of the type's kind, or NULL for a number that is not a type. */
const char *dtype_name(dtype type);

/* The whole name, for messages: "sequence<float32>". */
label dtype_label(dtype type);

bool dtype_is_float(dtype type);
bool dtype_is_integer(dtype type); /* not bool */
bool dtype_fits_int64(dtype type); /* the integers but uint64 */
bool dtype_is_signed(dtype type);  /* signed integers only */

static inline bool dtype_is_int8(dtype type) {
    return type == SPRAT_U8 || type == SPRAT_I8;
}

/* Elements of a container are sprat_tensor. An optional is a scalar whose element may be
 * SPRAT_NONE. So sequences are sliced, gathered and concatenated like any other tensor. */
static inline bool dtype_is_container(dtype type) {
    return SPRAT_KIND(type) >= SPRAT_SEQUENCE;
}

/* Whether elements point to other memory. Operators copy such elements as plain bytes: what they
 * point to belongs to the model, the caller or the run's heap, and so outlives the run. */
static inline bool dtype_is_indirect(dtype type) {
    return type == SPRAT_STRING || dtype_is_container(type);
}

/* One element of any bool, integer, f32 or f64 type; slow, for parameters and not for loops.
 * Other types give 0. Floats are truncated and saturated. */
int64_t element_i64(dtype type, const void *data, int64_t index);
double element_f64(dtype type, const void *data, int64_t index);

static inline bool dtype_is_half(dtype type) {
    return type == SPRAT_F16 || type == SPRAT_BF16;
}
