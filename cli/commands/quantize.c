#include "json.h"
#include "media.h"
#include "output.h"
#include "session.h"

#include <stdlib.h>

enum { FIRST_SAMPLE = 2 };

static void show_stage(void *context, const char *stage, size_t done, size_t total) {
    (void)context;
    progress("%s: %zu of %zu", stage, done + 1, total);
}

static void print_as_json(const char *path, const sprat_quantize_report *report) {
    json_t *layers = json_array();
    for (size_t i = 0; i < report->layer_count; i++) {
        const sprat_layer *layer = &report->layers[i];
        json_array_append_new(layers, json_pack("{so ss sI si}", "name", text_to_json(layer->name),
                                                "kind", layer->kind, "weights",
                                                (json_int_t)layer->weights, "bits", layer->bits));
    }
    print_json(json_pack(
        "{so so so so sI sI sf sf}", "saved", text_to_json(path), "layers", layers, "error",
        number_to_json(report->error), "held_out_error", number_to_json(report->held_out_error),
        "samples", (json_int_t)report->sample_count, "held_out", (json_int_t)report->held_out_count,
        "seconds", report->seconds, "full_seconds", report->full_seconds));
}

static int run(void) {
    text_list words = operands();
    if (words.count <= FIRST_SAMPLE) {
        die_of_usage("give a model, the file or folder to write, and samples\n"
                     "see 'sprat quantize --help'");
    }
    if (ends_with(words.items[1], ".npz") || ends_with(words.items[1], ".npy") ||
        ends_with(words.items[1], ".onnx")) {
        die_of_usage("the result is NNEF, so %s is no name for it; the samples come after it",
                     words.items[1]);
    }
    sprat_quantize_options options = {.tolerance = option_number("tolerance", 0.01),
                                      .bits = (int)option_integer("bits", 0, 4, 16),
                                      .progress = show_stage};
    if (options.tolerance == 0) {
        die_of_usage("--tolerance must be above 0");
    }
    sprat_model *model = load_model(false), *result = NULL;
    sprat_quantize_report *report = NULL;
    check(sprat_model_quantize(model, read_input_sets(model, FIRST_SAMPLE),
                               words.count - FIRST_SAMPLE, &options, &result, &report));
    sprat_model_free(model);
    progress("saving");
    check(sprat_model_save(result, words.items[1]));
    progress_end();
    if (option_given("json")) {
        print_as_json(words.items[1], report);
    } else {
        fputs(report->text, stdout);
    }
    sprat_quantize_report_free(report);
    sprat_model_free(result);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "Quantising",
    (const option_spec[]){
        {"tolerance", 0, "ERROR", "the relative L2 error allowed on each sample (default: 0.01)"},
        {"bits", 0, "N", "the fewest bits: 16, 8, 7 (the default), or 4 for a decoder"},
        {"select", 0, "NAME", "keep only what computes this tensor; may be repeated"},
        {0},
    },
};

const command quantize_command = {
    .name = "quantize",
    .summary = "save a faster, smaller model that stays within a tolerance",
    .operands = "MODEL TARGET SAMPLES...",
    .details =
        "Gives each layer the fastest form that keeps the outputs within the tolerance on the\n"
        "samples, saves the result as 'sprat convert' does, and prints what it measured.\n\n"
        "Each file of SAMPLES is a .npz or JSON file with all the inputs or, for a model with one\n"
        "input, a .npy, PNG, JPEG or sound file. Its arrays may be a stack or a batch of samples.",
    .examples = "  sprat quantize model.onnx model.nnef.tar samples.npz\n"
                "  sprat quantize model.onnx model.nnef.tar photos/*.jpg --tolerance 0.05",
    .groups = {&options, &model_options, &media_options},
    .run = run,
};
