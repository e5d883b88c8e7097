/* What was chosen, and what was measured. */
#include <inttypes.h>
#include <math.h>

#include "base/os/clock.h"
#include "model/quantize/quantize.h"
#include "model/quantize/quantizer.h"

enum { TIMED_SAMPLES = 4, TIMED_ROUNDS = 3 };

typedef struct owned_report {
    sprat_quantize_report shown;
    arena arena;
} owned_report;

void quantize_report_free(sprat_quantize_report *report) {
    if (report) {
        arena_free(&((owned_report *)report)->arena);
        mem_free(report);
    }
}

/* ---- Timing ---- */

static status lower_time(sprat_model *m, const sample *s, double *seconds) {
    sprat_tensor *outputs = NULL;
    double start = clock_seconds();
    TRY(run_sample(m, s, NULL, &outputs));
    *seconds = fmin(*seconds, clock_seconds() - start);
    free_sample_outputs(m, outputs);
    return SPRAT_OK;
}

/* The mean over some held-out samples of each one's best time, with the two models taking turns. */
static status time_models(const quantizer *q, sprat_model *chosen, sprat_quantize_report *r) {
    size_t count = (size_t)clamp_i64((int64_t)q->held_out_count, 1, TIMED_SAMPLES);
    for (size_t i = 0, done = 0; done < count; i++) {
        const sample *s = &q->samples.items[i];
        if (!s->held_out && q->held_out_count > 0) {
            continue;
        }
        TRY(show_progress(q, "timing", done++, count));
        double before = INFINITY, after = INFINITY;
        for (int round = 0; round < TIMED_ROUNDS; round++) {
            TRY(lower_time(q->reference, s, &before));
            TRY(lower_time(chosen, s, &after));
        }
        r->full_seconds += before / (double)count;
        r->seconds += after / (double)count;
    }
    return SPRAT_OK;
}

/* ---- Text ---- */

static void write_layers(text *t, const sprat_quantize_report *r) {
    text_format(t, "bits     weights  %-11s  layer\n", "kind");
    for (size_t i = 0; i < r->layer_count; i++) {
        const sprat_layer *l = &r->layers[i];
        label name;
        copy_escaped(name.text, sizeof name.text, l->name);
        text_format(t, "%4d %11" PRId64 "  %-11s  %s\n", l->bits, l->weights, l->kind, name.text);
    }
}

static void write_summary(text *t, const sprat_quantize_report *r, double tolerance) {
    double weights = 0, bits = 0;
    for (size_t i = 0; i < r->layer_count; i++) {
        weights += (double)r->layers[i].weights;
        bits += (double)r->layers[i].weights * r->layers[i].bits;
    }
    if (r->layer_count == 0) {
        text_format(t, "The model stays as it is: it has no fp32 layer that may be rounded.\n");
        return;
    }
    if (bits == 32 * weights) {
        text_format(t, "The model stays fp32: only that meets the tolerance of %g.\n", tolerance);
        return;
    }
    text_format(t, "\nweights  %.1f bits on average\n", bits / weights);
    if (r->held_out_count > 0) {
        text_format(t, "error    %.2g at worst on %zu held out, and %.2g on the other %zu samples",
                    r->held_out_error, r->held_out_count, r->error,
                    r->sample_count - r->held_out_count);
    } else {
        text_format(t, "error    %.2g on the only sample, so none could be held out", r->error);
    }
    text_format(t, " (tolerance %g)\n", tolerance);
    text_format(t, "speed    %.2fx: %.3g ms for a sample, from %.3g ms\n",
                r->full_seconds / r->seconds, r->seconds * 1e3, r->full_seconds * 1e3);
}

/* ---- The report ---- */

static status fill_report(const quantizer *q, const choice *chosen, owned_report *r) {
    static const char *const kinds[] = {
        [LAYER_PRODUCT] = "product", [LAYER_CONV] = "convolution", [LAYER_TABLE] = "table"};
    sprat_layer *layers = arena_new(&r->arena, sprat_layer, q->layers.count);
    TRY(layers ? SPRAT_OK : fail_memory());
    for (size_t i = 0; i < q->layers.count; i++) {
        const layer *l = &q->layers.items[i];
        layers[i] = (sprat_layer){.name = arena_string(&r->arena, l->name),
                                  .kind = kinds[l->kind],
                                  .weights = l->weights,
                                  .bits = form_bits(l->form)};
        TRY(layers[i].name ? SPRAT_OK : fail_memory());
    }
    r->shown = (sprat_quantize_report){.layers = layers,
                                       .layer_count = q->layers.count,
                                       .error = chosen->error,
                                       .held_out_error = chosen->held_out_error,
                                       .sample_count = q->samples.count,
                                       .held_out_count = q->held_out_count};
    TRY(time_models(q, chosen->model, &r->shown));
    text t = {0};
    if (q->layers.count > 0) {
        write_layers(&t, &r->shown);
    }
    write_summary(&t, &r->shown, q->options.tolerance);
    r->shown.text = t.failed ? NULL : arena_string(&r->arena, text_string(&t));
    text_free(&t);
    return r->shown.text ? SPRAT_OK : fail_memory();
}

status make_report(const quantizer *q, const choice *chosen, sprat_quantize_report **result) {
    owned_report *r = mem_calloc(1, sizeof *r);
    TRY(r ? SPRAT_OK : fail_memory());
    status filled = fill_report(q, chosen, r);
    *result = filled == SPRAT_OK ? &r->shown : NULL;
    quantize_report_free(filled == SPRAT_OK ? NULL : &r->shown);
    return filled;
}
