#include "ops/quant/block_matmul.h"

#include <string.h>

#include "kernels/matrix/block_gemm.h"
#include "kernels/matrix/gemm.h"
#include "kernels/matrix/wanted_rows.h"
#include "tensor/packed.h"

enum { X, CODES, SCALES, ZEROS, BIAS, WANTED, INPUT_COUNT };

enum {
    MAX_BLOCK = 1 << 15, /* keeps a block's sums within 32 bits */
    DIRECT_ROWS = 2,     /* past this, expanding the weights once beats decoding them for each */
    BLOCK_ROWS = 256,
    EXPANDED_DEPTH = 512,
};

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
    if (x->rank != RANK_UNKNOWN) {
        TRY(check_input(c, WANTED, "flags of the rows", SPRAT_BOOL, fact_span(x, 0, x->rank - 1)));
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

/* ---- Planning ---- */

typedef struct product {
    const block_kernels *kernels;
    block_weights w; /* without data if each run packs the weights */
    int64_t rows, block_rows, panels, expanded_blocks;
    bool expands;
    /* The scratch holds these in turn, the last once for each thread. */
    size_t packed_bytes, staged_bytes, terms_bytes, worker_bytes;
} product;

static const void *optional_data(const view *v) {
    return v->type == SPRAT_NONE ? NULL : v->data;
}

static size_t packed_bytes(const product *p) {
    int64_t bytes = p->panels * p->kernels->panel * p->w.blocks * block_bytes(&p->w);
    return (size_t)round_up(bytes, CACHE_LINE);
}

static block_weights pack_into(const step *s, void *memory) {
    const product *p = s->params;
    block_weights w = p->w;
    w.data = memory;
    for (int64_t column = 0; column < w.columns; column += p->kernels->panel) {
        p->kernels->pack(&w, column, s->in[CODES].data, s->in[SCALES].data,
                         optional_data(&s->in[ZEROS]));
    }
    return w;
}

static status build_packed(void *context, void **form) {
    const step *s = context;
    *form = mem_alloc_aligned(packed_bytes(s->params));
    if (!*form) {
        return fail_memory();
    }
    pack_into(s, *form);
    return SPRAT_OK;
}

static status pack_constants(step *s, product *p) {
    static const packing how = {build_packed};
    struct {
        const void *codes, *scales, *zeros; /* where they start in their constants */
        int64_t columns, blocks, block, bits, coded, scales_owner, zeros_owner;
    } key = {s->in[CODES].data, s->in[SCALES].data,   optional_data(&s->in[ZEROS]),
             p->w.columns,      p->w.blocks,          p->w.block,
             p->w.bits,         p->w.codebook != NULL};
    TRY(tensor_serial(s->in[SCALES].constant, &key.scales_owner));
    TRY(tensor_serial(key.zeros ? s->in[ZEROS].constant : NULL, &key.zeros_owner));
    return tensor_packed(s->in[CODES].constant, &how, &key, sizeof key, s,
                         (const void **)&p->w.data);
}

static size_t expanded_bytes(const product *p) {
    return (size_t)(p->expanded_blocks * p->w.block * p->kernels->panel) * sizeof(float);
}

static status prepare(step *s, arena *plan) {
    const block_matmul_attrs *attrs = s->attrs;
    product *p = s->params = arena_new(plan, product, 1);
    if (!p) {
        return fail_memory();
    }
    p->kernels = KERNELS(block_kernels);
    p->w = (block_weights){.columns = attrs->columns,
                           .blocks = ceil_div(attrs->depth, attrs->block),
                           .block = attrs->block,
                           .bits = attrs->bits,
                           .has_zeros = s->in[ZEROS].type != SPRAT_NONE,
                           .codebook = block_codebook_entries(attrs->codebook)};
    p->rows = view_count(&s->in[X]) / attrs->depth;
    p->block_rows = round_up(ceil_div(p->rows, ceil_div(p->rows, BLOCK_ROWS)), 12);
    p->panels = ceil_div(attrs->columns, p->kernels->panel);
    p->expands = !attrs->rounds_input && p->rows > DIRECT_ROWS;
    int64_t blocks = p->rows * p->w.blocks;
    if (p->expands) {
        p->expanded_blocks = min_i64(p->w.blocks, ceil_div(EXPANDED_DEPTH, attrs->block));
        p->worker_bytes = expanded_bytes(p) +
                          gemm_scratch_bytes(p->block_rows, p->expanded_blocks * attrs->block);
    } else {
        int64_t unit = attrs->rounds_input ? 1 : sizeof(float);
        p->staged_bytes = (size_t)round_up(blocks * attrs->block * unit, CACHE_LINE);
        p->terms_bytes = (size_t)round_up(blocks * (int64_t)sizeof(block_terms), CACHE_LINE);
    }
    if (s->in[CODES].constant && s->in[SCALES].constant &&
        (!p->w.has_zeros || s->in[ZEROS].constant)) {
        TRY(pack_constants(s, p));
    } else {
        p->packed_bytes = packed_bytes(p);
    }
    s->scratch_bytes =
        p->packed_bytes + p->staged_bytes + p->terms_bytes + (size_t)s->threads * p->worker_bytes;
    return SPRAT_OK;
}

/* ---- Running ---- */

typedef struct product_run {
    const step *s;
    block_weights w;
    char *staged;
    block_terms *terms;
} product_run;

static void stage_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const product_run *r = context;
    const product *p = r->s->params;
    const block_matmul_attrs *attrs = r->s->attrs;
    int64_t padded = p->w.blocks * p->w.block;
    for (int64_t row = begin; row < end; row++) {
        const float *from = (const float *)r->s->in[X].data + row * attrs->depth;
        if (attrs->rounds_input) {
            p->kernels->round_row(&p->w, from, attrs->depth, (int8_t *)r->staged + row * padded,
                                  r->terms + row * p->w.blocks);
        } else {
            float *to = (float *)r->staged + row * padded;
            memcpy(to, from, (size_t)attrs->depth * sizeof(float));
            memset(to + attrs->depth, 0, (size_t)(padded - attrs->depth) * sizeof(float));
        }
    }
}

/* Rows [begin, end) by the panel that starts at `column`. */
typedef struct part {
    int64_t begin, end, column;
    const bool *wanted;
} part;

static void multiply_expanded(const product_run *r, part at, int worker) {
    const product *p = r->s->params;
    const float *bias = optional_data(&r->s->in[BIAS]);
    int64_t depth = ((const block_matmul_attrs *)r->s->attrs)->depth, panel = p->kernels->panel;
    char *expanded = r->staged + (size_t)worker * p->worker_bytes;
    gemm g = {.rows = p->rows,
              .a = {.pitch = depth},
              .out = (float *)r->s->out[0].data + at.column,
              .out_pitch = p->w.columns,
              .epilogue = {.bias = bias ? bias + at.column : NULL}};
    for (int64_t first = 0; first < p->w.blocks; first += p->expanded_blocks) {
        int64_t count = min_i64(p->expanded_blocks, p->w.blocks - first), k = first * p->w.block;
        p->kernels->expand(&r->w, at.column, first, count, (float *)expanded);
        g.a.data = (const float *)r->s->in[X].data + k;
        g.b = gemm_b_init(expanded, min_i64(count * p->w.block, depth - k),
                          min_i64(panel, p->w.columns - at.column));
        g.b.pitch = g.b.columns == panel && g.b.panel == panel ? 0 : panel;
        for (interval run = next_wanted_rows(at.wanted, at.begin, at.end); run.begin < at.end;
             run = next_wanted_rows(at.wanted, run.end, at.end)) {
            gemm_block(&g, run.begin, run.end, 0, g.b.columns, expanded + expanded_bytes(p));
        }
        g.epilogue = (gemm_epilogue){.residual = g.out, .residual_pitch = g.out_pitch};
    }
}

static void multiply_staged(const product_run *r, part at) {
    const product *p = r->s->params;
    bool rounded = ((const block_matmul_attrs *)r->s->attrs)->rounds_input;
    int64_t row_bytes = p->w.blocks * p->w.block * (rounded ? 1 : (int64_t)sizeof(float));
    for (interval run = next_wanted_rows(at.wanted, at.begin, at.end); run.begin < at.end;
         run = next_wanted_rows(at.wanted, run.end, at.end)) {
        block_product rows = {.w = r->w,
                              .rows = run.end - run.begin,
                              .column = at.column,
                              .a = r->staged + run.begin * row_bytes,
                              .terms = r->terms + run.begin * p->w.blocks,
                              .bias = optional_data(&r->s->in[BIAS]),
                              .out = (float *)r->s->out[0].data + run.begin * p->w.columns,
                              .native = cpu()->vnni};
        (rounded ? p->kernels->multiply_rounded : p->kernels->multiply_floats)(&rows);
    }
}

static void multiply_parts(void *context, int64_t begin, int64_t end, int worker) {
    const product_run *r = context;
    const product *p = r->s->params;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = i / p->panels * p->block_rows;
        part at = {row, min_i64(row + p->block_rows, p->rows), i % p->panels * p->kernels->panel,
                   optional_data(&r->s->in[WANTED])};
        if (p->expands) {
            multiply_expanded(r, at, worker);
        } else {
            multiply_staged(r, at);
        }
    }
}

static status run(const step *s, const run_context *c) {
    const product *p = s->params;
    char *staged = (char *)s->scratch + p->packed_bytes;
    product_run r = {s, p->w.data ? p->w : pack_into(s, s->scratch), staged,
                     (block_terms *)(staged + p->staged_bytes)};
    int64_t depth = p->w.blocks * p->w.block;
    if (!p->expands) {
        pool_ranges(c->pool, p->rows, 4 * depth, stage_rows, &r);
    }
    clear_unwanted_rows(optional_data(&s->in[WANTED]), s->out[0].data, p->rows, p->w.columns);
    int64_t work = (min_i64(p->rows, p->block_rows) + 2) * p->kernels->panel * depth / 8;
    pool_long_ranges(c->pool, ceil_div(p->rows, p->block_rows) * p->panels, work, multiply_parts,
                     &r);
    return SPRAT_OK;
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
    .prepare = prepare,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};
