/* Experimental operators that left the standard at opset 10, and live on in published models. */
#include "formats/onnx/import.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/shape.h"

static void import_affine(onnx_node *n) {
    value *scaled = emit_binary_scalar(n->b, BINARY_MUL, n->in[0], onnx_float(n, "alpha", 1));
    n->out[0] = emit_binary_scalar(n->b, BINARY_ADD, scaled, onnx_float(n, "beta", 0));
}

static void import_scale(onnx_node *n) {
    n->out[0] = emit_binary_scalar(n->b, BINARY_MUL, n->in[0], onnx_float(n, "scale", 1));
}

/* alpha * f(beta * x) */
static void import_scaled_activation(onnx_node *n) {
    builder *b = n->b;
    onnx_require(n, "alpha");
    onnx_require(n, "beta");
    value *x = emit_binary_scalar(b, BINARY_MUL, n->in[0], onnx_float(n, "beta", 1));
    value *y = emit_unary(b, (unary_kind)n->variant, x);
    n->out[0] = emit_binary_scalar(b, BINARY_MUL, y, onnx_float(n, "alpha", 1));
}

static void import_image_scaler(onnx_node *n) {
    builder *b = n->b;
    value *y = emit_binary_scalar(b, BINARY_MUL, n->in[0], onnx_float(n, "scale", 1));
    value *bias = onnx_constant(n, "bias");
    if (bias) {
        bias = emit_reshape_to(b, emit_cast(b, bias, y->fact.type), I64S(-1, 1, 1));
        y = emit_binary(b, BINARY_ADD, y, bias);
    }
    n->out[0] = y;
}

static bool are_sizes(const int64_t *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] < 0 || values[i] > MAX_ELEMENTS) {
            return false;
        }
    }
    return true;
}

static void import_crop(onnx_node *n) {
    enum { LEFT, TOP, RIGHT, BOTTOM, SIDES };
    builder *b = n->b;
    const int64_t *border = NULL;
    const int64_t *size = NULL;
    size_t sides = onnx_ints(n, "border", &border);
    size_t sizes = onnx_ints(n, "scale", &size);
    if (sides != SIDES || (sizes != 0 && sizes != 2) || !are_sizes(border, sides) ||
        !are_sizes(size, sizes)) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'border' must hold 4 sizes, and 'scale' 2 or none");
        return;
    }
    value *y = n->in[0];
    for (int i = 0; i < 2; i++) {
        int axis = 2 + i;
        int64_t first = border[TOP - i];
        int64_t rest = sizes ? size[i] : border[BOTTOM - i];
        value *whole = emit_size_of_axis(b, y, axis);
        value *fits = emit_binary_scalar(b, BINARY_GREATER_EQUAL, whole, (double)(first + rest));
        y = emit_check(b, y, fits, "the image is too small for this crop");
        y = emit_slice(b, y, axis, first, sizes ? first + rest : rest ? -rest : INT64_MAX);
    }
    n->out[0] = y;
}

static void import_dynamic_slice(onnx_node *n) {
    n->out[0] = emit(n->b, &op_slice, NULL, n->in, n->input_count);
}

static const onnx_op ops[] = {
    {"Affine", .since = 1, .inputs = {1, 1}, .import = import_affine, .flags = ONNX_WIDEN},
    {"Crop", .since = 1, .inputs = {1, 1}, .import = import_crop},
    {"DynamicSlice", .since = 1, .inputs = {3, 4}, .import = import_dynamic_slice},
    {"ImageScaler", .since = 1, .inputs = {1, 1}, .import = import_image_scaler,
     .flags = ONNX_WIDEN},
    {"ParametricSoftplus", .since = 1, .inputs = {1, 1}, .import = import_scaled_activation,
     .flags = ONNX_WIDEN, .variant = UNARY_SOFTPLUS},
    {"Scale", .since = 1, .inputs = {1, 1}, .import = import_scale, .flags = ONNX_WIDEN},
    {"ScaledTanh", .since = 1, .inputs = {1, 1}, .import = import_scaled_activation,
     .flags = ONNX_WIDEN, .variant = UNARY_TANH},
    {0},
};

const onnx_op_table onnx_retired_ops = {"", ops};
