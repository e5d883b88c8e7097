/* A pointwise convolution of activation(x * scale + shift), with constant factors for each channel:
 * a batch norm and its rectifier. x may be a concatenation of channels. The product asks for a few
 * of its rows at a time, so none of these tensors goes through memory. */
#include <math.h>

#include "cpu/conv/step.h"
#include "cpu/fusion/rules.h"
#include "kernels/conv/conv.h"
#include "kernels/unary.h"
#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/shape/shape.h"

/* The first piece of x is input 0. */
enum { WEIGHTS = 1, BIAS, RESIDUAL, SCALE, SHIFT, SECOND_PIECE, MOST_INPUTS = 96 };
enum { LEAST_PIECE_CHANNELS = 8 };

typedef struct scaled_attrs {
    conv_attrs conv;
    fusion fusion;
    unary_function activation; /* of the scaled input */
} scaled_attrs;

static int next_piece(int input) {
    return input == 0 ? SECOND_PIECE : input + 1;
}

/* ---- Shapes ---- */

static status join_piece(fact *x, const fact *piece) {
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis != 1 && dim_differ(x->shape[axis], fact_dim(piece, axis))) {
            return fail(SPRAT_ERROR_SHAPE, "the joined inputs have sizes %s and %s on axis %d",
                        dim_label(x->shape[axis]).text, dim_label(fact_dim(piece, axis)).text,
                        axis);
        }
    }
    x->shape[1] = dim_add(x->shape[1], fact_dim(piece, 1));
    return SPRAT_OK;
}

static status infer(inference *c) {
    fact x = fact_unknown(SPRAT_F32);
    fact_copy_shape(&x, c->in[0]);
    for (int i = SECOND_PIECE; i < c->input_count; i++) {
        TRY(join_piece(&x, c->in[i]));
    }
    return conv_infer_shape(&((const scaled_attrs *)c->attrs)->conv, &x, c->in[WEIGHTS],
                            c->in[BIAS], &c->out[0]);
}

static void count_cost(const inference *c, cost *total) {
    op_conv.cost(c, total);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)c;
    (void)output;
    bool is_piece = input == 0 || input >= SECOND_PIECE;
    return input == RESIDUAL || (is_piece && axis != 1) ? axis : AXIS_NONE;
}

/* ---- Planning and running ---- */

/* The inputs up to the residual are those of a fused convolution. */
static fused_step convolution_of(const step *s) {
    const scaled_attrs *a = s->attrs;
    fused_step f = {.attrs = {.conv = a->conv, .core = &op_conv, .fusion = a->fusion}};
    for (int i = 0; i < FUSED_OPERANDS; i++) {
        f.inputs[i] = (int8_t)(i <= RESIDUAL && s->in[i].type != SPRAT_NONE ? i : -1);
    }
    return f;
}

static void arrange(step *s) {
    fused_step f = convolution_of(s);
    conv_arrange_operands(s, &f);
    view_set_order(&s->in[SCALE], NULL);
    view_set_order(&s->in[SHIFT], NULL);
    for (int i = 0; i < s->input_count; i = next_piece(i)) {
        view_want_pixels(&s->in[i]);
    }
}

static status prepare(step *s, arena *plan) {
    const scaled_attrs *a = s->attrs;
    view x = s->in[0];
    x.shape[1] = s->in[WEIGHTS].shape[1];
    view_want_pixels(&x);
    conv_layer l = conv_layer_of(s, &a->conv, &a->fusion, &x, &s->in[WEIGHTS], &s->out[0]);
    l.method = &conv_direct;
    fused_step f = convolution_of(s);
    return conv_prepare_step(s, &f, &l, plan);
}

static void make_rows(const void *context, int64_t first, int64_t count, float *to, int64_t pitch) {
    const step *s = context;
    const unary_function *activation = &((const scaled_attrs *)s->attrs)->activation;
    scaling_run r = {
        .low = activation->kind == UNARY_RELU ? 0 : -INFINITY, .pixels = count, .y_pitch = pitch};
    int64_t channel = 0;
    for (int i = 0; i < s->input_count; i = next_piece(i), channel += r.channels) {
        r.y = to + channel;
        r.x_pitch = view_pixel_pitch(&s->in[i]);
        r.x = (const float *)s->in[i].data + first * r.x_pitch;
        r.channels = s->in[i].shape[1];
        r.scale = (const float *)s->in[SCALE].data + channel;
        r.shift = s->in[SHIFT].data ? (const float *)s->in[SHIFT].data + channel : NULL;
        KERNELS(conv_kernels)->scale_rows(&r);
    }
    if (activation->kind != UNARY_RELU && activation->kind != UNARY_IDENTITY) {
        KERNELS(unary_kernels)->apply(activation, to, pitch, to, pitch, count, channel);
    }
}

static status run(const step *s, const run_context *c) {
    conv_job *job = conv_job_of(s);
    job->source = &(gemm_source){make_rows, s};
    conv_layer_run(job, c->pool);
    return SPRAT_OK;
}

static const op op_scaled_conv = {
    .name = "scaled_conv",
    .flags = OP_FLUSHES_DENORMALS | OP_PITCHED_CHANNELS,
    .min_inputs = 2,
    .max_inputs = VARIADIC,
    .outputs = 1,
    .attrs_size = sizeof(scaled_attrs),
    .packed_inputs = 1 << WEIGHTS,
    .pitched_inputs = 1U << RESIDUAL | UINT32_MAX << SECOND_PIECE,
    .infer = infer,
    .arrange = arrange,
    .prepare = prepare,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};

/* ---- The rewrite ---- */

static const node *sole_producer(const value *v, const op *o) {
    return value_sole_reader(v) ? value_from(v, o) : NULL;
}

static bool is_per_channel(const tensor *t, const fact *x) {
    int axis = t ? t->rank - x->rank + 1 : -1;
    return (axis == 0 || axis == 1) && t->shape[axis] == t->count && dim_is(x->shape[1], t->count);
}

/* If *x combines a tensor with a factor for each channel, steps back to it and gives the factor. */
static value *take_factor(value **x, binary_kind kind) {
    const node *n = sole_producer(*x, &op_binary);
    for (int side = 0; n && side < 2 && ((const binary_attrs *)n->attrs)->kind == kind; side++) {
        if (fact_same_shape(&n->inputs[side]->fact, &(*x)->fact) &&
            is_per_channel(n->inputs[1 - side]->constant, &(*x)->fact) &&
            node_may_flush_denormals(n)) {
            *x = n->inputs[side];
            return n->inputs[1 - side];
        }
    }
    return NULL;
}

/* Lists the pieces of x among the inputs, and gives the count of those. */
static int take_pieces(value *x, value **inputs) {
    const node *concat = sole_producer(x, &op_concat);
    bool splits = concat && concat->input_count < MOST_INPUTS - SECOND_PIECE &&
                  axis_from_front(((const concat_attrs *)concat->attrs)->axis, x->fact.rank) == 1;
    for (int i = 0; splits && i < concat->input_count; i++) {
        const fact *piece = &concat->inputs[i]->fact;
        splits = piece->rank == x->fact.rank && dim_is_fixed(piece->shape[1]) &&
                 piece->shape[1].value >= LEAST_PIECE_CHANNELS;
    }
    int count = 0;
    for (int i = 0; i < (splits ? concat->input_count : 1); i++, count = next_piece(count)) {
        inputs[count] = splits ? concat->inputs[i] : x;
    }
    return count;
}

static void fuse_scaling(builder *b, node *n) {
    fused conv;
    if (!f32_conv_of(n, &conv) || !conv_is_pointwise(&conv)) {
        return;
    }
    value *x = conv.in[0];
    const tensor *weights = conv.in[WEIGHTS]->constant;
    if (x->fact.rank != weights->rank || !dim_is(x->fact.shape[1], weights->shape[1]) ||
        weights->shape[0] < LEAST_PIECE_CHANNELS) {
        return;
    }
    scaled_attrs attrs = {.conv = conv.attrs.conv, .fusion = conv.attrs.fusion};
    const node *unary = sole_producer(x, &op_unary);
    if (unary && ((const unary_function *)unary->attrs)->kind < UNARY_NOT &&
        node_may_flush_denormals(unary)) {
        attrs.activation = *(const unary_function *)unary->attrs;
        x = unary->inputs[0];
    }
    value *inputs[MOST_INPUTS] = {NULL, conv.in[WEIGHTS], conv.in[BIAS], conv.in[RESIDUAL]};
    inputs[SHIFT] = take_factor(&x, BINARY_ADD);
    inputs[SCALE] = take_factor(&x, BINARY_MUL);
    if (inputs[SCALE]) {
        int count = take_pieces(x, inputs);
        builder_replace(b, n->outputs[0], emit(b, &op_scaled_conv, &attrs, inputs, count));
    }
}

const rewrite scaled_conv_rewrites[] = {{NULL, fuse_scaling}, {0}};
