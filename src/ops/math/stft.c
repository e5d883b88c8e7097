#include "ops/index/indices.h"
#include "ops/math/fourier_transform.h"

static status infer_frame_length(const inference *c, dim *length) {
    const fact *window = c->in[STFT_WINDOW];
    bool windowed = fact_is_present(window);
    if (windowed &&
        (window->type != c->in[0]->type || (window->rank != RANK_UNKNOWN && window->rank != 1))) {
        return fail(SPRAT_ERROR_MODEL, "the window must be a vector of the signal's type");
    }
    *length = windowed ? fact_dim(window, 0) : fact_dim(c->in[0], 1);
    if (fact_is_present(c->in[STFT_LENGTH])) {
        TRY(read_integer_operand(c->in[STFT_LENGTH], "the frame length", length));
        if (windowed && dim_differ(*length, fact_dim(window, 0))) {
            return fail(SPRAT_ERROR_SHAPE, "the window must be as long as a frame, %s",
                        dim_label(*length).text);
        }
    }
    return fourier_check_positive(*length, "frame length");
}

static status infer_stft(inference *c) {
    const stft_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    dim hop, length;
    TRY(fourier_check_signal(x));
    if (x->rank != RANK_UNKNOWN && x->rank != 3) {
        return fail(SPRAT_ERROR_SHAPE, "the signal must be [batch, samples, 1 or 2]");
    }
    TRY(read_integer_operand(c->in[STFT_STEP], "the frame step", &hop));
    TRY(fourier_check_positive(hop, "frame step"));
    TRY(infer_frame_length(c, &length));
    dim spare = dim_sub(fact_dim(x, 1), length);
    if (dim_is_fixed(spare) && spare.value < 0) {
        return fail(SPRAT_ERROR_SHAPE, "the signal is shorter than a frame, %s",
                    dim_label(length).text);
    }
    TRY(fact_set_rank(c->out, 4));
    c->out->shape[0] = fact_dim(x, 0);
    c->out->shape[1] = dim_add(dim_div(spare, hop), dim_of(1));
    c->out->shape[2] = attrs->one_sided ? one_sided_length(length) : length;
    c->out->shape[3] = dim_of(2);
    return SPRAT_OK;
}

static int map_stft_axis(const inference *c, int input, int axis, int output) {
    (void)c, (void)output;
    return input == 0 && axis == 0 ? 0 : AXIS_NONE;
}

static status prepare_stft(step *s, arena *plan) {
    const view *x = &s->in[0], *window = &s->in[STFT_WINDOW];
    int64_t length = fourier_integer_input(
        s, STFT_LENGTH, window->type == SPRAT_NONE ? x->shape[1] : window->shape[0]);
    int64_t hop = min_i64(fourier_integer_input(s, STFT_STEP, 0), x->shape[1]);
    view frames = {.type = x->type,
                   .rank = 4,
                   .shape = {x->shape[0], s->out[0].shape[1], length, x->shape[2]},
                   .strides = {x->strides[0], hop * x->strides[1], x->strides[1], x->strides[2]}};
    return fourier_prepare(s, plan, (transform){.in = frames, .axis = 2}, length);
}

static void arrange_stft(step *s) {
    if (s->in[STFT_WINDOW].type != SPRAT_NONE) {
        view_set_order(&s->in[STFT_WINDOW], NULL);
    }
}

static status run_stft(const step *s, const run_context *c) {
    const view *window = &s->in[STFT_WINDOW];
    return fourier_run(s, c, window->type == SPRAT_NONE ? NULL : window->data);
}

const op op_stft = {
    .name = "stft",
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 1,
    .attrs_size = sizeof(stft_attrs),
    .fields = (const field[]){FIELD(stft_attrs, one_sided), {0}},
    .value_inputs = 1 << STFT_STEP | 1 << STFT_LENGTH,
    .infer = infer_stft,
    .arrange = arrange_stft,
    .prepare = prepare_stft,
    .run = run_stft,
    .map_axis = map_stft_axis,
};
