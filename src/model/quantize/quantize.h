/* Choosing each layer's bits by measuring the model on samples. */
#pragma once

#include "model/model.h"

status model_quantize(sprat_model *model, const sprat_tensor *samples, size_t sample_count,
                      const sprat_quantize_options *options, sprat_model **result,
                      sprat_quantize_report **report);
void quantize_report_free(sprat_quantize_report *report);
