/* The model and the inputs that a command's arguments name: `MODEL [INPUT]...`. */
#pragma once

#include "options.h"
#include "tensors.h"

extern const option_group model_options;

/* For the help of commands that take inputs. */
#define INPUTS_HELP                                                                               \
    "An INPUT is NAME=FILE or NAME=JSON, a .npz file or a JSON file of an object with several "   \
    "inputs,\nor a bare FILE for the first input still missing. A FILE is .npy, JSON, PNG, JPEG " \
    "or sound."
#define MADE_UP_HELP "Inputs left out are made up: random reals, and ones for other numbers."

/* From --precision. */
sprat_precision chosen_precision(void);

/* The precision that a model runs at, as that option names it. */
const char *precision_text(const sprat_model *model);

/* Loads the first operand, and narrows it to --select if the command has that option. */
sprat_model *load_model(bool plain);

/* One tensor for each input port; SPRAT_NONE where the operands give none. */
sprat_tensor *read_inputs(const sprat_model *model);

/* The same for the operands from `first` on, each of which is a file with one set of inputs. */
sprat_tensor *read_input_sets(const sprat_model *model, size_t first);

/* Fills in those that are missing. Sizes come from --shape, then from the inputs given, else 1. */
void make_up_inputs(const sprat_model *model, sprat_tensor *inputs);

/* From a .npy or JSON file, or from JSON text. */
sprat_tensor read_constant(const sprat_port *port, const char *source);

/* Whether a --shape gives the whole shape of an input, and not the size of a symbol. */
bool is_whole_shape(const char *sizes);

/* Splits NAME=VALUE at the first '='. */
const char *split_assignment(const char *option, const char *text, const char **value);

/* The types of the inputs as JSON, and as a line for people. */
struct json_t *inputs_to_json(const sprat_model *model, const sprat_tensor *inputs);
void print_inputs(const sprat_model *model, const sprat_tensor *inputs);

/* The names last as long as the model. */
tensor_list run_once(sprat_model *model, const sprat_tensor *inputs);
void free_outputs(tensor_list outputs);
