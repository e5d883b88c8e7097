#include "ops/math/elementwise.h"
#include "ops/nn/norm.h"
#include "ops/shape/shape.h"

value *emit_batch_norm(builder *b, value *x, const batch_norm_parameters *p) {
    value *deviation =
        emit_unary(b, UNARY_SQRT, emit_binary_scalar(b, BINARY_ADD, p->variance, p->epsilon));
    value *scale = emit_binary(b, BINARY_DIV, p->scale, deviation);
    value *shift = emit_binary(b, BINARY_SUB, p->bias, emit_binary(b, BINARY_MUL, p->mean, scale));
    for (int axis = 0; axis < p->axes_after; axis++) {
        scale = emit_unsqueeze(b, scale, -1);
        shift = emit_unsqueeze(b, shift, -1);
    }
    return emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, x, scale), shift);
}
