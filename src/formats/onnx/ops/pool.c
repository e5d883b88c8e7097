/* Pools, and the normalisations of convolutional networks. */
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

static value *emit_pool(builder *b, pool_kind kind, window w, value *x) {
    return emit(b, &op_pool, &(pool_attrs){w, kind}, INPUTS(x));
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

/* From axis `first` on, leaving out the last `spared`. */
static value *emit_axes(builder *b, value *x, int first, int spared) {
    value *rank = x->fact.rank != RANK_UNKNOWN
                      ? emit_i64(b, x->fact.rank)
                      : emit_squeeze(b, emit_shape(b, emit_shape(b, x)), 0);
    return emit_range(b, emit_i64(b, first), emit_binary_scalar(b, BINARY_SUB, rank, spared),
                      emit_i64(b, 1));
}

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
    value *flat = emit(b, &op_scatter_elements, &(scatter_attrs){SCATTER_ASSIGN},
                       INPUTS(emit_expand(b, emit_scalar(b, x->fact.type, 0), count), indices,
                              emit_reshape_to(b, x, I64S(-1))));
    n->out[0] = emit_reshape(b, flat, shape);
}

/* ---- Normalisation ---- */

/* Nearly every model has the default, which two roots give much faster than a power. */
static value *emit_inverse_power(builder *b, value *x, float exponent) {
    if (exponent != 0.75F) {
        return emit_binary_scalar(b, BINARY_POW, x, -exponent);
    }
    value *half = emit_unary(b, UNARY_RSQRT, x);
    return emit_binary(b, BINARY_MUL, half, emit_unary(b, UNARY_SQRT, half));
}

static void import_lrn(onnx_node *n) {
    builder *b = n->b;
    int64_t size = onnx_require(n, "size") ? onnx_int(n, "size", 1) : 1;
    if (size < 1 || size > WINDOW_LIMIT) {
        builder_fail(b, SPRAT_ERROR_MODEL, "a 'size' of %" PRId64 " is out of range", size);
        return;
    }
    /* Each pixel is a signal of one channel, along which the window slides. */
    value *x = emit_move_axis(b, n->in[0], 1, -1);
    value *pixels = emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, 0, -1), NULL, true);
    value *signals = emit_reshape(
        b, emit_binary(b, BINARY_MUL, x, x),
        emit_concat(b, 0, INPUTS(pixels, emit_i64s(b, I64S(1)), emit_size_of_axis(b, x, -1))));
    window w = {.rank = 1, .size = {size}, .pad_before = {(size - 1) / 2}, .pad_after = {size / 2}};
    value *sums = emit_reshape(b, emit_pool(b, POOL_SUM, w, signals), emit_shape(b, x));
    sums = emit_binary_scalar(b, BINARY_MUL, sums, onnx_float(n, "alpha", 1e-4F) / (double)size);
    sums = emit_binary_scalar(b, BINARY_ADD, sums, onnx_float(n, "bias", 1));
    value *factor = emit_inverse_power(b, sums, onnx_float(n, "beta", 0.75F));
    n->out[0] = emit_move_axis(b, emit_binary(b, BINARY_MUL, x, factor), -1, 1);
}

enum { BN_X, BN_SCALE, BN_BIAS, BN_MEAN, BN_VARIANCE, BN_INPUTS };

static bool check_statistics(onnx_node *n, bool per_channel) {
    const fact *x = &n->in[BN_X]->fact;
    dim channels = x->rank == 1 ? dim_of(1) : fact_dim(x, 1);
    for (int i = BN_SCALE; i < BN_INPUTS; i++) {
        const fact *f = &n->in[i]->fact;
        if (x->rank == 0 || dim_differ(fact_dim(f, 0), channels) ||
            (per_channel && f->rank != RANK_UNKNOWN && f->rank != 1)) {
            builder_fail(n->b, SPRAT_ERROR_SHAPE, "input %d is %s, which does not suit %s", i,
                         fact_label(f).text, fact_label(x).text);
            return false;
        }
    }
    return true;
}

/* Replaces the statistics with those of x, whose reduced axes come first, and updates the old. */
static void measure_batch(onnx_node *n, value **in, value *axes, float momentum) {
    builder *b = n->b;
    value *mean = emit_reduce(b, REDUCE_MEAN, in[BN_X], axes, false);
    in[BN_X] = emit_binary(b, BINARY_SUB, in[BN_X], mean);
    value *measured[] = {mean,
                         emit_reduce(b, REDUCE_MEAN, emit_power(b, in[BN_X], 2), axes, false)};
    for (int i = 0; i < 2; i++) {
        dtype type = n->in[BN_MEAN + i]->fact.type;
        value *kept = emit_binary_scalar(b, BINARY_MUL, in[BN_MEAN + i], momentum);
        value *added = emit_binary_scalar(b, BINARY_MUL, measured[i], 1.0 - momentum);
        n->out[1 + i] = emit_cast(b, emit_binary(b, BINARY_ADD, kept, added), type);
        n->out[3 + i] = n->opset < 14 ? emit_cast(b, measured[i], type) : NULL;
    }
    in[BN_MEAN] = emit_scalar(b, mean->fact.type, 0);
    in[BN_VARIANCE] = measured[1];
}

static bool is_training(onnx_node *n) {
    onnx_accept(n, "consumed_inputs");
    onnx_accept(n, "is_test");
    bool has_statistics = false;
    for (int i = 1; i < n->output_count; i++) {
        has_statistics |= onnx_wants(n, i);
    }
    bool training = n->opset < 14 ? has_statistics : onnx_flag(n, "training_mode", false);
    if (has_statistics && !training) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "only training_mode gives running statistics");
    }
    return training;
}

/* Its inputs may differ in type, so it does its own widening. */
static void import_batch_norm(onnx_node *n) {
    builder *b = n->b;
    bool per_channel = n->opset >= 9 || onnx_flag(n, "spatial", true), training = is_training(n);
    float epsilon = onnx_float(n, "epsilon", 1e-5F), momentum = onnx_float(n, "momentum", 0.9F);
    if (!check_statistics(n, per_channel)) {
        return;
    }
    dtype type = n->in[BN_X]->fact.type, wide = type == SPRAT_F64 ? SPRAT_F64 : SPRAT_F32;
    value *in[BN_INPUTS];
    for (int i = 0; i < BN_INPUTS; i++) {
        in[i] = emit_cast(b, n->in[i], wide);
    }
    int rank = in[BN_X]->fact.rank;
    bool moved = per_channel && rank != 1 && (training || rank == RANK_UNKNOWN);
    in[BN_X] = moved ? emit_move_axis(b, in[BN_X], 1, -1) : in[BN_X];
    if (training) {
        measure_batch(n, in, moved ? emit_axes(b, in[BN_X], 0, 1) : emit_i64s(b, I64S(0)),
                      momentum);
    }
    value *deviation =
        emit_unary(b, UNARY_SQRT, emit_binary_scalar(b, BINARY_ADD, in[BN_VARIANCE], epsilon));
    value *scale = emit_binary(b, BINARY_DIV, in[BN_SCALE], deviation);
    value *shift =
        emit_binary(b, BINARY_SUB, in[BN_BIAS], emit_binary(b, BINARY_MUL, in[BN_MEAN], scale));
    for (int axis = 2; per_channel && !moved && axis < rank; axis++) {
        scale = emit_unsqueeze(b, scale, -1);
        shift = emit_unsqueeze(b, shift, -1);
    }
    value *y = emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, in[BN_X], scale), shift);
    y = moved ? emit_move_axis(b, y, -1, 1) : y;
    n->out[0] = type == wide
                    ? y
                    : emit(b, &op_cast, &(cast_attrs){.to = type, .skippable = true}, INPUTS(y));
}

const onnx_op_table onnx_pool_ops = {
    "", (const onnx_op[]){
            {"AveragePool", 1, 1, 1, import_average_pool, ONNX_WIDEN},
            {"BatchNormalization", 1, BN_INPUTS, BN_INPUTS, import_batch_norm},
            {"GlobalAveragePool", 1, 1, 1, import_global_pool, ONNX_WIDEN, REDUCE_MEAN},
            {"GlobalLpPool", 1, 1, 1, import_global_lp_pool, ONNX_WIDEN},
            {"GlobalMaxPool", 1, 1, 1, import_global_pool, ONNX_WIDEN, REDUCE_MAX},
            {"LRN", 1, 1, 1, import_lrn, ONNX_WIDEN},
            {"LpPool", 1, 1, 1, import_lp_pool, ONNX_WIDEN},
            {"MaxPool", 1, 1, 1, import_max_pool, ONNX_WIDEN},
            {"MaxUnpool", 9, 2, 3, import_max_unpool},
            {NULL},
        }};
