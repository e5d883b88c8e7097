#include "json.h"
#include "output.h"
#include "session.h"

#include <stdlib.h>

enum { LONGEST_PULSE = 1 << 24 };

static sprat_model *pulsed_form(sprat_model *model) {
    sprat_stream_options options = {.symbol = option_text("time"),
                                    .pulse = option_integer("pulse", 0, 1, LONGEST_PULSE)};
    sprat_stream *stream = NULL;
    check(sprat_stream_create(model, &options, &stream));
    sprat_model *pulsed = sprat_stream_model(stream);
    sprat_stream_free(stream);
    sprat_model_free(model);
    return pulsed;
}

static int run(void) {
    text_list words = operands();
    if (words.count != 2) {
        die_of_usage("give a model, and the file or folder to write\nsee 'sprat convert --help'");
    }
    sprat_model *model = load_model(false);
    model = option_given("pulse") || option_given("time") ? pulsed_form(model) : model;
    progress("saving");
    check(sprat_model_save(model, words.items[1]));
    progress_end();
    if (option_given("json")) {
        print_json(json_pack("{so}", "saved", text_to_json(words.items[1])));
    }
    sprat_model_free(model);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "What to save",
    (const option_spec[]){
        {"select", 0, "NAME", "keep only what computes this tensor; may be repeated"},
        {"pulse", 0, "N", "save the model of a stream's step of N frames, with its delays"},
        {"time", 0, "SYMBOL", "the dimension to stream along (default: the only one that can be)"},
        {0},
    },
};

const command convert_command = {
    .name = "convert",
    .summary = "save a model as NNEF",
    .operands = "MODEL TARGET",
    .details = "Simplifies a model and saves it as NNEF. A TARGET that ends in .tgz or .gz is a "
               "gzipped tar,\none that ends in .tar is a tar, and any other is a folder.",
    .examples = "  sprat convert model.onnx model.nnef.tar --shape batch=1\n"
                "  sprat convert wake.onnx wake.nnef.tgz --pulse 8",
    .groups = {&options, &model_options},
    .run = run,
};
