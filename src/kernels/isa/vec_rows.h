/* What the kernels that walk rows of any length share. */
#pragma once

#include "kernels/binary.h"
#include "kernels/isa/vec.h"

/* Reads an operand vector by vector, so that one loop serves rows and repeated elements. */
typedef struct cursor {
    const float *at;
    int64_t advance;
} cursor;

/* `room` holds the repeated element, and must outlive the cursor. */
ALWAYS_INLINE cursor cursor_of(operand x, vf *room) {
    if (!x.repeats) {
        return (cursor){x.data, LANES};
    }
    *room = vf_splat(*(const float *)x.data);
    return (cursor){(const float *)room, 0};
}

ALWAYS_INLINE vf cursor_next(cursor *c) {
    vf v = vf_load(c->at);
    c->at += c->advance;
    return v;
}

ALWAYS_INLINE vi vf_is_nan(vf v) {
    return v != v; // NOLINT(misc-redundant-expression)
}

/* Unlike vf_min and vf_max, these give NaN if either operand is. */
ALWAYS_INLINE vf vf_minimum(vf a, vf b) {
    return vf_select(vf_is_nan(a), a, vf_min(a, b));
}

ALWAYS_INLINE vf vf_maximum(vf a, vf b) {
    return vf_select(vf_is_nan(a), a, vf_max(a, b));
}

/* The first `count` lanes of `v`, and `rest` in the others. */
ALWAYS_INLINE vf vf_keep_first(vf v, int64_t count, float rest) {
    return vf_select(vi_lane_numbers() < (int32_t)count, v, vf_splat(rest));
}
