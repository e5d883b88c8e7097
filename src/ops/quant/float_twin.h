/* An integer product has the shape rules of the float one. */
#pragma once

#include "ops/quant/integer_product.h"

enum { X, WEIGHTS, X_ZERO, WEIGHT_ZERO, INPUT_COUNT };

/* The same question, for the float operator of the same shapes, which knows the rules. */
typedef struct float_twin {
    inference c;
    fact facts[3];
    const fact *in[3];
} float_twin;

inference *ask_float_twin(const inference *c, const op *o, float_twin *twin);

status infer_like_float_twin(inference *c, const op *o, dim channels);
