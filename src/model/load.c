/* From a file or bytes to a model. */
#include <stdio.h>
#include <string.h>

#include "base/digest.h"
#include "base/os/folder.h"
#include "base/watch.h"
#include "formats/nnef/nnef.h"
#include "formats/onnx/onnx.h"
#include "model/model_internal.h"
#include "model/precision.h"
#include "ops/ml/tabular.h"

/* Read before the format is known, and all there is of a small model. */
enum { HEAD_BYTES = 64 << 10 };

static bool is_whole(const nnef_source *source) {
    return !source->file || source->file->size == source->size;
}

static status digest_range(const nnef_source *source, size_t offset, size_t size,
                           uint64_t *digest) {
    if (is_whole(source)) {
        *digest = digest_bytes(*digest, source->bytes + offset, size);
        return SPRAT_OK;
    }
    uint8_t *block = mem_alloc(HEAD_BYTES);
    status read = block ? SPRAT_OK : fail_memory();
    for (size_t done = 0; read == SPRAT_OK && done < size; done += HEAD_BYTES) {
        size_t part = (size_t)min_i64((int64_t)(size - done), HEAD_BYTES);
        read = file_read(source->file, offset + done, part, block);
        *digest = read == SPRAT_OK ? digest_bytes(*digest, block, part) : 0;
    }
    mem_free(block);
    return read;
}

/* Frozen states in version 1 of the format know an ONNX file by this. */
static status digest_sample(const nnef_source *source, uint64_t *digest) {
    enum { HEAD = 3 << 20, TAIL = 1 << 20, SAMPLE = 64, SAMPLE_EVERY = 1 << 20 };
    size_t size = source->file ? source->file->size : source->size;
    *digest = digest_number(0, (int64_t)size);
    if (size <= HEAD + TAIL) {
        return digest_range(source, 0, size, digest);
    }
    TRY(digest_range(source, 0, HEAD, digest));
    for (size_t offset = HEAD; offset < size - TAIL; offset += SAMPLE_EVERY) {
        TRY(digest_range(source, offset, SAMPLE, digest));
    }
    return digest_range(source, size - TAIL, TAIL, digest);
}

static status read_onnx(const nnef_source *file, const sprat_load_options *options, graph **g) {
    uint64_t sampled = 0;
    uint8_t *outline = NULL;
    onnx_source source = {.bytes = file->bytes, .size = file->size, .file = file->file};
    source.custom_ops = options->custom_ops;
    source.custom_op_count = options->custom_op_count;
    TRY(digest_sample(file, &sampled));
    if (!is_whole(file)) {
        TRY(onnx_outline(file->file, &outline, &source.size));
        source.bytes = outline;
    }
    status read = onnx_read(&source, g);
    mem_free(outline);
    if (read == SPRAT_OK) {
        (*g)->fingerprint.sampled = sampled;
    }
    return read;
}

/* The content decides the format. If it fits neither, the extension decides which reader reports
 * the error. */
static bool is_nnef(const nnef_source *file) {
    enum { ONNX_FIRST_BYTE = 0x08 };
    const char *suffix = file->file ? strrchr(file->file->path, '.') : NULL;
    bool like_onnx = file->size > 0 && file->bytes[0] == ONNX_FIRST_BYTE;
    return nnef_recognise(file->bytes, file->size) ||
           (!like_onnx && suffix && strcmp(suffix, ".nnef") == 0);
}

static status load(const nnef_source *file, const model_settings *settings,
                   const sprat_load_options *options, sprat_model **model) {
    graph *g = NULL;
    status result = watch_poll();
    if (result == SPRAT_OK) {
        result = is_nnef(file) ? nnef_read(file, &g) : read_onnx(file, options, &g);
    }
    TRY(result);
    result = name_map_halves(g);
    if (result == SPRAT_OK && settings->precision == SPRAT_PRECISION_INT8) {
        result = round_to_int8(g, settings->pool);
    }
    if (result != SPRAT_OK) {
        graph_free(g);
        return result;
    }
    return model_from_graph_fixing(g, settings, options, model);
}

static status load_file(const input_file *file, const model_settings *settings,
                        const sprat_load_options *options, sprat_model **model) {
    size_t size = (size_t)min_i64((int64_t)file->size, HEAD_BYTES);
    uint8_t *head = mem_alloc(size);
    status result = head ? file_read(file, 0, size, head) : fail_memory();
    result = result == SPRAT_OK ? load(&(nnef_source){.bytes = head, .size = size, .file = file},
                                       settings, options, model)
                                : result;
    mem_free(head);
    return result;
}

status model_load(const char *folder, const char *path, const model_settings *settings,
                  const sprat_load_options *options, sprat_model **model) {
    input_file file;
    bool is_folder = false;
    char graph_path[PATH_BYTES + sizeof NNEF_GRAPH_FILE];
    TRY(path_is_folder(path, &is_folder));
    (void)snprintf(graph_path, sizeof graph_path, "%s/" NNEF_GRAPH_FILE, path);
    const char *main_path = is_folder ? graph_path : path;
    /* The graph's file may be a link, which must not lead out of the folder that the caller named.
     */
    folder = folder || !is_folder ? folder : path;
    TRY(folder ? check_folder_inside(folder, main_path) : SPRAT_OK);
    TRY(folder ? file_open_inside(folder, main_path, false, &file) : file_open(main_path, &file));
    status result = load_file(&file, settings, options, model);
    file_close(&file);
    return result == SPRAT_OK ? result : fail_within(result, "cannot load '%s'", path);
}

status model_load_bytes(const void *bytes, size_t size, const model_settings *settings,
                        const sprat_load_options *options, sprat_model **model) {
    return load(&(nnef_source){.bytes = bytes, .size = size}, settings, options, model);
}
