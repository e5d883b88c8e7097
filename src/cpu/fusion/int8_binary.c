/* Sums and products that go from codes to codes without floats in memory. */
#include <math.h>

#include "cpu/fusion/rules.h"
#include "ops/math/elementwise.h"
#include "ops/quant/quantize.h"

/* (a, a_scale, a_zero?, b, b_scale, b_zero?, scale, zero?): the quantised sum or product of two
 * quantised tensors of one shape. */
typedef struct int8_binary_attrs {
    bool multiply, relu;
    dtype to;
} int8_binary_attrs;

enum { FIRST = 0, SECOND = 3, RESULT_SCALE = 6, RESULT_ZERO, INPUT_COUNT };

static status infer(inference *c) {
    const fact *a = c->in[FIRST], *b = c->in[SECOND];
    c->out->type = ((const int8_binary_attrs *)c->attrs)->to;
    fact_copy_shape(c->out, a);
    return !fact_is_fixed(a) || !fact_is_fixed(b) || fact_same_shape(a, b)
               ? SPRAT_OK
               : fail(SPRAT_ERROR_SHAPE, "the operands must have one shape");
}

static void arrange(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[FIRST], order);
    view_set_order(&s->in[FIRST], order);
    view_set_order(&s->in[SECOND], order);
    view_set_order(&s->out[0], order);
}

static void combine_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const int8_binary_attrs *attrs = s->attrs;
    const view *a = &s->in[FIRST], *b = &s->in[SECOND];
    coded_binary f = {
        .a = byte_code_of(a->type, a + QUANTIZE_SCALE, a + QUANTIZE_ZERO, 0),
        .b = byte_code_of(b->type, b + QUANTIZE_SCALE, b + QUANTIZE_ZERO, 0),
        .out = byte_code_of(attrs->to, &s->in[RESULT_SCALE], &s->in[RESULT_ZERO], 0),
        .multiply = attrs->multiply,
        .floor = attrs->relu ? 0 : -INFINITY,
    };
    KERNELS(quantize_kernels)
        ->combine(&f, (uint8_t *)s->out[0].data + begin, (const uint8_t *)a->data + begin,
                  (const uint8_t *)b->data + begin, end - begin);
}

static status run(const step *s, const run_context *c) {
    pool_ranges(c->pool, view_count(&s->out[0]), 2, combine_range, (void *)s);
    return SPRAT_OK;
}

static const op op_int8_binary = {
    .name = "int8_binary",
    .flags = OP_ELEMENTWISE | OP_IN_PLACE,
    .min_inputs = 2,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .attrs_size = sizeof(int8_binary_attrs),
    .infer = infer,
    .arrange = arrange,
    .run = run,
    .map_axis = map_axis_broadcast,
};

/* The node that computes the first input of `n`, if it is an `o` that only `n` reads. */
static const node *feeder(const node *n, const op *o) {
    return value_sole_reader(n->inputs[0]) == n ? value_from(n->inputs[0], o) : NULL;
}

static void fuse(builder *b, node *n) {
    const node *unary = feeder(n, &op_unary);
    bool relu = unary && ((const unary_function *)unary->attrs)->kind == UNARY_RELU;
    const node *binary = feeder(relu ? unary : n, &op_binary);
    if (!binary || !is_int8_encoder(n)) {
        return;
    }
    binary_kind kind = ((const binary_attrs *)binary->attrs)->kind;
    const node *x = int8_decoder(binary->inputs[0]), *y = int8_decoder(binary->inputs[1]);
    if ((kind != BINARY_ADD && kind != BINARY_MUL) || !x || !y ||
        !fact_same_shape(&x->inputs[0]->fact, &y->inputs[0]->fact)) {
        return;
    }
    int8_binary_attrs attrs = {
        .multiply = kind == BINARY_MUL, .relu = relu, .to = n->outputs[0]->fact.type};
    builder_replace(b, n->outputs[0],
                    emit(b, &op_int8_binary, &attrs,
                         INPUTS(x->inputs[0], x->inputs[1], x->inputs[2], y->inputs[0],
                                y->inputs[1], y->inputs[2], n->inputs[1], n->inputs[2])));
}

const rewrite int8_binary_rewrites[] = {{&op_quantize, fuse}, {0}};
