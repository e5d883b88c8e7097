#include "cpu/conv/step.h"

enum { X, WEIGHTS, BIAS, RESIDUAL };

static bool has_input(const step *s, int index) {
    return index < s->input_count && s->in[index].type != SPRAT_NONE;
}

void conv_arrange_operands(step *s) {
    view_set_order(&s->in[WEIGHTS], NULL);
    view_set_channels_last(&s->out[0]);
    if (has_input(s, BIAS)) {
        view_set_order(&s->in[BIAS], NULL);
    }
    if (has_input(s, RESIDUAL)) {
        view_want_pixels(&s->in[RESIDUAL]);
    }
}

void conv_arrange(step *s, const conv_attrs *attrs, conv_fusion fusion) {
    conv_arrange_operands(s);
    if (conv_layer_of(s, attrs, fusion, &s->in[X], &s->in[WEIGHTS], &s->out[0])
            .method->needs_pixels) {
        view_want_pixels(&s->in[X]);
    }
}

status conv_prepare(step *s, const conv_attrs *attrs, conv_fusion fusion, arena *plan) {
    conv_layer l = conv_layer_of(s, attrs, fusion, &s->in[X], &s->in[WEIGHTS], &s->out[0]);
    return conv_prepare_step(s, &l, plan);
}

status conv_prepare_step(step *s, const conv_layer *layer, arena *plan) {
    conv_layer *l = arena_copy(plan, layer, sizeof *layer);
    if (!l) {
        return fail_memory();
    }
    l->residual_pitch = has_input(s, RESIDUAL) ? view_pixel_pitch(&s->in[RESIDUAL]) : 0;
    TRY(conv_layer_prepare(l, &s->in[WEIGHTS], plan));
    s->params = l;
    s->weights = (byte_range){l->packed, l->packed_bytes};
    s->overwritable = has_input(s, RESIDUAL) && l->method == &conv_direct ? 1U << RESIDUAL : 0;
    s->scratch_bytes = conv_layer_scratch_bytes(l);
    return SPRAT_OK;
}

conv_job conv_job_of(const step *s) {
    return (conv_job){
        .layer = s->params,
        .x = s->in[X].data,
        .weights = s->in[WEIGHTS].data,
        .bias = has_input(s, BIAS) ? s->in[BIAS].data : NULL,
        .residual = has_input(s, RESIDUAL) ? s->in[RESIDUAL].data : NULL,
        .y = s->out[0].data,
        .upcoming = s->next_weights,
        .scratch = s->scratch,
    };
}

status conv_run(const step *s, const run_context *c) {
    conv_layer_run(conv_job_of(s), c->pool);
    return SPRAT_OK;
}
