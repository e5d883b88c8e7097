/* What the imports of quantised operators share. */
#pragma once

#include "formats/onnx/import.h"

/* Codes with their scale and their zero point, which may be NULL. */
typedef struct quantized {
    value *codes, *scale, *zero;
} quantized;

/* The three inputs from `first` on. */
static inline quantized onnx_quantized(const onnx_node *n, int first) {
    return (quantized){.codes = n->in[first], .scale = n->in[first + 1], .zero = n->in[first + 2]};
}

/* The product as f32, from exact sums. Scales and zero points may differ between the rows of x, and
 * between the columns of the weights. */
value *emit_quantized_matmul(builder *b, quantized x, quantized weights);

void onnx_import_quantize(onnx_node *n);
void onnx_import_dequantize(onnx_node *n);
void onnx_import_quantized_conv(onnx_node *n);
