/* Jobs on a model. Each loads its own, so that no allocation hides behind one that was kept. */
#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "faults.h"

enum { MOST_PORTS = 32 };

static const sprat_load_options one_thread = {.threads = 1};
static const sprat_run_options hand_over = {.hand_over = true};

/* They last as long as the process. */
static sprat_model *source_of_inputs;
static sprat_tensor inputs[MOST_PORTS];

static void read_inputs(const char *path) {
    if (!source_of_inputs) {
        MUST(sprat_model_load(path, &one_thread, &source_of_inputs));
        require(sprat_model_output_count(source_of_inputs) <= MOST_PORTS / 2, "ports are few");
        MUST(sprat_model_run(source_of_inputs, NULL, inputs, NULL));
    }
}

static sprat_model *load(char **paths) {
    sprat_model *model = NULL;
    read_inputs(paths[1]);
    MUST(sprat_model_load(paths[0], &one_thread, &model));
    require(sprat_model_output_count(model) <= MOST_PORTS / 2, "ports are few");
    return model;
}

static void note_and_free(sprat_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        note_tensor(&tensors[i]);
        sprat_tensor_free(&tensors[i]);
    }
}

static void note_text(const char *text) {
    note_bytes(text, text ? strlen(text) : 0);
}

static void note_port(const sprat_port *port) {
    note_text(port->name);
    for (int axis = 0; axis < port->rank; axis++) {
        note_bytes(&port->shape[axis], sizeof *port->shape);
        note_text(port->symbols ? port->symbols[axis] : NULL);
    }
}

static void run_and_free(sprat_model *model) {
    sprat_tensor outputs[MOST_PORTS];
    for (size_t i = 0; i < sprat_model_input_count(model); i++) {
        note_port(sprat_model_input(model, i));
    }
    for (size_t i = 0; i < sprat_model_output_count(model); i++) {
        note_port(sprat_model_output(model, i));
    }
    MUST(sprat_model_run(model, inputs, outputs, NULL));
    note_and_free(outputs, sprat_model_output_count(model));
    sprat_model_free(model);
}

void job_load(char **paths) {
    sprat_model *model = NULL;
    read_inputs(paths[1]);
    STEP(sprat_model_load(paths[0], &one_thread, &model));
    run_and_free(model);
}

/* Constants take other paths than inputs do: folding, packing and most rewrites. */
static void run_with_constants(const char *path, const sprat_model *original) {
    sprat_named_tensor constants[MOST_PORTS];
    sprat_load_options options = {.threads = 1, .constants = constants};
    for (size_t i = 1; i < sprat_model_input_count(original); i++) {
        constants[options.constant_count++] =
            (sprat_named_tensor){sprat_model_input(original, i)->name, inputs[i]};
    }
    sprat_model *model = NULL;
    sprat_tensor outputs[MOST_PORTS];
    if (options.constant_count > 0) {
        STEP(sprat_model_load(path, &options, &model));
        STEP(sprat_model_run(model, inputs, outputs, NULL));
        note_and_free(outputs, sprat_model_output_count(model));
        sprat_model_free(model);
    }
}

void job_run(char **paths) {
    sprat_model *model = load(paths);
    sprat_tensor outputs[MOST_PORTS];
    STEP(sprat_model_run(model, inputs, outputs, NULL));
    note_and_free(outputs, sprat_model_output_count(model));
    run_with_constants(paths[0], model);
    run_and_free(model);
}

static void note_description(const sprat_description *d) {
    note_text(d->cost.multiply_adds.formula);
    for (const sprat_node *n = d->nodes; n < d->nodes + d->node_count; n++) {
        note_text(n->name);
        note_text(n->op);
        note_text(n->attributes);
        for (size_t i = 0; i < n->output_count; i++) {
            note_text(n->outputs[i].type);
        }
    }
}

void job_inspect(char **paths) {
    sprat_model *model = load(paths), *selection = NULL;
    for (sprat_stage stage = SPRAT_STAGE_SOURCE; stage <= SPRAT_STAGE_LOWERED; stage++) {
        sprat_description *description = NULL;
        STEP(sprat_model_describe(model, stage, &description));
        note_description(description);
        sprat_description_free(description);
    }
    STEP(sprat_model_select(model, &sprat_model_output(model, 0)->name, 1, &selection));
    sprat_model_free(model);
    run_and_free(selection);
}

static void run_together(sprat_state *const states[2], const sprat_model *model,
                         const sprat_tensor *fed) {
    size_t count = sprat_model_input_count(model);
    sprat_tensor both[MOST_PORTS], outputs[MOST_PORTS];
    memcpy(both, fed, count * sizeof *both);
    memcpy(both + count, fed, count * sizeof *both);
    STEP(sprat_states_run(states, 2, both, outputs, &hand_over));
    note_and_free(outputs, 2 * sprat_model_output_count(model));
}

/* An input named "past" is carried from the last output, and the first input then has a context. */
void job_state(char **paths) {
    sprat_model *model = load(paths);
    size_t count = sprat_model_output_count(model), past = 0;
    bool carries = sprat_model_find_input(model, "past", &past) == SPRAT_OK;
    sprat_carry carry = {sprat_model_output(model, count - 1)->name, "past"};
    sprat_context context = {.input = carries ? sprat_model_input(model, 0)->name : NULL,
                             .frames = 2};
    sprat_state_options options = {
        .carries = &carry, .carry_count = carries, .contexts = &context, .context_count = carries};
    sprat_state *states[2] = {0};
    sprat_tensor fed[MOST_PORTS], outputs[MOST_PORTS], frozen, carried;
    memcpy(fed, inputs, sizeof fed);
    fed[past] = carries ? (sprat_tensor){0} : fed[past];
    STEP(sprat_state_create(model, &options, &states[0]));
    STEP(sprat_state_run(states[0], fed, outputs, &hand_over));
    note_and_free(outputs, count);
    STEP(sprat_state_freeze(states[0], &frozen));
    STEP(sprat_state_clone(states[0], &states[1]));
    run_together(states, model, fed);
    STEP(sprat_state_thaw(states[1], frozen.data, sprat_tensor_count(&frozen)));
    run_together(states, model, fed);
    if (carries) {
        STEP(sprat_state_carried(states[1], "past", &carried));
        note_and_free(&carried, 1);
    }
    note_and_free(&frozen, 1);
    sprat_state_free(states[0]);
    sprat_state_free(states[1]);
    sprat_model_free(model);
}

/* Along the symbol T. */
void job_stream(char **paths) {
    sprat_model *model = load(paths);
    size_t count = sprat_model_output_count(model);
    sprat_stream *stream = NULL, *clone = NULL;
    sprat_tensor outputs[MOST_PORTS], frozen;
    STEP(sprat_stream_create(model, &(sprat_stream_options){.symbol = "T", .pulse = 4}, &stream));
    STEP(sprat_stream_clone(stream, &clone));
    STEP(sprat_stream_push(stream, inputs, outputs, &hand_over));
    note_and_free(outputs, count);
    STEP(sprat_stream_freeze(stream, &frozen));
    STEP(sprat_stream_thaw(clone, frozen.data, sprat_tensor_count(&frozen)));
    STEP(sprat_stream_push(clone, inputs, outputs, &hand_over));
    note_and_free(outputs, count);
    STEP(sprat_stream_finish(clone, outputs, &hand_over));
    note_and_free(outputs, count);
    note_and_free(&frozen, 1);
    sprat_stream_free(clone);
    sprat_stream_free(stream);
    sprat_model_free(model);
}

static int count_beside(const char *path) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    DIR *folder = opendir(dirname(copy));
    require(folder != NULL, "the folder is there");
    int count = 0;
    while (readdir(folder)) {
        count++;
    }
    closedir(folder);
    return count;
}

/* Over another model. */
void job_save(char **paths) {
    sprat_model *model = load(paths), *saved = NULL;
    MUST(sprat_model_save(source_of_inputs, paths[2]));
    require(renaming_is_synced(), "a save lasts");
    int entries = count_beside(paths[2]);
    faults_begin();
    if (!faults_end(sprat_model_save(model, paths[2]), "saving")) {
        MUST(sprat_model_load(paths[2], &one_thread, &saved));
        require(sprat_model_input_count(saved) == 0, "the old model is still there");
        sprat_model_free(saved);
        MUST(sprat_model_save(model, paths[2]));
    }
    require(count_beside(paths[2]) == entries, "no draft is left");
    sprat_model_free(model);
    MUST(sprat_model_load(paths[2], &one_thread, &saved));
    run_and_free(saved);
}
