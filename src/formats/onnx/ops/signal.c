/* Fourier transforms, window functions and mel filters. */
#include <math.h>

#include "formats/onnx/import.h"
#include "ops/math/elementwise.h"
#include "ops/math/fourier.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

static void import_dft(onnx_node *n) {
    dft_attrs attrs = {.inverse = onnx_flag(n, "inverse", false),
                       .one_sided = onnx_flag(n, "onesided", false)};
    value *axis = onnx_input_or_attribute(n, 2, "axis", 20);
    if (!axis) {
        axis = emit_i64(n->b, n->opset < 20 ? 1 : -2);
    }
    n->out[0] = emit(n->b, &op_dft, &attrs, INPUTS(n->in[0], axis, n->in[1]));
}

static void import_stft(onnx_node *n) {
    stft_attrs attrs = {.one_sided = onnx_flag(n, "onesided", true)};
    /* PyTorch exports real signals without their last axis. */
    value *signal = n->in[0]->fact.rank == 2 ? emit_unsqueeze(n->b, n->in[0], 2) : n->in[0];
    n->out[0] = emit(n->b, &op_stft, &attrs, INPUTS(signal, n->in[1], n->in[2], n->in[3]));
}

enum { HANN, HAMMING, BLACKMAN, COSINE_TERMS = 3 };

static void import_window(onnx_node *n) {
    double terms[][COSINE_TERMS] = {
        [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    if (n->variant == HAMMING && n->opset >= 29) {
        terms[HAMMING][0] = onnx_float(n, "alpha", 0.54F);
        terms[HAMMING][1] = -onnx_float(n, "beta", 0.46F);
    }
    builder *b = n->b;
    value *size = emit_cast(b, n->in[0], SPRAT_I64);
    value *index = emit_cast(b, emit_range(b, emit_i64(b, 0), size, emit_i64(b, 1)), SPRAT_F64);
    value *period = emit_binary_scalar(b, BINARY_SUB, emit_cast(b, size, SPRAT_F64),
                                       onnx_flag(n, "periodic", true) ? 0 : 1);
    value *turns = emit_binary(b, BINARY_DIV, index, period);
    value *sum = emit_scalar(b, SPRAT_F64, terms[n->variant][0]);
    for (int k = 1; k < (n->variant == BLACKMAN ? COSINE_TERMS : 2); k++) {
        value *wave =
            emit_unary(b, UNARY_COS, emit_binary_scalar(b, BINARY_MUL, turns, 2 * M_PI * k));
        sum = emit_binary(b, BINARY_ADD, sum,
                          emit_binary_scalar(b, BINARY_MUL, wave, terms[n->variant][k]));
    }
    n->out[0] = emit_cast(b, sum, onnx_dtype(n, "output_datatype", SPRAT_F32));
}

static void import_mel_weights(onnx_node *n) {
    builder *b = n->b;
    value *low = emit_cast(b, n->in[3], SPRAT_F64), *high = emit_cast(b, n->in[4], SPRAT_F64);
    value *weights =
        emit(b, &op_mel_weights, NULL, INPUTS(n->in[0], n->in[1], n->in[2], low, high));
    n->out[0] = emit_cast(b, weights, onnx_dtype(n, "output_datatype", SPRAT_F32));
}

static const onnx_op ops[] = {
    {"DFT", .since = 17, .inputs = {1, 3}, .import = import_dft, .flags = ONNX_WIDEN},
    {"STFT", .since = 17, .inputs = {2, 4}, .import = import_stft, .flags = ONNX_WIDEN},
    {"HannWindow", .since = 17, .inputs = {1, 1}, .import = import_window, .variant = HANN},
    {"HammingWindow", .since = 17, .inputs = {1, 1}, .import = import_window, .variant = HAMMING},
    {"BlackmanWindow", .since = 17, .inputs = {1, 1}, .import = import_window, .variant = BLACKMAN},
    {"MelWeightMatrix", .since = 17, .inputs = {5, 5}, .import = import_mel_weights},
    {0},
};

const onnx_op_table onnx_signal_ops = {"", ops};
