#include "json.h"
#include "output.h"
#include "samples.h"
#include "session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FRAMES = 1 << 24 };

/* Either a stream, or a state that takes a chunk at a time. */
typedef struct player {
    sprat_model *model;
    sprat_stream *stream;
    sprat_state *state;
    size_t input;
    int axis;
    int64_t chunk;
    sprat_tensor *inputs, *outputs;
    int64_t *frames_printed;
} player;

static size_t choose_input(const sprat_model *model) {
    size_t index = 0;
    if (option_given("input")) {
        check(sprat_model_find_input(model, option_text("input"), &index));
    }
    const sprat_port *port = sprat_model_input(model, index);
    if (!port || !is_real(port->dtype) || port->rank < 1) {
        die("the model's input is no sound; name the one that is with --input");
    }
    return index;
}

static void open_state(player *p) {
    text_list carried = option_values("carry");
    sprat_carry *carries = allocate(carried.count, sizeof *carries);
    for (size_t i = 0; i < carried.count; i++) {
        carries[i].output = split_assignment("carry", carried.items[i], &carries[i].input);
    }
    const sprat_port *port = sprat_model_input(p->model, p->input);
    sprat_context context = {.input = port->name,
                             .frames = option_integer("context", 0, 0, MOST_FRAMES),
                             .axis = -1,
                             .has_axis = true};
    p->axis = port->rank - 1;
    p->chunk = option_integer("chunk", port->shape[p->axis] - context.frames, 1, MOST_FRAMES);
    if (p->chunk < 1) {
        die_of_usage("give --chunk, the number of new samples in each step");
    }
    check(sprat_state_create(p->model,
                             &(sprat_state_options){.carries = carries,
                                                    .carry_count = carried.count,
                                                    .contexts = &context,
                                                    .context_count = 1},
                             &p->state));
}

static void open_stream(player *p) {
    const sprat_port *port = sprat_model_input(p->model, p->input);
    sprat_axis last = {port->name, -1};
    sprat_stream_options options = {.symbol = option_text("time"),
                                    .axes = &last,
                                    .axis_count = !option_given("time"),
                                    .pulse = option_integer("pulse", 0, 1, MOST_FRAMES)};
    check(sprat_stream_create(p->model, &options, &p->stream));
    const sprat_stream_port *timing = sprat_stream_input(p->stream, p->input);
    if (!timing || timing->axis < 0) {
        die("'%s' has no axis along time", port->name);
    }
    p->axis = timing->axis;
    p->chunk = timing->pulse;
}

static void print_frame(const char *name, int64_t number, const sprat_tensor *frame) {
    if (option_given("json")) {
        json_t *line = json_pack("{so sI so}", "output", text_to_json(name), "frame",
                                 (json_int_t)number, "value", elements_to_json(frame));
        json_dumpf(line, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
        json_decref(line);
    } else {
        printf("%s\t%" PRId64, name, number);
        for (size_t i = 0; i < sprat_tensor_count(frame); i++) {
            printf("\t%.6g", get_number(frame, i));
        }
    }
    putchar('\n');
}

/* A line for each frame, with its elements in row-major order. */
static void print_frames(const char *name, const sprat_tensor *t, int axis, int64_t *printed) {
    size_t unit = sprat_dtype_size(t->dtype), inner = unit, outer = 1;
    for (int other = 0; other < t->rank; other++) {
        inner *= other > axis ? (size_t)t->shape[other] : 1;
        outer *= other < axis ? (size_t)t->shape[other] : 1;
    }
    size_t frames = axis < 0 ? 1 : (size_t)t->shape[axis];
    /* Not from allocate(), whose memory would pile up over a long stream. */
    char *elements = malloc(outer * inner + 1);
    if (!elements) {
        die("out of memory");
    }
    for (size_t frame = 0; frame < frames; frame++) {
        for (size_t i = 0; i < outer; i++) {
            memcpy(elements + i * inner, (const char *)t->data + (i * frames + frame) * inner,
                   inner);
        }
        int64_t count = (int64_t)(outer * inner / unit);
        print_frame(name, (*printed)++, &(sprat_tensor){t->dtype, 1, &count, elements});
    }
    free(elements);
}

static void print_outputs(const player *p, const char *const *names) {
    for (size_t i = 0; i < sprat_model_output_count(p->model); i++) {
        const sprat_tensor *t = &p->outputs[i];
        if (t->dtype != SPRAT_NONE && !is_numeric(t->dtype)) {
            die("output '%s' is %s, which has no frames of numbers", names[i], tensor_type(t));
        }
        if (t->dtype != SPRAT_NONE) {
            print_frames(names[i], t, p->stream ? sprat_stream_output(p->stream, i)->axis : -1,
                         &p->frames_printed[i]);
        }
    }
    check_written(stdout, "-");
}

static void play(const player *p, sample_source *source) {
    const sprat_port *port = sprat_model_input(p->model, p->input);
    const char **names =
        (const char **)allocate(sprat_model_output_count(p->model), sizeof(char *));
    for (size_t i = 0; i < sprat_model_output_count(p->model); i++) {
        const char *name = sprat_model_output(p->model, i)->name;
        names[i] = option_given("json") ? name : shown(name);
    }
    int64_t shape[SPRAT_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++) {
        shape[axis] = axis == p->axis ? p->chunk : 1;
    }
    sprat_tensor *chunk = &p->inputs[p->input];
    *chunk = new_tensor(port->dtype, port->rank, shape);
    chunk->shape = shape;
    float *samples = allocate((size_t)p->chunk, sizeof *samples);
    for (int64_t count; (count = read_samples(source, samples, p->chunk)) > 0;) {
        for (int64_t i = 0; i < p->chunk; i++) {
            set_number(chunk, (size_t)i, i < count ? samples[i] : 0);
        }
        shape[p->axis] = p->stream ? count : p->chunk;
        check(p->stream ? sprat_stream_push(p->stream, p->inputs, p->outputs, NULL)
                        : sprat_state_run(p->state, p->inputs, p->outputs, NULL));
        print_outputs(p, names);
    }
    chunk->shape = NULL;
    if (p->stream) {
        check(sprat_stream_finish(p->stream, p->outputs, NULL));
        print_outputs(p, names);
    }
}

static int stream(void) {
    text_list words = operands();
    if (words.count > 2) {
        die_of_usage("it takes a model and one sound; fix other inputs with --constant");
    }
    bool stepped = option_given("carry") || option_given("context") || option_given("chunk");
    if (stepped && (option_given("time") || option_given("pulse"))) {
        die_of_usage("--time and --pulse do not go with --carry, --context and --chunk");
    }
    player p = {.model = load_model(false)};
    p.input = choose_input(p.model);
    p.inputs = allocate(sprat_model_input_count(p.model), sizeof *p.inputs);
    p.outputs = allocate(sprat_model_output_count(p.model), sizeof *p.outputs);
    p.frames_printed = allocate(sprat_model_output_count(p.model), sizeof *p.frames_printed);
    (stepped ? open_state : open_stream)(&p);
    sample_source source = open_samples(words.count > 1 ? words.items[1] : "-");
    play(&p, &source);
    close_sound(&source.file);
    sprat_stream_free(p.stream);
    sprat_state_free(p.state);
    sprat_model_free(p.model);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "Streaming",
    (const option_spec[]){
        {"input", 0, "NAME", "the input that takes the sound (default: the first)"},
        {"select", 0, "NAME", "compute only this tensor; may be repeated"},
        {"time", 0, "SYMBOL", "whole-signal model: its dimension of time (default: the last axis)"},
        {"pulse", 0, "N", "whole-signal model: the samples in one step"},
        {"chunk", 0, "N", "step model: the new samples in one step"},
        {"context", 0, "N", "step model: the earlier samples to put in front of them"},
        {"carry", 0, "OUTPUT=INPUT", "step model: feed an output back; may be repeated"},
        {0},
    },
};

const command stream_command = {
    .name = "stream",
    .summary = "run a model on sound, and print results as they come",
    .operands = "MODEL [SOUND]",
    .details =
        "Reads a sound file, or raw samples on standard input, and prints a line for each frame "
        "of\n"
        "each output: its name, the frame's number and its values. A step model's last chunk is\n"
        "filled up with silence.",
    .examples = "  sprat stream silero_vad.onnx speech.wav --chunk 512 --context 64 --carry "
                "stateN=state \\\n"
                "      --constant sr=16000\n"
                "  arecord -q -t raw -f S16_LE -r 16000 | sprat stream wake_word.onnx --pulse 160",
    .groups = {&options, &sample_options, &model_options},
    .run = stream,
};
