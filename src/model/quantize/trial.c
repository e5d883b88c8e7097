/* Trials: copies of the model with some layers rounded, and their errors. They share their
 * tensors, so the weights of a form are rounded and packed once. */
#include <math.h>

#include "base/watch.h"
#include "formats/content_digest.h"
#include "model/compare.h"
#include "model/handover.h"
#include "model/model_internal.h"
#include "model/precision.h"
#include "model/quantize/quantizer.h"

status show_progress(const quantizer *q, const char *stage, size_t done, size_t total) {
    if (q->options.progress) {
        watch *paused = watch_pause();
        q->options.progress(q->options.context, stage, done, total);
        watch_resume(paused);
    }
    return watch_poll();
}

/* ---- Making ---- */

typedef struct layer_cursor {
    quantizer *q;
    size_t index;
} layer_cursor;

/* A copy has the same layers in the same order. */
static status apply_form(void *context, const weight_layer *found) {
    layer_cursor *at = context;
    if (at->index == at->q->layers.count) {
        return SPRAT_OK;
    }
    layer *l = &at->q->layers.items[at->index++];
    rounded_weights *rounded = &l->rounded[l->form];
    if (l->form == FORM_32) {
        return SPRAT_OK;
    }
    TRY(rounded->bits ? SPRAT_OK
                      : round_weights(found, form_bits(l->form), at->q->settings.pool, rounded));
    /* Other weights make another model, for frozen states. */
    fingerprint *print = &found->graph->root->fingerprint;
    print->whole = content_digest_number(print->whole, at->index * FORM_COUNT + l->form);
    print->sampled = print->whole;
    return layer_take_weights(found, rounded);
}

status make_trial(quantizer *q, sprat_model **trial) {
    graph *g = NULL;
    TRY(graph_copy(q->graph, &g));
    status rounded = visit_layers(g, apply_form, &(layer_cursor){.q = q});
    if (rounded != SPRAT_OK) {
        graph_free(g);
        return rounded;
    }
    return model_from_graph(g, &q->settings, trial);
}

/* ---- Measuring ---- */

void free_sample_outputs(const sprat_model *m, sprat_tensor *outputs) {
    for (size_t i = 0; outputs && i < model_outputs(m).count; i++) {
        handover_free(&outputs[i]);
    }
    mem_free(outputs);
}

status run_sample(sprat_model *m, const sample *s, const sprat_run_options *options,
                  sprat_tensor **outputs) {
    *outputs = mem_calloc(model_outputs(m).count, sizeof **outputs);
    status ran =
        *outputs ? model_run(m, s->inputs, *outputs, options ? options : &(sprat_run_options){0})
                 : fail_memory();
    if (ran != SPRAT_OK) {
        mem_free(*outputs);
        *outputs = NULL;
    }
    return ran;
}

status measure_sample(sprat_model *trial, const sample *s, const sprat_run_options *options,
                      double *error) {
    sprat_tensor *outputs = NULL;
    status ran = run_sample(trial, s, options, &outputs);
    /* Where results decide shapes, rounding can make a run fail. */
    *error = ran == SPRAT_OK ? 0 : INFINITY;
    for (size_t i = 0; outputs && i < model_outputs(trial).count; i++) {
        *error = fmax(*error, tensor_error(&outputs[i], &s->expected[i]));
    }
    free_sample_outputs(trial, outputs);
    return ran == SPRAT_ERROR_SHAPE ? SPRAT_OK : ran;
}

status measure_samples(const quantizer *q, sprat_model *trial, bool held_out, double limit,
                       double *error) {
    *error = 0;
    for (size_t i = 0; i < q->samples.count && *error <= limit; i++) {
        double own = 0;
        const sample *s = &q->samples.items[i];
        TRY(s->held_out == held_out ? measure_sample(trial, s, NULL, &own) : SPRAT_OK);
        *error = fmax(*error, own);
    }
    return SPRAT_OK;
}

/* ---- Preparing ---- */

static status add_layer(void *context, const weight_layer *found) {
    quantizer *q = context;
    layer l = {.name = found->node->name ? found->node->name : "",
               .kind = found->kind,
               .weights = found->weights->count,
               .in_subgraph = found->graph->depth > 0,
               .allows = {true}};
    for (form f = FORM_16; f < FORM_COUNT; f++) {
        l.allows[f] = form_bits(f) >= q->options.bits && layer_gains_from(found, form_bits(f));
    }
    l.allows[FORM_7] &=
        q->options.bits == 7; /* a decoder waits for bytes, and these are no fewer */
    return list_push(&q->layers, l);
}

status prepare_trials(quantizer *q, const sprat_model *model) {
    TRY(model_copy_graph(model, SPRAT_STAGE_SOURCE, &q->graph));
    TRY(visit_layers(q->graph, add_layer, q));
    TRY(make_trial(q, &q->reference));
    for (size_t i = 0; i < q->samples.count; i++) {
        TRY(show_progress(q, "running the samples", i, q->samples.count));
        sample *s = &q->samples.items[i];
        status ran = run_sample(q->reference, s, NULL, &s->expected);
        TRY(ran == SPRAT_OK ? ran : fail_within(ran, "sample %zu", i + 1));
    }
    return SPRAT_OK;
}

void free_trials(quantizer *q) {
    for (size_t i = 0; q->reference && i < q->samples.count; i++) {
        free_sample_outputs(q->reference, q->samples.items[i].expected);
    }
    for (size_t i = 0; i < q->layers.count; i++) {
        for (form f = FORM_16; f < FORM_COUNT; f++) {
            rounded_weights_release(&q->layers.items[i].rounded[f]);
        }
    }
    mem_free(q->layers.items);
    model_free(q->reference);
    graph_free(q->graph);
}
