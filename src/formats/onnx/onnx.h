/* Reading ONNX. */
#pragma once

#include "base/os/file.h"
#include "graph/graph.h"

typedef struct onnx_source {
    const uint8_t *bytes;
    size_t size;
    const input_file
        *file; /* that the bytes are, or outline; NULL for a model that came as bytes */
    const sprat_custom_op *custom_ops;
    size_t custom_op_count;
} onnx_source;

/* Reads a file without its large weights. The caller frees the bytes with mem_free. */
status onnx_outline(const input_file *file, uint8_t **bytes, size_t *size);

/* The graph owns all its data. Every unfixed input dimension is a fresh symbol that only shows the
 * file's name for it, so the graph holds even for inputs that break what the names promise. */
status onnx_read(const onnx_source *source, graph **result);
