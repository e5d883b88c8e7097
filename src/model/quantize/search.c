/* The search for the fastest forms within the tolerance.
 *
 * Each layer is first rounded alone, to see how much error it causes and how much work it does. The
 * steps from one form to the next are then sorted by the error that they add for the time that they
 * save, and a bisection measures how many of them the tolerance allows. No clock has a say, so the
 * same samples give the same model. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/quantize/quantizer.h"

enum { PROBING_SAMPLES = 2 };

/* The share of the tolerance that the choice may use. The rest is for inputs that it never saw. */
static const double MARGIN = 0.9;

/* The time of a multiply-add, and the square of its error, relative to other forms. */
static const double TIME[FORM_COUNT] = {1, 0.55, 0.35, 0.27, 0.2};
static const double NOISE[FORM_COUNT] = {0, 0.001, 1, 4, 50};

typedef struct narrowing {
    layer *layer;
    form form;
    double price; /* the error that it adds, for the time that it saves */
} narrowing;

typedef struct search {
    quantizer *q;
    LIST(narrowing) steps;
} search;

/* ---- What each step costs ---- */

/* The back end's operators for rounded weights have names that start so. */
static void add_rounded_work(void *context, const sprat_timing *timing) {
    if (strncmp(timing->op, "rounded_", strlen("rounded_")) == 0) {
        *(double *)context += (double)timing->multiply_adds;
    }
}

typedef struct probe {
    double noise; /* the square of the outputs' error, at 8 bits */
    double work;
} probe;

/* A layer in a subgraph may run for only some samples, so it meets them all. */
static status probe_layer(quantizer *q, layer *l, probe *result) {
    form probed = l->allows[FORM_8] ? FORM_8 : FORM_16;
    sprat_model *trial = NULL;
    l->form = probed;
    status measured = make_trial(q, &trial);
    l->form = FORM_32;
    *result = (probe){0};
    sprat_run_options options = {.profile = add_rounded_work, .context = &result->work};
    size_t wanted = l->in_subgraph ? q->samples.count : PROBING_SAMPLES, count = 0;
    for (size_t i = 0; i < q->samples.count && count < wanted && measured == SPRAT_OK; i++) {
        if (!q->samples.items[i].held_out) {
            double error = 0;
            measured = measure_sample(trial, &q->samples.items[i], &options, &error);
            result->noise += error * error / NOISE[probed];
            count++;
        }
    }
    model_free(trial);
    result->noise /= (double)count;
    result->work /= (double)count;
    return measured;
}

static status add_steps(search *s, layer *l, probe p) {
    /* Nothing is known of a layer that no sample ran. */
    if (l->in_subgraph && (l->kind == LAYER_TABLE ? p.noise : p.work) == 0) {
        return SPRAT_OK;
    }
    double work = fmax(p.work, (double)l->weights), price = 0;
    for (form wider = FORM_32, f = FORM_16; f < FORM_COUNT; f++) {
        if (l->allows[f]) {
            double added = p.noise * (NOISE[f] - NOISE[wider]);
            price = fmax(price, added / (work * (TIME[wider] - TIME[f])));
            TRY(list_push(&s->steps, (narrowing){.layer = l, .form = f, .price = price}));
            wider = f;
        }
    }
    return SPRAT_OK;
}

static int compare_steps(const void *first, const void *second) {
    const narrowing *a = first, *b = second;
    if (a->price != b->price) {
        return a->price < b->price ? -1 : 1;
    }
    if (a->form != b->form) {
        return a->form < b->form ? -1 : 1;
    }
    return (a->layer > b->layer) - (a->layer < b->layer);
}

static void take_steps(const search *s, size_t count) {
    for (size_t i = 0; i < s->q->layers.count; i++) {
        s->q->layers.items[i].form = FORM_32;
    }
    for (size_t i = 0; i < count; i++) {
        s->steps.items[i].layer->form = s->steps.items[i].form;
    }
}

static status price_steps(search *s) {
    quantizer *q = s->q;
    take_steps(s, 0);
    for (size_t i = 0; i < q->layers.count; i++) {
        TRY(show_progress(q, "trying each layer", i, q->layers.count));
        probe p;
        TRY(probe_layer(q, &q->layers.items[i], &p));
        TRY(add_steps(s, &q->layers.items[i], p));
    }
    if (s->steps.count > 0) {
        qsort(s->steps.items, s->steps.count, sizeof(narrowing), compare_steps);
    }
    return SPRAT_OK;
}

/* ---- How many steps ---- */

/* Makes `best` the trial of that many steps, if that is within the limit or takes none. */
static status try_steps(const search *s, size_t count, double limit, choice *best, bool *fits) {
    take_steps(s, count);
    choice tried = {0};
    status measured = make_trial(s->q, &tried.model);
    if (measured == SPRAT_OK) {
        measured =
            measure_samples(s->q, tried.model, false, count ? limit : INFINITY, &tried.error);
    }
    *fits = measured == SPRAT_OK && (tried.error <= limit || count == 0);
    model_free(*fits ? best->model : tried.model);
    *best = *fits ? tried : *best;
    return measured;
}

/* Lowers `*count`, which is too many steps, to the most that are within the limit. */
static status bisect(const search *s, size_t *count, double limit, choice *best) {
    size_t enough = 0, too_many = *count, rounds = 0;
    for (size_t left = too_many; left > 0; left /= 2) {
        rounds++;
    }
    bool fits = false;
    for (size_t round = 0; enough + 1 < too_many; round++) {
        TRY(show_progress(s->q, "choosing the bits", round, rounds));
        size_t middle = enough + (too_many - enough) / 2;
        TRY(try_steps(s, middle, limit, best, &fits));
        *(fits ? &enough : &too_many) = middle;
    }
    *count = enough;
    take_steps(s, enough);
    return enough > 0 ? SPRAT_OK : try_steps(s, 0, limit, best, &fits);
}

static status check_held_out(const quantizer *q, choice *c) {
    return measure_samples(q, c->model, true, INFINITY, &c->held_out_error);
}

static int compare_samples(const void *first, const void *second) {
    const sample *a = first, *b = second;
    return a->error != b->error ? (a->error > b->error ? -1 : 1) : (a->index > b->index ? 1 : -1);
}

/* A wide tolerance needs no search, but layers in subgraphs must first show that they run. This
 * also puts the samples that suffer most first, where they decide the probes and end trials early.
 */
static status try_narrowest(search *s, choice *best, bool *fits) {
    quantizer *q = s->q;
    *fits = true;
    for (size_t i = 0; i < q->layers.count; i++) {
        layer *l = &q->layers.items[i];
        *fits &= !l->in_subgraph;
        for (form f = FORM_16; f < FORM_COUNT; f++) {
            l->form = l->allows[f] ? f : l->form;
        }
    }
    TRY(make_trial(q, &best->model));
    for (size_t i = 0; i < q->samples.count; i++) {
        TRY(show_progress(q, "trying the fewest bits", i, q->samples.count));
        sample *one = &q->samples.items[i];
        TRY(one->held_out ? SPRAT_OK : measure_sample(best->model, one, NULL, &one->error));
        best->error = fmax(best->error, one->error);
    }
    qsort(q->samples.items, q->samples.count, sizeof(sample), compare_samples);
    *fits &= best->error <= MARGIN * q->options.tolerance;
    TRY(*fits ? check_held_out(q, best) : SPRAT_OK);
    *fits &= best->held_out_error <= q->options.tolerance;
    return SPRAT_OK;
}

static status run_search(search *s, choice *best) {
    bool fits = false;
    TRY(try_narrowest(s, best, &fits));
    if (fits) {
        return SPRAT_OK;
    }
    TRY(price_steps(s));
    double tolerance = s->q->options.tolerance, limit = MARGIN * tolerance;
    for (size_t count = s->steps.count + 1;;) {
        TRY(bisect(s, &count, limit, best));
        TRY(check_held_out(s->q, best));
        if (count == 0 || best->held_out_error <= tolerance) {
            return SPRAT_OK;
        }
        /* The choice was too bold for other inputs, so it must leave more room. */
        limit = best->error * MARGIN * fmax(0.5, tolerance / best->held_out_error);
    }
}

status choose_forms(quantizer *q, choice *result) {
    search s = {.q = q};
    status found = run_search(&s, result);
    mem_free(s.steps.items);
    return found;
}
