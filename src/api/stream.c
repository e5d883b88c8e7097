/* The header's functions on streams. Cloning and thawing may build and run a pulsed model. */
#include "model/stream.h"

#include "api/entry.h"

sprat_status sprat_stream_create(sprat_model *model, const sprat_stream_options *options,
                                 sprat_stream **stream) {
    sprat_stream_options own = {0};
    options_copy(&own, options, STREAM_OPTIONS_SIZE);
    entry e;
    entry_begin(&e, &(sprat_run_options){.cancelled = own.cancelled,
                                         .context = own.context,
                                         .timeout = own.timeout});
    return entry_end(&e, stream_create(model, &own, stream));
}

void sprat_stream_free(sprat_stream *stream) {
    stream_free(stream);
}

sprat_status sprat_stream_push(sprat_stream *stream, const sprat_tensor *inputs,
                               sprat_tensor *outputs, const sprat_run_options *options) {
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, stream_push(stream, inputs, outputs, &e.options));
}

sprat_status sprat_stream_finish(sprat_stream *stream, sprat_tensor *outputs,
                                 const sprat_run_options *options) {
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, stream_finish(stream, outputs, &e.options));
}

const sprat_stream_port *sprat_stream_input(const sprat_stream *stream, size_t index) {
    return stream_input_port(stream, index);
}

const sprat_stream_port *sprat_stream_output(const sprat_stream *stream, size_t index) {
    return stream_output_port(stream, index);
}

sprat_model *sprat_stream_model(const sprat_stream *stream) {
    return stream_model(stream);
}

void sprat_stream_reset(sprat_stream *stream) {
    stream_reset(stream);
}

sprat_status sprat_stream_clone(const sprat_stream *stream, sprat_stream **clone) {
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, stream_clone(stream, clone));
}

sprat_status sprat_stream_freeze(const sprat_stream *stream, sprat_tensor *frozen) {
    return stream_freeze(stream, frozen);
}

sprat_status sprat_stream_thaw(sprat_stream *stream, const void *frozen, size_t size) {
    entry e;
    entry_begin(&e, NULL);
    return entry_end(&e, stream_thaw(stream, frozen, size));
}
