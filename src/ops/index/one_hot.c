#include "ops/index/masks.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

value *emit_one_hot(builder *b, value *indices, const one_hot_parameters *p) {
    indices = emit_cast(b, indices, SPRAT_I64);
    value *depth = emit_check(b, p->depth, emit_binary_scalar(b, BINARY_GREATER_EQUAL, p->depth, 0),
                              "the depth is negative");
    if (p->wraps) {
        indices = emit_where(b, emit_binary_scalar(b, BINARY_LESS, indices, 0),
                             emit_binary(b, BINARY_ADD, indices, depth), indices);
    }
    value *places = emit_range(b, emit_i64(b, 0), depth, emit_i64(b, 1));
    value *hot = emit_binary(b, BINARY_EQUAL, emit_unsqueeze(b, indices, -1), places);
    return emit_move_axis(b, emit_where(b, hot, p->on, p->off), -1, p->axis);
}
