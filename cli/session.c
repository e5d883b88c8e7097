#include "session.h"

#include "json.h"
#include "output.h"

#include <string.h>

const option_group model_options = {
    "The model",
    (const option_spec[]){
        {"threads", 't', "N", "the most threads to use (default: all that are allowed)"},
        {"shape", 's', "NAME=SIZE", "fix a symbol (batch=4), or a made-up input (x=1x3x64x64)"},
        {"constant", 0, "NAME=VALUE", "fix an input to JSON or a .npy file, at load"},
        {"precision", 0, "full|fast|int8", "let products round to 16 bits (fast) or to 8 (int8)"},
        {"cache", 0, "FOLDER", "keep packed weights there, and map them next time"},
        {"plain", 0, NULL, "run the graph with no rewrite"},
        {0},
    },
};

const char *split_assignment(const char *option, const char *text, const char **value) {
    const char *sign = strchr(text, '=');
    if (!sign) {
        die_of_usage("--%s takes NAME=VALUE, not '%s'", option, text);
    }
    *value = sign + 1;
    return format_text("%.*s", (int)(sign - text), text);
}

bool is_whole_shape(const char *sizes) {
    return strpbrk(sizes, "x,") != NULL;
}

static void read_symbols(sprat_load_options *options) {
    text_list given = option_values("shape");
    sprat_size *symbols = allocate(given.count, sizeof *symbols);
    for (size_t i = 0; i < given.count; i++) {
        const char *sizes;
        sprat_size symbol = {.symbol = split_assignment("shape", given.items[i], &sizes)};
        if (!is_whole_shape(sizes)) {
            parse_sizes("shape", sizes, &symbol.size, 1);
            symbols[options->shape_count++] = symbol;
        }
    }
    options->shapes = symbols;
}

/* JSON takes its input's type, which only a first, plain load can tell. */
static void read_constants(const char *path, sprat_load_options *options) {
    text_list given = option_values("constant");
    sprat_model *unfixed = NULL;
    if (given.count > 0) {
        check(sprat_model_load(path, &(sprat_load_options){.threads = 1, .plain = true}, &unfixed));
    }
    tensor_list constants = {0};
    for (size_t i = 0; i < given.count; i++) {
        const char *source;
        const char *name = split_assignment("constant", given.items[i], &source);
        size_t index;
        check(sprat_model_find_input(unfixed, name, &index));
        append_tensor(&constants, name, read_constant(sprat_model_input(unfixed, index), source));
    }
    sprat_model_free(unfixed);
    options->constants = constants.items;
    options->constant_count = constants.count;
}

static const char *const precisions[] = {"full", "fast", "int8", NULL};

sprat_precision chosen_precision(void) {
    return (sprat_precision)option_choice("precision", precisions, SPRAT_PRECISION_FULL);
}

const char *precision_text(const sprat_model *model) {
    return precisions[sprat_model_precision(model)];
}

sprat_model *load_model(bool plain) {
    if (operands().count == 0) {
        die_of_usage("name a model file; see --help");
    }
    const char *path = operands().items[0];
    sprat_load_options options = {.threads = (int)option_integer("threads", 0, 1, 1024),
                                  .plain = plain || option_given("plain")};
    options.cache = plain ? NULL : option_text("cache");
    options.precision = plain ? SPRAT_PRECISION_FULL : chosen_precision();
    read_symbols(&options);
    read_constants(path, &options);
    progress("loading %s", path);
    sprat_model *model;
    check(sprat_model_load(path, &options, &model));
    text_list names = option_values("select");
    if (names.count > 0) {
        sprat_model *whole = model;
        check(sprat_model_select(whole, names.items, names.count, &model));
        sprat_model_free(whole);
    }
    progress_end();
    return model;
}

json_t *inputs_to_json(const sprat_model *model, const sprat_tensor *inputs) {
    json_t *list = json_array();
    for (size_t i = 0; i < sprat_model_input_count(model); i++) {
        json_array_append_new(list, json_pack("{so ss so}", "name",
                                              text_to_json(sprat_model_input(model, i)->name),
                                              "dtype", dtype_text(inputs[i].dtype), "shape",
                                              shape_to_json(&inputs[i])));
    }
    return list;
}

void print_inputs(const sprat_model *model, const sprat_tensor *inputs) {
    for (size_t i = 0; i < sprat_model_input_count(model); i++) {
        printf("%-10s %s: %s\n", i == 0 ? "inputs" : "", shown(sprat_model_input(model, i)->name),
               tensor_type(&inputs[i]));
    }
}

tensor_list run_once(sprat_model *model, const sprat_tensor *inputs) {
    size_t count = sprat_model_output_count(model);
    sprat_tensor *outputs = allocate(count, sizeof *outputs);
    check(sprat_model_run(model, inputs, outputs, NULL));
    tensor_list named = {0};
    for (size_t i = 0; i < count; i++) {
        append_tensor(&named, sprat_model_output(model, i)->name, outputs[i]);
    }
    return named;
}

void free_outputs(tensor_list outputs) {
    for (size_t i = 0; i < outputs.count; i++) {
        sprat_tensor_free(&outputs.items[i].tensor);
    }
}
