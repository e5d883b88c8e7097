/* Rules for operators that slide a window along time. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/math/fourier.h"
#include "ops/nn/conv.h"
#include "ops/nn/pool.h"
#include "ops/nn/resize.h"
#include "ops/shape/shape.h"
#include "passes/pulse/pulser.h"

enum { FIRST_SPATIAL = 2 };

/* Spells out the sizes and the pads of every axis; `time` gets its own, and is left unpadded. */
static bool split_window(pulser *p, window *w, const fact *x, const fact *weights, int time,
                         border *own) {
    dim sizes[MAX_SPATIAL];
    if (window_check(w, x, weights, &w->rank, sizes) != SPRAT_OK) {
        return false;
    }
    for (int axis = 0; axis < w->rank; axis++) {
        w->size[axis] = sizes[axis].value;
        if (w->padding == WINDOW_EXPLICIT) {
            continue;
        }
        dim size = x->shape[FIRST_SPATIAL + axis], stride = dim_of(window_stride(w, axis));
        dim covered = dim_mul(dim_sub(dim_ceil_div(size, stride), dim_of(1)), stride);
        dim total = dim_max(dim_sub(dim_add(covered, window_extent(w, axis, sizes[axis])), size),
                            dim_of(0));
        dim before = (w->padding == WINDOW_SAME_UPPER ? dim_div : dim_ceil_div)(total, dim_of(2));
        if (!size_is_steady(&p->timeline, before, &w->pad_before[axis])) {
            return false;
        }
        /* Along time, this is the most that the stride can leave. */
        dim most = axis == time ? dim_sub(window_extent(w, axis, sizes[axis]), dim_of(1)) : total;
        w->pad_after[axis] = most.value - w->pad_before[axis];
    }
    *own =
        (border){.mode = PAD_CONSTANT, .before = w->pad_before[time], .after = w->pad_after[time]};
    w->ceil_mode = w->ceil_mode && w->padding == WINDOW_EXPLICIT;
    w->padding = WINDOW_EXPLICIT;
    w->pad_before[time] = w->pad_after[time] = 0;
    return true;
}

static int64_t extent_of(const window *w, int axis) {
    return window_extent(w, axis, dim_of(w->size[axis])).value;
}

/* Whether the node's first input streams along a spatial axis. */
static bool slides_along_time(pulser *p) {
    return only_first_streams(p) && input_track(p, 0)->axis >= FIRST_SPATIAL;
}

static bool pulse_conv(pulser *p, const node *n) {
    value **inputs = NULL;
    if (!slides_along_time(p) || !static_inputs(p, 0, &inputs)) {
        return false;
    }
    const track *x = input_track(p, 0);
    conv_attrs attrs = *(const conv_attrs *)n->attrs;
    int time = x->axis - FIRST_SPATIAL;
    border padding;
    if (!split_window(p, &attrs.window, node_input_fact(n, 0), node_input_fact(n, 1), time,
                      &padding)) {
        block(p, UNSTEADY_PADS);
        return true;
    }
    frames f =
        windowed(p, x, padding, extent_of(&attrs.window, time), window_stride(&attrs.window, time));
    inputs[0] = f.value;
    set_stream(p, 0, emit(&p->b, n->op, &attrs, inputs, n->input_count), x->axis, 1, f.delay);
    return true;
}

/* The share of each window that counts towards an average: the frames in [-before, end). */
static value *emit_coverage(pulser *p, const track *x, const frames *f, const window *w,
                            int64_t before, dim end) {
    builder *b = &p->b;
    const fact *input = &f->value->fact;
    int time = x->axis - FIRST_SPATIAL;
    int64_t shape[MAX_RANK];
    pool_attrs attrs = {{.rank = w->rank}, POOL_AVERAGE};
    for (int axis = 0; axis < input->rank; axis++) {
        shape[axis] = axis == x->axis ? input->shape[axis].value : 1;
    }
    for (int axis = 0; axis < w->rank; axis++) {
        attrs.window.size[axis] = axis == time ? w->size[axis] : 1;
    }
    attrs.window.stride[time] = w->stride[time];
    attrs.window.dilation[time] = w->dilation[time];
    value *ones = emit_expand(b, emit_scalar(b, input->type, 1), emit_i64s(b, shape, input->rank));
    border_attrs inside = {
        .axis = x->axis, .mode = PAD_CONSTANT, .pulse = x->pulse, .first = f->first + before};
    return emit(b, &op_pool, &attrs,
                INPUTS(emit_border(p, ones, &inside, dim_add(end, dim_of(before)), NULL)));
}

static bool pulse_pool(pulser *p, const node *n) {
    if (!slides_along_time(p)) {
        return false;
    }
    pool_attrs attrs = *(const pool_attrs *)n->attrs;
    window *w = &attrs.window;
    const track *given = input_track(p, 0);
    int time = given->axis - FIRST_SPATIAL;
    border declared;
    if (!split_window(p, w, node_input_fact(n, 0), NULL, time, &declared)) {
        block(p, UNSTEADY_PADS);
        return true;
    }
    border padding = declared;
    padding.after += w->ceil_mode ? window_stride(w, time) - 1 : 0;
    bool pads = padding.before > 0 || padding.after > 0;
    track x = pads ? settled(p, given) : *given;
    dtype type = x.value->fact.type;
    if (attrs.kind == POOL_MAX && pads) {
        padding.fill = emit_scalar(&p->b, type,
                                   dtype_is_float(type)    ? -INFINITY
                                   : dtype_is_signed(type) ? INT8_MIN
                                                           : 0);
    }
    frames f = windowed(p, &x, padding, extent_of(w, time), window_stride(w, time));
    value *y = emit(&p->b, n->op, &attrs, INPUTS(f.value));
    if (attrs.kind == POOL_AVERAGE && pads) {
        y = emit_binary(&p->b, BINARY_DIV, y, emit_coverage(p, &x, &f, w, 0, x.length));
    } else if (attrs.kind == POOL_AVERAGE_WITH_PADDING && padding.after > declared.after) {
        dim end = dim_add(x.length, dim_of(declared.after));
        y = emit_binary(&p->b, BINARY_DIV, y, emit_coverage(p, &x, &f, w, declared.before, end));
    }
    /* With ceil_mode, a step has one more window than it has whole ones. */
    set_stream(p, 0, emit_slice(&p->b, y, x.axis, 0, x.pulse / window_stride(w, time)), x.axis, 1,
               f.delay);
    return true;
}

/* Each step computes its own output frames from every input frame that reaches them, so nothing
 * partial is carried and the bias is added once. */
static bool pulse_conv_transpose(pulser *p, const node *n) {
    value **inputs = NULL;
    if (!slides_along_time(p) || !static_inputs(p, 0, &inputs)) {
        return false;
    }
    track x = settled(p, input_track(p, 0));
    conv_transpose_attrs attrs = *(const conv_transpose_attrs *)n->attrs;
    window *w = &attrs.window;
    int time = x.axis - FIRST_SPATIAL;
    const fact *weights = node_input_fact(n, 1), *y = &n->outputs[0]->fact;
    dim crops[MAX_SPATIAL] = {0};
    for (int axis = FIRST_SPATIAL; axis < y->rank; axis++) {
        crops[axis - FIRST_SPATIAL] =
            conv_transpose_crop(&attrs, axis - FIRST_SPATIAL, node_input_fact(n, 0)->shape[axis],
                                weights->shape[axis], y->shape[axis]);
    }
    if (!dim_is_fixed(crops[time])) {
        block(p, UNSTEADY_PADS);
        return true;
    }
    *w = (window){.rank = y->rank - FIRST_SPATIAL};
    int64_t overlap = 0;
    for (int axis = 0; axis < w->rank; axis++) {
        const window *original = &((const conv_transpose_attrs *)n->attrs)->window;
        int64_t stride = w->stride[axis] = window_stride(original, axis);
        w->dilation[axis] = window_dilation(original, axis);
        int64_t extent = window_extent(w, axis, weights->shape[FIRST_SPATIAL + axis]).value;
        int64_t size = node_input_fact(n, 0)->shape[FIRST_SPATIAL + axis].value;
        int64_t wanted = y->shape[FIRST_SPATIAL + axis].value;
        w->pad_before[axis] = crops[axis].value;
        if (axis == time) {
            overlap = (extent - 1) / stride;
            size = x.pulse + overlap;
            wanted = x.pulse * stride;
            w->pad_before[axis] = overlap * stride;
        }
        int64_t excess = (size - 1) * stride + extent - w->pad_before[axis] - wanted;
        w->pad_after[axis] = max_i64(excess, 0);
        attrs.output_padding[axis] = max_i64(-excess, 0);
        attrs.output_size[axis] = 0;
    }
    /* Frames past the end matter only if the result is longer than the input's own frames make it.
     */
    int64_t stride = w->stride[time];
    dim reached = dim_add(y->shape[x.axis], crops[time]);
    bool ends = !dim_at_most(reached, dim_mul(x.length, dim_of(stride)));
    frames f = windowed(p, &x, (border){.mode = PAD_CONSTANT, .before = overlap, .after = ends},
                        overlap + 1, 1);
    inputs[0] = f.value;
    set_stream(p, 0, emit(&p->b, n->op, &attrs, inputs, n->input_count), x.axis, 1,
               f.delay * stride + crops[time].value);
    return true;
}

static bool pulse_stft(pulser *p, const node *n) {
    enum { SIGNAL, HOP, WINDOW, LENGTH };
    value **inputs = NULL;
    const track *x = input_track(p, SIGNAL);
    dim hop = fact_item(node_input_fact(n, HOP), 0);
    dim length = n->inputs[LENGTH] ? fact_item(node_input_fact(n, LENGTH), 0)
                                   : fact_dim(node_input_fact(n, WINDOW), 0);
    if (!only_first_streams(p) || x->axis != 1 || !dim_is_fixed(hop) || !dim_is_fixed(length) ||
        !static_inputs(p, 0, &inputs)) {
        return false;
    }
    frames f = windowed(p, x, (border){0}, length.value, hop.value);
    inputs[SIGNAL] = f.value;
    set_stream(p, 0, emit(&p->b, n->op, n->attrs, inputs, n->input_count), 1, 1, f.delay);
    return true;
}

/* Enlarging by a whole factor weighs every frame's neighbours alike, and repeats the edges. */
static bool pulse_resize(pulser *p, const node *n) {
    const resize_attrs *attrs = n->attrs;
    const track *x = input_track(p, 0);
    value **inputs = NULL;
    if (!only_first_streams(p) || node_map_axis(n, 0, x->axis, 0) != AXIS_NONE) {
        return false;
    }
    dim factor =
        dim_div(fact_dim(&n->outputs[0]->fact, x->axis), fact_dim(node_input_fact(n, 0), x->axis));
    if (!dim_is_fixed(factor) || factor.value < 1 || attrs->coordinates == RESIZE_ALIGN_CORNERS ||
        attrs->coordinates == RESIZE_CROP || attrs->aspect != RESIZE_STRETCH ||
        (attrs->mode == RESIZE_CUBIC && attrs->exclude_outside)) {
        block(p, "along time it can only enlarge by a whole factor, and without aligned corners");
        return true;
    }
    if (!static_inputs(p, 1U << RESIZE_INPUT_SIZES, &inputs)) {
        return true;
    }
    bool floors =
        attrs->rounding == RESIZE_FLOOR || attrs->rounding == RESIZE_FLOOR_UNLESS_SHRINKING;
    bool from_corner =
        attrs->coordinates == RESIZE_ASYMMETRIC || attrs->coordinates == RESIZE_TF_HALF_PIXEL;
    bool repeats =
        attrs->mode == RESIZE_NEAREST && (from_corner ? floors : attrs->rounding <= RESIZE_HALF_UP);
    int64_t margin = repeats ? 0 : attrs->mode == RESIZE_CUBIC ? 2 : 1;
    frames f = windowed(p, x, (border){.mode = PAD_EDGE, .before = margin, .after = margin},
                        2 * margin + 1, 1);
    inputs[0] = f.value;
    if (input_track(p, RESIZE_INPUT_SIZES)->kind == TRACK_BLOCKED) {
        inputs[RESIZE_INPUT_SIZES] = emit_step_sizes(p, node_input_fact(n, RESIZE_INPUT_SIZES),
                                                     (x->pulse + 2 * margin) * factor.value);
    }
    value *y = emit(&p->b, n->op, attrs, inputs, n->input_count);
    y = emit_slice(&p->b, y, x->axis, margin * factor.value, (margin + x->pulse) * factor.value);
    set_stream(p, 0, y, x->axis, 1, f.delay * factor.value);
    return true;
}

const pulse_rule window_rules[] = {
    {&op_conv, pulse_conv}, {&op_pool, pulse_pool},     {&op_conv_transpose, pulse_conv_transpose},
    {&op_stft, pulse_stft}, {&op_resize, pulse_resize}, {0},
};
