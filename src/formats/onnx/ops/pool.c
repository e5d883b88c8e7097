/* Pools. */
#include "ops/nn/pool.h"

#include <inttypes.h>

#include "formats/onnx/window.h"
#include "ops/index/scatter.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* ---- Sliding pools ---- */

static window read_pool_window(onnx_node *n) {
    onnx_require(n, "kernel_shape");
    window w = onnx_window(n);
    w.ceil_mode = onnx_flag(n, "ceil_mode", false);
    return w;
}

static void import_max_pool(onnx_node *n) {
    pool_argmax_attrs attrs = {read_pool_window(n), onnx_flag(n, "storage_order", false)};
    n->out[0] = emit_pool(n->b, POOL_MAX, attrs.window, n->in[0]);
    if (onnx_wants(n, 1)) {
        n->out[1] = emit(n->b, &op_pool_argmax, &attrs, n->in, 1);
    }
}

static void import_average_pool(onnx_node *n) {
    bool with_padding = onnx_flag(n, "count_include_pad", false);
    n->out[0] = emit_pool(n->b, with_padding ? POOL_AVERAGE_WITH_PADDING : POOL_AVERAGE,
                          read_pool_window(n), n->in[0]);
}

static double read_p(onnx_node *n) {
    double p = n->opset < 2 ? onnx_float(n, "p", 2) : (double)onnx_int(n, "p", 2);
    if (!(p > 0)) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "'p' must be positive, not %g", p);
    }
    return p;
}

static value *emit_power(builder *b, value *x, double p) {
    return p == 2 ? emit_binary(b, BINARY_MUL, x, x)
                  : emit_binary_scalar(b, BINARY_POW, emit_unary(b, UNARY_ABS, x), p);
}

static value *emit_root(builder *b, value *x, double p) {
    return p == 2 ? emit_unary(b, UNARY_SQRT, x) : emit_binary_scalar(b, BINARY_POW, x, 1 / p);
}

static void import_lp_pool(onnx_node *n) {
    double p = read_p(n);
    value *sums = emit_pool(n->b, POOL_SUM, read_pool_window(n), emit_power(n->b, n->in[0], p));
    n->out[0] = emit_root(n->b, sums, p);
}

/* ---- Global pools ---- */

static void import_global_pool(onnx_node *n) {
    n->out[0] = emit_reduce(n->b, n->variant, n->in[0], emit_axes(n->b, n->in[0], 2, 0), true);
}

static void import_global_lp_pool(onnx_node *n) {
    builder *b = n->b;
    double p = read_p(n);
    value *powers = emit_power(b, n->in[0], p);
    n->out[0] =
        emit_root(b, emit_reduce(b, REDUCE_SUM, powers, emit_axes(b, powers, 2, 0), true), p);
}

/* ---- MaxUnpool ---- */

static value *emit_unpooled_shape(builder *b, const window *w, value *x) {
    int64_t scales[MAX_RANK] = {1, 1}, shifts[MAX_RANK] = {0};
    for (int axis = 0; axis < w->rank; axis++) {
        scales[axis + 2] = window_stride(w, axis);
        shifts[axis + 2] =
            w->size[axis] - window_stride(w, axis) - w->pad_before[axis] - w->pad_after[axis];
    }
    value *scaled = emit_binary(b, BINARY_MUL, emit_shape(b, x), emit_i64s(b, scales, w->rank + 2));
    return emit_binary(b, BINARY_ADD, scaled, emit_i64s(b, shifts, w->rank + 2));
}

static void import_max_unpool(onnx_node *n) {
    builder *b = n->b;
    onnx_require(n, "kernel_shape");
    window w = onnx_window(n);
    value *x = n->in[0], *wanted = n->in[2];
    value *shape = wanted ? wanted : emit_unpooled_shape(b, &w, x);
    value *count = emit_reduce(b, REDUCE_PRODUCT, shape, NULL, true);
    value *indices = emit_reshape_to(b, emit_reshape(b, n->in[1], emit_shape(b, x)), I64S(-1));
    value *flat = emit(b, &op_scatter_elements, &(scatter_attrs){.kind = SCATTER_ASSIGN},
                       INPUTS(emit_expand(b, emit_scalar(b, x->fact.type, 0), count), indices,
                              emit_reshape_to(b, x, I64S(-1))));
    n->out[0] = emit_reshape(b, flat, shape);
}

const onnx_op_table onnx_pool_ops = {
    "",
    (const onnx_op[]){
        {"AveragePool", .since = 1, .inputs = {1, 1}, .import = import_average_pool,
         .flags = ONNX_WIDEN},
        {"GlobalAveragePool", .since = 1, .inputs = {1, 1}, .import = import_global_pool,
         .flags = ONNX_WIDEN, .variant = REDUCE_MEAN},
        {"GlobalLpPool", .since = 1, .inputs = {1, 1}, .import = import_global_lp_pool,
         .flags = ONNX_WIDEN},
        {"GlobalMaxPool", .since = 1, .inputs = {1, 1}, .import = import_global_pool,
         .flags = ONNX_WIDEN, .variant = REDUCE_MAX},
        {"LpPool", .since = 1, .inputs = {1, 1}, .import = import_lp_pool, .flags = ONNX_WIDEN},
        {"MaxPool", .since = 1, .inputs = {1, 1}, .import = import_max_pool, .flags = ONNX_WIDEN},
        {"MaxUnpool", .since = 9, .inputs = {2, 3}, .import = import_max_unpool},
        {0},
    }};
