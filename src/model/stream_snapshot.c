/* Resetting, cloning, freezing and thawing streams. */
#include <string.h>

#include "model/stream_internal.h"

static const char PROGRESS[] = "pulse.progress";

void stream_reset(sprat_stream *stream) {
    engine_reset(stream->engine);
}

/* The inputs come first, and those that stream are always there, so that their shapes are known. */
static status export(stream_engine *e, frozen *f) {
    for (size_t i = 0; i < e->input_count; i++) {
        stream_input *input = &e->inputs[i];
        bool unheld = input->port.axis != AXIS_NONE && e->progress[FRAMES_HELD] == 0;
        if (unheld) {
            memset(input->step.data, 0, view_bytes(&input->step));
        }
        TRY(list_push(&f->entries,
                      (frozen_entry){input->held.name, unheld ? input->step : input->held.value}));
    }
    view progress = view_dense(SPRAT_I64, 1, (int64_t[]){PROGRESS_COUNT}, e->progress);
    TRY(list_push(&f->entries, (frozen_entry){PROGRESS, progress}));
    return state_export(e->state, f);
}

static status import_into(stream_engine *e, frozen *f) {
    TRY(frozen_check_fingerprint(f, e->pulsed));
    bool fits = true;
    for (size_t i = 0; i < e->input_count; i++) {
        stream_input *input = &e->inputs[i];
        sprat_port exact = {.name = input->held.name,
                            .dtype = input->step.type,
                            .rank = input->step.rank,
                            .shape = input->step.shape};
        TRY(carry_stage_import(&input->held, f, &exact));
        fits = fits && (input->port.axis == AXIS_NONE || input->held.staged.type != SPRAT_NONE);
    }
    const view *v = NULL;
    TRY(frozen_take(f, PROGRESS, &v));
    const int64_t *progress =
        v->type == SPRAT_I64 && view_count(v) == PROGRESS_COUNT ? v->data : NULL;
    if (!fits || !progress || progress[STEPS_DONE] < 0 ||
        progress[STEPS_DONE] > ENDLESS / e->pulse || progress[FRAMES_HELD] < 0 ||
        progress[FRAMES_HELD] >= e->pulse) {
        return fail(SPRAT_ERROR_ARGUMENT, "the frozen stream is damaged");
    }
    TRY(state_stage_import(e->state, f));
    state_adopt_import(e->state);
    for (size_t i = 0; i < e->input_count; i++) {
        carry_adopt_import(&e->inputs[i].held);
    }
    memcpy(e->progress, progress, sizeof e->progress);
    return SPRAT_OK;
}

/* A stream that was frozen at another batch size brings that size with it. */
static status import(sprat_stream *stream, frozen *f) {
    stream_engine *e = stream->engine, *resized = NULL;
    for (size_t i = 0; i < e->input_count; i++) {
        bool own =
            i < f->entries.count && strcmp(f->entries.items[i].name, e->inputs[i].held.name) == 0;
        e->given[i] = own ? f->entries.items[i].value : (view){0};
    }
    TRY(engine_for_views(stream, e->given, &resized));
    status result = import_into(resized ? resized : e, f);
    return stream_settle_engine(stream, resized, result);
}

status stream_freeze(const sprat_stream *stream, sprat_tensor *bytes) {
    *bytes = (sprat_tensor){0};
    frozen f = {0};
    status result = export(stream->engine, &f);
    result = result == SPRAT_OK ? frozen_hand_over(&f, bytes) : result;
    frozen_free(&f);
    return result;
}

status stream_thaw(sprat_stream *stream, const void *bytes, size_t size) {
    frozen f = {0};
    status result = frozen_read(bytes, size, &f);
    result = result == SPRAT_OK ? import(stream, &f) : result;
    frozen_free(&f);
    return result;
}

status stream_clone(const sprat_stream *stream, sprat_stream **clone) {
    *clone = mem_alloc(sizeof **clone);
    if (!*clone) {
        return fail_memory();
    }
    stream_engine *e = stream->engine;
    stream->model->references++;
    **clone = (sprat_stream){
        .model = stream->model, .pulse = stream->pulse, .max_push = stream->max_push};
    frozen f = {0};
    status result = engine_create(*clone, e->shapes, e->input_count, &(*clone)->engine);
    result = result == SPRAT_OK ? export(e, &f) : result;
    result = result == SPRAT_OK ? import_into((*clone)->engine, &f) : result;
    frozen_free(&f);
    if (result != SPRAT_OK) {
        stream_free(*clone);
        *clone = NULL;
    }
    return result;
}
