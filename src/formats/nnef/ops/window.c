/* Convolution and pooling. */
#include <string.h>

#include "formats/nnef/ops/sliding.h"
#include "ops/math/elementwise.h"
#include "ops/nn/conv.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

/* ---- Windows ---- */

static void read_steps(call *c, const char *name, int rank, int64_t *steps) {
    integers given = integers_argument(c, name);
    for (int axis = 0; axis < max_i64(given.count, rank); axis++) {
        int64_t number = axis < given.count ? given.at[axis] : 1;
        if (number < 1 || number > WINDOW_LIMIT || (axis >= rank && number != 1)) {
            refuse_argument(c, name, "one number from 1 to 2^30 for each axis");
        }
        if (axis < rank) {
            steps[axis] = clamp_i64(number, 1, WINDOW_LIMIT);
        }
    }
}

window window_argument(call *c, int rank) {
    integers pads = integers_argument(c, "padding");
    if (rank < 1 || rank > MAX_SPATIAL) {
        builder_fail(c->b, SPRAT_ERROR_SHAPE, "a window slides along 1 to %d axes", MAX_SPATIAL);
        rank = 1;
    }
    window w = {.rank = rank, .padding = pads.count ? WINDOW_EXPLICIT : WINDOW_SAME_UPPER};
    read_steps(c, "stride", rank, w.stride);
    read_steps(c, "dilation", rank, w.dilation);
    if (has_argument(c, "size")) {
        read_steps(c, "size", rank, w.size);
    }
    for (int i = 0; i < pads.count; i++) {
        if (pads.count % 2 != 0 || i / 2 >= rank || pads.at[i] < -WINDOW_LIMIT ||
            pads.at[i] > WINDOW_LIMIT) {
            refuse_argument(c, "padding", "a pair of numbers up to 2^30 for each axis");
        } else {
            (i % 2 ? w.pad_after : w.pad_before)[i / 2] = pads.at[i];
        }
    }
    return w;
}

void settle_padding(call *c, window *w, const dim *sizes) {
    for (int axis = 0; w->padding != WINDOW_EXPLICIT && axis < w->rank; axis++) {
        dim stride = dim_of(w->stride[axis]);
        dim last = dim_mul(dim_sub(dim_ceil_div(sizes[axis], stride), dim_of(1)), stride);
        dim reach = dim_add(last, window_extent(w, axis, dim_of(w->size[axis])));
        dim total = dim_max(dim_sub(reach, sizes[axis]), dim_of(0));
        if (!dim_is_fixed(total)) {
            builder_fail(c->b, SPRAT_ERROR_UNSUPPORTED,
                         "with this border and stride, automatic padding needs fixed sizes");
        }
        w->pad_before[axis] = total.value / 2;
        w->pad_after[axis] = total.value - total.value / 2;
    }
    w->padding = WINDOW_EXPLICIT;
}

/* Takes the negative padding out of the window. */
static value *apply_cropping(call *c, window *w, value *x) {
    for (int axis = 0; axis < w->rank; axis++) {
        int64_t before = min_i64(w->pad_before[axis], 0);
        int64_t after = min_i64(w->pad_after[axis], 0);
        if (before || after) {
            x = emit_pad_axis(c->b, PAD_CONSTANT, x, rank_of(c, x) - w->rank + axis, before, after,
                              NULL);
        }
        w->pad_before[axis] -= before;
        w->pad_after[axis] -= after;
    }
    return x;
}

/* A border is made from the whole input, so cropping comes second. */
value *apply_padding(call *c, window *w, value *x, pad_mode mode, value *fill) {
    int first = rank_of(c, x) - w->rank;
    if (first < 0 || c->b->status != SPRAT_OK) {
        return x;
    }
    settle_padding(c, w, x->fact.shape + first);
    for (int axis = 0; axis < w->rank; axis++) {
        int64_t before = max_i64(w->pad_before[axis], 0);
        int64_t after = max_i64(w->pad_after[axis], 0);
        x = before || after ? emit_pad_axis(c->b, mode, x, first + axis, before, after, fill) : x;
        w->pad_before[axis] -= before;
        w->pad_after[axis] -= after;
    }
    return apply_cropping(c, w, x);
}

value *extend_input(call *c, window *w, value *x, const int64_t *extra) {
    pad_mode mode = border_argument(c);
    for (int axis = 0; mode != PAD_CONSTANT && axis < w->rank && c->b->status == SPRAT_OK; axis++) {
        int64_t reach = (w->size[axis] - 1) * w->dilation[axis];
        int64_t before = max_i64(reach - w->pad_before[axis], 0) / w->stride[axis];
        int64_t after = max_i64(reach + extra[axis] - w->pad_after[axis], 0) / w->stride[axis];
        x = before || after ? emit_pad_axis(c->b, mode, x, axis - w->rank, before, after, NULL) : x;
        w->pad_before[axis] += before * w->stride[axis];
        w->pad_after[axis] += after * w->stride[axis];
    }
    return x;
}

bool ignores_border(call *c) {
    return strcmp(string_argument(c, "border"), "ignore") == 0;
}

/* `leading` is how many axes to list, as unmoved, before those of the window. */
static const char *steps_text(writer *w, const int64_t *steps, int rank, int leading) {
    int64_t all[MAX_RANK];
    for (int i = 0; i < leading + rank; i++) {
        all[i] = i < leading ? 1 : max_i64(steps[i - leading], 1);
    }
    return integers_text(w, all, leading + rank);
}

static const char *window_text(writer *w, const window *win, int rank, int leading) {
    text pads = {0};
    for (int axis = -leading; win->padding == WINDOW_EXPLICIT && axis < rank; axis++) {
        text_format(&pads, "%s(%lld, %lld)", pads.size ? ", " : "",
                    axis < 0 ? 0 : (long long)win->pad_before[axis],
                    axis < 0 ? 0 : (long long)win->pad_after[axis]);
    }
    return writer_format(w, "padding = [%s], stride = %s, dilation = %s", writer_keep(w, &pads),
                         steps_text(w, win->stride, rank, leading),
                         steps_text(w, win->dilation, rank, leading));
}

/* NNEF has neither ceil_mode nor SAME_LOWER, but with fixed sizes padding says the same. */
static bool standard_window(const node *n, const fact *weights, window *result) {
    const fact *x = &n->inputs[0]->fact;
    const fact *y = &n->outputs[0]->fact;
    window given = *result;
    if (!given.ceil_mode && given.padding != WINDOW_SAME_LOWER) {
        return true;
    }
    result->padding = WINDOW_EXPLICIT;
    for (int axis = 0; axis < x->rank - 2; axis++) {
        dim size = weights ? weights->shape[axis + 2] : dim_of(given.size[axis]);
        dim last =
            dim_mul(dim_sub(y->shape[axis + 2], dim_of(1)), dim_of(window_stride(&given, axis)));
        dim total = dim_sub(dim_add(last, window_extent(&given, axis, size)), x->shape[axis + 2]);
        if (!dim_is_fixed(total)) {
            return false;
        }
        if (given.padding != WINDOW_EXPLICIT) {
            result->pad_before[axis] =
                (max_i64(total.value, 0) + (given.padding == WINDOW_SAME_LOWER)) / 2;
        }
        result->pad_after[axis] = max_i64(total.value - result->pad_before[axis], 0);
    }
    return true;
}

/* ---- Convolution ---- */

static int64_t groups_argument(call *c, dim channels) {
    int64_t groups = integer_argument(c, "groups");
    if (groups < 0 || (groups == 0 && !dim_is_fixed(channels))) {
        refuse_argument(c, "groups", "positive, or 0 for a fixed number of channels");
    }
    return groups > 0 ? groups : max_i64(channels.value, 1);
}

/* One number for each channel, or NULL for zeros. */
static value *bias_argument(call *c, dtype type, dim channels) {
    double number = 1;
    if (datum_number(argument(c, "bias"), &number) && number == 0) {
        return NULL;
    }
    value *bias = without_leading_axes(c->b, typed_argument(c, "bias", type), 1);
    if (bias->fact.rank > 1 && dim_less(dim_of(1), bias->fact.shape[0]) &&
        dim_differ(bias->fact.shape[0], fact_count(&bias->fact))) {
        refuse_argument(c, "bias", "one number, or one for each channel");
    }
    bias = bias->fact.rank == 1 ? bias : emit_reshape_to(c->b, bias, I64S(-1));
    bool repeats = dim_is(fact_count(&bias->fact), 1) && dim_is_fixed(channels);
    return repeats ? emit_expand(c->b, bias, emit_i64s(c->b, &channels.value, 1)) : bias;
}

/* False fails the call. */
static bool read_filter_sizes(call *c, const value *filter, window *w) {
    for (int axis = 0; axis < w->rank; axis++) {
        dim size = fact_dim(&filter->fact, axis + 2);
        if (!dim_is_fixed(size) || size.value > WINDOW_LIMIT) {
            refuse_argument(c, "filter", "of fixed sizes up to 2^30, with this border");
            return false;
        }
        w->size[axis] = size.value;
    }
    return true;
}

static conv_attrs read_convolution(call *c, value **x, const value *filter) {
    conv_attrs attrs = {window_argument(c, rank_of(c, filter) - 2),
                        groups_argument(c, fact_dim(&(*x)->fact, 1))};
    pad_mode mode = border_argument(c);
    if (mode != PAD_CONSTANT && read_filter_sizes(c, filter, &attrs.window)) {
        *x = apply_padding(c, &attrs.window, *x, mode, NULL);
    }
    *x = apply_cropping(c, &attrs.window, *x);
    return attrs;
}

/* Beside quantised operands, a bias of plain integers counts in the steps of their products. */
static value *scaled_bias(call *c, value *bias, const value *x, const value *filter) {
    const node *decoders[] = {value_from(x, &op_dequantize), value_from(filter, &op_dequantize)};
    bool counts =
        bias && decoders[0] && decoders[1] && dtype_is_integer(datum_type(argument(c, "bias")));
    for (size_t i = 0; counts && i < COUNT_OF(decoders); i++) {
        bias = emit_binary(c->b, BINARY_MUL, bias, decoders[i]->inputs[QUANTIZE_SCALE]);
    }
    return bias;
}

static datum load_conv(call *c) {
    value *x = tensor_argument(c, "input");
    x = dtype_is_float(x->fact.type) ? x : emit_cast(c->b, x, SPRAT_F32);
    value *filter = typed_argument(c, "filter", x->fact.type);
    value *bias = bias_argument(c, x->fact.type, fact_dim(&filter->fact, 0));
    bias = scaled_bias(c, bias, x, filter);
    conv_attrs attrs = read_convolution(c, &x, filter);
    return give(c, emit(c->b, &op_conv, &attrs, INPUTS(x, filter, bias)));
}

static const char *bias_text(writer *w, const node *n) {
    return n->inputs[2] ? write_step(w, "unsqueeze($2, axes = [0])") : "0.0";
}

static bool save_conv(writer *w, const node *n, const operation *row) {
    (void)row;
    conv_attrs attrs = *(const conv_attrs *)n->attrs;
    if (!standard_window(n, &n->inputs[1]->fact, &attrs.window)) {
        return false;
    }
    const char *bias = bias_text(w, n);
    return write_node(w, "conv($0, $1, %s, %s, groups = %lld)", bias,
                      window_text(w, &attrs.window, n->inputs[0]->fact.rank - 2, 0),
                      (long long)attrs.groups);
}

/* One number, or one for each channel of a result of that rank. */
static value *per_channel(call *c, const char *name, dtype type, int rank) {
    int64_t shape[MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return emit_reshape_to(c->b, typed_argument(c, name, type), shape, (int)max_i64(rank - 1, 1));
}

static datum load_quantised_conv(call *c) {
    builder *b = c->b;
    value *x = codes_argument(c, "input");
    value *filter = codes_argument(c, "filter");
    int rank = rank_of(c, x);
    conv_attrs attrs = read_convolution(c, &x, filter);
    attrs.groups = has_argument(c, "group") ? integer_argument(c, "group") : attrs.groups;
    value *x_zero = per_channel(c, "b0", x->fact.type, 2);
    value *sums = emit(b, &op_conv_integer, &attrs,
                       INPUTS(x, filter, x_zero, per_channel(c, "a0", filter->fact.type, 2)));
    sums = emit_binary(b, BINARY_ADD, sums, per_channel(c, "bias", SPRAT_I32, rank));
    value *factor = per_channel(c, "a_scale", SPRAT_F64, rank);
    factor = emit_binary(b, BINARY_MUL, factor, per_channel(c, "b_scale", SPRAT_F64, rank));
    factor = emit_binary(b, BINARY_DIV, factor, per_channel(c, "c_scale", SPRAT_F64, rank));
    return requantise(c, sums, factor, per_channel(c, "c0", SPRAT_F64, rank),
                      string_argument(c, "output_dt"));
}

/* The standard lays a filter out as [inputs, outputs / groups, ...], and tract as
 * [outputs, inputs / groups, ...]. Each is the other with these axes swapped within a group. */
static value *swap_filter(builder *b, value *filter, int64_t groups) {
    value *rest = emit_shape_range(b, filter, 1, MAX_RANK);
    value *grouped =
        emit_reshape(b, filter, emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(groups, -1)), rest)));
    value *swapped = emit_move_axis(b, grouped, 1, 2);
    rest = emit_shape_range(b, swapped, 2, MAX_RANK);
    return emit_reshape(b, swapped, emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(-1)), rest)));
}

/* The standard lists every axis of the output, and tract the spatial ones. */
static void read_output_shape(call *c, const value *x, const value *filter,
                              conv_transpose_attrs *a) {
    integers shape = integers_argument(c, "output_shape");
    window *w = &a->window;
    if (shape.count != 0 && shape.count != w->rank && shape.count != w->rank + 2) {
        refuse_argument(c, "output_shape", "the shape of the output");
    }
    for (int axis = 0; shape.count && axis < w->rank && c->b->status == SPRAT_OK; axis++) {
        int64_t wanted = shape.at[shape.count - w->rank + axis];
        dim last =
            dim_mul(dim_sub(fact_dim(&x->fact, axis + 2), dim_of(1)), dim_of(w->stride[axis]));
        dim full = dim_add(last, window_extent(w, axis, fact_dim(&filter->fact, axis + 2)));
        dim extra = dim_sub(
            dim_add(dim_of(wanted), dim_of(w->pad_before[axis] + w->pad_after[axis])), full);
        if (w->padding != WINDOW_EXPLICIT) {
            a->output_size[axis] = wanted;
        } else if (dim_is_fixed(extra)) {
            a->output_padding[axis] = extra.value;
        } else {
            refuse_argument(c, "output_shape", "left out unless the input's sizes are fixed");
        }
    }
}

/* Says with explicit padding what automatic padding says. */
static void settle_deconv(call *c, const value *x, conv_transpose_attrs *a) {
    window *w = &a->window;
    dim wanted[MAX_SPATIAL] = {0};
    dim spread[MAX_SPATIAL] = {0};
    for (int axis = 0; axis < w->rank; axis++) {
        spread[axis] = dim_mul(fact_dim(&x->fact, axis + 2), dim_of(w->stride[axis]));
        wanted[axis] = a->output_size[axis] ? dim_of(a->output_size[axis]) : spread[axis];
    }
    settle_padding(c, w, wanted);
    for (int axis = 0; axis < w->rank && c->b->status == SPRAT_OK; axis++) {
        dim last = dim_sub(spread[axis], dim_of(w->stride[axis]));
        dim full = dim_add(last, window_extent(w, axis, dim_of(w->size[axis])));
        dim padded = dim_add(wanted[axis], dim_of(w->pad_before[axis] + w->pad_after[axis]));
        dim extra = dim_sub(padded, full);
        if (!dim_is_fixed(extra)) {
            refuse_argument(c, "output_shape", "left out unless the input's sizes are fixed");
        }
        a->output_padding[axis] = extra.value;
        a->output_size[axis] = 0;
    }
}

static value *with_border(call *c, value *x, const value *filter, conv_transpose_attrs *a) {
    window w = a->window;
    if (!read_filter_sizes(c, filter, &a->window)) {
        return x;
    }
    if (w.padding != WINDOW_EXPLICIT) {
        settle_deconv(c, x, a);
    }
    for (int axis = 0; axis < w.rank; axis++) {
        if (a->output_padding[axis] < 0 || a->output_padding[axis] >= w.stride[axis]) {
            refuse_argument(c, "output_shape", "one that the window reduces to the input's");
        }
    }
    x = extend_input(c, &a->window, x, a->output_padding);
    memcpy(a->window.size, w.size, sizeof w.size); /* the operator takes them from its filter */
    return x;
}

/* Negative padding lengthens the output, as zeros around the input do. */
static value *without_negative_padding(builder *b, value *x, window *w) {
    for (int axis = 0; axis < w->rank && b->status == SPRAT_OK; axis++) {
        int64_t before = ceil_div(max_i64(-w->pad_before[axis], 0), w->stride[axis]);
        int64_t after = ceil_div(max_i64(-w->pad_after[axis], 0), w->stride[axis]);
        x = before || after ? emit_pad_axis(b, PAD_CONSTANT, x, axis + 2, before, after, NULL) : x;
        w->pad_before[axis] += before * w->stride[axis];
        w->pad_after[axis] += after * w->stride[axis];
    }
    return x;
}

/* With groups = 0, each channel of the output has a group. */
static dim output_channels(call *c, const value *x) {
    integers shape = integers_argument(c, "output_shape");
    bool listed = shape.count > 2 && shape.count == x->fact.rank && !c->r->module->is_tract;
    return listed ? dim_of(shape.at[1]) : fact_dim(&x->fact, 1);
}

/* The standard wants a shape that the window reduces to the input's. */
static void check_output_shape(call *c, const conv_transpose_attrs *a, const fact *x,
                               const fact *y) {
    integers shape = integers_argument(c, "output_shape");
    bool fits = true;
    for (int axis = 0; shape.count == y->rank && axis < y->rank; axis++) {
        fits = fits && !dim_differ(y->shape[axis], dim_of(shape.at[axis]));
    }
    for (int axis = 0; shape.count && axis < a->window.rank; axis++) {
        dim stride = dim_of(a->window.stride[axis]);
        dim reduced = dim_ceil_div(dim_of(a->output_size[axis]), stride);
        fits = fits && a->output_padding[axis] < stride.value &&
               (a->output_size[axis] == 0 || !dim_differ(reduced, fact_dim(x, axis + 2)));
    }
    if (!fits && !c->r->module->is_tract) {
        refuse_argument(c, "output_shape", "one that the window reduces to the input's");
    }
}

static datum load_deconv(call *c) {
    value *x = tensor_argument(c, "input");
    value *filter = typed_argument(c, "filter", x->fact.type);
    conv_transpose_attrs attrs = {.window = window_argument(c, rank_of(c, filter) - 2),
                                  .groups = groups_argument(c, output_channels(c, x))};
    filter = c->r->module->is_tract ? swap_filter(c->b, filter, attrs.groups) : filter;
    read_output_shape(c, x, filter, &attrs);
    conv_transpose_attrs given = attrs;
    value *extended = border_argument(c) == PAD_CONSTANT ? x : with_border(c, x, filter, &attrs);
    extended = without_negative_padding(c->b, extended, &attrs.window);
    dim channels = dim_mul(fact_dim(&filter->fact, 1), dim_of(attrs.groups));
    value *bias = bias_argument(c, x->fact.type, channels);
    value *y = emit(c->b, &op_conv_transpose, &attrs, INPUTS(extended, filter, bias));
    check_output_shape(c, &given, &x->fact, &y->fact);
    return give(c, y);
}

static const char *swapped_filter_text(writer *w, const fact *filter, long long groups) {
    long long inputs = filter->shape[0].value / groups;
    const char *filter_text =
        write_step(w, "reshape($1, shape = [%lld, %lld], axis_count = 1)", groups, inputs);
    filter_text = write_step(w, "transpose(%s, axes = [0, 2, 1])", filter_text);
    return write_step(w, "reshape(%s, shape = [%lld], axis_count = 2)", filter_text,
                      groups * filter->shape[1].value);
}

/* In tract's layout, since tract would misread the standard's. Others then refuse the file. */
static bool save_deconv(writer *w, const node *n, const operation *row) {
    (void)row;
    const conv_transpose_attrs *attrs = n->attrs;
    const fact *filter = &n->inputs[1]->fact;
    const fact *y = &n->outputs[0]->fact;
    int64_t sizes[MAX_SPATIAL];
    bool exact =
        attrs->window.padding == WINDOW_EXPLICIT && fact_is_fixed(filter) && y->rank < MAX_RANK;
    bool extended = false;
    for (int axis = 0; axis < y->rank - 2; axis++) {
        exact = exact && attrs->output_size[axis] == 0;
        extended = extended || attrs->output_padding[axis] != 0;
        sizes[axis] = y->shape[axis + 2].value;
    }
    if (!exact || (extended && !fact_is_fixed(y))) {
        return false;
    }
    w->extensions |= USES_TRACT_CORE;
    const char *swapped = swapped_filter_text(w, filter, attrs->groups);
    const char *bias = bias_text(w, n);
    return write_node(w, "deconv($0, %s, %s, %s, output_shape = %s, groups = %lld)", swapped, bias,
                      window_text(w, &attrs->window, y->rank - 2, 0),
                      integers_text(w, sizes, extended ? y->rank - 2 : 0),
                      (long long)attrs->groups);
}

/* ---- Pooling ---- */

static bool is_still(const window *w, int axis) {
    return w->size[axis] == 1 && w->stride[axis] == 1 && !w->pad_before[axis] &&
           !w->pad_after[axis];
}

static void drop_batch_and_channels(window *w) {
    int64_t *const lists[] = {w->size, w->stride, w->dilation, w->pad_before, w->pad_after};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        memmove(lists[i], lists[i] + 2, (MAX_SPATIAL - 2) * sizeof(int64_t));
        lists[i][MAX_SPATIAL - 2] = lists[i][MAX_SPATIAL - 1] = 0;
    }
    w->rank -= 2;
}

/* tract's maximum ignores a constant border. */
static datum load_pool(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    pool_attrs attrs = {window_argument(c, rank_of(c, x)), (pool_kind)c->row->kind};
    attrs.kind = has_argument(c, "normalize") ? POOL_AVERAGE : attrs.kind;
    pad_mode mode = border_argument(c);
    bool ignores = ignores_border(c) || (attrs.kind == POOL_MAX && c->r->module->is_tract);
    if (mode != PAD_CONSTANT || (attrs.kind == POOL_MAX && !ignores)) {
        x = apply_padding(c, &attrs.window, x, mode, NULL);
    }
    x = apply_cropping(c, &attrs.window, x);
    attrs.kind = attrs.kind == POOL_AVERAGE && !ignores ? POOL_AVERAGE_WITH_PADDING : attrs.kind;
    if (attrs.window.rank > 2 && is_still(&attrs.window, 0) && is_still(&attrs.window, 1)) {
        drop_batch_and_channels(&attrs.window);
        return give(c, emit(b, &op_pool, &attrs, INPUTS(x)));
    }
    value *front = emit_i64s(b, I64S(0, 1));
    x = emit(b, &op_pool, &attrs, INPUTS(emit(b, &op_unsqueeze, NULL, INPUTS(x, front))));
    return give(c, emit(b, &op_squeeze, NULL, INPUTS(x, front)));
}

static bool save_pool(writer *w, const node *n, const operation *row) {
    pool_attrs attrs = *(const pool_attrs *)n->attrs;
    int rank = n->inputs[0]->fact.rank - 2;
    bool counts_padding = attrs.kind == POOL_AVERAGE_WITH_PADDING;
    if ((counts_padding ? POOL_AVERAGE : (int)attrs.kind) != row->kind || rank + 2 > MAX_SPATIAL ||
        (counts_padding && attrs.window.ceil_mode) || !standard_window(n, NULL, &attrs.window)) {
        return false;
    }
    return write_node(w, "%.*s($0, size = %s, border = '%s', %s)", OPERATION_NAME(row),
                      steps_text(w, attrs.window.size, rank, 2),
                      counts_padding ? "constant" : "ignore",
                      window_text(w, &attrs.window, rank, 2));
}

static datum load_lrn(call *c) {
    value *x = tensor_argument(c, "input");
    int64_t sizes[MAX_RANK];
    int rank = rank_of(c, x);
    read_steps(c, "size", rank, sizes);
    lrn_parameters p = {.sizes = sizes,
                        .rank = rank,
                        .alpha = scalar_argument(c, "alpha"),
                        .beta = scalar_argument(c, "beta"),
                        .bias = scalar_argument(c, "bias")};
    if (rank < 1 || rank > MAX_SPATIAL) {
        builder_fail(c->b, SPRAT_ERROR_SHAPE, "a window slides along 1 to %d axes", MAX_SPATIAL);
        return give(c, x);
    }
    return give(c, emit_lrn(c->b, x, &p));
}

const operation window_operations[] = {
    {"conv(input, filter, bias = 0.0, " SLIDING ", groups = 1)", .load = load_conv, .flags = WIDENS,
     .op = &op_conv, .save = save_conv},
    {"deconv(input, filter, bias = 0.0, " SLIDING ", output_shape = [], groups = 1)",
     .load = load_deconv, .flags = WIDENS, .op = &op_conv_transpose, .save = save_deconv},
    {"max_pool(input, size, " SLIDING ")", .load = load_pool, .kind = POOL_MAX, .flags = WIDENS,
     .op = &op_pool, .save = save_pool},
    {"avg_pool(input, size, " SLIDING ")", .load = load_pool, .kind = POOL_AVERAGE, .flags = WIDENS,
     .op = &op_pool, .save = save_pool},
    {"box(input, size, " SLIDING ", normalize = false)", .load = load_pool, .kind = POOL_SUM,
     .flags = WIDENS, .op = &op_pool, .save = save_pool},
    {"tract_core_qconv(input, filter, bias = 0, " SLIDING ", groups = 1, group = false, a0 = 0,"
     "  a_scale = 1.0, b0 = 0, b_scale = 1.0, c0 = 0, c_scale = 1.0, output_dt = '')",
     .load = load_quantised_conv},

    {.definition = "rms_pool(input, size, " SLIDING ") ="
                   "  sqrt(avg_pool(sqr(input), size, border, padding, stride, dilation))"},
    {.definition =
         "separable_conv(input, plane_filter, point_filter, bias = 0.0, " SLIDING ", groups = 1) ="
         "  conv(conv(input, plane_filter, 0.0, border, padding, stride, dilation, 0), "
         "point_filter,"
         "       bias, groups = groups)"},
    {.definition = "separable_deconv(input, plane_filter, point_filter, bias = 0.0, " SLIDING ","
                   "                 output_shape = [], groups = 1) ="
                   "  deconv(deconv(input, point_filter, groups = groups), plane_filter, bias, "
                   "border, padding,"
                   "         stride, dilation, output_shape, 0)"},
    {.definition = "nearest_downsample(input, factor) = box(input, [1], padding = [(0, 0)], stride "
                   "= [1, 1] + "
                   "factor)"},
    {.definition =
         "area_downsample(input, factor) ="
         "  avg_pool(input, [1, 1] + factor, padding = [(0, 0)], stride = [1, 1] + factor)"},
    {"local_response_normalization(input, size, alpha = 1.0, beta = 0.5, bias = 1.0)",
     .load = load_lrn, .flags = WIDENS},
    {.definition = "local_mean_normalization(input, size) = input - avg_pool(input, size)"},
    {.definition = "local_variance_normalization(input, size, bias = 0.0, epsilon = 0.0) ="
                   "  input / max(rms_pool(input, size) + bias, epsilon)"},
    {.definition = "local_contrast_normalization(input, size, bias = 0.0, epsilon = 0.0) ="
                   "  local_variance_normalization(local_mean_normalization(input, size), size, "
                   "bias, epsilon)"},
    {0},
};
