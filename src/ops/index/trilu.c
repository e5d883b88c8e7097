#include "ops/index/indices.h"
#include "ops/index/masks.h"
#include "ops/math/elementwise.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

value *emit_compare_with_diagonal(builder *b, binary_kind comparison, value *x, value *k) {
    k = emit_binary_scalar(b, BINARY_MIN, k,
                           (double)MAX_ELEMENTS); /* so that the sum cannot wrap */
    value *columns = emit_binary(b, BINARY_ADD, emit_positions(b, x, -2), k);
    return emit_binary(b, comparison, emit_positions(b, x, -1), emit_unsqueeze(b, columns, -1));
}

value *emit_trilu(builder *b, value *x, value *k, bool upper) {
    value *kept =
        emit_compare_with_diagonal(b, upper ? BINARY_GREATER_EQUAL : BINARY_LESS_EQUAL, x, k);
    dtype type = x->fact.type;
    return emit_where(b, kept, x, emit_data(b, type, 0, NULL, zero_element(type)));
}
