#include "ops/nn/rotary.h"

#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

/* With each pair on an axis of its own, that is x * cos + reversed(x) * (-sin, sin). */
value *emit_rotary(builder *b, value *x, const rotary_tables *t) {
    int pair_axis = t->interleaved ? -1 : -2;
    value *half = emit_size_of_axis(b, t->cosines, t->interleaved ? -2 : -1),
          *two = emit_i64s(b, I64S(2));
    value *pairs = emit_reshape_last(
        b, x, emit_concat(b, 0, INPUTS(t->interleaved ? half : two, t->interleaved ? two : half)));
    value *reversed = emit(b, &op_slice, NULL,
                           INPUTS(pairs, emit_i64s(b, I64S(1)), emit_i64s(b, I64S(INT64_MIN)),
                                  emit_i64s(b, I64S(pair_axis)), emit_i64s(b, I64S(-1))));
    value *sines =
        emit_concat(b, pair_axis, INPUTS(emit_unary(b, UNARY_NEGATE, t->sines[0]), t->sines[1]));
    value *rotated = emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, pairs, t->cosines),
                                 emit_binary(b, BINARY_MUL, reversed, sines));
    return emit_reshape(b, rotated, emit_shape(b, x));
}
