/* What the files of this folder share. */
#pragma once

#include "model/model.h"
#include "passes/rounding/rounding.h"

/* How a layer holds its weights, from the widest down. */
typedef enum form { FORM_32, FORM_16, FORM_8, FORM_7, FORM_4, FORM_COUNT } form;

static inline int form_bits(form f) {
    static const int bits[FORM_COUNT] = {32, 16, 8, 7, 4};
    return bits[f];
}

typedef struct layer {
    const char *name;
    layer_kind kind;
    int64_t weights;
    bool in_subgraph;
    bool allows[FORM_COUNT];
    form form;                           /* in the next trial */
    rounded_weights rounded[FORM_COUNT]; /* made on first need */
} layer;

typedef struct sample {
    const sprat_tensor *inputs;
    sprat_tensor *expected;
    bool held_out;
    size_t index; /* in the order that they were given */
    double error; /* with the fewest bits */
} sample;

typedef struct quantizer {
    sprat_quantize_options options; /* with the defaults filled in */
    model_settings settings;
    arena arena;
    graph *graph;           /* with f32 weights; each trial is a copy of it */
    sprat_model *reference; /* the trial that rounds nothing */
    LIST(layer) layers;
    LIST(sample) samples;
    size_t held_out_count;
} quantizer;

/* ---- samples.c ---- */

/* Lists the caller's samples, without copying their elements, and holds some out. */
status list_samples(quantizer *q, port_list ports, const sprat_tensor *given, size_t count);

/* ---- trial.c ---- */

/* Fills in the layers, the reference, and what it gives for each sample. */
status prepare_trials(quantizer *q, const sprat_model *model);
void free_trials(quantizer *q);

/* The model in which each layer has its present form. */
status make_trial(quantizer *q, sprat_model **trial);

/* `options` may be NULL, here and below. */
status run_sample(sprat_model *m, const sample *s, const sprat_run_options *options,
                  sprat_tensor **outputs);
void free_sample_outputs(const sprat_model *m, sprat_tensor *outputs);

/* The error of the worst output. */
status measure_sample(sprat_model *trial, const sample *s, const sprat_run_options *options,
                      double *error);

/* The worst over the samples that are, or are not, held out. It stops at one past `limit`. */
status measure_samples(const quantizer *q, sprat_model *trial, bool held_out, double limit,
                       double *error);

status show_progress(const quantizer *q, const char *stage, size_t done, size_t total);

/* ---- search.c ---- */

typedef struct choice {
    sprat_model *model;
    double error, held_out_error;
} choice;

/* Also leaves each layer in the form that it has there. Free the model, after a failure too. */
status choose_forms(quantizer *q, choice *result);

/* ---- report.c ---- */

status make_report(const quantizer *q, const choice *chosen, sprat_quantize_report **result);
