#include "model/quantize/quantize.h"

#include "model/quantize/quantizer.h"

static status read_options(const sprat_quantize_options *given, sprat_quantize_options *own) {
    *own = *given;
    own->tolerance = given->tolerance == 0 ? 0.01 : given->tolerance;
    own->bits = given->bits == 0 ? 7 : given->bits;
    if (!(own->tolerance > 0)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the tolerance must be above 0, not %g", own->tolerance);
    }
    bool is_form = false;
    for (form f = FORM_16; f < FORM_COUNT; f++) {
        is_form |= own->bits == form_bits(f);
    }
    return is_form ? SPRAT_OK
                   : fail(SPRAT_ERROR_ARGUMENT, "bits must be 4, 7, 8 or 16, not %d", own->bits);
}

static status check_arguments(const sprat_model *model, const sprat_tensor *samples, size_t count) {
    if (settings_of(model)->precision != SPRAT_PRECISION_FULL || settings_of(model)->plain) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "to quantise a model, load it at full precision and without 'plain'");
    }
    return samples && count > 0
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT, "quantising needs samples of the model's inputs; "
                                            "without any, load it with the precision \"int8\"");
}

status model_quantize(sprat_model *model, const sprat_tensor *samples, size_t sample_count,
                      const sprat_quantize_options *options, sprat_model **result,
                      sprat_quantize_report **report) {
    *result = NULL;
    if (report) {
        *report = NULL;
    }
    quantizer q = {.settings = *settings_of(model)};
    TRY(check_arguments(model, samples, sample_count));
    TRY(read_options(options, &q.options));
    choice chosen = {0};
    status done = list_samples(&q, model_inputs(model), samples, sample_count);
    done = done == SPRAT_OK ? prepare_trials(&q, model) : done;
    done = done == SPRAT_OK ? choose_forms(&q, &chosen) : done;
    done = done == SPRAT_OK && report ? make_report(&q, &chosen, report) : done;
    free_trials(&q);
    mem_free(q.samples.items);
    arena_free(&q.arena);
    *result = done == SPRAT_OK ? chosen.model : NULL;
    model_free(done == SPRAT_OK ? NULL : chosen.model);
    return done;
}
