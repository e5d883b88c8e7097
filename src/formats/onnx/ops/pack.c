/* Codes that are packed into words or into GGUF's blocks. */
#include "ops/quant/pack.h"

#include <string.h>

#include "formats/onnx/import.h"
#include "kernels/gguf.h"
#include "ops/math/elementwise.h"
#include "ops/quant/decode_blocks.h"
#include "ops/shape/shape.h"

enum { PACK, UNPACK };

static void import_packing(onnx_node *n) {
    builder *b = n->b;
    int axis = onnx_axis(n, "axis", -1);
    int64_t bits = onnx_int(n, "bits", 0);
    bool grouped = !onnx_has(n, "bits");
    if (onnx_has(n, "radix") != grouped || onnx_has(n, "group_size") != grouped ||
        (!grouped && (bits < 1 || bits > 8))) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "it needs either 'bits', from 1 to 8, or both 'radix' and 'group_size'");
        return;
    }
    bool packs = n->variant == PACK;
    pack_attrs attrs = {.radix = onnx_int(n, "radix", (int64_t)1 << bits),
                        .group_size = onnx_int(n, "group_size", 1),
                        .word =
                            packs ? onnx_dtype(n, "output_type", SPRAT_U8) : n->in[0]->fact.type};
    value *rows = emit_move_axis(b, n->in[0], axis, -1);
    value *y = emit(b, packs ? &op_pack : &op_unpack, &attrs, INPUTS(rows, n->in[1]));
    n->out[0] = emit_move_axis(b, y, -1, axis);
}

static int find_format(const char *name) {
    size_t prefix = strlen("gguf:");
    for (int i = 0; strncmp(name, "gguf:", prefix) == 0 && gguf_format_names[i]; i++) {
        if (strcmp(name + prefix, gguf_format_names[i]) == 0) {
            return i;
        }
    }
    return -1;
}

static void import_dequantize_packed(onnx_node *n) {
    builder *b = n->b;
    if (!onnx_require(n, "format") || !onnx_require(n, "shape")) {
        return;
    }
    const char *name = onnx_string(n, "format", "");
    decode_blocks_attrs attrs = {find_format(name)};
    if (attrs.format < 0) {
        builder_fail(b, SPRAT_ERROR_UNSUPPORTED, "the format '%.100s' is not supported", name);
        return;
    }
    const int64_t *shape = NULL;
    int rank = (int)min_i64((int64_t)onnx_ints(n, "shape", &shape), MAX_RANK + 1);
    int64_t count = 0;
    if (b->status != SPRAT_OK || !builder_check(b, shape_count(rank, shape, &count))) {
        return;
    }
    int block = gguf_formats[attrs.format].elements;
    if (rank == 0 || shape[rank - 1] % block != 0) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'shape' must end with a multiple of %d", block);
    }
    value *flat = emit(b, &op_decode_blocks, &attrs, n->in, 1);
    value *y = emit_reshape(b, flat, emit_i64s(b, shape, rank));
    n->out[0] = emit_cast(b, y, onnx_dtype(n, "output_dtype", SPRAT_F32));
}

static const onnx_op ops[] = {
    {"DequantizePacked", .since = 29, .inputs = {1, 1}, .import = import_dequantize_packed},
    {"Pack", .since = 29, .inputs = {1, 1}, .import = import_packing, .variant = PACK},
    {"Unpack", .since = 29, .inputs = {2, 2}, .import = import_packing, .variant = UNPACK},
    {0},
};

const onnx_op_table onnx_pack_ops = {"", ops};
