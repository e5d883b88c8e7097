/* Table lookups. Both work element by element on input 0, at any rank and in any layout. */
#pragma once

#include "graph/builder.h"

/* (index, values, fallback): values[index], or the fallback where the index is negative or too
 * large. The index is int32 or int64. `values` is a vector of any type, and `fallback` holds one
 * element of that type. */
extern const op op_direct_lookup;

/* (x, keys): the int64 position of the first key that equals x, or the fallback. `keys` is a vector
 * of x's type: strings, integers, f32 or f64. Every NaN is one key, and so are both zeros. */
extern const op op_reverse_lookup;
typedef struct reverse_lookup_attrs {
    int64_t fallback;
    bool strict; /* an element that is no key fails the run, and the fallback must be negative */
} reverse_lookup_attrs;

value *emit_direct_lookup(builder *b, value *index, value *values, value *fallback);
value *emit_reverse_lookup(builder *b, value *x, value *keys, int64_t fallback);
