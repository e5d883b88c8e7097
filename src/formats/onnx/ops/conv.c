/* Convolutions, and Col2Im. */
#include "ops/nn/conv.h"

#include "formats/onnx/ops/operands.h"
#include "formats/onnx/window.h"
#include "ops/index/scatter.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/deform_sample.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

static void import_conv(onnx_node *n) {
    conv_attrs attrs = {onnx_window(n), onnx_int(n, "group", 1)};
    n->out[0] = emit(n->b, &op_conv, &attrs, n->in, 3);
}

/* Some converters put the batch and the channels in front, which say nothing new. */
static void read_output_shape(onnx_node *n, conv_transpose_attrs *attrs) {
    const int64_t *sizes = NULL;
    size_t count = onnx_ints(n, "output_shape", &sizes);
    int rank = n->in[1]->fact.rank;
    if (rank < 3 || count != (size_t)rank) {
        onnx_window_list(n, "output_shape", 1, &attrs->window, attrs->output_size);
        return;
    }
    for (int axis = 2; axis < rank; axis++) {
        attrs->output_size[axis - 2] = sizes[axis];
        if (sizes[axis] < 1) {
            builder_fail(n->b, SPRAT_ERROR_MODEL, "'output_shape' must be positive");
        }
    }
}

static void import_conv_transpose(onnx_node *n) {
    conv_transpose_attrs attrs = {.window = onnx_window(n), .groups = onnx_int(n, "group", 1)};
    onnx_window_list(n, "output_padding", 0, &attrs.window, attrs.output_padding);
    read_output_shape(n, &attrs);
    n->out[0] = emit(n->b, &op_conv_transpose, &attrs, n->in, 3);
}

static void import_deform_conv(onnx_node *n) {
    builder *b = n->b;
    deform_sample_attrs sampling = {onnx_window(n), onnx_int(n, "offset_group", 1)};
    value *weights = n->in[1];
    value *windows =
        emit(b, &op_deform_sample, &sampling, INPUTS(n->in[0], weights, n->in[2], n->in[4]));
    value *shape = emit_shape(b, weights), *sizes = emit_slice(b, shape, 0, 2, MAX_RANK);
    value *depth = emit_reduce(b, REDUCE_PRODUCT, emit_slice(b, shape, 0, 1, MAX_RANK), NULL, true);
    value *ones = emit_expand(b, emit_i64(b, 1), emit_shape(b, sizes));
    shape = emit_concat(b, 0, INPUTS(emit_slice(b, shape, 0, 0, 1), depth, ones));
    conv_attrs pointwise = {.groups = onnx_int(n, "group", 1)};
    n->out[0] =
        emit(b, &op_conv, &pointwise, INPUTS(windows, emit_reshape(b, weights, shape), n->in[3]));
}

/* ---- com.microsoft.FusedConv ---- */

static void import_fused_conv(onnx_node *n) {
    static const char *const names[] = {"LeakyRelu", "Clip",    "HardSigmoid", "",  "HardSwish",
                                        "Relu",      "Sigmoid", "Tanh",        NULL};
    enum { NO_ACTIVATION = 3 }; /* those before it take parameters */
    static const unary_kind kinds[NO_ACTIVATION] = {UNARY_LEAKY_RELU, UNARY_CLIP,
                                                    UNARY_HARD_SIGMOID};
    import_conv(n);
    if (n->in[3]) {
        n->out[0] = emit_binary(n->b, BINARY_ADD, n->out[0], n->in[3]);
    }
    int choice = onnx_choice(n, "activation", names, NO_ACTIVATION);
    const float *parameters = NULL;
    size_t count = onnx_floats(n, "activation_params", &parameters);
    size_t wanted = choice >= NO_ACTIVATION ? 0 : kinds[choice] == UNARY_LEAKY_RELU ? 1 : 2;
    if (count < wanted) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "%s needs %zu 'activation_params'", names[choice],
                     wanted);
    } else if (wanted > 0) {
        n->out[0] = emit_unary_with(n->b, kinds[choice], n->out[0], parameters[0],
                                    wanted > 1 ? parameters[1] : 0);
    } else if (choice != NO_ACTIVATION) {
        n->out[0] = onnx_apply_fused(n, names[choice], "activation_", n->out[0]);
    }
}

/* ---- Col2Im: a scatter into the padded image ---- */

static value *emit_item(builder *b, value *vector, int index) {
    return emit_squeeze(b, emit_slice(b, vector, 0, index, index + 1), 0);
}

/* Adds an axis to a flat list of places: each becomes place * size + each of `steps`. */
static value *emit_grid(builder *b, value *places, value *size, value *steps) {
    value *scaled = emit_unsqueeze(b, emit_binary(b, BINARY_MUL, places, size), 1);
    return emit_reshape_to(b, emit_binary(b, BINARY_ADD, scaled, steps), I64S(-1));
}

/* Where in the flat padded image each tap of each block lies: [taps, blocks]. */
static value *emit_block_places(builder *b, const window *w, value *padded, value *block) {
    value *zero = emit_i64(b, 0), *taps = emit_i64s(b, I64S(0)), *starts = taps;
    for (int axis = 0; axis < w->rank; axis++) {
        value *size = emit_item(b, padded, axis), *dilation = emit_i64(b, window_dilation(w, axis));
        value *reach = emit_binary(b, BINARY_MUL, emit_item(b, block, axis), dilation);
        value *room = emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_SUB, size, reach), dilation);
        taps = emit_grid(b, taps, size, emit_range(b, zero, reach, dilation));
        starts = emit_grid(b, starts, size,
                           emit_range(b, zero, room, emit_i64(b, window_stride(w, axis))));
    }
    return emit_binary(b, BINARY_ADD, emit_unsqueeze(b, taps, 1), starts);
}

static const char BLOCKS_MISMATCH[] = "the input's last axis must have one place for each block";

/* Overlap-add: with blocks that slide along the last axis alone, each hop of the result is the sum
 * of a few shifted pieces of them. Unlike a scatter, that streams. NULL for any other geometry. */
static value *emit_overlap_add(builder *b, const window *w, value *x, value *image,
                               const value *block) {
    enum { MOST_PIECES = 64 };
    int64_t sizes[MAX_SPATIAL];
    int rank = 0, last = w->rank - 1;
    if (!fact_integers(&block->fact, sizes, MAX_SPATIAL, &rank) || rank != w->rank) {
        return NULL;
    }
    for (int axis = 0; axis < last; axis++) {
        if (sizes[axis] != 1 || !dim_is(fact_item(&image->fact, axis), 1) || w->pad_before[axis] ||
            w->pad_after[axis]) {
            return NULL;
        }
    }
    int64_t size = sizes[last], hop = window_stride(w, last), pieces = ceil_div(size, hop);
    dim rows = fact_dim(&x->fact, 1);
    if (size < 1 || size > WINDOW_LIMIT || pieces > MOST_PIECES || window_dilation(w, last) != 1 ||
        !dim_is_fixed(rows) || rows.value % size != 0) {
        return NULL;
    }
    value *count = emit_size_of_axis(b, x, 2), *length = emit_slice(b, image, 0, last, last + 1);
    value *span = emit_binary_scalar(
        b, BINARY_ADD, length, (double)(w->pad_before[last] + w->pad_after[last] - size + hop));
    x = emit_check(
        b, x,
        emit_binary(b, BINARY_EQUAL, count, emit_binary_scalar(b, BINARY_DIV, span, (double)hop)),
        BLOCKS_MISMATCH);
    value *planes = emit_concat(
        b, 0, INPUTS(emit_size_of_axis(b, x, 0), emit_i64s(b, I64S(rows.value / size))));
    x = emit_reshape(b, x, emit_concat(b, 0, INPUTS(planes, emit_i64s(b, &size, 1), count)));
    x = emit_move_axis(b, x, 2, 3);
    value *sum = NULL;
    for (int64_t i = 0; i < pieces; i++) {
        int64_t end = min_i64((i + 1) * hop, size);
        /* One hop more than the blocks reach, for an image whose end they do not cover. */
        value *pads = emit_i64s(b, I64S(0, 0, i, 0, 0, 0, pieces - i, (i + 1) * hop - end));
        value *piece =
            emit_pad(b, PAD_CONSTANT, emit_slice(b, x, 3, i * hop, end), pads, NULL, NULL);
        sum = sum ? emit_binary(b, BINARY_ADD, sum, piece) : piece;
    }
    value *start = emit_i64s(b, &w->pad_before[last], 1);
    value *y = emit_slice_between(b, emit_reshape_to(b, sum, I64S(0, 0, -1)), 2, start,
                                  emit_binary(b, BINARY_ADD, start, length));
    for (int axis = 0; axis < last; axis++) {
        y = emit_unsqueeze(b, y, 2);
    }
    return y;
}

static value *emit_col2im(builder *b, window w, value *x, value *image, value *block) {
    image = emit_reshape_to(b, image, I64S(w.rank));
    value *overlapped = emit_overlap_add(b, &w, x, image, block);
    if (overlapped) {
        return overlapped;
    }
    value *before = emit_i64s(b, w.pad_before, w.rank),
          *end = emit_binary(b, BINARY_ADD, image, before);
    value *padded = emit_binary(b, BINARY_ADD, end, emit_i64s(b, w.pad_after, w.rank));
    value *places = emit_block_places(b, &w, padded, emit_reshape_to(b, block, I64S(w.rank)));

    value *taps = emit_size_of_axis(b, places, 0), *blocks = emit_size_of_axis(b, places, 1);
    x = emit_check(b, x, emit_binary(b, BINARY_EQUAL, emit_size_of_axis(b, x, 2), blocks),
                   BLOCKS_MISMATCH);
    value *channels = emit_binary(b, BINARY_DIV, emit_size_of_axis(b, x, 1), taps);
    value *planes = emit_concat(b, 0, INPUTS(emit_size_of_axis(b, x, 0), channels));
    value *terms = emit_reshape(
        b, x, emit_concat(b, 0, INPUTS(planes, emit_binary(b, BINARY_MUL, taps, blocks))));
    value *area = emit_reduce(b, REDUCE_PRODUCT, padded, NULL, true);
    value *zeros =
        emit_expand(b, emit_scalar(b, x->fact.type, 0), emit_concat(b, 0, INPUTS(area, planes)));
    value *sums = emit(
        b, &op_scatter_nd, &(scatter_attrs){.kind = SCATTER_ADD},
        INPUTS(zeros, emit_reshape_to(b, places, I64S(-1, 1)), emit_move_axis(b, terms, 2, 0)));
    value *y =
        emit_reshape(b, emit_move_axis(b, sums, 0, 2), emit_concat(b, 0, INPUTS(planes, padded)));
    value *spatial = emit_range(b, emit_i64(b, 2), emit_i64(b, 2 + w.rank), emit_i64(b, 1));
    return emit(b, &op_slice, NULL, INPUTS(y, before, end, spatial, NULL));
}

static void import_col2im(onnx_node *n) {
    builder *b = n->b;
    window w = onnx_window(n);
    dim axes = fact_dim(&n->in[dim_is_fixed(fact_dim(&n->in[1]->fact, 0)) ? 1 : 2]->fact, 0);
    if (w.rank == 0 && dim_is_fixed(axes) && axes.value <= MAX_SPATIAL) {
        w.rank = (int)axes.value;
    }
    if (w.rank > 0) {
        n->out[0] = emit_col2im(b, w, n->in[0], n->in[1], n->in[2]);
        return;
    }
    /* The number of axes is not known yet, so leading ones of size 1 make it the most. */
    w.rank = MAX_SPATIAL;
    value *same = emit_binary(b, BINARY_EQUAL, emit_shape(b, n->in[1]), emit_shape(b, n->in[2]));
    value *image = emit_check(b, n->in[1], same, "the image and the block must have the same axes");
    value *y = emit_col2im(b, w, n->in[0], emit_with_leading_ones(b, image, w.rank),
                           emit_with_leading_ones(b, n->in[2], w.rank));
    n->out[0] = emit_reshape(b, y, emit_concat(b, 0, INPUTS(emit_shape_range(b, y, 0, 2), image)));
}

const onnx_op_table onnx_conv_ops = {
    "", (const onnx_op[]){
            {"Col2Im", .since = 18, .inputs = {3, 3}, .import = import_col2im, .flags = ONNX_WIDEN},
            {"Conv", .since = 1, .inputs = {2, 3}, .import = import_conv, .flags = ONNX_WIDEN},
            {"ConvTranspose", .since = 1, .inputs = {2, 3}, .import = import_conv_transpose,
             .flags = ONNX_WIDEN},
            {"DeformConv", .since = 19, .inputs = {3, 5}, .import = import_deform_conv,
             .flags = ONNX_WIDEN},
            {0},
        }};

const onnx_op_table onnx_microsoft_conv_ops = {
    "com.microsoft", (const onnx_op[]){
                         {"FusedConv", .since = 1, .inputs = {2, 4}, .import = import_fused_conv,
                          .flags = ONNX_WIDEN},
                         {0},
                     }};
