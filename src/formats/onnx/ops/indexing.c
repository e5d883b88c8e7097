/* Gathering, scattering, padding, and what is made from ranges of positions. */
#include "formats/onnx/import.h"
#include "ops/index/gather.h"
#include "ops/index/indices.h"
#include "ops/index/masks.h"
#include "ops/index/scatter.h"
#include "ops/index/select.h"
#include "ops/math/elementwise.h"
#include "ops/math/elimination.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

static value *zero_of(builder *b, dtype type) {
    return emit_data(b, type, 0, NULL, zero_element(type));
}

static value *as_scalar(builder *b, value *x) {
    return emit_reshape(b, x, emit_i64s(b, &(int64_t){0}, 0));
}

static value *flatten(builder *b, value *x) {
    return emit_reshape_to(b, x, I64S(-1));
}

/* Gives x, once its rank is known to lie within the bounds. */
static value *with_rank(builder *b, value *x, int least, int most, const char *message) {
    value *rank = emit_shape(b, emit_shape(b, x));
    x = emit_check(b, x, emit_binary_scalar(b, BINARY_GREATER_EQUAL, rank, least), message);
    return emit_check(b, x, emit_binary_scalar(b, BINARY_LESS_EQUAL, rank, most), message);
}

/* ---- Gathering and scattering ---- */

static void import_gather(onnx_node *n) {
    n->out[0] = emit_gather(n->b, n->in[0], n->in[1], onnx_axis(n, "axis", 0));
}

static void import_gather_elements(onnx_node *n) {
    gather_attrs attrs = {onnx_axis(n, "axis", 0)};
    n->out[0] = emit(n->b, &op_gather_elements, &attrs, n->in, 2);
}

static void import_gather_nd(onnx_node *n) {
    gather_nd_attrs attrs = {onnx_axis(n, "batch_dims", 0)};
    n->out[0] = emit(n->b, &op_gather_nd, &attrs, n->in, 2);
}

static value *ones_like(builder *b, value *x, dtype type) {
    return emit_expand(b, emit_scalar(b, type, 1), emit_shape(b, x));
}

/* Sums in the widest type of the kind. Integers round down. */
static value *scatter_mean(onnx_node *n, const op *scatter, int axis) {
    builder *b = n->b;
    dtype type = n->in[0]->fact.type;
    if (!dtype_is_float(type) && !dtype_is_integer(type)) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "there is no mean of %s", dtype_label(type).text);
    }
    dtype wide = dtype_is_float(type) ? SPRAT_F64 : dtype_is_signed(type) ? SPRAT_I64 : SPRAT_U64;
    scatter_attrs add = {SCATTER_ADD, axis};
    value *sums =
        emit(b, scatter, &add,
             INPUTS(emit_cast(b, n->in[0], wide), n->in[1], emit_cast(b, n->in[2], wide)));
    value *counts =
        emit(b, scatter, &add,
             INPUTS(ones_like(b, n->in[0], wide), n->in[1], ones_like(b, n->in[2], wide)));
    if (wide == SPRAT_I64) {
        sums = emit_binary(b, BINARY_SUB, sums, emit_binary(b, BINARY_MOD, sums, counts));
    }
    return emit_cast(b, emit_binary(b, BINARY_DIV, sums, counts), type);
}

static value *scatter_with(onnx_node *n, const op *scatter, int axis) {
    enum { MEAN = SCATTER_MIN + 1 };
    static const char *const reductions[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    builder *b = n->b;
    int reduction = onnx_choice(n, "reduction", reductions, SCATTER_ASSIGN);
    if (reduction == MEAN) {
        return scatter_mean(n, scatter, axis);
    }
    scatter_attrs attrs = {(scatter_kind)reduction, axis};
    if (attrs.kind == SCATTER_ASSIGN) {
        return emit(b, scatter, &attrs, n->in, 3);
    }
    value *y = emit(b, scatter, &attrs,
                    INPUTS(emit_widen(b, n->in[0]), n->in[1], emit_widen(b, n->in[2])));
    return emit_cast(b, y, n->in[0]->fact.type);
}

static void import_scatter_elements(onnx_node *n) {
    n->out[0] = scatter_with(n, &op_scatter_elements, onnx_axis(n, "axis", 0));
}

static void import_scatter_nd(onnx_node *n) {
    n->out[0] = scatter_with(n, &op_scatter_nd, 0);
}

/* A view with the batch axis, and then `axis`, at the end. */
static value *batch_and_axis_last(builder *b, value *x, int axis) {
    return emit_move_axis(b, emit_move_axis(b, x, axis, -1), 0, -2);
}

static value *check_cache_update(builder *b, value *cache, value *update, int axis) {
    value *theirs = batch_and_axis_last(b, cache, axis);
    value *own = batch_and_axis_last(b, update, axis);
    value *same = emit_binary(b, BINARY_EQUAL, emit_shape_range(b, theirs, 0, -1),
                              emit_shape_range(b, own, 0, -1));
    value *fits = emit_binary(b, BINARY_LESS_EQUAL, emit_size_of_axis(b, own, -1),
                              emit_size_of_axis(b, theirs, -1));
    update =
        emit_check(b, update, same, "the update and the cache differ on another axis than 'axis'");
    return emit_check(b, update, fits, "the update is longer than the cache");
}

static void import_tensor_scatter(onnx_node *n) {
    static const char *const modes[] = {"linear", "circular", NULL};
    builder *b = n->b;
    value *cache = n->in[0];
    int axis = onnx_axis(n, "axis", -2);
    if (axis == 0 || (cache->fact.rank != RANK_UNKNOWN && axis == -cache->fact.rank)) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'axis' cannot be the batch axis");
        return;
    }
    value *update = check_cache_update(b, cache, n->in[1], axis);
    value *places = emit_positions(b, update, axis);
    if (n->in[2]) {
        value *starts = emit_reshape(b, n->in[2], emit_size_of_axis(b, cache, 0));
        places = emit_binary(b, BINARY_ADD, emit_unsqueeze(b, starts, -1), places);
    }
    if (onnx_choice(n, "mode", modes, 0) == 1) {
        places = emit_binary(b, BINARY_MOD, places, emit_size_of_axis(b, cache, axis));
    } else {
        places = emit_check(b, places, emit_binary_scalar(b, BINARY_GREATER_EQUAL, places, 0),
                            "a write index is negative");
    }
    places = emit_expand(b, places, emit_shape(b, batch_and_axis_last(b, update, axis)));
    places = emit_move_axis(b, emit_move_axis(b, places, -2, 0), -1, axis);
    scatter_attrs attrs = {SCATTER_ASSIGN, axis};
    n->out[0] = emit(b, &op_scatter_elements, &attrs, INPUTS(cache, places, update));
}

/* One gather, over the first two axes merged. */
static void import_reverse_sequence(onnx_node *n) {
    builder *b = n->b;
    int batch_axis = onnx_axis(n, "batch_axis", 1);
    int time_axis = onnx_axis(n, "time_axis", 0);
    if (batch_axis + time_axis != 1 || batch_axis * time_axis != 0) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "one of 'batch_axis' and 'time_axis' must be 0, and the other 1");
        return;
    }
    value *x = with_rank(b, n->in[0], 2, MAX_RANK, "the input must have two axes or more");
    value *lengths = emit_reshape(b, n->in[1], emit_size_of_axis(b, x, batch_axis));
    value *fits =
        emit_binary(b, BINARY_AND, emit_binary_scalar(b, BINARY_GREATER_EQUAL, lengths, 0),
                    emit_binary(b, BINARY_LESS_EQUAL, lengths, emit_size_of_axis(b, x, time_axis)));
    lengths =
        emit_unsqueeze(b, emit_check(b, lengths, fits, "a length is out of range"), time_axis);
    value *at[2];
    for (int axis = 0; axis < 2; axis++) {
        at[axis] = emit_unsqueeze(b, emit_positions(b, x, axis), 1 - axis);
    }
    value *time = at[time_axis];
    value *mirrored =
        emit_binary(b, BINARY_SUB, emit_binary_scalar(b, BINARY_SUB, lengths, 1), time);
    at[time_axis] = emit_where(b, emit_binary(b, BINARY_LESS, time, lengths), mirrored, time);
    value *second = emit_size_of_axis(b, x, 1);
    value *rows = emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, at[0], second), at[1]);
    value *row_count = emit_binary(b, BINARY_MUL, emit_size_of_axis(b, x, 0), second);
    value *merged = emit_concat(b, 0, INPUTS(row_count, emit_shape_range(b, x, 2, INT64_MAX)));
    n->out[0] = emit_gather(b, emit_reshape(b, x, merged), rows, 0);
}

/* ---- Choosing by the data ---- */

static void import_nonzero(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0];
    value *mask =
        x->fact.type == SPRAT_STRING
            ? emit_unary(b, UNARY_NOT, emit_binary(b, BINARY_EQUAL, x, zero_of(b, SPRAT_STRING)))
            : emit_cast(b, x, SPRAT_BOOL);
    n->out[0] = emit(b, &op_nonzero, NULL, INPUTS(mask));
}

static void import_compress(onnx_node *n) {
    builder *b = n->b;
    value *x = onnx_has(n, "axis") ? n->in[0] : flatten(b, n->in[0]);
    value *mask = with_rank(b, n->in[1], 1, 1, "the condition must be a vector");
    value *chosen = flatten(b, emit(b, &op_nonzero, NULL, INPUTS(mask)));
    n->out[0] = emit_gather(b, x, chosen, onnx_axis(n, "axis", 0));
}

static void import_unique(onnx_node *n) {
    builder *b = n->b;
    value *x = onnx_has(n, "axis") ? n->in[0] : flatten(b, n->in[0]);
    int axis = onnx_axis(n, "axis", 0);
    unique_attrs attrs = {onnx_flag(n, "sorted", true)};
    value *slices = emit_widen(b, emit_move_axis(b, x, axis, 0));
    emit_node(b,
              &(node_spec){.op = &op_unique,
                           .attrs = &attrs,
                           .inputs = &slices,
                           .input_count = 1,
                           .output_count = 3},
              &n->out[1]);
    n->out[0] = emit_gather(b, x, n->out[1], axis);
}

/* ---- Ranges, and comparisons with them ---- */

static void import_range(onnx_node *n) {
    builder *b = n->b;
    dtype type = n->in[0]->fact.type;
    dtype stash = onnx_dtype(n, "stash_type", SPRAT_F32);
    if (!dtype_is_half(type)) {
        n->out[0] = emit_range(b, n->in[0], n->in[1], n->in[2]);
    } else if (stash == SPRAT_F32 || stash == SPRAT_F64) {
        value *wide = emit_range(b, emit_cast(b, n->in[0], stash), emit_cast(b, n->in[1], stash),
                                 emit_cast(b, n->in[2], stash));
        n->out[0] = emit_cast(b, wide, type);
    } else {
        builder_fail(b, SPRAT_ERROR_MODEL, "'stash_type' must be float32 or float64");
    }
}

static void import_trilu(onnx_node *n) {
    builder *b = n->b;
    value *x = with_rank(b, n->in[0], 2, MAX_RANK, "the input must have two axes or more");
    value *k = n->in[1] ? as_scalar(b, n->in[1]) : emit_i64(b, 0);
    n->out[0] = emit_trilu(b, x, k, onnx_flag(n, "upper", true));
}

static void import_eye_like(onnx_node *n) {
    builder *b = n->b;
    value *x = with_rank(b, n->in[0], 2, 2, "the input must be a matrix");
    value *diagonal =
        emit_compare_with_diagonal(b, BINARY_EQUAL, x, emit_i64(b, onnx_int(n, "k", 0)));
    n->out[0] = emit_cast(b, diagonal, onnx_dtype(n, "dtype", x->fact.type));
}

static void import_one_hot(onnx_node *n) {
    builder *b = n->b;
    value *values = emit_reshape_to(b, n->in[2], I64S(2));
    one_hot_parameters p = {.depth = as_scalar(b, emit_cast(b, n->in[1], SPRAT_I64)),
                            .off = emit_slice(b, values, 0, 0, 1),
                            .on = emit_slice(b, values, 0, 1, 2),
                            .axis = onnx_axis(n, "axis", -1),
                            .wraps = n->opset >= 11};
    n->out[0] = emit_one_hot(b, n->in[0], &p);
}

/* ---- Padding ---- */

static void pad_with(onnx_node *n, value *pads, value *fill) {
    static const char *const modes[] = {"constant", "edge", "reflect", "wrap", NULL};
    pad_mode mode = (pad_mode)onnx_choice(n, "mode", modes, PAD_CONSTANT);
    bool filled = mode == PAD_CONSTANT && fill && !dim_is(fact_count(&fill->fact), 0);
    n->out[0] = emit_pad(n->b, mode, n->in[0], pads, filled ? fill : NULL, n->in[3]);
}

static void import_pad(onnx_node *n) {
    builder *b = n->b;
    value *x = n->in[0];
    const char *name = n->opset == 1 ? "paddings" : "pads";
    value *pads = onnx_input_or_attribute(n, 1, name, 11);
    value *fill =
        n->opset < 11 ? emit_scalar(b, x->fact.type, onnx_float(n, "value", 0)) : n->in[2];
    if (!pads) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'%s' is missing", name);
        return;
    }
    pad_with(n, pads, fill);
}

static void import_center_crop_pad(onnx_node *n) {
    builder *b = n->b;
    value *axes = onnx_constant(n, "axes");
    value *sizes = emit_shape(b, n->in[0]);
    sizes = axes ? emit_gather(b, sizes, axes, 0) : sizes;
    value *wanted = emit_reshape(b, emit_cast(b, n->in[1], SPRAT_I64), emit_shape(b, sizes));
    value *growth = emit_binary(b, BINARY_SUB, wanted, sizes);
    value *before = emit_binary_scalar(b, BINARY_DIV, growth, 2);
    value *pads = emit_concat(b, 0, INPUTS(before, emit_binary(b, BINARY_SUB, growth, before)));
    n->out[0] = emit_pad(b, PAD_CONSTANT, n->in[0], pads, NULL, axes);
}

static void import_det(onnx_node *n) {
    n->out[0] = emit(n->b, &op_determinant, NULL, n->in, 1);
}

/* ---- com.microsoft, where they differ from ONNX's ---- */

static void import_microsoft_gather_nd(onnx_node *n) {
    n->out[0] = emit(n->b, &op_gather_nd, &(gather_nd_attrs){0}, n->in, 2);
}

/* The pads may be a matrix of one row. */
static void import_microsoft_pad(onnx_node *n) {
    pad_with(n, flatten(n->b, n->in[1]), n->in[2]);
}

static void import_microsoft_range(onnx_node *n) {
    builder *b = n->b;
    value *stride = n->in[2] ? as_scalar(b, n->in[2]) : emit_scalar(b, n->in[0]->fact.type, 1);
    n->out[0] = emit_range(b, as_scalar(b, n->in[0]), as_scalar(b, n->in[1]), stride);
}

/* It never sorts, and does not give the first positions. */
static void import_microsoft_unique(onnx_node *n) {
    builder *b = n->b;
    value *x = with_rank(b, n->in[0], 1, 1, "the input must be a vector"), *wide = emit_widen(b, x);
    emit_node(b,
              &(node_spec){.op = &op_unique,
                           .attrs = &(unique_attrs){.sorted = false},
                           .inputs = &wide,
                           .input_count = 1,
                           .output_count = 3},
              n->out);
    n->out[0] = emit_gather(b, x, n->out[0], 0);
}

static const onnx_op ops[] = {
    {"CenterCropPad", .since = 18, .inputs = {2, 2}, .import = import_center_crop_pad},
    {"Compress", .since = 9, .inputs = {2, 2}, .import = import_compress},
    {"Det", .since = 11, .inputs = {1, 1}, .import = import_det, .flags = ONNX_WIDEN},
    {"EyeLike", .since = 9, .inputs = {1, 1}, .import = import_eye_like},
    {"Gather", .since = 1, .inputs = {2, 2}, .import = import_gather},
    {"GatherElements", .since = 11, .inputs = {2, 2}, .import = import_gather_elements},
    {"GatherND", .since = 11, .inputs = {2, 2}, .import = import_gather_nd},
    {"NonZero", .since = 9, .inputs = {1, 1}, .import = import_nonzero},
    {"OneHot", .since = 9, .inputs = {3, 3}, .import = import_one_hot},
    {"Pad", .since = 1, .inputs = {1, 4}, .import = import_pad},
    {"Range", .since = 11, .inputs = {3, 3}, .import = import_range},
    {"ReverseSequence", .since = 10, .inputs = {2, 2}, .import = import_reverse_sequence},
    {"Scatter", .since = 9, .inputs = {3, 3}, .import = import_scatter_elements},
    {"ScatterElements", .since = 11, .inputs = {3, 3}, .import = import_scatter_elements},
    {"ScatterND", .since = 11, .inputs = {3, 3}, .import = import_scatter_nd},
    {"TensorScatter", .since = 24, .inputs = {2, 3}, .import = import_tensor_scatter},
    {"Trilu", .since = 14, .inputs = {1, 2}, .import = import_trilu},
    {"Unique", .since = 11, .inputs = {1, 1}, .import = import_unique},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"GatherND", .since = 1, .inputs = {2, 2}, .import = import_microsoft_gather_nd},
    {"Pad", .since = 1, .inputs = {2, 3}, .import = import_microsoft_pad},
    {"Range", .since = 1, .inputs = {2, 3}, .import = import_microsoft_range},
    {"Trilu", .since = 1, .inputs = {1, 2}, .import = import_trilu},
    {"Unique", .since = 1, .inputs = {1, 1}, .import = import_microsoft_unique},
    {0},
};

const onnx_op_table onnx_indexing_ops = {"", ops};
const onnx_op_table onnx_microsoft_indexing_ops = {"com.microsoft", microsoft_ops};
