/* Resizing and sampling images, and choosing among boxes. */
#include "formats/onnx/ops/operands.h"
#include "kernels/resize.h"
#include "ops/index/select.h"
#include "ops/math/elementwise.h"
#include "ops/nn/sampling.h"
#include "ops/shape/check.h"
#include "ops/shape/pad.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* The type in which elements of `type` are interpolated. */
static dtype interpolated_type(dtype type) {
    if (dtype_is_half(type)) {
        return SPRAT_F32;
    }
    return dtype_is_integer(type) ? SPRAT_F64 : type;
}

/* Integers are saturated, and truncated. */
static value *narrow_to(builder *b, value *y, dtype type) {
    if (y->fact.type == type) {
        return y;
    }
    if (dtype_is_integer(type)) {
        bool is_signed = dtype_is_signed(type);
        uint64_t largest = UINT64_MAX >> (64 - dtype_bits(type) + is_signed);
        /* The low bits of the widest are dropped, or it would round up as a double. */
        y = emit_binary_scalar(b, BINARY_MIN, y, (double)(largest & ~(largest >> 53)));
        y = emit_binary_scalar(b, BINARY_MAX, y, is_signed ? -(double)largest - 1 : 0);
    }
    return emit(b, &op_cast, &(cast_attrs){.to = type, .skippable = dtype_is_float(type)},
                INPUTS(y));
}

static value *round_to(builder *b, value *y, dtype type) {
    bool rounds = y->fact.type != type && dtype_is_integer(type);
    return narrow_to(b, rounds ? emit_unary(b, UNARY_ROUND, y) : y, type);
}

/* ---- Resize ---- */

static value *emit_resize(builder *b, const resize_attrs *attrs, value **inputs, float outside) {
    dtype type = inputs[RESIZE_INPUT_X]->fact.type;
    bool as_it_is = attrs->mode == RESIZE_NEAREST || type == SPRAT_U8 || type == SPRAT_I8;
    dtype working = as_it_is ? type : interpolated_type(type);
    inputs[RESIZE_INPUT_X] = emit_cast(b, inputs[RESIZE_INPUT_X], working);
    if (attrs->coordinates == RESIZE_CROP) {
        inputs[RESIZE_INPUT_FILL] = narrow_to(b, emit_scalar(b, SPRAT_F64, outside), working);
    }
    value *y = emit(b, &op_resize, attrs, inputs, RESIZE_INPUT_COUNT);
    /* ONNX Runtime has no other integers than these and bytes. ONNX's reference rounds them all. */
    if (type != SPRAT_I32 || !resize_truncates(attrs)) {
        return round_to(b, y, type);
    }
    value *slack =
        emit_binary_scalar(b, BINARY_MUL, emit_unary(b, UNARY_SIGN, y), RESIZE_TRUNCATION_SLACK);
    return narrow_to(b, emit_binary(b, BINARY_ADD, y, slack), type);
}

static value *upsample_scales(onnx_node *n) {
    if (n->opset < 7) {
        onnx_require(n, "height_scale");
        onnx_require(n, "width_scale");
        float scales[] = {1, 1, onnx_float(n, "height_scale", 1), onnx_float(n, "width_scale", 1)};
        return emit_data(n->b, SPRAT_F32, 1, (int64_t[]){COUNT_OF(scales)}, scales);
    }
    value *scales = onnx_input_or_attribute(n, 1, "scales", 9);
    return scales ? scales : builder_fail(n->b, SPRAT_ERROR_MODEL, "'scales' is missing");
}

/* Upsample, and Resize at opset 10. */
static void import_upsample(onnx_node *n) {
    static const char *const modes[] = {"nearest", "linear", "bilinear", NULL};
    resize_attrs attrs = {
        .mode = onnx_choice(n, "mode", modes, 0) == 0 ? RESIZE_NEAREST : RESIZE_LINEAR,
        .coordinates = RESIZE_ASYMMETRIC,
        .rounding = RESIZE_FLOOR_UNLESS_SHRINKING,
    };
    value *inputs[RESIZE_INPUT_COUNT] = {n->in[0], [RESIZE_INPUT_SCALES] = upsample_scales(n)};
    n->out[0] = emit_resize(n->b, &attrs, inputs, 0);
}

/* Exporters fill the inputs that they do not use with empty tensors. */
static value *unless_empty(value *list) {
    return list && dim_is(fact_count(&list->fact), 0) ? NULL : list;
}

static void import_resize(onnx_node *n) {
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    resize_attrs attrs = {
        .mode = (resize_mode)onnx_choice(n, "mode", resize_mode_names, RESIZE_NEAREST),
        .coordinates = (resize_coordinates)onnx_choice(n, "coordinate_transformation_mode",
                                                       resize_coordinate_names, RESIZE_HALF_PIXEL),
        .rounding = (resize_rounding)onnx_choice(n, "nearest_mode", roundings, RESIZE_HALF_DOWN),
        .aspect = (resize_aspect)onnx_choice(n, "keep_aspect_ratio_policy", resize_aspect_names,
                                             RESIZE_STRETCH),
        .cubic_a = onnx_float(n, "cubic_coeff_a", -0.75F),
        .antialias = onnx_flag(n, "antialias", false),
        .exclude_outside = onnx_flag(n, "exclude_outside", false),
    };
    value *roi = attrs.coordinates == RESIZE_CROP ? unless_empty(n->in[1]) : NULL;
    value *inputs[RESIZE_INPUT_COUNT] = {
        [RESIZE_INPUT_X] = n->in[0],
        [RESIZE_INPUT_ROI] = roi ? emit_cast(n->b, roi, SPRAT_F64) : NULL,
        [RESIZE_INPUT_SCALES] = unless_empty(n->in[2]),
        [RESIZE_INPUT_SIZES] = unless_empty(n->in[3]),
        [RESIZE_INPUT_AXES] = unless_empty(onnx_constant(n, "axes")),
    };
    n->out[0] = emit_resize(n->b, &attrs, inputs, onnx_float(n, "extrapolation_value", 0));
}

/* ---- Grids ---- */

static void import_grid_sample(onnx_node *n) {
    /* Opset 20 dropped the "bi", but converted models keep it. */
    static const char *const modes[] = {"nearest", "linear", "cubic", "bilinear", "bicubic", NULL};
    static const resize_mode meanings[] = {RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC,
                                           RESIZE_LINEAR, RESIZE_CUBIC};
    builder *b = n->b;
    grid_sample_attrs attrs = {
        .mode = meanings[onnx_choice(n, "mode", modes, 1)],
        .edge = (edge_mode)onnx_choice(n, "padding_mode", edge_mode_names, EDGE_ZEROS),
        .align_corners = onnx_flag(n, "align_corners", false),
    };
    dtype type = n->in[0]->fact.type;
    value *x =
        emit_cast(b, n->in[0], attrs.mode == RESIZE_NEAREST ? type : interpolated_type(type));
    dtype precision =
        x->fact.type == SPRAT_F64 ? SPRAT_F64 : interpolated_type(n->in[1]->fact.type);
    value *grid = emit_cast(b, n->in[1], precision);
    n->out[0] = narrow_to(b, emit(b, &op_grid_sample, &attrs, INPUTS(x, grid)), type);
}

/* The centres of `size` pixels, of shape [1], on an axis that runs from -1 to 1. */
static value *pixel_centres(builder *b, value *size, dtype type, bool align_corners) {
    value *pixels = emit_cast(b, emit_range(b, emit_i64(b, 0), size, emit_i64(b, 1)), type);
    value *doubled = emit_binary_scalar(b, BINARY_MUL, pixels, 2);
    value *length = emit_cast(b, size, type);
    if (align_corners) {
        length = emit_binary_scalar(b, BINARY_MAX, emit_binary_scalar(b, BINARY_SUB, length, 1), 1);
    } else {
        doubled = emit_binary_scalar(b, BINARY_ADD, doubled, 1);
    }
    return emit_binary_scalar(b, BINARY_SUB, emit_binary(b, BINARY_DIV, doubled, length), 1);
}

static value *with_trailing_axes(builder *b, value *x, int count) {
    for (int i = 0; i < count; i++) {
        x = emit_unsqueeze(b, x, -1);
    }
    return x;
}

/* A sum of one term for each axis. The coordinates stay planar, behind a view. */
static value *affine_grid(builder *b, value *theta, value *size, int axes, bool align_corners) {
    size = emit_reshape_to(b, size, I64S(axes + 2));
    value *wanted =
        emit_concat(b, 0, INPUTS(emit_slice(b, size, 0, 0, 1), emit_i64s(b, I64S(axes, axes + 1))));
    theta = emit_check(b, theta, emit_binary(b, BINARY_EQUAL, emit_shape(b, theta), wanted),
                       "theta must be [N,2,3] for a size of [N,C,H,W], or [N,3,4] for [N,C,D,H,W]");
    value *grid = with_trailing_axes(b, emit_slice(b, theta, 2, axes, axes + 1), axes - 1);
    for (int i = axes - 1; i >= 0; i--) {
        value *pixels = emit_slice(b, size, 0, axes + 1 - i, axes + 2 - i);
        value *centres =
            with_trailing_axes(b, pixel_centres(b, pixels, theta->fact.type, align_corners), i);
        value *factor = with_trailing_axes(b, emit_slice(b, theta, 2, i, i + 1), axes - 1);
        grid = emit_binary(b, BINARY_ADD, grid, emit_binary(b, BINARY_MUL, factor, centres));
    }
    return emit_move_axis(b, grid, 1, -1);
}

/* Works for an image or a volume: an image is a volume of depth 1, whose z has no effect. */
static value *affine_grid_of_any(builder *b, value *theta, value *size, bool align_corners) {
    value *rows = emit_size_of_axis(b, theta, 1), *sides = emit_slice(b, size, 0, 2, INT64_MAX);
    theta = emit_check(b, theta, emit_binary(b, BINARY_EQUAL, rows, emit_shape(b, sides)),
                       "theta must have a row for each spatial axis");
    value *missing = emit_binary(b, BINARY_SUB, emit_i64(b, 3), rows),
          *none = emit_i64s(b, I64S(0));
    value *pads = emit_concat(b, 0, INPUTS(none, missing));
    value *linear = emit_pad(b, PAD_CONSTANT, emit_slice(b, theta, 2, 0, -1), pads, NULL,
                             emit_i64s(b, I64S(2)));
    theta = emit_concat(b, 2, INPUTS(linear, emit_slice(b, theta, 2, -1, INT64_MAX)));
    theta = emit_pad(b, PAD_CONSTANT, theta, pads, NULL, emit_i64s(b, I64S(1)));
    value *volume = emit_concat(
        b, 0, INPUTS(emit_slice(b, size, 0, 0, 2), emit_with_leading_ones(b, sides, 3)));
    value *grid =
        emit_slice_between(b, affine_grid(b, theta, volume, 3, align_corners), -1, none, rows);
    return emit_reshape(b, grid,
                        emit_concat(b, 0, INPUTS(emit_slice(b, size, 0, 0, 1), sides, rows)));
}

static void import_affine_grid(onnx_node *n) {
    value *theta = n->in[0], *size = n->in[1];
    bool align_corners = onnx_flag(n, "align_corners", false);
    dim rows = fact_dim(&theta->fact, 1);
    rows = dim_is_fixed(rows) ? rows : dim_sub(fact_count(&size->fact), dim_of(2));
    if (!dim_is_fixed(rows)) {
        n->out[0] = affine_grid_of_any(n->b, theta, size, align_corners);
    } else if (rows.value == 2 || rows.value == 3) {
        n->out[0] = affine_grid(n->b, theta, size, (int)rows.value, align_corners);
    } else {
        builder_fail(n->b, SPRAT_ERROR_SHAPE, "theta must be [N,2,3] or [N,3,4]");
    }
}

/* ---- Regions and boxes ---- */

static void import_roi_align(onnx_node *n) {
    static const char *const modes[] = {"avg", "max", NULL};
    static const char *const coordinates[] = {"output_half_pixel", "half_pixel", NULL};
    roi_pool_attrs attrs = {
        .kind = (roi_kind)onnx_choice(n, "mode", modes, ROI_ALIGN_MEAN),
        .height = onnx_int(n, "output_height", 1),
        .width = onnx_int(n, "output_width", 1),
        .samples = onnx_int(n, "sampling_ratio", 0),
        .scale = onnx_float(n, "spatial_scale", 1),
        .half_pixel = onnx_choice(n, "coordinate_transformation_mode", coordinates, n->opset >= 16),
    };
    n->out[0] = emit(n->b, &op_roi_pool, &attrs, n->in, 3);
}

static void import_max_roi_pool(onnx_node *n) {
    builder *b = n->b;
    const int64_t *shape = NULL;
    if (onnx_ints(n, "pooled_shape", &shape) != 2) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'pooled_shape' must be a height and a width");
        return;
    }
    roi_pool_attrs attrs = {.kind = ROI_PIXEL_MAX,
                            .height = shape[0],
                            .width = shape[1],
                            .scale = onnx_float(n, "spatial_scale", 1)};
    value *regions = emit_slice(b, n->in[1], 1, 1, INT64_MAX);
    value *images = emit_cast(b, emit_squeeze(b, emit_slice(b, n->in[1], 1, 0, 1), 1), SPRAT_I64);
    n->out[0] = emit(b, &op_roi_pool, &attrs, INPUTS(n->in[0], regions, images));
}

static void import_non_max_suppression(onnx_node *n) {
    non_max_suppression_attrs attrs = {onnx_flag(n, "center_point_box", false)};
    n->out[0] = emit(n->b, &op_non_max_suppression, &attrs, n->in, 5);
}

static const onnx_op ops[] = {
    {"AffineGrid", .since = 20, .inputs = {2, 2}, .import = import_affine_grid,
     .flags = ONNX_WIDEN},
    {"GridSample", .since = 16, .inputs = {2, 2}, .import = import_grid_sample},
    {"MaxRoiPool", .since = 1, .inputs = {2, 2}, .import = import_max_roi_pool,
     .flags = ONNX_WIDEN},
    {"NonMaxSuppression", .since = 10, .inputs = {2, 5}, .import = import_non_max_suppression,
     .flags = ONNX_WIDEN},
    {"Resize", .since = 10, .inputs = {2, 2}, .import = import_upsample},
    {"Resize", .since = 11, .inputs = {1, 4}, .import = import_resize},
    {"RoiAlign", .since = 10, .inputs = {3, 3}, .import = import_roi_align, .flags = ONNX_WIDEN},
    {"Upsample", .since = 1, .inputs = {1, 2}, .import = import_upsample},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"GridSample", .since = 1, .inputs = {2, 2}, .import = import_grid_sample},
    {0},
};

const onnx_op_table onnx_image_ops = {"", ops};
const onnx_op_table onnx_microsoft_image_ops = {"com.microsoft", microsoft_ops};
