/* The attributes that ONNX's convolutions and pools share. */
#pragma once

#include "formats/onnx/import.h"
#include "ops/nn/window.h"

/* Reads kernel_shape, strides, dilations, pads and auto_pad; not ceil_mode. */
window onnx_window(onnx_node *n);

/* Reads a list with one item, of `least` or more, for each spatial axis. It must agree with
 * w->rank, and sets that if it is 0. Leaves `values` alone if the attribute is absent. */
void onnx_window_list(onnx_node *n, const char *name, int64_t least, window *w, int64_t *values);
