/* Resampling, and the windows whose taps are chosen by index. */
#include "ops/nn/sampling.h"

#include <math.h>

#include "formats/nnef/ops/sliding.h"
#include "ops/index/gather.h"
#include "ops/index/scatter.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/check.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* ---- Taps by index ---- */

/* A window over every axis of a fixed shape. Taps are numbered in row-major order. */
typedef struct taps {
    window window;
    int64_t padded[MAX_SPATIAL], outputs[MAX_SPATIAL];
    int64_t count, padded_count;
} taps;

static int64_t extent_of(const window *w, int axis) {
    return (w->size[axis] - 1) * w->dilation[axis] + 1;
}

static taps taps_over(call *c, window w, const fact *x) {
    taps t = {.window = w};
    if (!fact_is_fixed(x) || x->rank != w.rank) {
        builder_fail(c->b, SPRAT_ERROR_UNSUPPORTED, "its sizes must be fixed");
        return t;
    }
    settle_padding(c, &t.window, x->shape);
    for (int axis = 0; axis < w.rank; axis++) {
        t.padded[axis] =
            x->shape[axis].value + t.window.pad_before[axis] + t.window.pad_after[axis];
        t.outputs[axis] = floor_div(t.padded[axis] - extent_of(&w, axis), w.stride[axis]) + 1;
    }
    if (c->b->status == SPRAT_OK && builder_check(c->b, shape_count(w.rank, w.size, &t.count))) {
        builder_check(c->b, shape_count(w.rank, t.padded, &t.padded_count));
    }
    return t;
}

static value *count_to(builder *b, int64_t count, int trailing_axes) {
    value *numbers = emit_range(b, emit_i64(b, 0), emit_i64(b, count), emit_i64(b, 1));
    for (int i = 0; i < trailing_axes; i++) {
        numbers = emit_unsqueeze(b, numbers, -1);
    }
    return numbers;
}

/* Where the taps lie in the flattened, padded tensor. `index` broadcasts against the outputs. */
static value *places_of(builder *b, const taps *t, value *index) {
    const window *w = &t->window;
    value *places = emit_i64(b, 0);
    int64_t pitch = 1;
    for (int axis = w->rank - 1; axis >= 0 && b->status == SPRAT_OK; axis--) {
        value *size = emit_i64(b, w->size[axis]);
        value *tap = emit_binary(b, BINARY_MUL, emit_binary(b, BINARY_MOD, index, size),
                                 emit_i64(b, w->dilation[axis]));
        value *origin =
            emit_binary(b, BINARY_MUL, count_to(b, t->outputs[axis], w->rank - 1 - axis),
                        emit_i64(b, w->stride[axis]));
        value *along = emit_binary(b, BINARY_ADD, origin, tap);
        places = emit_binary(b, BINARY_ADD, places,
                             emit_binary(b, BINARY_MUL, along, emit_i64(b, pitch)));
        index = emit_binary(b, BINARY_DIV, index, size);
        pitch *= t->padded[axis];
    }
    return places;
}

/* Without `index`, every tap, along a new first axis. */
static value *chosen_taps(builder *b, const taps *t, value *index) {
    if (!index) {
        return count_to(b, t->count, t->window.rank);
    }
    value *inside =
        emit_binary(b, BINARY_AND, emit_binary_scalar(b, BINARY_GREATER_EQUAL, index, 0),
                    emit_binary_scalar(b, BINARY_LESS, index, (double)t->count));
    return emit_check(b, index, inside, "an index lies outside the window");
}

/* Without `index`, it gives every tap, along a new first axis. */
static value *sample(call *c, value *index) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    taps t = taps_over(c, window_argument(c, rank_of(c, x)), &x->fact);
    bool ignores = ignores_border(c) || c->r->module->is_tract;
    value *fill = ignores ? emit_scalar(b, x->fact.type, -INFINITY) : NULL;
    value *places = places_of(b, &t, chosen_taps(b, &t, index));
    x = apply_padding(c, &t.window, x, border_argument(c), fill);
    return emit_gather(b, emit_reshape_to(b, x, I64S(-1)), places, 0);
}

static datum load_sample(call *c) {
    return give(c, sample(c, typed_argument(c, "index", SPRAT_I64)));
}

static datum load_argmax_pool(call *c) {
    return give(c, emit(c->b, &op_arg_extreme, &(arg_extreme_attrs){0}, INPUTS(sample(c, NULL))));
}

/* The shape that the window would have slid over to give x. */
static fact source_of(call *c, const window *w, const fact *x) {
    integers given = integers_argument(c, "output_shape");
    fact source = *x;
    for (int axis = 0; axis < x->rank && axis < w->rank; axis++) {
        dim spread = dim_mul(x->shape[axis], dim_of(w->stride[axis]));
        int64_t overhang =
            extent_of(w, axis) - w->stride[axis] - w->pad_before[axis] - w->pad_after[axis];
        source.shape[axis] = axis < given.count ? dim_of(clamp_i64(given.at[axis], 0, MAX_ELEMENTS))
                             : w->padding == WINDOW_EXPLICIT ? dim_add(spread, dim_of(overhang))
                                                             : spread;
    }
    return source;
}

/* Adds each element to the tap that `index` names, or to all of them. */
static value *spread(call *c, value *x, const window *w, value *index) {
    builder *b = c->b;
    fact source = source_of(c, w, &x->fact);
    taps t = taps_over(c, *w, &source);
    for (int axis = 0; axis < w->rank && b->status == SPRAT_OK; axis++) {
        if (!dim_is(x->fact.shape[axis], t.outputs[axis])) {
            refuse_argument(c, "output_shape", "one that the window reduces to the input's");
        }
    }
    if (border_argument(c) != PAD_CONSTANT && b->status == SPRAT_OK) {
        int64_t extra[MAX_SPATIAL] = {0};
        for (int axis = 0; axis < w->rank; axis++) {
            extra[axis] = (t.padded[axis] - extent_of(w, axis)) % w->stride[axis];
        }
        x = extend_input(c, &t.window, x, extra);
        t = taps_over(c, t.window, &source);
    }
    if (has_argument(c, "normalize")) {
        x = emit_binary_scalar(b, BINARY_DIV, x, (double)t.count);
    }
    value *places = places_of(b, &t, chosen_taps(b, &t, index));
    x = emit_reshape_to(b, emit_expand(b, x, emit_shape(b, places)), I64S(-1));
    value *zeros =
        emit_expand(b, emit_scalar(b, x->fact.type, 0), emit_i64s(b, &t.padded_count, 1));
    x = emit(b, &op_scatter_elements, &(scatter_attrs){.kind = SCATTER_ADD},
             INPUTS(zeros, emit_reshape_to(b, places, I64S(-1)), x));
    for (int axis = 0; axis < w->rank; axis++) {
        t.window.pad_before[axis] *= -1;
        t.window.pad_after[axis] *= -1;
    }
    return apply_padding(c, &t.window, emit_reshape_to(b, x, t.padded, w->rank), PAD_CONSTANT,
                         NULL);
}

static datum load_desample(call *c) {
    value *x = tensor_argument(c, "input");
    window w = window_argument(c, rank_of(c, x));
    if (border_argument(c) != PAD_CONSTANT) {
        refuse_argument(c, "border", "'constant': the standard allows no other here");
    }
    return give(c, spread(c, x, &w, typed_argument(c, "index", SPRAT_I64)));
}

/* ---- Resizing ---- */

static value *enlarge(builder *b, value *x, const int64_t *factors, int rank, resize_attrs attrs) {
    float scales[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        scales[axis] = (float)factors[axis];
    }
    return emit(b, &op_resize, &attrs,
                INPUTS(x, NULL, emit_data(b, SPRAT_F32, 1, (int64_t[]){rank}, scales)));
}

static datum load_debox(call *c) {
    value *x = tensor_argument(c, "input");
    window w = window_argument(c, rank_of(c, x));
    bool repeats = !has_argument(c, "normalize") && integers_argument(c, "output_shape").count == 0;
    for (int axis = 0; axis < w.rank; axis++) {
        repeats = repeats && w.size[axis] == w.stride[axis] && w.dilation[axis] == 1 &&
                  !w.pad_before[axis] && !w.pad_after[axis];
    }
    resize_attrs nearest = {
        .mode = RESIZE_NEAREST, .coordinates = RESIZE_ASYMMETRIC, .rounding = RESIZE_FLOOR};
    return give(c, repeats ? enlarge(c->b, x, w.size, w.rank, nearest) : spread(c, x, &w, NULL));
}

static datum load_multilinear_upsample(call *c) {
    static const char *const methods[] = {"symmetric", "asymmetric", "aligned", NULL};
    static const resize_coordinates coordinates[] = {RESIZE_HALF_PIXEL, RESIZE_ASYMMETRIC,
                                                     RESIZE_ALIGN_CORNERS};
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    integers given = integers_argument(c, "factor");
    resize_attrs attrs = {.mode = RESIZE_LINEAR,
                          .coordinates = coordinates[choice_argument(c, "method", methods)]};
    pad_mode mode = ignores_border(c) ? PAD_EDGE : border_argument(c);
    bool bordered = mode != PAD_EDGE && attrs.coordinates != RESIZE_ALIGN_CORNERS;
    int rank = rank_of(c, x);
    int64_t factors[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        factors[axis] = axis < 2 ? 1 : given.at[axis - 2];
        if (given.count != rank - 2 || factors[axis] < 1 || factors[axis] > WINDOW_LIMIT) {
            refuse_argument(c, "factor", "one positive number for each spatial axis");
            return datum_integer(0);
        }
        x = bordered && axis >= 2 ? emit_pad_axis(b, mode, x, axis, 1, 1, NULL) : x;
    }
    x = enlarge(b, x, factors, rank, attrs);
    for (int axis = 2; bordered && axis < rank; axis++) {
        x = emit_slice(b, x, axis, factors[axis], -factors[axis]);
    }
    return give(c, x);
}

static datum load_resize(call *c) {
    resize_attrs attrs = {
        .mode = (resize_mode)choice_argument(c, "interpolator", resize_mode_names),
        .coordinates =
            (resize_coordinates)choice_argument(c, "coord_transformer", resize_coordinate_names),
        .rounding = (resize_rounding)choice_argument(c, "nearest_mode", resize_rounding_names),
        .cubic_a = (float)scalar_argument(c, "cubic_coeff_a"),
        .antialias = integer_argument(c, "antialias"),
        .exclude_outside = integer_argument(c, "exclude_outside"),
    };
    value *inputs[RESIZE_INPUT_COUNT] = {tensor_argument(c, "input")};
    if (attrs.coordinates == RESIZE_CROP) {
        inputs[RESIZE_INPUT_ROI] = typed_argument(c, "roi", SPRAT_F32);
        inputs[RESIZE_INPUT_FILL] = typed_argument(c, "extrapolation_value", inputs[0]->fact.type);
    }
    value *scales = has_argument(c, "scales") ? typed_argument(c, "scales", SPRAT_F32) : NULL;
    if (scales && !dim_is(fact_count(&scales->fact), 0)) {
        inputs[RESIZE_INPUT_SCALES] = scales;
    } else {
        inputs[RESIZE_INPUT_SIZES] = sizes_argument(c, "sizes");
    }
    return give(c, emit(c->b, &op_resize, &attrs, inputs, RESIZE_INPUT_COUNT));
}

static bool tract_has_resize(const node *n) {
    const resize_attrs *attrs = n->attrs;
    bool coordinates = attrs->coordinates == RESIZE_HALF_PIXEL ||
                       attrs->coordinates == RESIZE_ASYMMETRIC ||
                       attrs->coordinates == RESIZE_ALIGN_CORNERS ||
                       attrs->coordinates == RESIZE_PYTORCH_HALF_PIXEL;
    bool rounding = attrs->rounding == RESIZE_FLOOR || attrs->rounding == RESIZE_HALF_UP;
    return coordinates &&
           (attrs->mode == RESIZE_NEAREST ? rounding : attrs->mode == RESIZE_LINEAR) &&
           !attrs->antialias && !attrs->exclude_outside && attrs->aspect == RESIZE_STRETCH &&
           !n->inputs[RESIZE_INPUT_AXES] && dtype_is_float(n->inputs[0]->fact.type);
}

static bool may_have_elements(const value *v) {
    return v && !dim_is(fact_count(&v->fact), 0);
}

static bool save_resize(writer *w, const node *n, const operation *row) {
    (void)row;
    const resize_attrs *attrs = n->attrs;
    const fact *y = &n->outputs[0]->fact;
    bool by_scales = may_have_elements(n->inputs[RESIZE_INPUT_SCALES]);
    const char *target = by_scales ? "scales = $2" : "sizes = $3";
    /* With scales, tract aligns the corners of a result whose size is not rounded. */
    if (by_scales && attrs->coordinates == RESIZE_ALIGN_CORNERS) {
        target = fact_is_fixed(y) ? writer_format(w, "sizes = %s",
                                                  integers_text(w, view_of_fact(y).shape, y->rank))
                                  : NULL;
    }
    if (!target || !tract_has_resize(n) ||
        by_scales == may_have_elements(n->inputs[RESIZE_INPUT_SIZES]) ||
        (by_scales && n->inputs[RESIZE_INPUT_SCALES]->fact.type != SPRAT_F32)) {
        return false;
    }
    return write_node(
        w,
        "tract_core_resize($0, %s, coord_transformer = '%s', interpolator = '%s', nearest_mode = "
        "'%s')",
        target, resize_coordinate_names[attrs->coordinates], resize_mode_names[attrs->mode],
        attrs->mode == RESIZE_NEAREST ? resize_rounding_names[attrs->rounding] : "floor");
}

static const char *const grid_modes[] = {"nearest", "bilinear", "bicubic", "nearest",
                                         "linear",  "cubic",    NULL};

static datum load_grid_sample(call *c) {
    grid_sample_attrs attrs = {.mode = (resize_mode)(choice_argument(c, "mode", grid_modes) % 3),
                               .edge =
                                   (edge_mode)choice_argument(c, "padding_mode", edge_mode_names),
                               .align_corners = integer_argument(c, "align_corners")};
    value *x = tensor_argument(c, "input");
    return give(c, emit(c->b, &op_grid_sample, &attrs, INPUTS(x, tensor_argument(c, "grid"))));
}

static bool save_grid_sample(writer *w, const node *n, const operation *row) {
    (void)row;
    const grid_sample_attrs *attrs = n->attrs;
    return n->inputs[0]->fact.type == SPRAT_F32 && n->inputs[1]->fact.type == SPRAT_F32 &&
           write_node(w,
                      "tract_core_grid_sample($0, $1, mode = '%s', padding_mode = '%s', "
                      "align_corners = %s)",
                      grid_modes[attrs->mode], edge_mode_names[attrs->edge],
                      logical_text(attrs->align_corners));
}

#define RESIZING                                                                          \
    "coord_transformer = 'half_pixel', interpolator = 'nearest', nearest_mode = 'floor'," \
    "cubic_coeff_a = -0.75, exclude_outside = false, antialias = false, extrapolation_value = 0.0"
#define GRID "(input, grid, mode = 'bilinear', padding_mode = 'zeros', align_corners = false)"

const operation sampling_operations[] = {
    {"argmax_pool(input, size, " SLIDING ")", .load = load_argmax_pool, .flags = WIDENS},
    {"sample(input, index, size, " SLIDING ")", .load = load_sample, .flags = WIDENS},
    {"desample(input, index, size, " SLIDING ", output_shape = [])", .load = load_desample,
     .flags = WIDENS},
    {"debox(input, size, " SLIDING ", output_shape = [], normalize = false)", .load = load_debox,
     .flags = WIDENS},
    {.definition = "max_pool_with_index(input, size, " SLIDING ") -> (output, index) {"
                   "  output = max_pool(input, size, border, padding, stride, dilation);"
                   "  index = argmax_pool(input, size, border, padding, stride, dilation); }"},
    {.definition = "nearest_upsample(input, factor) = debox(input, [1, 1] + factor, stride = [1, "
                   "1] + factor)"},
    {"multilinear_upsample(input, factor, method = 'symmetric', border = 'replicate')",
     .load = load_multilinear_upsample, .flags = WIDENS},
    {"tract_core_resize(input, scales = false, sizes = false, " RESIZING ")", .load = load_resize,
     .flags = WIDENS, .op = &op_resize, .save = save_resize},
    {"tract_onnx_resize(input, scales, roi = false, " RESIZING ")", .load = load_resize,
     .flags = WIDENS},
    {"tract_core_grid_sample" GRID, .load = load_grid_sample, .flags = WIDENS,
     .op = &op_grid_sample, .save = save_grid_sample},
    {"tract_onnx_grid_sample" GRID, .load = load_grid_sample, .flags = WIDENS},
    {0},
};
