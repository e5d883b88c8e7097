/* Reductions, softmax, normalisation and Fourier transforms. */
#include "ops/math/reduce.h"

#include <math.h>

#include "formats/nnef/operation.h"
#include "ops/math/elementwise.h"
#include "ops/nn/norm.h"
#include "ops/shape/shape.h"

/* The axes that x really has, in rising order. Those past its rank have size 1. */
static integers axes_argument(call *c, const value *x) {
    integers given = integers_argument(c, "axes");
    integers real = {0};
    int rank = rank_of(c, x);
    for (int axis = 0; axis < rank; axis++) {
        bool listed = false;
        for (int i = 0; i < given.count; i++) {
            listed = listed || given.at[i] == axis || given.at[i] == axis - rank;
        }
        real.at[real.count] = axis;
        real.count += listed;
    }
    for (int i = 0; i < given.count; i++) {
        if (given.at[i] < -rank) {
            refuse_argument(c, "axes", "axes of the input");
        }
    }
    return real;
}

static value *reduce(builder *b, reduce_kind kind, value *x, const integers *axes) {
    return emit_reduce(b, kind, x, emit_i64s(b, axes->at, axes->count), true);
}

static datum load_reduce(call *c) {
    value *x = tensor_argument(c, "input");
    integers axes = axes_argument(c, x);
    reduce_kind kind = has_argument(c, "normalize") ? REDUCE_MEAN : (reduce_kind)c->row->kind;
    return give(c, reduce(c->b, kind, x, &axes));
}

/* NNEF keeps the axes. */
static bool write_reduction(writer *w, const operation *row, uint32_t mask, bool keep_axes) {
    int64_t axes[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        axes[count] = axis;
        count += (int)(mask >> axis & 1);
    }
    const char *listed = integers_text(w, axes, count);
    if (keep_axes) {
        return write_node(w, "%.*s($0, axes = %s)", OPERATION_NAME(row), listed);
    }
    return write_node(w, "squeeze(%s, axes = %s)",
                      write_step(w, "%.*s($0, axes = %s)", OPERATION_NAME(row), listed), listed);
}

/* tract does not reduce sizes, but it multiplies them. */
static bool write_product_of_sizes(writer *w, const node *n) {
    const char *product = NULL;
    for (int i = 0; i < n->inputs[0]->fact.shape[0].value; i++) {
        const char *size =
            write_step(w, "slice($0, axes = [0], begin = [%d], end = [%d])", i, i + 1);
        product = product ? write_step(w, "mul(%s, %s)", product, size) : size;
    }
    return write_node(w, n->outputs[0]->fact.rank ? "copy(%s)" : "squeeze(%s, axes = [0])",
                      product);
}

static bool save_reduce(writer *w, const node *n, const operation *row) {
    const reduce_attrs *attrs = n->attrs;
    const fact *x = &n->inputs[0]->fact;
    uint32_t mask = 0;
    return (int)attrs->kind == row->kind &&
           (x->type == SPRAT_BOOL) == !!(row->flags & ON_LOGICALS) &&
           reduced_axes(attrs, x, node_input_fact(n, 1), &mask) && mask != 0 &&
           (is_tract_size(w, n->outputs[0]) ? write_product_of_sizes(w, n)
                                            : write_reduction(w, row, mask, attrs->keep_axes));
}

enum { SMALLEST = 1, LAST = 2 };

/* Several axes count as one, in row-major order. */
static datum load_arg_extreme(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    integers axes = axes_argument(c, x);
    arg_extreme_attrs attrs = {.axis = (int)axes.at[0],
                               .smallest = c->row->kind & SMALLEST,
                               .last = c->row->kind & LAST,
                               .keep_axis = true};
    if (axes.count == 1) {
        return give(c, emit(b, &op_arg_extreme, &attrs, INPUTS(x)));
    }
    int64_t shape[MAX_RANK + 1] = {0};
    int kept = rank_of(c, x) - axes.count;
    for (int i = 0; i < axes.count; i++) {
        x = emit_move_axis(b, x, (int)axes.at[i] - i, -1);
    }
    shape[kept] = -1;
    attrs.axis = -1;
    attrs.keep_axis = false;
    x = emit(b, &op_arg_extreme, &attrs, INPUTS(emit_reshape_to(b, x, shape, kept + 1)));
    return give(c, emit(b, &op_unsqueeze, NULL, INPUTS(x, emit_i64s(b, axes.at, axes.count))));
}

static bool save_arg_extreme(writer *w, const node *n, const operation *row) {
    const arg_extreme_attrs *attrs = n->attrs;
    int axis = axis_from_front(attrs->axis, n->inputs[0]->fact.rank);
    return (attrs->smallest * SMALLEST | attrs->last * LAST) == row->kind &&
           write_reduction(w, row, 1U << axis, attrs->keep_axis);
}

static datum load_softmax(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "x");
    integers axes = axes_argument(c, x);
    bool log = c->row->kind;
    if (axes.count == 1) {
        return give(c, emit(b, &op_softmax, &(softmax_attrs){(int)axes.at[0], log}, INPUTS(x)));
    }
    value *shifted = emit_binary(b, BINARY_SUB, x, reduce(b, REDUCE_MAX, x, &axes));
    value *powers = emit_unary(b, UNARY_EXP, shifted);
    value *total = reduce(b, REDUCE_SUM, powers, &axes);
    return give(c, log ? emit_binary(b, BINARY_SUB, shifted, emit_unary(b, UNARY_LOG, total))
                       : emit_binary(b, BINARY_DIV, powers, total));
}

static bool save_softmax(writer *w, const node *n, const operation *row) {
    const softmax_attrs *attrs = n->attrs;
    int axis = axis_from_front(attrs->axis, n->inputs[0]->fact.rank);
    return attrs->log == row->kind && write_reduction(w, row, 1U << axis, true);
}

/* A literal is what the writer puts for an operand that the node lacks. */
static value *affine_argument(call *c, const char *name, double neutral) {
    const datum *d = argument(c, name);
    return d->kind == DATUM_SCALAR && d->scalar == neutral
               ? NULL
               : without_leading_axes(c->b, tensor_argument(c, name), 0);
}

static datum load_layer_norm(call *c) {
    value *x = tensor_argument(c, "x");
    integers axes = axes_argument(c, x);
    if (axes.count == 0 || axes.at[0] + axes.count != x->fact.rank) {
        refuse_argument(c, "axes", "the last axes of the input");
    }
    value *scale = affine_argument(c, "scale", 1);
    value *bias = affine_argument(c, "bias", 0);
    layer_norm_attrs attrs = {
        .axis = -axes.count, .epsilon = (float)scalar_argument(c, "epsilon"), .rms = c->row->kind};
    return give(c, emit_layer_norm(c->b, x, scale, bias, attrs));
}

static bool save_layer_norm(writer *w, const node *n, const operation *row) {
    const layer_norm_attrs *attrs = n->attrs;
    const fact *x = &n->inputs[0]->fact;
    if (attrs->rms != row->kind || x->type != SPRAT_F32 || !isfinite(attrs->epsilon)) {
        return false;
    }
    int64_t axes[MAX_RANK];
    int count = 0;
    for (int axis = axis_from_front(attrs->axis, x->rank); axis < x->rank; axis++) {
        axes[count++] = axis;
    }
    define_fragment(w, row->definition);
    return write_node(w, "%.*s($0, %s, %s, axes = %s, epsilon = %s)", OPERATION_NAME(row),
                      n->inputs[1] ? "@1" : "1.0", n->inputs[2] ? "@2" : "0.0",
                      integers_text(w, axes, count), scalar_text(w, attrs->epsilon));
}

static bool save_cumulative(writer *w, const node *n, const operation *row) {
    (void)row;
    const cumulative_attrs *attrs = n->attrs;
    dim axis = fact_item(&n->inputs[1]->fact, 0);
    return attrs->kind == CUMULATIVE_SUM && dim_is_fixed(axis) &&
           write_node(w, "tract_core_cumsum($0, axis = %d, exclusive = %s, reverse = %s)",
                      axis_from_front(axis.value, n->inputs[0]->fact.rank),
                      logical_text(attrs->exclusive), logical_text(attrs->reverse));
}

static datum load_cumulative(call *c) {
    value *x = tensor_argument(c, "input");
    dtype type = x->fact.type;
    cumulative_attrs attrs = {.kind = CUMULATIVE_SUM,
                              .exclusive = integer_argument(c, "exclusive"),
                              .reverse = integer_argument(c, "reverse")};
    x = emit(c->b, &op_cumulative, &attrs,
             INPUTS(dtype_is_float(type) ? x : emit_cast(c->b, x, SPRAT_I64),
                    emit_i64(c->b, axis_argument(c, "axis"))));
    return give(c, emit_cast(c->b, x, type));
}

#define REDUCE(name, kind, flags) \
    { name "(input, axes)", load_reduce, kind, WIDENS | (flags), &op_reduce, save_reduce }
#define ARG_EXTREME(name, kind) \
    { name "(input, axes)", load_arg_extreme, kind, WIDENS, &op_arg_extreme, save_arg_extreme }
#define NORM(name, centred)                                                                       \
    COMPOSED_PREFIX name                                                                          \
        "(x: tensor<scalar>, scale: tensor<scalar>, bias: tensor<scalar>,\n"                      \
        "    axes: integer[], epsilon: scalar) -> (y: tensor<scalar>)\n{\n    d = " centred ";\n" \
        "    y = d * rsqrt(mean_reduce(sqr(d), axes = axes) + epsilon) * scale + bias;\n}"

const operation reduce_operations[] = {
    {"sum_reduce(input, axes, normalize = false)", .load = load_reduce, .kind = REDUCE_SUM,
     .flags = WIDENS, .op = &op_reduce, .save = save_reduce},
    REDUCE("mean_reduce", REDUCE_MEAN, 0),
    REDUCE("min_reduce", REDUCE_MIN, 0),
    REDUCE("max_reduce", REDUCE_MAX, 0),
    REDUCE("all_reduce", REDUCE_MIN, ON_LOGICALS),
    REDUCE("any_reduce", REDUCE_MAX, ON_LOGICALS),
    REDUCE("tract_core_product_reduce", REDUCE_PRODUCT, 0),
    ARG_EXTREME("argmax_reduce", 0),
    ARG_EXTREME("argmin_reduce", SMALLEST),
    ARG_EXTREME("tract_core_argmax_reduce_last", LAST),
    ARG_EXTREME("tract_core_argmin_reduce_last", SMALLEST | LAST),
    {"softmax(x, axes = [1])", .load = load_softmax, .kind = false, .flags = WIDENS,
     .op = &op_softmax, .save = save_softmax},
    {"tract_core_log_softmax(x, axes)", .load = load_softmax, .kind = true, .flags = WIDENS,
     .op = &op_softmax, .save = save_softmax},
    {"tract_core_softmax(x, axes, exp = '')", .load = load_softmax, .kind = false, .flags = WIDENS},
    {"tract_core_cumsum(input, axis, exclusive = false, reverse = false)", .load = load_cumulative,
     .flags = WIDENS, .op = &op_cumulative, .save = save_cumulative},
    {NORM("layer_norm", "x - mean_reduce(x, axes = axes)"), .load = load_layer_norm, .kind = false,
     .op = &op_layer_norm, .save = save_layer_norm},
    {NORM("rms_norm", "copy(x)"), .load = load_layer_norm, .kind = true, .op = &op_layer_norm,
     .save = save_layer_norm},

    {.definition = "moments(input, axes) -> (mean, variance) {"
                   "  mean = mean_reduce(input, axes);"
                   "  variance = mean_reduce(sqr(input - mean), axes); }"},
    {.definition = "l1_normalization(input, axes, bias = 0.0, epsilon = 0.0) ="
                   "  input / max(sum_reduce(abs(input), axes) + bias, epsilon)"},
    {.definition = "l2_normalization(input, axes, bias = 0.0, epsilon = 0.0) ="
                   "  input / max(sqrt(sum_reduce(sqr(input), axes)) + bias, epsilon)"},
    {.definition =
         "tract_core_rms_norm(input, axis, eps = 1e-6) -> (y) {"
         "  rows = sprat_move_axis(sprat_widen(input), from = axis, to = -1);"
         "  scaled = sprat_layer_norm(rows, axis = -1, epsilon = eps, rms = true);"
         "  y = sprat_cast_like(sprat_move_axis(scaled, from = -1, to = axis), input); }"},
    {.definition =
         "tract_transformers_rms_norm(input, axis, eps = 1e-6) = tract_core_rms_norm(input, axis, "
         "eps)"},
    {.definition =
         "tract_core_scaled_rms_norm(input, scale, axis, eps = 1e-6, out_dt = '') -> (y) {"
         "  gains = reshape(sprat_widen(scale), [1] * axis + [-1]);"
         "  wide = tract_core_rms_norm(sprat_widen(input), axis, eps) * gains;"
         "  y = sprat_cast_like(wide, input) if out_dt == '' else tract_core_cast(wide, out_dt); "
         "}"},

    /* tract does not scale the inverse. */
    {.definition =
         "tract_core_fft(input, axis, inverse) -> (y) {"
         "  turned = sprat_dft(sprat_widen(input), axis, inverse = inverse);"
         "  y = sprat_cast_like(turned * shape_of(input)[axis] if inverse else turned, input); }"},
    {.definition =
         "tract_core_stft(input, axis, frame, stride, window = false) -> (y) {"
         "  signals = sprat_move_axis(sprat_widen(input), from = axis, to = -2);"
         "  sizes = shape_of(signals);"
         "  spare = frame - shape_of(window)[0] if sprat_is_given(window) else 0;"
         "  centred = pad(sprat_cast_like(window, signals), [(spare / 2, spare - spare / 2)])"
         "            if sprat_is_given(window) else false;"
         "  flat = sprat_stft(reshape(signals, [-1, sizes[-2:]]), stride, centred, frame);"
         "  spectra = reshape(flat, [sizes[:-2], shape_of(flat)[1:]]);"
         "  frames = sprat_move_axis(spectra, from = -3, to = axis);"
         "  y = sprat_cast_like(sprat_move_axis(frames, from = -2, to = axis + 1), input); }"},
    {0},
};
