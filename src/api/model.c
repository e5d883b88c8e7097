/* The header's functions on models. */
#include "model/model.h"

#include "api/entry.h"
#include "model/columns.h"
#include "model/quantize/quantize.h"

/* From the file at `path`, or if that is NULL from the bytes. */
static status load(const char *path, const void *bytes, size_t size,
                   const sprat_load_options *options, size_t options_size, sprat_model **model) {
    sprat_load_options own = {0};
    TRY(options_copy_sized(&own, sizeof own, options, options_size));
    entry e;
    entry_begin(&e, &(sprat_run_options){.cancelled = own.cancelled,
                                         .context = own.context,
                                         .timeout = own.timeout});
    model_settings settings;
    char cache[PATH_BYTES];
    status result = settings_create(own.threads, own.plain, own.precision, &settings);
    if (result == SPRAT_OK && own.cache) {
        result = settings_use_cache(&settings, own.cache, cache);
    }
    if (result == SPRAT_OK) {
        result = path ? model_load(NULL, path, &settings, &own, model)
                      : model_load_bytes(bytes, size, &settings, &own, model);
    }
    settings_release(&settings);
    return entry_end(&e, result);
}

sprat_status sprat_model_load_sized(size_t options_size, const char *path,
                                    const sprat_load_options *options, sprat_model **model) {
    *model = NULL;
    if (!path) {
        return fail(SPRAT_ERROR_ARGUMENT, "the model's path is NULL");
    }
    return load(path, NULL, 0, options, options_size, model);
}

sprat_status sprat_model_load_bytes_sized(size_t options_size, const void *bytes, size_t size,
                                          const sprat_load_options *options, sprat_model **model) {
    *model = NULL;
    if (!bytes && size > 0) {
        return fail(SPRAT_ERROR_ARGUMENT, "the model's bytes are NULL");
    }
    return load(NULL, bytes ? bytes : "", size, options, options_size, model);
}

/* The functions themselves, which the header's macros hide. */
#undef sprat_model_load
#undef sprat_model_load_bytes

sprat_status sprat_model_load(const char *path, const sprat_load_options *options,
                              sprat_model **model) {
    return sprat_model_load_sized(LOAD_OPTIONS_SIZE, path, options, model);
}

sprat_status sprat_model_load_bytes(const void *bytes, size_t size,
                                    const sprat_load_options *options, sprat_model **model) {
    return sprat_model_load_bytes_sized(LOAD_OPTIONS_SIZE, bytes, size, options, model);
}

sprat_status sprat_model_save(const sprat_model *model, const char *path) {
    if (!path || !path[0]) {
        return fail(SPRAT_ERROR_ARGUMENT, "the path to save to is empty");
    }
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, model_save(model, path));
}

sprat_status sprat_model_select(sprat_model *model, const char *const *names, size_t count,
                                sprat_model **selection) {
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, model_select(model, names, count, selection));
}

void sprat_model_trim(sprat_model *model) {
    model_trim(model);
}

void sprat_model_free(sprat_model *model) {
    model_free(model);
}

size_t sprat_model_input_count(const sprat_model *model) {
    return model_inputs(model).count;
}

size_t sprat_model_output_count(const sprat_model *model) {
    return model_outputs(model).count;
}

const sprat_port *sprat_model_input(const sprat_model *model, size_t index) {
    return port_at(model_inputs(model), index);
}

const sprat_port *sprat_model_output(const sprat_model *model, size_t index) {
    return port_at(model_outputs(model), index);
}

sprat_status sprat_model_find_input(const sprat_model *model, const char *name, size_t *index) {
    return model_find_input(model, name, index);
}

sprat_status sprat_model_find_output(const sprat_model *model, const char *name, size_t *index) {
    return model_find_output(model, name, index);
}

size_t sprat_match_column(const char *name, const char *const *columns, size_t count,
                          size_t places[2]) {
    return match_column(name, columns, count, places);
}

bool sprat_model_metadata(const sprat_model *model, size_t index, const char **key,
                          const char **content) {
    return model_metadata(model, index, key, content);
}

int sprat_model_threads(const sprat_model *model) {
    return pool_threads(settings_of(model)->pool);
}

sprat_precision sprat_model_precision(const sprat_model *model) {
    return model_precision(model);
}

sprat_status sprat_model_quantize(sprat_model *model, const sprat_tensor *samples,
                                  size_t sample_count, const sprat_quantize_options *options,
                                  sprat_model **result, sprat_quantize_report **report) {
    sprat_quantize_options own = {0};
    options_copy(&own, options, QUANTIZE_OPTIONS_SIZE);
    entry e;
    entry_begin(&e, &(sprat_run_options){.cancelled = own.cancelled,
                                         .context = own.context,
                                         .timeout = own.timeout});
    return entry_end(&e, model_quantize(model, samples, sample_count, &own, result, report));
}

void sprat_quantize_report_free(sprat_quantize_report *report) {
    quantize_report_free(report);
}

sprat_status sprat_model_run(sprat_model *model, const sprat_tensor *inputs, sprat_tensor *outputs,
                             const sprat_run_options *options) {
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, model_run(model, inputs, outputs, &e.options));
}

sprat_status sprat_model_describe(sprat_model *model, sprat_stage stage,
                                  sprat_description **description) {
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, model_describe(model, stage, description));
}

void sprat_description_free(sprat_description *description) {
    description_free(description);
}
