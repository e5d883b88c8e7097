/* Local response normalisation. */
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/shape/shape.h"

/* Nearly every model has the default, which two roots give much faster than a power. */
static value *emit_inverse_power(builder *b, value *x, double exponent) {
    if (exponent != 0.75) {
        return emit_binary_scalar(b, BINARY_POW, x, -exponent);
    }
    value *half = emit_unary(b, UNARY_RSQRT, x);
    return emit_binary(b, BINARY_MUL, half, emit_unary(b, UNARY_SQRT, half));
}

static window centred_window(const int64_t *sizes, int rank) {
    window w = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        w.size[axis] = sizes[axis];
        w.pad_before[axis] = (sizes[axis] - 1) / 2;
        w.pad_after[axis] = sizes[axis] / 2;
    }
    return w;
}

/* Each pixel is a signal of one channel, so the rank need not be known. */
static value *sum_squares_along_last(builder *b, value *x, int64_t size) {
    value *pixels = emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, 0, -1), NULL, true);
    value *signals = emit_reshape(
        b, emit_binary(b, BINARY_MUL, x, x),
        emit_concat(b, 0, INPUTS(pixels, emit_i64s(b, I64S(1)), emit_size_of_axis(b, x, -1))));
    return emit_reshape(b, emit_pool(b, POOL_SUM, centred_window(&size, 1), signals),
                        emit_shape(b, x));
}

static value *sum_squares_along_all(builder *b, value *x, const lrn_parameters *p) {
    value *squares = emit_unsqueeze(b, emit_unsqueeze(b, emit_binary(b, BINARY_MUL, x, x), 0), 0);
    value *sums = emit_pool(b, POOL_SUM, centred_window(p->sizes, p->rank), squares);
    return emit_squeeze(b, emit_squeeze(b, sums, 0), 0);
}

value *emit_lrn(builder *b, value *x, const lrn_parameters *p) {
    double count = 1;
    for (int axis = 0; axis < p->rank; axis++) {
        count *= (double)p->sizes[axis];
    }
    bool across_channels = p->rank >= 2 && count == (double)p->sizes[1];
    x = across_channels ? emit_move_axis(b, x, 1, -1) : x;
    value *sums = across_channels ? sum_squares_along_last(b, x, p->sizes[1])
                                  : sum_squares_along_all(b, x, p);
    sums = emit_binary_scalar(b, BINARY_MUL, sums, p->alpha / count);
    sums = emit_binary_scalar(b, BINARY_ADD, sums, p->bias);
    value *y = emit_binary(b, BINARY_MUL, x, emit_inverse_power(b, sums, p->beta));
    return across_channels ? emit_move_axis(b, y, -1, 1) : y;
}
