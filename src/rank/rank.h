/* Values, expressions and profiles: each function does what its namesake in sprat.h says, on the
 * terms of model/model.h. */
#pragma once

#include "formats/expr/value.h"

status value_wrap(const sprat_value_parts *parts, sprat_value **value);
status value_empty(const char *type, sprat_value **value);
/* As value_read(), with the type as text. */
status value_read_as(const void *bytes, size_t size, sprat_form form, const char *type,
                     sprat_value **value);
status value_write(const sprat_value *value, int64_t index, sprat_form form, sprat_tensor *bytes);
status value_stack(const char *type, const sprat_value *const *values, size_t count,
                   sprat_value **batch);
status value_item(const sprat_value *batch, int64_t index, sprat_value **value);

status expression_compile(const char *written, const sprat_feature *inputs, size_t input_count,
                          const sprat_expression_options *options, sprat_expression **expression);
const char *expression_type(const sprat_expression *expression);
status expression_evaluate(sprat_expression *expression, const sprat_named_value *inputs,
                           size_t input_count, const sprat_run_options *options,
                           sprat_value **result);
void expression_free(sprat_expression *expression);

/* From the file at `path`, or if that is NULL from the text. */
status profile_load(const char *written, const char *path, const sprat_profile_options *options,
                    sprat_profile **profile);
const sprat_feature *profile_input(const sprat_profile *profile, size_t index);
status profile_rank(sprat_profile *profile, const sprat_rank_request *request,
                    const sprat_run_options *options, sprat_hits **result);
void profile_free(sprat_profile *p);
void hits_free(sprat_hits *shown);
