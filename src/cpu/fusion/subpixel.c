/* A transposed convolution with a few outputs would scatter a few floats at a time. But each phase
 * of its strides is an ordinary convolution, and together they have enough outputs for a vector. */
#include "cpu/fusion/rules.h"

#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

enum { FEW_OUTPUTS = 4, MOST_AXES = 3 };

/* Windows are whole strides, so that no weight of zero is made up. */
static bool has_phases(const node *n) {
    const conv_transpose_attrs *a = n->attrs;
    const window *w = &a->window;
    const tensor *weights = n->inputs[1]->constant;
    if (!weights || weights->count == 0 || weights->rank > 2 + MOST_AXES ||
        weights->shape[1] > FEW_OUTPUTS || n->inputs[0]->fact.rank != weights->rank ||
        a->groups != 1 || w->padding != WINDOW_EXPLICIT) {
        return false;
    }
    bool fits = true;
    for (int i = 0; i + 2 < weights->rank; i++) {
        int64_t size = weights->shape[i + 2];
        fits &= size % window_stride(w, i) == 0 && window_dilation(w, i) == 1 &&
                a->output_size[i] == 0 && a->output_padding[i] <= w->pad_after[i] &&
                w->pad_before[i] + w->pad_after[i] < size;
    }
    return fits;
}

/* [inputs, outputs, sizes...] becomes [outputs * phases, inputs, steps...], the steps reversed. */
static value *emit_phase_weights(builder *b, const window *w, value *weights) {
    const int64_t *given = weights->constant->shape;
    int axes = weights->constant->rank - 2, order[MAX_RANK] = {1};
    int64_t split[MAX_RANK] = {given[0], given[1]}, joined[MAX_RANK] = {-1, given[0]};
    for (int i = 0; i < axes; i++) {
        split[2 + 2 * i] = joined[2 + i] = given[2 + i] / window_stride(w, i);
        split[3 + 2 * i] = window_stride(w, i);
        order[1 + i] = 3 + 2 * i;
        order[2 + axes + i] = 2 + 2 * i;
    }
    value *x =
        emit_transpose(b, emit_reshape_to(b, weights, split, 2 + 2 * axes), order, 2 + 2 * axes);
    x = emit_reshape_to(b, x, joined, 2 + axes);
    for (int i = 0; i < axes; i++) {
        value *last = emit_i64s(b, I64S(-1));
        x = emit(b, &op_slice, NULL,
                 INPUTS(x, last, emit_i64s(b, I64S(INT64_MIN)), emit_i64s(b, I64S(2 + i)), last));
    }
    return x;
}

static void convolve_phases(builder *b, node *n) {
    if (!has_phases(n)) {
        return;
    }
    const conv_transpose_attrs *a = n->attrs;
    const tensor *weights = n->inputs[1]->constant;
    int axes = weights->rank - 2, order[MAX_RANK] = {0, 1};
    int64_t phases[MAX_RANK] = {weights->shape[1]}, phase_count = 1;
    conv_attrs conv = {.groups = 1};
    for (int i = 0; i < axes; i++) {
        phases[1 + i] = window_stride(&a->window, i);
        phase_count *= phases[1 + i];
        conv.window.pad_before[i] = conv.window.pad_after[i] =
            weights->shape[2 + i] / phases[1 + i] - 1;
        order[2 + 2 * i] = 2 + axes + i;
        order[3 + 2 * i] = 2 + i;
    }
    value *bias = n->inputs[2];
    if (bias) {
        value *each = emit_i64s(b, I64S(1, phase_count));
        bias = emit_reshape_to(b, emit_expand(b, emit_unsqueeze(b, bias, 1), each), I64S(-1));
    }
    value *y = emit(b, &op_conv, &conv,
                    INPUTS(n->inputs[0], emit_phase_weights(b, &a->window, n->inputs[1]), bias));
    value *batch = emit_size_of_axis(b, y, 0), *steps = emit_shape_range(b, y, 2, MAX_RANK);
    y = emit_reshape(b, y, emit_concat(b, 0, INPUTS(batch, emit_i64s(b, phases, 1 + axes), steps)));
    value *sizes = emit_binary(b, BINARY_MUL, steps, emit_i64s(b, phases + 1, axes));
    y = emit_reshape(b, emit_transpose(b, y, order, 2 + 2 * axes),
                     emit_concat(b, 0, INPUTS(batch, emit_i64s(b, phases, 1), sizes)));
    for (int i = 0; i < axes; i++) {
        int64_t cropped = a->window.pad_after[i] - a->output_padding[i];
        y = emit_slice(b, y, 2 + i, a->window.pad_before[i], cropped ? -cropped : INT64_MAX);
    }
    builder_replace(b, n->outputs[0], y);
}

const rewrite subpixel_rewrites[] = {{&op_conv_transpose, convolve_phases}, {0}};
