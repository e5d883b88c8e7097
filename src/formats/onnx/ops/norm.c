/* Softmax and its kin, and the normalisations. */
#include "ops/nn/norm.h"

#include <inttypes.h>

#include "formats/onnx/ops/operands.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/window.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* ---- Softmax ---- */

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static value *hardmax(builder *b, value *x, int axis) {
    value *rows = emit_move_axis(b, x, axis, -1), *candidates = rows;
    if (!dim_less(dim_of(0), fact_dim(&rows->fact, -1))) {
        /* An empty row has no winner, so it gets one element. No position is then compared. */
        value *missing = emit_binary_scalar(b, BINARY_EQUAL, emit_size_of_axis(b, rows, -1), 0);
        value *pads =
            emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(0)), emit_cast(b, missing, SPRAT_I64)));
        candidates = emit_pad(b, PAD_CONSTANT, rows, pads, NULL, emit_i64s(b, I64S(-1)));
    }
    arg_extreme_attrs attrs = {.axis = -1, .keep_axis = true};
    value *winners = emit(b, &op_arg_extreme, &attrs, INPUTS(candidates));
    value *length = emit_squeeze(b, emit_size_of_axis(b, rows, -1), 0);
    value *positions = emit_range(b, emit_i64(b, 0), length, emit_i64(b, 1));
    value *hot = emit_binary(b, BINARY_EQUAL, winners, positions);
    return emit_move_axis(b, emit_cast(b, hot, x->fact.type), -1, axis);
}

static value *softmax_along(onnx_node *n, value *x, int axis) {
    if (n->variant == HARDMAX) {
        return hardmax(n->b, x, axis);
    }
    return emit(n->b, &op_softmax, &(softmax_attrs){axis, n->variant == LOG_SOFTMAX}, INPUTS(x));
}

/* Before opset 13 the axis and all after it count as one. */
static void import_softmax(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0];
    int axis = onnx_axis(n, "axis", n->opset < 13 ? 1 : -1), rank = x->fact.rank;
    bool in_range = rank == RANK_UNKNOWN || (axis >= -rank && axis < rank);
    if (n->opset >= 13 || axis == -1 || (rank > 0 && axis == rank - 1) || !in_range) {
        n->out[0] = softmax_along(n, x, axis);
        return;
    }
    value *length =
        emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, axis, MAX_RANK), NULL, true);
    value *rows =
        emit_reshape(b, x, emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, axis), length)));
    n->out[0] = emit_reshape(b, softmax_along(n, rows, -1), emit_shape(b, x));
}

/* ---- Layer norms ---- */

enum { CENTRED, ROOT_MEAN_SQUARE };

/* The mean, unless `rms`, and the reciprocal of the deviation: composed, as few models ask. */
static void emit_statistics(builder *b, value *x, layer_norm_attrs attrs, value **mean,
                            value **factor) {
    value *end =
        attrs.axis < 0 ? emit_i64(b, 0) : emit_squeeze(b, emit_shape(b, emit_shape(b, x)), 0);
    value *axes = emit_range(b, emit_i64(b, attrs.axis), end, emit_i64(b, 1));
    *mean = emit_reduce(b, REDUCE_MEAN, x, axes, true);
    value *centred = attrs.rms ? x : emit_binary(b, BINARY_SUB, x, *mean);
    value *squares = emit_binary(b, BINARY_MUL, centred, centred);
    value *variance = emit_reduce(b, REDUCE_MEAN, squares, axes, true);
    *factor =
        emit_unary(b, UNARY_RSQRT, emit_binary_scalar(b, BINARY_ADD, variance, attrs.epsilon));
}

static void import_layer_norm(onnx_node *n) {
    builder *b = n->b;
    layer_norm_attrs attrs = {.axis = onnx_axis(n, "axis", -1),
                              .epsilon = onnx_float(n, "epsilon", 1e-5F),
                              .rms = n->variant == ROOT_MEAN_SQUARE};
    dtype stash = onnx_dtype(n, "stash_type", SPRAT_F32);
    dtype result = attrs.rms ? n->in[1]->fact.type : n->in[0]->fact.type;
    value *x = stash == SPRAT_F64 || result == SPRAT_F64 ? emit_cast(b, n->in[0], SPRAT_F64)
                                                         : emit_widen(b, n->in[0]);
    value *scale = emit_cast(b, n->in[1], x->fact.type);
    value *bias = n->in[2] ? emit_cast(b, n->in[2], x->fact.type) : NULL;
    n->out[0] = emit_narrow(b, emit_layer_norm(b, x, scale, bias, attrs), result);
    if (onnx_wants(n, 1) || onnx_wants(n, 2)) {
        value *mean, *factor;
        emit_statistics(b, x, attrs, &mean, &factor);
        n->out[1] = emit_cast(b, attrs.rms ? factor : mean, stash);
        n->out[2] = attrs.rms ? NULL : emit_cast(b, factor, stash);
    }
}

/* (x, skip, scale, shift?, bias?) -> (y, mean, factor, sum). The RMS form has no shift. */
static void import_skip_layer_norm(onnx_node *n) {
    builder *b = n->b;
    layer_norm_attrs attrs = {.axis = -1,
                              .epsilon = onnx_float(n, "epsilon", 1e-12F),
                              .rms = n->variant == ROOT_MEAN_SQUARE};
    value *shift = attrs.rms ? NULL : n->in[3], *bias = n->in[attrs.rms ? 3 : 4];
    value *sum = emit_widen(b, n->in[0]);
    sum = bias ? emit_binary(b, BINARY_ADD, sum, emit_widen(b, bias)) : sum;
    sum = emit_binary(b, BINARY_ADD, sum, emit_widen(b, n->in[1]));
    value *y = emit_layer_norm(b, sum, emit_widen(b, n->in[2]), emit_widen(b, shift), attrs);
    n->out[0] = emit_narrow(b, y, n->in[0]->fact.type);
    n->out[3] = emit_narrow(b, sum, n->in[0]->fact.type);
    if (onnx_wants(n, 1) || onnx_wants(n, 2)) {
        emit_statistics(b, sum, attrs, &n->out[1], &n->out[2]);
    }
}

/* Normalises all axes from the third on. The parameters start at the second. */
static value *normalize_channels(onnx_node *n, value *x, value *scale, value *bias) {
    builder *b = n->b;
    layer_norm_attrs attrs = {.axis = 2, .epsilon = onnx_float(n, "epsilon", 1e-5F)};
    return emit_layer_norm(b, x, emit_aligned_at_axis(b, scale, x, 1),
                           emit_aligned_at_axis(b, bias, x, 1), attrs);
}

static void import_instance_norm(onnx_node *n) {
    onnx_accept_legacy_hint(n);
    n->out[0] = normalize_channels(n, n->in[0], n->in[1], n->in[2]);
}

/* Parameters are per group before opset 21, and per channel since. */
static void import_group_norm(onnx_node *n) {
    builder *b = n->b;
    int64_t groups = onnx_require(n, "num_groups") ? onnx_int(n, "num_groups", 1) : 1;
    if (groups < 1) {
        builder_fail(b, SPRAT_ERROR_MODEL, "num_groups must be positive, not %" PRId64, groups);
        return;
    }
    value *x = n->in[0], *count = emit_i64s(b, &groups, 1);
    value *channels = emit_size_of_axis(b, x, 1);
    value *left_over = emit_binary(b, BINARY_MOD, channels, count);
    x = emit_check(b, x, emit_binary_scalar(b, BINARY_EQUAL, left_over, 0),
                   "num_groups must divide the number of channels");
    dtype type = x->fact.type;
    dtype working = onnx_dtype(n, "stash_type", SPRAT_F32) == SPRAT_F64 ? SPRAT_F64 : type;
    value *shape = emit_concat(b, 0,
                               INPUTS(emit_size_of_axis(b, x, 0), count,
                                      emit_binary(b, BINARY_DIV, channels, count),
                                      emit_shape_range(b, x, 2, MAX_RANK)));
    value *by_group = emit_i64s(b, I64S(groups, -1));
    value *y = normalize_channels(n, emit_reshape(b, emit_cast(b, x, working), shape),
                                  emit_reshape(b, emit_cast(b, n->in[1], working), by_group),
                                  emit_reshape(b, emit_cast(b, n->in[2], working), by_group));
    n->out[0] = emit_cast(b, emit_reshape(b, y, emit_shape(b, x)), type);
}

/* ---- Composed ones ---- */

/* x / divisor, or x where the divisor is 0. */
static value *divide_unless_zero(builder *b, value *x, value *divisor) {
    value *is_zero = emit_binary_scalar(b, BINARY_EQUAL, divisor, 0);
    value *safe = emit_where(b, is_zero, emit_scalar(b, x->fact.type, 1), divisor);
    return emit_binary(b, BINARY_DIV, x, safe);
}

static void import_lp_norm(onnx_node *n) {
    builder *b = n->b;
    int64_t p = onnx_int(n, "p", 2);
    if (p != 1 && p != 2) {
        builder_fail(b, SPRAT_ERROR_MODEL, "p must be 1 or 2, not %" PRId64, p);
        return;
    }
    value *x = n->in[0], *axes = emit_i64s(b, I64S(onnx_axis(n, "axis", -1)));
    value *terms = p == 1 ? emit_unary(b, UNARY_ABS, x) : emit_binary(b, BINARY_MUL, x, x);
    value *sum = emit_reduce(b, REDUCE_SUM, terms, axes, true);
    n->out[0] = divide_unless_zero(b, x, p == 1 ? sum : emit_unary(b, UNARY_SQRT, sum));
}

static void import_mean_variance_norm(onnx_node *n) {
    builder *b = n->b;
    bool experimental = n->opset < 9; /* it then has flags in the place of `axes` */
    value *axes = experimental ? NULL : onnx_constant(n, "axes");
    if (!axes && !(experimental && onnx_flag(n, "across_channels", false))) {
        axes = emit_i64s(b, I64S(0, 2, 3));
    }
    reduce_attrs mean = {.kind = REDUCE_MEAN, .keep_axes = true, .empty_means_all = true};
    value *x = n->in[0];
    value *centred = emit_binary(b, BINARY_SUB, x, emit(b, &op_reduce, &mean, INPUTS(x, axes)));
    if (experimental && !onnx_flag(n, "normalize_variance", true)) {
        n->out[0] = centred;
        return;
    }
    value *squares = emit_binary(b, BINARY_MUL, centred, centred);
    value *deviation = emit_unary(b, UNARY_SQRT, emit(b, &op_reduce, &mean, INPUTS(squares, axes)));
    value *divisor = emit_binary_scalar(b, BINARY_ADD, deviation, onnx_float(n, "epsilon", 1e-9F));
    n->out[0] = emit_binary(b, BINARY_DIV, centred, divisor);
}

static void import_lrn(onnx_node *n) {
    builder *b = n->b;
    int64_t size = onnx_require(n, "size") ? onnx_int(n, "size", 1) : 1;
    if (size < 1 || size > WINDOW_LIMIT) {
        builder_fail(b, SPRAT_ERROR_MODEL, "a 'size' of %" PRId64 " is out of range", size);
        return;
    }
    lrn_parameters p = {.sizes = (int64_t[]){1, size},
                        .rank = 2,
                        .alpha = onnx_float(n, "alpha", 1e-4F),
                        .beta = onnx_float(n, "beta", 0.75F),
                        .bias = onnx_float(n, "bias", 1)};
    n->out[0] = emit_lrn(b, n->in[0], &p);
}

/* ---- Batch norm ---- */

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
    value *measured[] = {
        mean,
        emit_reduce(b, REDUCE_MEAN, emit_binary(b, BINARY_MUL, in[BN_X], in[BN_X]), axes, false)};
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
    batch_norm_parameters p = {.scale = in[BN_SCALE],
                               .bias = in[BN_BIAS],
                               .mean = in[BN_MEAN],
                               .variance = in[BN_VARIANCE],
                               .epsilon = epsilon,
                               .axes_after = per_channel && !moved ? rank - 2 : 0};
    value *y = emit_batch_norm(b, in[BN_X], &p);
    y = moved ? emit_move_axis(b, y, -1, 1) : y;
    n->out[0] = type == wide
                    ? y
                    : emit(b, &op_cast, &(cast_attrs){.to = type, .skippable = true}, INPUTS(y));
}

static const onnx_op ops[] = {
    {"BatchNormalization", .since = 1, .inputs = {BN_INPUTS, BN_INPUTS},
     .import = import_batch_norm},
    {"GroupNormalization", .since = 18, .inputs = {3, 3}, .import = import_group_norm,
     .flags = ONNX_WIDEN},
    {"Hardmax", .since = 1, .inputs = {1, 1}, .import = import_softmax, .variant = HARDMAX},
    {"InstanceNormalization", .since = 1, .inputs = {3, 3}, .import = import_instance_norm,
     .flags = ONNX_WIDEN},
    /* ONNX Runtime's optimiser writes this and the simplified form into models of any opset. */
    {"LayerNormalization", .since = 1, .inputs = {2, 3}, .import = import_layer_norm,
     .variant = CENTRED},
    {"LRN", .since = 1, .inputs = {1, 1}, .import = import_lrn, .flags = ONNX_WIDEN},
    {"LogSoftmax", .since = 1, .inputs = {1, 1}, .import = import_softmax, .flags = ONNX_WIDEN,
     .variant = LOG_SOFTMAX},
    {"LpNormalization", .since = 1, .inputs = {1, 1}, .import = import_lp_norm,
     .flags = ONNX_WIDEN},
    {"MeanVarianceNormalization", .since = 1, .inputs = {1, 1}, .import = import_mean_variance_norm,
     .flags = ONNX_WIDEN},
    {"RMSNormalization", .since = 23, .inputs = {2, 2}, .import = import_layer_norm,
     .variant = ROOT_MEAN_SQUARE},
    {"SimplifiedLayerNormalization", .since = 1, .inputs = {2, 2}, .import = import_layer_norm,
     .variant = ROOT_MEAN_SQUARE},
    {"Softmax", .since = 1, .inputs = {1, 1}, .import = import_softmax, .flags = ONNX_WIDEN,
     .variant = SOFTMAX},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"SimplifiedLayerNormalization", .since = 1, .inputs = {2, 2}, .import = import_layer_norm,
     .variant = ROOT_MEAN_SQUARE},
    {"SkipLayerNormalization", .since = 1, .inputs = {3, 5}, .import = import_skip_layer_norm,
     .variant = CENTRED},
    {"SkipSimplifiedLayerNormalization", .since = 1, .inputs = {3, 4},
     .import = import_skip_layer_norm, .variant = ROOT_MEAN_SQUARE},
    {0},
};

const onnx_op_table onnx_norm_ops = {"", ops};
const onnx_op_table onnx_microsoft_norm_ops = {"com.microsoft", microsoft_ops};
