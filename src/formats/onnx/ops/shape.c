/* Constants, and the operators that read shapes or rearrange elements. */
#include "ops/shape/shape.h"

#include <inttypes.h>
#include <stdlib.h>

#include "formats/onnx/ops/operands.h"
#include "ops/index/scatter.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/check.h"

static void import_constant(onnx_node *n) {
    static const char *const forms[] = {"value",        "sparse_value", "value_float",
                                        "value_floats", "value_int",    "value_ints",
                                        "value_string", "value_strings"};
    int given = 0;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (onnx_has(n, forms[i])) {
            n->out[0] = onnx_constant(n, forms[i]);
            given++;
        }
    }
    if (given != 1) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "it needs one value attribute, but has %d", given);
    }
}

static void import_constant_of_shape(onnx_node *n) {
    builder *b = n->b;
    value *fill = onnx_has(n, "value") ? onnx_constant(n, "value") : emit_f32(b, 0);
    if (!dim_is(fact_count(&fill->fact), 1)) {
        builder_fail(b, SPRAT_ERROR_MODEL, "attribute 'value' must have one element, but is %s",
                     fact_label(&fill->fact).text);
        return;
    }
    n->out[0] = emit_expand(b, emit_data(b, fill->fact.type, 0, NULL, fill->fact.data), n->in[0]);
}

static void import_identity(onnx_node *n) {
    n->out[0] = emit(n->b, &op_identity, NULL, INPUTS(n->in[0]));
}

static void import_shape(onnx_node *n) {
    n->out[0] =
        emit_shape_range(n->b, n->in[0], onnx_int(n, "start", 0), onnx_int(n, "end", INT64_MAX));
}

/* The product of the sizes of axes [start, end), of shape [1]. */
static value *span_of_axes(builder *b, value *x, int64_t start, int64_t end) {
    return emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, start, end), NULL, true);
}

static void import_size(onnx_node *n) {
    n->out[0] = emit_reduce(n->b, REDUCE_PRODUCT, emit_shape(n->b, n->in[0]), NULL, false);
}

static value *required_operand(onnx_node *n, int index, const char *name, int moved_in) {
    value *operand = onnx_input_or_attribute(n, index, name, moved_in);
    return operand ? operand : builder_fail(n->b, SPRAT_ERROR_MODEL, "'%s' is missing", name);
}

static void import_reshape(onnx_node *n) {
    reshape_attrs attrs = {.zero_copies = !onnx_flag(n, "allowzero", false)};
    value *shape = required_operand(n, 1, "shape", 5);
    n->out[0] = emit(n->b, &op_reshape, &attrs, INPUTS(n->in[0], shape));
}

/* A -1 is only used beside a size above zero, where it has one meaning. */
static value *flat_shape(builder *b, value *x, int axis) {
    int rank = x->fact.rank;
    if (abs(axis) <= rank) {
        dim outer = fact_span(&x->fact, 0, axis_from_front(axis, rank));
        dim inner = fact_span(&x->fact, axis_from_front(axis, rank), rank);
        if (dim_is_fixed(inner) && inner.value > 0) {
            return emit_i64s(b, I64S(-1, inner.value));
        }
        if (dim_is_fixed(outer) && outer.value > 0) {
            return emit_i64s(b, I64S(outer.value, -1));
        }
    }
    return emit_concat(b, 0,
                       INPUTS(span_of_axes(b, x, 0, axis), span_of_axes(b, x, axis, INT64_MAX)));
}

static void import_flatten(onnx_node *n) {
    int axis = onnx_axis(n, "axis", 1);
    builder *b = n->b;
    value *x = n->in[0];
    value *rank = emit_shape(b, emit_shape(b, x));
    x = emit_check(b, x, emit_binary_scalar(b, BINARY_GREATER_EQUAL, rank, abs(axis)),
                   "the axis is out of range");
    n->out[0] = emit_reshape(b, x, flat_shape(b, x, axis));
}

static void import_squeeze(onnx_node *n) {
    value *axes = onnx_input_or_attribute(n, 1, "axes", 13);
    if (axes && n->opset < 13 && dim_is(fact_count(&axes->fact), 0)) {
        axes = NULL;
    }
    n->out[0] = emit(n->b, &op_squeeze, NULL, INPUTS(n->in[0], axes));
}

static void import_unsqueeze(onnx_node *n) {
    value *axes = required_operand(n, 1, "axes", 13);
    n->out[0] = emit(n->b, &op_unsqueeze, NULL, INPUTS(n->in[0], axes));
}

static void import_expand_dims(onnx_node *n) {
    value *axes = emit_reshape_to(n->b, emit_cast(n->b, n->in[1], SPRAT_I64), I64S(1));
    n->out[0] = emit(n->b, &op_unsqueeze, NULL, INPUTS(n->in[0], axes));
}

static void import_transpose(onnx_node *n) {
    const int64_t *perm = NULL;
    size_t count = onnx_ints(n, "perm", &perm);
    if (count > MAX_RANK) {
        builder_fail(n->b, SPRAT_ERROR_LIMIT, "'perm' has more than %d axes", MAX_RANK);
        return;
    }
    transpose_attrs attrs = {.rank = (int)count};
    for (int i = 0; i < attrs.rank; i++) {
        if (!builder_check(n->b, axis_resolve(perm[i], attrs.rank, &attrs.order[i]))) {
            return;
        }
    }
    n->out[0] = emit(n->b, &op_transpose, &attrs, INPUTS(n->in[0]));
}

static void import_slice(onnx_node *n) {
    value *starts = required_operand(n, 1, "starts", 10);
    value *ends = required_operand(n, 2, "ends", 10);
    value *axes = onnx_input_or_attribute(n, 3, "axes", 10);
    n->out[0] = emit(n->b, &op_slice, NULL, INPUTS(n->in[0], starts, ends, axes, n->in[4]));
}

static void split_evenly(onnx_node *n, int axis) {
    builder *b = n->b;
    value *x = n->in[0];
    int64_t parts = onnx_int(n, "num_outputs", n->output_count);
    if (parts != n->output_count || parts == 0) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'num_outputs' is %" PRId64 ", but it has %d outputs",
                     parts, n->output_count);
        return;
    }
    value *size = emit_size_of_axis(b, x, axis);
    value *rounded_up = emit_binary_scalar(b, BINARY_ADD, size, (double)(parts - 1));
    value *chunk = emit_binary_scalar(b, BINARY_DIV, rounded_up, (double)parts);
    if (n->opset < 18) {
        value *covered = emit_binary_scalar(b, BINARY_MUL, chunk, (double)parts);
        x = emit_check(b, x, emit_binary(b, BINARY_EQUAL, covered, size),
                       "the axis does not split into equal parts");
    }
    value *start = emit_i64s(b, I64S(0));
    for (int i = 0; i < n->output_count; i++) {
        value *end = emit_binary_scalar(b, BINARY_MUL, chunk, i + 1);
        n->out[i] = emit_slice_between(b, x, axis, start, end);
        start = end;
    }
}

static void split_by_sizes(onnx_node *n, int axis, value *sizes) {
    builder *b = n->b;
    value *x = n->in[0];
    if (onnx_has(n, "num_outputs")) {
        builder_fail(b, SPRAT_ERROR_MODEL, "it has both 'split' and 'num_outputs'");
    }
    sizes = emit_cast(b, sizes, SPRAT_I64);
    value *count = emit_binary_scalar(b, BINARY_EQUAL, emit_shape(b, sizes), n->output_count);
    sizes = emit_check(b, sizes, count, "'split' must have one size for each output");
    x = emit_check(b, x, emit_binary_scalar(b, BINARY_GREATER_EQUAL, sizes, 0),
                   "a size in 'split' is negative");
    value *total = emit_reduce(b, REDUCE_SUM, sizes, NULL, true);
    x = emit_check(b, x, emit_binary(b, BINARY_EQUAL, total, emit_size_of_axis(b, x, axis)),
                   "the sizes in 'split' do not add up to the size of the axis");
    value *start = emit_i64s(b, I64S(0));
    for (int i = 0; i < n->output_count; i++) {
        value *end = emit_binary(b, BINARY_ADD, start, emit_slice(b, sizes, 0, i, i + 1));
        n->out[i] = emit_slice_between(b, x, axis, start, end);
        start = end;
    }
}

static void import_split(onnx_node *n) {
    int axis = onnx_axis(n, "axis", 0);
    bool first_form = n->opset == 1 && n->in[1]; /* which took either */
    value *sizes = first_form ? n->in[1] : onnx_input_or_attribute(n, 1, "split", 13);
    int rank = n->in[0]->fact.rank;
    if (rank != RANK_UNKNOWN && !builder_check(n->b, axis_resolve(axis, rank, &axis))) {
        return;
    }
    if (sizes && !dim_is(fact_count(&sizes->fact), 0)) {
        split_by_sizes(n, axis, sizes);
    } else {
        split_evenly(n, axis);
    }
}

static void import_concat(onnx_node *n) {
    if (n->opset >= 4 && !onnx_require(n, "axis")) {
        return;
    }
    for (int i = 0; i < n->input_count; i++) {
        if (!n->in[i]) {
            builder_fail(n->b, SPRAT_ERROR_MODEL, "input %d is missing", i);
        }
    }
    n->out[0] = emit_concat(n->b, onnx_axis(n, "axis", 1), n->in, n->input_count);
}

static void import_expand(onnx_node *n) {
    n->out[0] = emit_expand(n->b, n->in[0], n->in[1]);
}

/* Repeats along a new axis in front of `axis`, and merges the two. `times` has shape [1]. */
static value *tile_axis(builder *b, value *x, int axis, int rank, value *times) {
    value *before = emit_shape_range(b, x, 0, axis);
    value *after = emit_shape_range(b, x, axis + 1, rank);
    value *size = emit_size_of_axis(b, x, axis);
    value *repeated = emit_expand(b, emit_unsqueeze(b, x, axis),
                                  emit_concat(b, 0, INPUTS(before, times, size, after)));
    value *merged = emit_binary(b, BINARY_MUL, size, times);
    return emit_reshape(b, repeated, emit_concat(b, 0, INPUTS(before, merged, after)));
}

static value *tile_axes(builder *b, value *x, value *repeats, int rank) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (!dim_is(fact_item(&repeats->fact, axis), 1)) {
            x = tile_axis(b, x, axis, rank, emit_slice(b, repeats, 0, axis, axis + 1));
        }
    }
    return x;
}

static value *emit_tile(builder *b, value *x, value *repeats) {
    dim length = fact_count(&repeats->fact);
    int rank = x->fact.rank;
    if (rank == RANK_UNKNOWN && dim_is_fixed(length) && length.value <= MAX_RANK) {
        rank = (int)length.value;
    }
    value *shape = emit_shape(b, x);
    value *fits = emit_binary(b, BINARY_EQUAL, emit_shape(b, repeats), emit_shape(b, shape));
    x = emit_check(b, x, fits, "'repeats' must have one element for each axis");
    if (rank != RANK_UNKNOWN) {
        return tile_axes(b, x, repeats, rank);
    }
    rank = MAX_RANK - 1; /* the most that leaves room for the new axis */
    x = emit_reshape(b, x, emit_with_leading_ones(b, shape, rank));
    x = tile_axes(b, x, emit_with_leading_ones(b, repeats, rank), rank);
    return emit_reshape(b, x, emit_binary(b, BINARY_MUL, shape, repeats));
}

static void import_tile(onnx_node *n) {
    n->out[0] = emit_tile(n->b, n->in[0], n->in[1]);
}

/* The first form takes a count and one axis, in the input's type or as integers. */
static void import_first_tile(onnx_node *n) {
    builder *b = n->b;
    value *times = emit_reshape_to(b, emit_cast(b, n->in[1], SPRAT_I64), I64S(1));
    value *axis = emit_reshape_to(b, emit_cast(b, n->in[2], SPRAT_I64), I64S(1));
    value *ones = emit_expand(b, emit_i64(b, 1), emit_shape(b, emit_shape(b, n->in[0])));
    value *repeats = emit(b, &op_scatter_elements, &(scatter_attrs){.kind = SCATTER_ASSIGN},
                          INPUTS(ones, axis, times));
    n->out[0] = emit_tile(b, n->in[0], repeats);
}

/* The sizes of an image, each of shape [1], and how it is cut into blocks. */
typedef struct blocks {
    value *batch, *channels, *height, *width;
    value *side, *area;
    bool depth_first; /* the position within a block varies slower than the channel */
} blocks;

static blocks read_blocks(onnx_node *n) {
    static const char *const modes[] = {"DCR", "CRD", NULL};
    builder *b = n->b;
    value *x = n->in[0];
    onnx_require(n, "blocksize");
    int64_t side = onnx_int(n, "blocksize", 1);
    if (side < 1 || side > INT32_MAX) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'blocksize' is %" PRId64 ", which is out of range",
                     side);
        side = 1;
    }
    if (x->fact.rank != RANK_UNKNOWN && x->fact.rank != 4) {
        builder_fail(b, SPRAT_ERROR_SHAPE, "its input must have rank 4, but is %s",
                     fact_label(&x->fact).text);
    }
    return (blocks){.batch = emit_size_of_axis(b, x, 0),
                    .channels = emit_size_of_axis(b, x, 1),
                    .height = emit_size_of_axis(b, x, 2),
                    .width = emit_size_of_axis(b, x, 3),
                    .side = emit_i64s(b, I64S(side)),
                    .area = emit_i64s(b, I64S(side * side)),
                    .depth_first = onnx_choice(n, "mode", modes, 0) == 0};
}

static value *reshape_to_sizes(builder *b, value *x, value *const *sizes, int rank) {
    return emit_reshape(b, x, emit_concat(b, 0, sizes, rank));
}

static void import_depth_to_space(onnx_node *n) {
    builder *b = n->b;
    blocks k = read_blocks(n);
    value *x = n->in[0];
    value *channels = emit_binary(b, BINARY_DIV, k.channels, k.area);
    if (k.depth_first) {
        x = reshape_to_sizes(b, x, INPUTS(k.batch, k.side, k.side, channels, k.height, k.width));
        x = emit_transpose(b, x, ORDER(0, 3, 4, 1, 5, 2));
    } else {
        x = reshape_to_sizes(b, x, INPUTS(k.batch, channels, k.side, k.side, k.height, k.width));
        x = emit_transpose(b, x, ORDER(0, 1, 4, 2, 5, 3));
    }
    value *height = emit_binary(b, BINARY_MUL, k.height, k.side);
    value *width = emit_binary(b, BINARY_MUL, k.width, k.side);
    n->out[0] = reshape_to_sizes(b, x, INPUTS(k.batch, channels, height, width));
}

static void import_space_to_depth(onnx_node *n) {
    builder *b = n->b;
    blocks k = read_blocks(n);
    value *height = emit_binary(b, BINARY_DIV, k.height, k.side);
    value *width = emit_binary(b, BINARY_DIV, k.width, k.side);
    value *x =
        reshape_to_sizes(b, n->in[0], INPUTS(k.batch, k.channels, height, k.side, width, k.side));
    x = k.depth_first ? emit_transpose(b, x, ORDER(0, 3, 5, 1, 2, 4))
                      : emit_transpose(b, x, ORDER(0, 1, 3, 5, 2, 4));
    value *channels = emit_binary(b, BINARY_MUL, k.channels, k.area);
    n->out[0] = reshape_to_sizes(b, x, INPUTS(k.batch, channels, height, width));
}

static const onnx_op ops[] = {
    {"Concat", .since = 1, .inputs = {1, VARIADIC}, .import = import_concat},
    {"Constant", .since = 1, .inputs = {0, 0}, .import = import_constant},
    {"ConstantOfShape", .since = 9, .inputs = {1, 1}, .import = import_constant_of_shape},
    {"DepthToSpace", .since = 1, .inputs = {1, 1}, .import = import_depth_to_space},
    {"Expand", .since = 8, .inputs = {2, 2}, .import = import_expand},
    {"Flatten", .since = 1, .inputs = {1, 1}, .import = import_flatten},
    {"Identity", .since = 1, .inputs = {1, 1}, .import = import_identity},
    {"Reshape", .since = 1, .inputs = {1, 2}, .import = import_reshape},
    {"Shape", .since = 1, .inputs = {1, 1}, .import = import_shape},
    {"Size", .since = 1, .inputs = {1, 1}, .import = import_size},
    {"Slice", .since = 1, .inputs = {1, 5}, .import = import_slice},
    {"SpaceToDepth", .since = 1, .inputs = {1, 1}, .import = import_space_to_depth},
    {"Split", .since = 1, .inputs = {1, 2}, .import = import_split},
    {"Squeeze", .since = 1, .inputs = {1, 2}, .import = import_squeeze},
    {"Tile", .since = 1, .inputs = {3, 3}, .import = import_first_tile},
    {"Tile", .since = 6, .inputs = {2, 2}, .import = import_tile},
    {"Transpose", .since = 1, .inputs = {1, 1}, .import = import_transpose},
    {"Unsqueeze", .since = 1, .inputs = {1, 2}, .import = import_unsqueeze},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"ExpandDims", .since = 1, .inputs = {2, 2}, .import = import_expand_dims},
    {0},
};

const onnx_op_table onnx_shape_ops = {"", ops};
const onnx_op_table onnx_microsoft_shape_ops = {"com.microsoft", microsoft_ops};
