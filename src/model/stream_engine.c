/* Setting a stream up on its pulsed model. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/stream_internal.h"

bool model_is_pulsed(const sprat_model *m) {
    return graph_property(m->source->graph, PULSE_DELAYS) != NULL;
}

status pulsed_numbers(const sprat_model *m, const char *key, arena *memory, int64_t **numbers,
                      size_t *count) {
    const char *next = graph_property(m->source->graph, key);
    *count = 0;
    *numbers = arena_new(memory, int64_t, next ? strlen(next) : 0);
    if (!*numbers) {
        return fail_memory();
    }
    for (char *end = NULL; next && *next; next = *end == ',' ? end + 1 : end) {
        int64_t number = strtoll(next, &end, 10);
        if (end == next || number < AXIS_NONE || number > MAX_ELEMENTS) {
            *count = 0;
            break;
        }
        (*numbers)[(*count)++] = number;
    }
    return *count > 0 ? SPRAT_OK
                      : fail(SPRAT_ERROR_MODEL, "the property '%s' must be a list of numbers", key);
}

typedef struct pulse_request {
    const pulse_input *shapes;
    int64_t pulse;
} pulse_request;

static status make_pulsed(const sprat_model *m, void *context, bool kept, sprat_model **result) {
    (void)kept;
    const pulse_request *request = context;
    graph *source = NULL, *pulsed = NULL;
    TRY(model_graph(m, SPRAT_STAGE_SOURCE, false, &source));
    status made = pulse_graph(source, request->shapes, request->pulse, &pulsed);
    graph_free(source);
    return made == SPRAT_OK ? model_from_graph(pulsed, settings_of(m), result) : made;
}

static status find_pulsed(const sprat_stream *stream, stream_engine *e) {
    if (model_is_pulsed(stream->model)) {
        stream->model->references++;
        e->pulsed = stream->model;
        return SPRAT_OK;
    }
    text key = {0};
    text_format(&key, "pulse %" PRId64, stream->pulse);
    for (size_t i = 0; i < e->input_count; i++) {
        text_format(&key, " %d", e->shapes[i].axis);
        text_append(&key, (const char *)e->shapes[i].shape,
                    (size_t)e->shapes[i].rank * sizeof(int64_t));
    }
    status found = model_derivative(stream->model, &key, make_pulsed,
                                    &(pulse_request){e->shapes, stream->pulse}, &e->pulsed);
    text_free(&key);
    return found;
}

static size_t frame_bytes(const view *v, int axis) {
    return axis == AXIS_NONE ? view_bytes(v) : view_bytes(v) / (size_t)v->shape[axis];
}

static status set_up_input(stream_engine *e, size_t index) {
    const sprat_port *p = &e->pulsed->inputs[index];
    pulse_input shape = e->shapes[index];
    stream_input *input = &e->inputs[index];
    if (shape.axis != AXIS_NONE) {
        if (p->shape[shape.axis] < 1 || (e->pulse && e->pulse != p->shape[shape.axis])) {
            return fail(SPRAT_ERROR_UNSUPPORTED,
                        "every input of a pulsed model must take one fixed "
                        "number of frames, but '%s' does not",
                        p->name);
        }
        shape.shape[shape.axis] = e->pulse = p->shape[shape.axis];
    }
    int64_t count = 0;
    TRY(shape_count(shape.rank, shape.shape, &count));
    input->step = view_dense(p->dtype, shape.rank, shape.shape,
                             arena_alloc(&e->memory, (size_t)count, dtype_size(p->dtype)));
    input->port = (sprat_stream_port){.axis = shape.axis,
                                      .pulse = shape.axis == AXIS_NONE ? 0 : e->pulse,
                                      .frame_bytes = frame_bytes(&input->step, shape.axis)};
    input->held.name = p->name;
    e->step_inputs[index] =
        (sprat_tensor){p->dtype, shape.rank, input->step.shape, input->step.data};
    TRY(input->step.data ? carry_stage_copy(&input->held, &input->step) : fail_memory());
    return carry_reserve(&input->held);
}

/* Serves the ports that follow the stream's own. */
static status create_state(stream_engine *e) {
    const sprat_model *m = e->pulsed;
    sprat_carry *carries = arena_new(&e->memory, sprat_carry, m->input_count);
    size_t count = 0;
    for (size_t i = e->input_count; carries && i < m->input_count; i++) {
        const char *name = m->inputs[i].name;
        if (strcmp(name, PULSE_POSITION) == 0 || strcmp(name, PULSE_LENGTH) == 0) {
            int64_t *counter = strcmp(name, PULSE_POSITION) == 0 ? &e->position : &e->length;
            e->step_inputs[i] = (sprat_tensor){.dtype = SPRAT_I64, .data = counter};
        } else {
            carries[count++] = (sprat_carry){arena_format(&e->memory, "%s" PULSE_NEXT, name), name};
            TRY(carries[count - 1].output ? SPRAT_OK : fail_memory());
        }
    }
    return carries ? state_create(e->pulsed,
                                  &(sprat_state_options){.carries = carries, .carry_count = count},
                                  &e->state)
                   : fail_memory();
}

static status set_up_output(stream_engine *e, size_t index, int64_t axis, int64_t delay,
                            int64_t max_push) {
    const sprat_port *p = &e->pulsed->outputs[index];
    const sprat_tensor *sample = &e->step_outputs[index];
    stream_output *output = &e->outputs[index];
    int rank = sample->dtype ? sample->rank : p->rank;
    const int64_t *shape = sample->dtype ? sample->shape : p->shape;
    int64_t count = 0;
    if (axis < 0 || axis >= rank || delay < 0 || shape_count(rank, shape, &count) != SPRAT_OK ||
        shape[axis] < 1) {
        return fail(SPRAT_ERROR_UNSUPPORTED,
                    "output '%s' does not have a fixed number of frames in each step", p->name);
    }
    output->step = view_dense(p->dtype, rank, shape, NULL);
    int64_t most = 0;
    if (__builtin_mul_overflow(ceil_div(max_push, e->pulse), count ? count : shape[axis], &most) ||
        most > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_LIMIT,
                    "a push of %" PRId64 " frames is past the limit of 2^40 elements", max_push);
    }
    output->port = (sprat_stream_port){.axis = (int)axis,
                                       .pulse = shape[axis],
                                       .delay = delay,
                                       .max_frames = ceil_div(max_push, e->pulse) * shape[axis],
                                       .frame_bytes = frame_bytes(&output->step, (int)axis)};
    output->length_port = NO_INDEX;
    return buffer_reserve(&output->own, (size_t)output->port.max_frames * output->port.frame_bytes,
                          0);
}

/* An output of unusual length has a port that tells it, whose name ends with that output's index.
 */
static void find_length_ports(stream_engine *e) {
    static const char prefix[] = PULSE_LENGTH ".";
    for (size_t i = e->output_count; i < e->pulsed->output_count; i++) {
        const sprat_port *p = &e->pulsed->outputs[i];
        if (p->dtype != SPRAT_I64 || p->rank != 0 ||
            strncmp(p->name, prefix, strlen(prefix)) != 0) {
            continue;
        }
        char *end = NULL;
        size_t index = strtoull(p->name + strlen(prefix), &end, 10);
        if (*end == '\0' && index < e->output_count) {
            e->outputs[index].length_port = (int)i;
        }
    }
}

static status fill_engine(const sprat_stream *stream, stream_engine *e) {
    TRY(find_pulsed(stream, e));
    const sprat_model *m = e->pulsed;
    int64_t *axes = NULL, *delays = NULL;
    size_t delay_count = 0, output_count = 0;
    TRY(pulsed_numbers(m, PULSE_OUTPUT_AXES, &e->memory, &axes, &output_count));
    TRY(pulsed_numbers(m, PULSE_DELAYS, &e->memory, &delays, &delay_count));
    if (delay_count != output_count || output_count > m->output_count) {
        return fail(SPRAT_ERROR_MODEL, "the pulsed model's properties do not match its outputs");
    }
    e->inputs = arena_new(&e->memory, stream_input, e->input_count);
    e->outputs = arena_new(&e->memory, stream_output, output_count);
    e->given = arena_new(&e->memory, view, e->input_count);
    e->step_inputs = arena_new(&e->memory, sprat_tensor, m->input_count);
    e->step_outputs = arena_new(&e->memory, sprat_tensor, m->output_count);
    if (!e->inputs || !e->outputs || !e->given || !e->step_inputs || !e->step_outputs) {
        return fail_memory();
    }
    e->output_count = output_count;
    for (size_t i = 0; i < e->input_count; i++) {
        TRY(set_up_input(e, i));
    }
    TRY(create_state(e));

    /* A step on zeros makes the plan and touches the memory. Zeros need not be valid input. */
    e->length = ENDLESS;
    status warmed = state_run(e->state, e->step_inputs, e->step_outputs, &(sprat_run_options){0});
    TRY(warmed == SPRAT_ERROR_SHAPE ? SPRAT_OK : warmed);
    for (size_t i = 0; i < e->state->link_count; i++) {
        TRY(carry_reserve(&e->state->links[i].carry));
    }
    for (size_t i = 0; i < e->output_count; i++) {
        TRY(set_up_output(e, i, axes[i], delays[i], max_i64(stream->max_push, e->pulse)));
    }
    find_length_ports(e);
    for (size_t i = 0; i < e->input_count; i++) {
        e->inputs[i].port.max_frames =
            e->inputs[i].port.pulse ? max_i64(stream->max_push, e->pulse) : 0;
    }
    return SPRAT_OK;
}

status engine_create(const sprat_stream *stream, const pulse_input *shapes, size_t count,
                     stream_engine **result) {
    stream_engine *e = mem_calloc(1, sizeof *e);
    if (!e) {
        return fail_memory();
    }
    e->input_count = count;
    e->shapes = arena_copy(&e->memory, shapes, count * sizeof *shapes);
    status made = e->shapes ? fill_engine(stream, e) : fail_memory();
    if (made == SPRAT_OK) {
        *result = e;
    } else {
        engine_free(e);
    }
    return made;
}

void engine_free(stream_engine *e) {
    if (!e) {
        return;
    }
    for (size_t i = 0; e->inputs && i < e->input_count; i++) {
        carry_free(&e->inputs[i].held);
    }
    for (size_t i = 0; i < e->output_count; i++) {
        buffer_free(&e->outputs[i].own);
    }
    state_free(e->state);
    model_free(e->pulsed);
    arena_free(&e->heap);
    arena_free(&e->memory);
    mem_free(e);
}

void engine_reset(stream_engine *e) {
    memset(e->progress, 0, sizeof e->progress);
    for (size_t i = 0; i < e->input_count; i++) {
        carry_clear(&e->inputs[i].held);
    }
    state_reset(e->state);
}

status engine_for_views(const sprat_stream *stream, const view *views, stream_engine **result) {
    const stream_engine *e = stream->engine;
    pulse_input *shapes = NULL;
    *result = NULL;
    for (size_t i = 0; i < e->input_count; i++) {
        const pulse_input *own = &e->shapes[i];
        for (int axis = 0;
             views[i].type != SPRAT_NONE && views[i].rank == own->rank && axis < own->rank;
             axis++) {
            if (axis == own->axis || views[i].shape[axis] == own->shape[axis] ||
                stream->model->inputs[i].shape[axis] >= 0) {
                continue;
            }
            if (!shapes) {
                shapes = mem_calloc(e->input_count, sizeof *shapes);
                if (!shapes) {
                    return fail_memory();
                }
                memcpy(shapes, e->shapes, e->input_count * sizeof *shapes);
            }
            shapes[i].shape[axis] = views[i].shape[axis];
        }
    }
    status made = shapes ? engine_create(stream, shapes, e->input_count, result) : SPRAT_OK;
    mem_free(shapes);
    return made;
}

status stream_settle_engine(sprat_stream *stream, stream_engine *resized, status result) {
    if (resized && result == SPRAT_OK) {
        engine_free(stream->engine);
        stream->engine = resized;
    } else {
        engine_free(resized);
    }
    return result;
}
