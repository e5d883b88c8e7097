#include "cpu/fused.h"

#include <string.h>

#include "cpu/conv/step.h"
#include "cpu/matmul/matmul.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/quantize.h"

enum { MOST_CORE_INPUTS = 5 };

/* A core operator: the operand that each of its inputs is, and what it becomes once it is fused. */
typedef struct core_row {
    const op *core, *lowered;
    fused_operand inputs[MOST_CORE_INPUTS];
} core_row;

static const core_row *row_of(const op *core);

bool fused_convolves(const fused_attrs *attrs) {
    return attrs->core == &op_conv || attrs->core == &op_conv_transpose ||
           attrs->core == &op_conv_integer;
}

bool fused_has_integers(const fused_attrs *attrs) {
    return attrs->core == &op_matmul_integer || attrs->core == &op_conv_integer;
}

int fused_channel_axis(const fused_attrs *attrs, int x_rank, int rank) {
    if (fused_convolves(attrs)) {
        return 1 - rank;
    }
    return attrs->core == &op_matmul && attrs->matmul.transpose_result && x_rank > 1 ? -2 : -1;
}

/* ---- The fused operators, whose rules are those of the core ---- */

typedef struct core_facts {
    const fact *in[MOST_CORE_INPUTS];
    fact decoded; /* the weights that rotated codes stand for */
} core_facts;

/* What the core operator would be asked. `facts` is room for its inputs. */
static inference core_inference(const inference *c, core_facts *facts) {
    static const fact left_out;
    const fused_attrs *attrs = c->attrs;
    const core_row *row = row_of(attrs->core);
    for (int i = 0; i < row->core->max_inputs; i++) {
        facts->in[i] = (int)row->inputs[i] < c->input_count ? c->in[row->inputs[i]] : &left_out;
    }
    if (fusion_rotated_bits(&attrs->fusion)) {
        facts->decoded = fact_unknown(SPRAT_F32);
        fact_copy_shape(&facts->decoded, c->in[FUSED_WEIGHTS]);
        facts->in[FUSED_WEIGHTS] = &facts->decoded;
    }
    inference core = *c;
    core.in = facts->in;
    core.input_count = row->core->max_inputs;
    return core;
}

static const fact *operand_fact(const inference *c, fused_operand operand) {
    return (int)operand < c->input_count && fact_is_present(c->in[operand]) ? c->in[operand] : NULL;
}

static status infer(inference *c) {
    const fused_attrs *attrs = c->attrs;
    core_facts facts;
    inference core = core_inference(c, &facts);
    TRY(attrs->core->infer(&core));
    c->out->type = attrs->fusion.to ? attrs->fusion.to : c->out->type;
    const fact *gains = operand_fact(c, FUSED_GAINS);
    bool may_be_one = gains && !dim_differ(fact_count(gains), dim_of(1));
    const fact *by_channel[] = {operand_fact(c, FUSED_BIAS), may_be_one ? NULL : gains};
    for (size_t i = 0; c->out->rank > 0 && i < COUNT_OF(by_channel); i++) {
        int axis = fused_channel_axis(attrs, c->in[FUSED_X]->rank, c->out->rank);
        if (by_channel[i] && dim_differ(fact_count(by_channel[i]), fact_dim(c->out, axis))) {
            return fail(SPRAT_ERROR_SHAPE, "a bias or a scale must have a number for each channel");
        }
    }
    const fact *residual = operand_fact(c, FUSED_RESIDUAL);
    return residual ? fact_broadcast(c->out, residual) : SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    core_facts facts;
    inference core = core_inference(c, &facts);
    ((const fused_attrs *)c->attrs)->core->cost(&core, total);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    if (input == FUSED_WANTED) {
        return axis + c->out->rank - 1 - c->in[input]->rank;
    }
    if (input > FUSED_WEIGHTS) {
        return input == FUSED_RESIDUAL ? map_axis_broadcast(c, input, axis, output) : AXIS_NONE;
    }
    core_facts facts;
    inference core = core_inference(c, &facts);
    return ((const fused_attrs *)c->attrs)->core->map_axis(&core, input, axis, output);
}

#define FUSED_RULES                                                                           \
    .min_inputs = 2, .max_inputs = VARIADIC, .outputs = 1, .attrs_size = sizeof(fused_attrs), \
    .infer = infer, .cost = count_cost, .map_axis = map_axis

/* Profiles show these names, so each kind of arithmetic has its own. */
static const op op_fused_matmul = {.name = "fused_matmul", FUSED_RULES, MATMUL_IMPLEMENTATION};
static const op op_fused_blocks = {.name = "block_matmul", FUSED_RULES, MATMUL_IMPLEMENTATION};
static const op op_int8_matmul = {.name = "int8_product", FUSED_RULES, MATMUL_IMPLEMENTATION};
static const op op_int8_conv = {.name = "int8_product", FUSED_RULES, CONV_IMPLEMENTATION};
static const op op_rounded_matmul = {.name = "rounded_matmul", FUSED_RULES, MATMUL_IMPLEMENTATION};
static const op op_rounded_conv = {.name = "rounded_conv", FUSED_RULES, CONV_IMPLEMENTATION};
static const op op_fused_conv = {.name = "fused_conv", FUSED_RULES, CONV_IMPLEMENTATION};

static const core_row *row_of(const op *core) {
    static const core_row rows[] = {
        {&op_matmul, &op_fused_matmul, {FUSED_X, FUSED_WEIGHTS}},
        {&op_conv, &op_fused_conv, {FUSED_X, FUSED_WEIGHTS, FUSED_BIAS}},
        {&op_conv_transpose, &op_fused_conv, {FUSED_X, FUSED_WEIGHTS, FUSED_BIAS}},
        {&op_matmul_integer,
         &op_int8_matmul,
         {FUSED_X, FUSED_WEIGHTS, FUSED_X_ZERO, FUSED_WEIGHT_ZEROS}},
        {&op_conv_integer,
         &op_int8_conv,
         {FUSED_X, FUSED_WEIGHTS, FUSED_X_ZERO, FUSED_WEIGHT_ZEROS}},
        {&op_block_matmul,
         &op_fused_blocks,
         {FUSED_X, FUSED_WEIGHTS, FUSED_WEIGHT_SCALES, FUSED_WEIGHT_ZEROS, FUSED_BIAS}},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].core == core) {
            return &rows[i];
        }
    }
    return NULL;
}

/* False unless the node is a product or a convolution. */
static bool describe(const node *n, fused_step *f) {
    const core_row *row = row_of(n->op);
    if (!row && n->op->infer != infer) {
        return false;
    }
    f->attrs = (fused_attrs){.core = n->op};
    if (n->op->attrs_size > 0) {
        memcpy(&f->attrs, n->attrs, n->op->attrs_size);
    }
    memset(f->inputs, -1, sizeof f->inputs);
    for (int i = 0; i < n->input_count; i++) {
        f->inputs[row ? (int)row->inputs[i] : i] = (int8_t)(n->inputs[i] ? i : -1);
    }
    return true;
}

/* ---- In a graph ---- */

bool fused_of(const node *n, fused *result) {
    fused_step f;
    if (!n || !describe(n, &f)) {
        return false;
    }
    *result = (fused){.attrs = f.attrs, .name = n->name};
    for (int operand = 0; operand < FUSED_OPERANDS; operand++) {
        result->in[operand] = f.inputs[operand] < 0 ? NULL : n->inputs[f.inputs[operand]];
    }
    return true;
}

value *emit_fused(builder *b, const fused *f) {
    int count = FUSED_OPERANDS;
    while (!f->in[count - 1]) {
        count--;
    }
    b->name = f->name;
    const op *lowered = row_of(f->attrs.core)->lowered;
    if (fusion_rotated_bits(&f->attrs.fusion)) {
        lowered = fused_convolves(&f->attrs) ? &op_rounded_conv : &op_rounded_matmul;
    }
    return emit(b, lowered, &f->attrs, f->in, count);
}

/* ---- In a plan ---- */

fused_step fused_step_of(const step *s) {
    fused_step f = {0};
    describe(s->node, &f);
    return f;
}

void fused_arrange_parameters(const step *s, const fused_step *f) {
    for (fused_operand operand = FUSED_BIAS; operand < FUSED_WANTED; operand++) {
        if (operand != FUSED_RESIDUAL && f->inputs[operand] >= 0) {
            view_set_order(fused_view(s, f, operand), NULL);
        }
    }
}

gemm_epilogue fusion_epilogue(const fusion *f) {
    return (gemm_epilogue){
        .scale = f->scale, .residual_last = f->residual_last, .activation = f->activation};
}

static byte_code code_of(const step *s, const fused_step *f, dtype type, const view *scale,
                         fused_operand zero) {
    static const view left_out;
    return byte_code_of(type, scale ? scale : &left_out,
                        f->inputs[zero] < 0 ? &left_out : fused_view(s, f, zero), 0);
}

gemm_epilogue fused_epilogue(const step *s, const fused_step *f) {
    gemm_epilogue e = fusion_epilogue(&f->attrs.fusion);
    const view *gains = fused_view(s, f, FUSED_GAINS);
    e.one_gain = gains && view_count(gains) == 1;
    e.output = fused_view(s, f, FUSED_OUT_SCALE) ? GEMM_TO_CODES
               : s->out->type == SPRAT_I32       ? GEMM_TO_SUMS
                                                 : GEMM_TO_FLOATS;
    return e;
}

void fused_bind_epilogue(const step *s, const fused_step *f, gemm_epilogue *e) {
    e->gains = fused_data(s, f, FUSED_GAINS);
    e->bias = fused_data(s, f, FUSED_BIAS);
    e->residual = fused_data(s, f, FUSED_RESIDUAL);
    if (e->output == GEMM_TO_CODES) {
        e->code = code_of(s, f, s->out->type, fused_view(s, f, FUSED_OUT_SCALE), FUSED_OUT_ZERO);
    }
}

size_t fused_zero_point_bytes(const fused_attrs *attrs, int64_t channels) {
    int64_t bytes = fused_has_integers(attrs) ? channels * (int64_t)sizeof(int32_t) : 0;
    return (size_t)round_up(bytes, CACHE_LINE);
}

gemm_zero_points fused_zero_points(const step *s, const fused_step *f, int64_t channels,
                                   void *room) {
    byte_code x = code_of(s, f, s->in[FUSED_X].type, NULL, FUSED_X_ZERO);
    gemm_zero_points zeros = {.a = x.zero, .flip = x.flip};
    const view *given = fused_view(s, f, FUSED_WEIGHT_ZEROS);
    const uint8_t none = 0, *bytes = given ? given->data : &none;
    int64_t count = given ? view_count(given) : 1;
    uint8_t flip = s->in[FUSED_WEIGHTS].type == SPRAT_U8 ? 0x80 : 0;
    if (bytes[0] != flip || memcmp(bytes, bytes + 1, (size_t)count - 1) != 0) {
        int32_t *b = room;
        for (int64_t i = 0; i < channels; i++) {
            b[i] = (bytes[count == 1 ? 0 : i] ^ flip ^ 0x80) - 0x80;
        }
        zeros.b = b;
    }
    return zeros;
}
