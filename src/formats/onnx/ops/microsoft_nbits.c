/* ONNX Runtime's operators on weights that are quantised in blocks. */
#include "formats/onnx/import.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/ml/tabular.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/pack.h"
#include "ops/quant/quantize.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

enum { INT8_ACCURACY = 4 }; /* the `accuracy_level` that lets activations be rounded to int8 */

/* Each row of bytes as `count` codes. */
static value *emit_unpack(builder *b, value *bytes, int64_t bits, value *count) {
    pack_attrs attrs = {.radix = (int64_t)1 << bits, .group_size = 1, .word = SPRAT_U8};
    return bits == 8 ? bytes : emit(b, &op_unpack, &attrs, INPUTS(bytes, count));
}

static bool read_bits(onnx_node *n, int64_t *bits) {
    *bits = onnx_int(n, "bits", 4);
    if (*bits < 2 || *bits > 8) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "'bits' must be from 2 to 8");
    }
    return n->b->status == SPRAT_OK;
}

/* ---- MatMulNBits ---- */

enum { NBITS_X, NBITS_CODES, NBITS_SCALES, NBITS_ZEROS, NBITS_GROUPS, NBITS_BIAS };

static value *as_rows(builder *b, value *x, int64_t rows) {
    return emit_reshape_to(b, x, I64S(rows, -1));
}

/* The [columns, depth] floats, for the forms that the kernels do not take. */
static value *emit_expanded(onnx_node *n, const block_matmul_attrs *attrs, value *zeros) {
    builder *b = n->b;
    int64_t columns = attrs->columns;
    value *groups = n->in[NBITS_GROUPS];
    if (groups) {
        groups = emit_slice(b, groups, 0, 0, attrs->depth);
    } else {
        value *rows = emit_range(b, emit_i64(b, 0), emit_i64(b, attrs->depth), emit_i64(b, 1));
        groups = emit_binary(b, BINARY_DIV, rows, emit_i64(b, attrs->block));
    }
    value *codes = emit_unpack(b, as_rows(b, n->in[NBITS_CODES], columns), attrs->bits,
                               emit_i64(b, round_up(attrs->depth, attrs->block)));
    codes = emit_cast(b, emit_slice(b, codes, 1, 0, attrs->depth), SPRAT_F32);
    zeros = zeros ? emit_gather(b, as_rows(b, emit_cast(b, zeros, SPRAT_F32), columns), groups, 1)
                  : emit_f32(b, (float)(1 << (attrs->bits - 1)));
    value *scales = emit_gather(b, as_rows(b, n->in[NBITS_SCALES], columns), groups, 1);
    return emit_binary(b, BINARY_MUL, emit_binary(b, BINARY_SUB, codes, zeros), scales);
}

static bool read_nbits_attributes(onnx_node *n, block_matmul_attrs *attrs) {
    int64_t bits;
    *attrs = (block_matmul_attrs){
        .depth = onnx_int(n, "K", 0),
        .columns = onnx_int(n, "N", 0),
        .block = onnx_int(n, "block_size", 0),
        .rounds_input = onnx_int(n, "accuracy_level", 0) == INT8_ACCURACY,
    };
    if (attrs->depth < 1 || attrs->depth > MAX_ELEMENTS || attrs->columns < 1 || attrs->block < 8 ||
        attrs->block > MAX_ELEMENTS || attrs->block % 8 != 0) {
        builder_fail(n->b, SPRAT_ERROR_MODEL,
                     "'K' and 'N' must be positive, and 'block_size' a multiple of 8");
    }
    if (onnx_int(n, "weight_prepacked", 0) != 0) {
        builder_fail(n->b, SPRAT_ERROR_UNSUPPORTED, "the weights are packed for another device");
    }
    bool valid = read_bits(n, &bits);
    attrs->bits = (int)bits;
    return valid;
}

static void import_nbits(onnx_node *n) {
    builder *b = n->b;
    block_matmul_attrs attrs;
    if (!read_nbits_attributes(n, &attrs)) {
        return;
    }
    value *x = n->in[NBITS_X], *codes = n->in[NBITS_CODES], *zeros = n->in[NBITS_ZEROS];
    value *bias = n->in[NBITS_BIAS], *y;
    bool whole_zeros = !zeros || zeros->fact.type == SPRAT_U8;
    bool left_out = dim_is(fact_count(&codes->fact), 0);
    if (zeros && whole_zeros && !left_out) {
        zeros = emit_unpack(b, as_rows(b, zeros, attrs.columns), attrs.bits,
                            emit_i64(b, ceil_div(attrs.depth, attrs.block)));
    }
    if (left_out) {
        /* Empty weights stand for a projection that is left out. */
        value *shape = emit_concat(
            b, 0, INPUTS(emit_shape_range(b, x, 0, -1), emit_i64s(b, I64S(attrs.columns))));
        y = emit_expand(b, emit_f32(b, 0), shape);
    } else if (whole_zeros && !n->in[NBITS_GROUPS] && block_matmul_takes(attrs.bits, attrs.block)) {
        y = emit(b, &op_block_matmul, &attrs, INPUTS(x, codes, n->in[NBITS_SCALES], zeros, bias));
        bias = NULL;
    } else {
        y = emit(b, &op_matmul, &(matmul_attrs){.transpose_b = true},
                 INPUTS(x, emit_expanded(n, &attrs, zeros)));
    }
    n->out[0] = bias ? emit_binary(b, BINARY_ADD, y, bias) : y;
}

/* ---- MatMulBnb4, whose blocks run on from one row of the weights into the next ---- */

/* The scale of each `part` of the `count` weights. A part divides a block. */
static value *scales_of_parts(builder *b, value *scales, int64_t block, int64_t part,
                              int64_t count) {
    scales = emit_reshape_to(b, scales, I64S(ceil_div(count, block), 1));
    value *shape = emit_i64s(b, I64S(ceil_div(count, block), min_i64(block, count) / part));
    scales = emit_table(b, emit_expand(b, emit_table(b, scales), shape));
    return emit_slice(b, emit_reshape_to(b, scales, I64S(-1)), 0, 0, count / part);
}

/* The [columns, depth] floats, for the forms that the kernels do not take. */
static value *emit_decoded(builder *b, const block_matmul_attrs *attrs, value *bytes,
                           value *scales) {
    int64_t count = attrs->columns * attrs->depth;
    const float *entries = block_codebook_entries(attrs->codebook);
    float pairs[UINT8_MAX + 1][2];
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        pairs[byte][0] = entries[byte / CODEBOOK_SIZE];
        pairs[byte][1] = entries[byte % CODEBOOK_SIZE];
    }
    value *table = emit_data(b, SPRAT_F32, 2, (int64_t[]){COUNT_OF(pairs), 2}, pairs);
    value *weights = emit_gather(b, table, emit_cast(b, bytes, SPRAT_I32), 0);
    weights = emit_slice(b, emit_reshape_to(b, weights, I64S(-1)), 0, 0, count);
    weights = emit_binary(b, BINARY_MUL, emit_reshape_to(b, weights, I64S(-1, attrs->block)),
                          emit_reshape_to(b, scales, I64S(count / attrs->block, 1)));
    return emit_reshape_to(b, weights, I64S(attrs->columns, attrs->depth));
}

static void import_bnb4(onnx_node *n) {
    builder *b = n->b;
    int64_t block = onnx_int(n, "block_size", 0), format = onnx_int(n, "quant_type", -1), count = 0;
    block_matmul_attrs attrs = {.depth = onnx_int(n, "K", 0),
                                .columns = onnx_int(n, "N", 0),
                                .bits = 4,
                                .codebook = format == 0 ? CODEBOOK_FP4 : CODEBOOK_NF4};
    onnx_accept(n, "training_mode"); /* it only keeps ONNX Runtime from tuning */
    if (attrs.depth < 1 || attrs.columns < 1 || block < 16 || block > MAX_ELEMENTS ||
        (block & (block - 1)) != 0 || (format != 0 && format != 1) ||
        n->in[1]->fact.type != SPRAT_U8) {
        builder_fail(b, SPRAT_ERROR_MODEL,
                     "'K' and 'N' must be positive, 'block_size' a power of 2 from 16 on, "
                     "'quant_type' 0 or 1, and the weights uint8");
        return;
    }
    if (!builder_check(b, shape_count(2, (int64_t[]){attrs.columns, attrs.depth}, &count))) {
        return;
    }
    attrs.block = min_i64(block, attrs.depth & -attrs.depth); /* the largest that divides both */
    value *scales =
        attrs.block == block ? n->in[2] : scales_of_parts(b, n->in[2], block, attrs.block, count);
    bool transposed = onnx_flag(n, "transB", true);
    n->out[0] = transposed && block_matmul_takes(attrs.bits, attrs.block)
                    ? emit(b, &op_block_matmul, &attrs, INPUTS(n->in[0], n->in[1], scales))
                    : emit(b, &op_matmul, &(matmul_attrs){.transpose_b = transposed},
                           INPUTS(n->in[0], emit_decoded(b, &attrs, n->in[1], scales)));
}

/* ---- GatherBlockQuantized ---- */

typedef struct table_lookup {
    int gather_axis, block_axis;
    int64_t block, bits, size;
    value *rows; /* within the table, and counted from its front */
} table_lookup;

/* Gives the indices that lie within the table, and sets `rows` with 0 for the others. */
static value *emit_rows(builder *b, table_lookup *t, value *indices) {
    value *size = emit_i64(b, t->size), *zero = emit_i64(b, 0);
    value *given = emit_cast(b, indices, SPRAT_I64);
    value *rows = emit_where(b, emit_binary(b, BINARY_LESS, given, zero),
                             emit_binary(b, BINARY_ADD, given, size), given);
    value *inside = emit_binary(b, BINARY_AND, emit_binary(b, BINARY_GREATER_EQUAL, rows, zero),
                                emit_binary(b, BINARY_LESS, rows, size));
    t->rows = emit_where(b, inside, rows, zero);
    return inside;
}

/* The scales or zero points of the gathered rows. */
static value *gather_parameters(builder *b, const table_lookup *t, value *parameters) {
    int64_t divisor = t->gather_axis == t->block_axis ? t->block : 1;
    value *rows = emit_binary(b, BINARY_DIV, t->rows, emit_i64(b, divisor));
    return emit_gather(b, parameters, rows, t->gather_axis);
}

static bool read_lookup(onnx_node *n, table_lookup *t) {
    builder *b = n->b;
    const fact *table = &n->in[0]->fact;
    if (!fact_is_fixed(table)) {
        builder_fail(b, SPRAT_ERROR_MODEL, "the table must be a constant");
        return false;
    }
    builder_check(b, axis_resolve(onnx_axis(n, "gather_axis", 0), table->rank, &t->gather_axis));
    builder_check(b, axis_resolve(onnx_axis(n, "quantize_axis", 1), table->rank, &t->block_axis));
    if (!read_bits(n, &t->bits)) {
        return false;
    }
    t->bits = table->type == SPRAT_U8 ? t->bits : 8; /* other types are unpacked already */
    t->size = table->shape[t->gather_axis].value;
    t->block = onnx_int(n, "block_size", 128);
    t->block = t->block == 0 ? max_i64(table->shape[t->block_axis].value, 1) : t->block;
    if (t->block < 0 || t->block > MAX_ELEMENTS || 8 % t->bits != 0 ||
        (t->bits < 8 && t->gather_axis == table->rank - 1)) {
        builder_fail(b, SPRAT_ERROR_MODEL, "'block_size', 'bits' or 'gather_axis' is out of range");
    }
    return b->status == SPRAT_OK;
}

static void import_gather(onnx_node *n) {
    builder *b = n->b;
    table_lookup t = {0};
    if (!read_lookup(n, &t)) {
        return;
    }
    const fact *table = &n->in[0]->fact;
    int last = table->rank - 1;
    int64_t shape[MAX_RANK], width = table->shape[last].value * (8 / t.bits);
    for (int axis = 0; axis <= last; axis++) {
        int64_t size = axis == last ? width : table->shape[axis].value;
        shape[axis] = axis == t.block_axis ? ceil_div(size, t.block) : size;
    }
    value *inside = emit_rows(b, &t, n->in[1]), *zeros = n->in[3];
    value *codes =
        emit_unpack(b, emit_gather(b, n->in[0], t.rows, t.gather_axis), t.bits, emit_i64(b, width));
    value *scales =
        gather_parameters(b, &t, emit_expand(b, n->in[2], emit_i64s(b, shape, last + 1)));
    if (zeros) {
        zeros = emit_unpack(b, gather_parameters(b, &t, zeros), t.bits, emit_i64(b, shape[last]));
    } else if (table->type == SPRAT_U8) {
        zeros = emit_expand(b, emit_scalar(b, SPRAT_U8, 1 << (t.bits - 1)), emit_shape(b, scales));
    }
    codes = dtype_is_float(table->type) ? emit_cast(b, codes, SPRAT_F32) : codes;
    /* Along the gathered axis, each element has brought its own scale. */
    quantize_attrs attrs = {.axis = t.block_axis > t.gather_axis ? t.block_axis - table->rank
                                                                 : t.block_axis,
                            .block = t.block,
                            .to = SPRAT_F32};
    if (t.block_axis == t.gather_axis) {
        attrs = (quantize_attrs){.axis = 0, .block = 1, .to = SPRAT_F32};
    }
    value *y =
        emit(b, &op_dequantize, &attrs, INPUTS(codes, emit_cast(b, scales, SPRAT_F32), zeros));
    for (int axis = t.gather_axis; axis < last; axis++) {
        inside = emit_unsqueeze(b, inside, -1);
    }
    n->out[0] = emit_cast(b, emit_where(b, inside, y, emit_f32(b, 0)), n->in[2]->fact.type);
}

static const onnx_op ops[] = {
    {"GatherBlockQuantized", .since = 1, .inputs = {3, 4}, .import = import_gather},
    {"MatMulBnb4", .since = 1, .inputs = {3, 3}, .import = import_bnb4, .flags = ONNX_WIDEN},
    {"MatMulNBits", .since = 1, .inputs = {3, 6}, .import = import_nbits, .flags = ONNX_WIDEN},
    {0},
};

const onnx_op_table onnx_microsoft_nbits_ops = {"com.microsoft", ops};
