/* NNEF: Khronos' standard, tract's dialect of it, and sprat's own saved form. See docs/nnef.md. */
#pragma once

#include "base/os/file.h"
#include "graph/graph.h"

/* The version of what sprat adds to NNEF. It rises when an older release would misread a file. */
enum { NNEF_EXTENSION_VERSION = 1 };

#define NNEF_GRAPH_FILE "graph.nnef"
#define NNEF_QUANT_FILE "graph.quant"
#define NNEF_NAMES_FILE "graph.sprat"

/* An archive, or the text of a graph. */
typedef struct nnef_source {
    const uint8_t *bytes;
    size_t size;
    /* Or NULL. If it is larger, the bytes are only its start. A graph's other files lie beside it.
     */
    const input_file *file;
} nnef_source;

bool nnef_recognise(const uint8_t *bytes, size_t size);
status nnef_read(const nnef_source *source, graph **result);

/* Writes a tar, a gzipped tar or a folder, as the path's suffix says. A failure changes nothing. */
status nnef_write(const graph *g, const char *path);
