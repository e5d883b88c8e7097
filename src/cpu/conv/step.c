#include "cpu/conv/step.h"

#include "cpu/backend.h"

const implementation cpu_conv = {CONV_IMPLEMENTATION};

typedef struct conv_step {
    conv_layer layer;
    fused_step fused;
    conv_job job;       /* each run only binds its operands, which shows in tiny layers */
    size_t zeros_bytes; /* at the start of the scratch */
} conv_step;

static conv_layer layer_of(const step *s, const fused_step *f) {
    const fused_attrs *a = &f->attrs;
    return a->core == &op_conv_transpose ? conv_transposed_layer_of(s, &a->transposed, &a->fusion)
                                         : conv_layer_of(s, &a->conv, &a->fusion, &s->in[FUSED_X],
                                                         &s->in[FUSED_WEIGHTS], s->out);
}

void conv_arrange_operands(step *s, const fused_step *f) {
    view_set_order(&s->in[FUSED_WEIGHTS], NULL);
    view_set_channels_last(s->out);
    fused_arrange_parameters(s, f);
    if (fused_view(s, f, FUSED_RESIDUAL)) {
        view_want_pixels(fused_view(s, f, FUSED_RESIDUAL));
    }
}

void conv_arrange(step *s) {
    fused_step f = fused_step_of(s);
    conv_arrange_operands(s, &f);
    conv_layer l = layer_of(s, &f);
    if (l.method->needs_pixels || conv_is_rotated(&l)) {
        view_want_pixels(&s->in[FUSED_X]);
    }
}

status conv_prepare(step *s, arena *plan) {
    fused_step f = fused_step_of(s);
    conv_layer l = layer_of(s, &f);
    return conv_prepare_step(s, &f, &l, plan);
}

status conv_prepare_step(step *s, const fused_step *f, const conv_layer *layer, arena *plan) {
    conv_step *p = s->params = arena_new(plan, conv_step, 1);
    if (!p) {
        return fail_memory();
    }
    *p = (conv_step){.layer = *layer,
                     .fused = *f,
                     .zeros_bytes = fused_zero_point_bytes(&f->attrs, s->out->shape[1])};
    conv_layer *l = &p->layer;
    const view *residual = fused_view(s, f, FUSED_RESIDUAL);
    l->residual_pitch = residual ? view_pixel_pitch(residual) : 0;
    TRY(conv_layer_prepare(l, &s->in[FUSED_WEIGHTS], plan));
    s->weights = (byte_range){.data = l->packed, .bytes = l->packed_bytes};
    s->overwritable = residual && l->method == &conv_direct ? 1U << FUSED_RESIDUAL : 0;
    s->scratch_bytes = p->zeros_bytes + conv_layer_scratch_bytes(l);
    p->job = (conv_job){
        .layer = l, .epilogue = fused_epilogue(s, f), .rotation = {.channels = l->inputs}};
    p->job.epilogue.residual_pitch = l->residual_pitch;
    return SPRAT_OK;
}

conv_job *conv_job_of(const step *s) {
    conv_step *p = s->params;
    conv_job *job = &p->job;
    job->x = s->in[FUSED_X].data;
    job->weights = s->in[FUSED_WEIGHTS].data;
    job->y = s->out->data;
    job->rotation.factors = fused_data(s, &p->fused, FUSED_FACTORS);
    job->upcoming = s->next_weights;
    job->scratch = (char *)s->scratch + p->zeros_bytes;
    fused_bind_epilogue(s, &p->fused, &job->epilogue);
    if (p->zeros_bytes) {
        job->zeros = fused_zero_points(s, &p->fused, s->out->shape[1], s->scratch);
    }
    return job;
}

status conv_run(const step *s, const run_context *c) {
    conv_layer_run(conv_job_of(s), c->pool);
    return SPRAT_OK;
}
