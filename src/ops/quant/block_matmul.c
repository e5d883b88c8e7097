#include "ops/quant/block_matmul.h"

enum { X, CODES, SCALES, ZEROS, BIAS, INPUT_COUNT };

enum { MAX_BLOCK = 1 << 15 }; /* keeps a block's sums within 32 bits */

bool block_matmul_takes(int64_t bits, int64_t block) {
    return (bits == 2 || bits == 4 || bits == 8) && block > 0 && block <= MAX_BLOCK &&
           block % 16 == 0;
}

const float *block_codebook_entries(block_codebook codebook) {
    static const float fp4[CODEBOOK_SIZE] = {
        0, 1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
        0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F,
    };
    static const float nf4[CODEBOOK_SIZE] = {
        -1,           -0.6961928F,  -0.52507305F,  -0.3949175F,
        -0.28444138F, -0.18477343F, -0.091050036F, 0,
        0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
        0.44070983F,  0.562617F,    0.72295684F,   1,
    };
    return codebook == CODEBOOK_FP4 ? fp4 : codebook == CODEBOOK_NF4 ? nf4 : NULL;
}

static status check_input(const inference *c, int index, const char *name, dtype type, dim count) {
    const fact *f = c->in[index];
    if (fact_is_present(f) && (f->type != type || dim_differ(fact_count(f), count))) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be %s elements of %s", name,
                    dim_label(count).text, dtype_name(type));
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    const block_matmul_attrs *attrs = c->attrs;
    const fact *x = c->in[X];
    int64_t weights;
    if (x->type != SPRAT_F32 || !block_matmul_takes(attrs->bits, attrs->block)) {
        return fail(SPRAT_ERROR_MODEL, "it takes float32, 2, 4 or 8 bits, and blocks of 16n");
    }
    if (attrs->codebook &&
        (attrs->bits != 4 || attrs->rounds_input || fact_is_present(c->in[ZEROS]))) {
        return fail(SPRAT_ERROR_MODEL, "a codebook takes 4 bits, no zeros and no rounded input");
    }
    TRY(shape_count(2, (int64_t[]){attrs->columns, attrs->depth}, &weights));
    dim blocks = dim_mul(dim_of(attrs->columns), dim_of(ceil_div(attrs->depth, attrs->block)));
    TRY(check_input(c, CODES, "weights", SPRAT_U8,
                    dim_mul(blocks, dim_of(attrs->block * attrs->bits / 8))));
    TRY(check_input(c, SCALES, "scales", SPRAT_F32, blocks));
    TRY(check_input(c, ZEROS, "zero points", SPRAT_U8, blocks));
    TRY(check_input(c, BIAS, "bias", SPRAT_F32, dim_of(attrs->columns)));
    if (x->rank == 0 || attrs->depth == 0 || dim_differ(fact_dim(x, -1), dim_of(attrs->depth))) {
        return fail(SPRAT_ERROR_SHAPE, "the input's last axis must have the weights' depth, %lld",
                    (long long)attrs->depth);
    }
    fact_copy_shape(c->out, x);
    if (x->rank != RANK_UNKNOWN) {
        c->out->shape[x->rank - 1] = dim_of(attrs->columns);
    }
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    const block_matmul_attrs *attrs = c->attrs;
    total->multiply_adds = dim_mul(fact_count(c->in[X]), dim_of(attrs->columns));
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    return input == X && axis < c->in[X]->rank - 1 ? axis : AXIS_NONE;
}

static const char *const codebook_names[] = {"none", "fp4", "nf4", NULL};

static const field fields[] = {
    FIELD(block_matmul_attrs, depth),
    FIELD(block_matmul_attrs, columns),
    FIELD(block_matmul_attrs, block),
    FIELD(block_matmul_attrs, bits),
    FIELD(block_matmul_attrs, rounds_input),
    ENUM_FIELD(block_matmul_attrs, codebook, codebook_names),
    {0},
};

const op op_block_matmul = {
    .name = "block_matmul",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 3,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .attrs_size = sizeof(block_matmul_attrs),
    .fields = fields,
    .infer = infer,
    .cost = count_cost,
    .map_axis = map_axis,
};
