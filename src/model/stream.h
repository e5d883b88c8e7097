/* Streams: each function does what its namesake in sprat.h says, on the terms of model.h. */
#pragma once

#include "base/error.h"

status stream_create(sprat_model *model, const sprat_stream_options *options,
                     sprat_stream **result);
void stream_free(sprat_stream *stream);

status stream_push(sprat_stream *stream, const sprat_tensor *inputs, sprat_tensor *outputs,
                   const sprat_run_options *options);
status stream_finish(sprat_stream *stream, sprat_tensor *outputs, const sprat_run_options *options);

const sprat_stream_port *stream_input_port(const sprat_stream *stream, size_t index);
const sprat_stream_port *stream_output_port(const sprat_stream *stream, size_t index);
sprat_model *stream_model(const sprat_stream *stream);

void stream_reset(sprat_stream *stream);
status stream_clone(const sprat_stream *stream, sprat_stream **clone);
status stream_freeze(const sprat_stream *stream, sprat_tensor *bytes);
status stream_thaw(sprat_stream *stream, const void *bytes, size_t size);
