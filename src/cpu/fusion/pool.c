/* Cheaper ways to pool. */
#include "ops/nn/pool.h"

#include "cpu/fusion/rules.h"
#include "ops/math/exactness.h"

/* A large window's maximum is that of its rows' maxima, which neighbouring windows share. */
static void split_max_pool(builder *b, node *n) {
    const pool_attrs *a = n->attrs;
    const window *w = &a->window;
    if (a->kind != POOL_MAX || w->rank != 2 || w->size[1] < 4 ||
        w->size[0] < 4 * window_stride(w, 0)) {
        return;
    }
    value *y = n->inputs[0];
    for (int whole = 0; whole < 2; whole++) {
        pool_attrs pass = *a;
        pass.window.size[whole] = pass.window.stride[whole] = 1;
        pass.window.pad_before[whole] = pass.window.pad_after[whole] = 0;
        y = emit(b, &op_pool, &pass, INPUTS(y));
    }
    builder_replace(b, n->outputs[0], y);
}

static bool shrinks_without_padding(const window *w) {
    bool shrinks = false, padded = w->padding != WINDOW_EXPLICIT;
    for (int axis = 0; axis < MAX_SPATIAL; axis++) {
        shrinks |= w->stride[axis] > 1;
        padded |= w->pad_before[axis] != 0 || w->pad_after[axis] != 0;
    }
    return shrinks && !padded;
}

/* Averages and pointwise layers commute, and the layer then has fewer pixels. */
static void average_first(builder *b, node *n) {
    const pool_attrs *a = n->attrs;
    fused conv;
    if ((a->kind == POOL_AVERAGE || a->kind == POOL_AVERAGE_WITH_PADDING) &&
        shrinks_without_padding(&a->window) && value_from(n->inputs[0], &op_conv) &&
        value_sole_reader(n->inputs[0]) && f32_conv_of(n->inputs[0]->producer, &conv) &&
        conv_is_pointwise(&conv) &&
        !survey_conv(&op_conv, &conv.attrs, conv.in[FUSED_WEIGHTS]).integers) {
        conv.in[FUSED_X] = emit(b, &op_pool, a, conv.in, 1);
        builder_replace(b, n->outputs[0], emit_fused(b, &conv));
    }
}

const rewrite pool_rewrites[] = {{&op_pool, average_first}, {&op_pool, split_max_pool}, {0}};
