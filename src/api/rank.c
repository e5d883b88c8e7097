/* The header's functions on MaxSim, expressions and profiles. */
#include "rank/rank.h"

#include "api/entry.h"
#include "rank/maxsim.h"

sprat_status sprat_maxsim(const sprat_tensor *query, const sprat_documents *documents,
                          const sprat_maxsim_options *options, sprat_tensor *scores) {
    return sprat_maxsim_cancellable(query, documents, options, NULL, scores);
}

sprat_status sprat_maxsim_cancellable(const sprat_tensor *query, const sprat_documents *documents,
                                      const sprat_maxsim_options *options,
                                      const sprat_run_options *run, sprat_tensor *scores) {
    sprat_maxsim_options own = {0};
    options_copy(&own, options, MAXSIM_OPTIONS_SIZE);
    *scores = (sprat_tensor){0};
    if (!query || !documents || (unsigned)own.metric > SPRAT_METRIC_INVERSE_HAMMING) {
        return fail(SPRAT_ERROR_ARGUMENT, "MaxSim needs a query, documents and a known metric");
    }
    entry e;
    entry_begin(&e, run);
    return entry_end(&e, maxsim(query, documents, &own, scores));
}

sprat_status sprat_expression_compile(const char *written, const sprat_feature *inputs,
                                      size_t input_count, const sprat_expression_options *options,
                                      sprat_expression **expression) {
    sprat_expression_options own = {0};
    options_copy(&own, options, EXPRESSION_OPTIONS_SIZE);
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, expression_compile(written, inputs, input_count, &own, expression));
}

const char *sprat_expression_type(const sprat_expression *expression) {
    return expression_type(expression);
}

sprat_status sprat_expression_evaluate(sprat_expression *expression,
                                       const sprat_named_value *inputs, size_t input_count,
                                       const sprat_run_options *options, sprat_value **result) {
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, expression_evaluate(expression, inputs, input_count, &e.options, result));
}

void sprat_expression_free(sprat_expression *expression) {
    expression_free(expression);
}

static status load(const char *written, const char *path, const sprat_profile_options *options,
                   size_t options_size, sprat_profile **profile) {
    *profile = NULL;
    if (!written && !path) {
        return fail(SPRAT_ERROR_ARGUMENT, "the profile's text or path is NULL");
    }
    sprat_profile_options own = {0};
    TRY(options_copy_sized(&own, sizeof own, options, options_size));
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, profile_load(written, path, &own, profile));
}

sprat_status sprat_profile_load_sized(size_t options_size, const char *path,
                                      const sprat_profile_options *options,
                                      sprat_profile **profile) {
    return load(NULL, path, options, options_size, profile);
}

sprat_status sprat_profile_parse_sized(size_t options_size, const char *written,
                                       const sprat_profile_options *options,
                                       sprat_profile **profile) {
    return load(written, NULL, options, options_size, profile);
}

/* The functions themselves, which the header's macros hide. */
#undef sprat_profile_load
#undef sprat_profile_parse

sprat_status sprat_profile_load(const char *path, const sprat_profile_options *options,
                                sprat_profile **profile) {
    return load(NULL, path, options, PROFILE_OPTIONS_SIZE, profile);
}

sprat_status sprat_profile_parse(const char *written, const sprat_profile_options *options,
                                 sprat_profile **profile) {
    return load(written, NULL, options, PROFILE_OPTIONS_SIZE, profile);
}

void sprat_profile_free(sprat_profile *profile) {
    profile_free(profile);
}

const sprat_feature *sprat_profile_input(const sprat_profile *profile, size_t index) {
    return profile_input(profile, index);
}

sprat_status sprat_profile_rank(sprat_profile *profile, const sprat_rank_request *request,
                                const sprat_run_options *options, sprat_hits **hits) {
    sprat_rank_request own = {0};
    options_copy(&own, request, RANK_REQUEST_SIZE);
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, profile_rank(profile, &own, &e.options, hits));
}

void sprat_hits_free(sprat_hits *hits) {
    hits_free(hits);
}
