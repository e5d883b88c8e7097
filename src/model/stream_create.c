/* Making streams: finding time among the inputs' axes. */
#include <inttypes.h>
#include <string.h>

#include "model/stream_internal.h"

static status mark_axis(const sprat_model *m, size_t input, int64_t axis, pulse_input *shapes) {
    int resolved = 0;
    if (axis_resolve(axis, m->inputs[input].rank, &resolved) != SPRAT_OK) {
        return fail_within(SPRAT_ERROR_ARGUMENT, "input '%s'", m->inputs[input].name);
    }
    if (shapes[input].axis != AXIS_NONE && shapes[input].axis != resolved) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "input '%s' would have two axes along time",
                    m->inputs[input].name);
    }
    shapes[input].axis = resolved;
    return SPRAT_OK;
}

static status mark_symbol(const sprat_model *m, const char *symbol, pulse_input *shapes) {
    LIST(const char *) others = {0};
    status result = SPRAT_OK;
    bool found = false;
    for (size_t i = 0; i < m->input_count; i++) {
        for (int axis = 0; axis < m->inputs[i].rank && result == SPRAT_OK; axis++) {
            const char *name = m->inputs[i].symbols[axis];
            bool matches = name && strcmp(name, symbol) == 0;
            found = found || matches;
            result = matches ? mark_axis(m, i, axis, shapes)
                     : name  ? list_push(&others, name)
                             : SPRAT_OK;
        }
    }
    size_t unused = 0;
    if (result == SPRAT_OK && !found) {
        result = find_name(symbol, others.items, others.count, sizeof(char *), "symbolic dimension",
                           &unused);
    }
    mem_free(others.items);
    return result;
}

/* Marks all axes that share a name with a marked one, by way of the name's first mention. */
static status mark_namesakes(const sprat_model *m, pulse_input *shapes) {
    for (size_t i = 0; i < m->shared_dimensions.count; i++) {
        const shared_dimension *t = &m->shared_dimensions.items[i];
        bool marked = t->input < m->input_count && shapes[t->input].axis == t->axis;
        TRY(marked ? mark_axis(m, t->first_input, t->first_axis, shapes) : SPRAT_OK);
    }
    for (size_t i = 0; i < m->shared_dimensions.count; i++) {
        const shared_dimension *t = &m->shared_dimensions.items[i];
        bool marked = t->input < m->input_count && shapes[t->first_input].axis == t->first_axis;
        TRY(marked ? mark_axis(m, t->input, t->axis, shapes) : SPRAT_OK);
    }
    return SPRAT_OK;
}

/* A free first axis is taken for the batch if there is another. */
static status mark_only_candidate(const sprat_model *m, pulse_input *shapes) {
    bool marked = false;
    for (int first = 1; first >= 0 && !marked; first--) {
        for (size_t i = 0; i < m->input_count; i++) {
            for (int axis = first; axis < m->inputs[i].rank; axis++) {
                if (m->inputs[i].shape[axis] >= 0 || shapes[i].axis == axis) {
                    continue;
                }
                if (marked) {
                    return fail(SPRAT_ERROR_ARGUMENT,
                                "several dimensions could be time: name the one that is");
                }
                TRY(mark_axis(m, i, axis, shapes));
                TRY(mark_namesakes(m, shapes));
                marked = true;
            }
        }
    }
    return marked
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT,
                      "every size of the inputs is fixed: name an input and its axis along time");
}

static status mark_chosen(const sprat_model *m, const sprat_stream_options *options,
                          pulse_input *shapes) {
    if (!options->symbol && options->axis_count == 0) {
        return mark_only_candidate(m, shapes);
    }
    TRY(options->symbol ? mark_symbol(m, options->symbol, shapes) : SPRAT_OK);
    for (size_t i = 0; i < options->axis_count; i++) {
        size_t input = 0;
        TRY(model_find_input(m, options->axes[i].input, &input));
        TRY(mark_axis(m, input, options->axes[i].axis, shapes));
    }
    return mark_namesakes(m, shapes);
}

static status mark_as_pulsed(const sprat_stream *stream, arena *work, pulse_input *shapes,
                             size_t *count) {
    const sprat_model *m = stream->model;
    const graph *g = m->source->graph;
    int64_t *axes = NULL;
    TRY(pulsed_numbers(m, PULSE_INPUT_AXES, work, &axes, count));
    bool whole = g->inputs.count == m->input_count && g->outputs.count == m->output_count &&
                 *count <= m->input_count;
    for (size_t i = 0; whole && i < m->output_count; i++) {
        whole = m->wanted[i].value == g->outputs.items[i].value;
    }
    if (!whole) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "a pulsed model streams only with all its inputs and outputs");
    }
    int64_t pulse = 0;
    for (size_t i = 0; i < *count; i++) {
        TRY(axes[i] == AXIS_NONE ? SPRAT_OK : mark_axis(m, i, axes[i], shapes));
        pulse = axes[i] == AXIS_NONE ? pulse : m->inputs[i].shape[axes[i]];
    }
    if (pulse == 0 || (stream->pulse != 0 && stream->pulse != pulse)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the model is already pulsed, with a pulse of %" PRId64,
                    pulse);
    }
    return SPRAT_OK;
}

static status start(sprat_stream *stream, const sprat_stream_options *options, arena *work) {
    const sprat_model *m = stream->model;
    size_t count = m->input_count;
    pulse_input *shapes = arena_new(work, pulse_input, count);
    if (!shapes) {
        return fail_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const sprat_port *p = &m->inputs[i];
        if (p->rank == RANK_UNKNOWN || dtype_is_container(p->dtype)) {
            return fail(SPRAT_ERROR_UNSUPPORTED,
                        "input '%s' must be a tensor of known rank to stream", p->name);
        }
        shapes[i] = (pulse_input){.axis = AXIS_NONE, .rank = p->rank};
        for (int axis = 0; axis < p->rank; axis++) {
            shapes[i].shape[axis] = p->shape[axis] < 0 ? 1 : p->shape[axis];
        }
    }
    TRY(model_is_pulsed(m) ? mark_as_pulsed(stream, work, shapes, &count)
                           : mark_chosen(m, options, shapes));
    status made = engine_create(stream, shapes, count, &stream->engine);
    return made == SPRAT_ERROR_SHAPE
               ? fail_within(made, "with 1 for each free size but time (fix others at load)")
               : made;
}

status stream_create(sprat_model *model, const sprat_stream_options *options,
                     sprat_stream **result) {
    *result = NULL;
    if (options->max_push < 0 || options->max_push > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_ARGUMENT, "max_push must be from 0 to 2^40, not %" PRId64,
                    options->max_push);
    }
    sprat_stream *stream = mem_alloc(sizeof *stream);
    if (!stream) {
        return fail_memory();
    }
    model->references++;
    *stream =
        (sprat_stream){.model = model, .pulse = options->pulse, .max_push = options->max_push};
    arena work = {0};
    status started = start(stream, options, &work);
    arena_free(&work);
    if (started == SPRAT_OK) {
        *result = stream;
    } else {
        stream_free(stream);
    }
    return started;
}

void stream_free(sprat_stream *stream) {
    if (stream) {
        engine_free(stream->engine);
        model_free(stream->model);
        mem_free(stream);
    }
}

const sprat_stream_port *stream_input_port(const sprat_stream *stream, size_t index) {
    return index < stream->engine->input_count ? &stream->engine->inputs[index].port : NULL;
}

const sprat_stream_port *stream_output_port(const sprat_stream *stream, size_t index) {
    return index < stream->engine->output_count ? &stream->engine->outputs[index].port : NULL;
}

sprat_model *stream_model(const sprat_stream *stream) {
    stream->engine->pulsed->references++;
    return stream->engine->pulsed;
}
