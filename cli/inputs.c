/* Inputs from the operands: files of any kind, or JSON on the command line. */
#include "json.h"
#include "media.h"
#include "npy.h"
#include "session.h"

#include <string.h>
#include <unistd.h>

typedef struct feeding {
    const sprat_model *model;
    sprat_tensor *inputs;
    bool used_picture, used_sound;
} feeding;

static bool names_a_file(const char *text) {
    return strcmp(text, "-") == 0 || access(text, F_OK) == 0;
}

/* NULL unless the file starts as JSON does. */
static json_t *parse_json_file(file_contents file) {
    const char *text = (const char *)file.data;
    text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    char first = text[strspn(text, " \t\r\n")];
    if (!first || !strchr("[{\"-0123456789", first)) {
        return NULL;
    }
    json_error_t error;
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
    if (!value) {
        die("%s, line %d: %s", file.path, error.line, error.text);
    }
    return value;
}

static sprat_tensor take_json(const char *name, json_t *value, sprat_dtype dtype) {
    sprat_tensor tensor = tensor_from_json(name, value, dtype);
    json_decref(value);
    return tensor;
}

static sprat_tensor read_literal(const char *name, const char *text, sprat_dtype dtype) {
    json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);
    if (!value) {
        die("the value of '%s' is neither a file nor JSON: %s", name, text);
    }
    return take_json(name, value, dtype);
}

static sprat_tensor read_array(const char *name, file_contents file, sprat_dtype dtype) {
    if (is_npy(file)) {
        sprat_named_tensor array = {name, read_npy(file)};
        name_opaque_type(&array, dtype);
        return array.tensor;
    }
    if (is_npz(file)) {
        die("%s names its own arrays: pass it without '%s='", file.path, name);
    }
    json_t *value = parse_json_file(file);
    if (!value) {
        die("%s is not .npy, .npz, JSON in UTF-8, PNG, JPEG or sound", file.path);
    }
    return take_json(name, value, dtype);
}

sprat_tensor read_constant(const sprat_port *port, const char *source) {
    return names_a_file(source) ? read_array(port->name, read_file(source), present_dtype(port))
                                : read_literal(port->name, source, present_dtype(port));
}

static sprat_tensor read_for_port(feeding *feed, file_contents file, const sprat_port *port) {
    sprat_tensor tensor;
    if (is_picture(file)) {
        feed->used_picture = true;
        return picture_to_tensor(decode_picture(file), port);
    }
    if (!is_npy(file) && !is_npz(file) && read_sound(file, port, &tensor)) {
        feed->used_sound = true;
        return tensor;
    }
    return read_array(port->name, file, present_dtype(port));
}

static size_t claim_input(const feeding *feed, const char *name) {
    size_t index;
    check(sprat_model_find_input(feed->model, name, &index));
    if (feed->inputs[index].dtype != SPRAT_NONE) {
        die_of_usage("the input '%s' is given twice", name);
    }
    return index;
}

static void feed_named(feeding *feed, const char *operand) {
    const char *source;
    size_t index = claim_input(feed, split_assignment("input", operand, &source));
    const sprat_port *port = sprat_model_input(feed->model, index);
    feed->inputs[index] = names_a_file(source)
                              ? read_for_port(feed, read_file(source), port)
                              : read_literal(port->name, source, present_dtype(port));
}

static void feed_npz(feeding *feed, file_contents file) {
    tensor_list arrays = read_npz(file);
    for (size_t i = 0; i < arrays.count; i++) {
        size_t index = claim_input(feed, arrays.items[i].name);
        name_opaque_type(&arrays.items[i], present_dtype(sprat_model_input(feed->model, index)));
        feed->inputs[index] = arrays.items[i].tensor;
    }
}

static void feed_object(feeding *feed, json_t *object) {
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        size_t index = claim_input(feed, name);
        sprat_dtype dtype = present_dtype(sprat_model_input(feed->model, index));
        feed->inputs[index] = tensor_from_json(name, value, dtype);
    }
}

static void feed_next(feeding *feed, file_contents file) {
    for (size_t i = 0; i < sprat_model_input_count(feed->model); i++) {
        if (feed->inputs[i].dtype == SPRAT_NONE) {
            feed->inputs[i] = read_for_port(feed, file, sprat_model_input(feed->model, i));
            return;
        }
    }
    die_of_usage("the model has no input left for %s", file.path);
}

static void feed_file(feeding *feed, file_contents file) {
    json_t *value = parse_json_file(file);
    if (json_is_object(value)) {
        feed_object(feed, value);
    } else if (is_npz(file)) {
        feed_npz(feed, file);
    } else {
        feed_next(feed, file);
    }
    json_decref(value);
}

static void refuse_idle_options(const feeding *feed) {
    for (const option_spec *spec = media_options.options; spec->name; spec++) {
        bool for_both = strcmp(spec->name, "normalize") == 0;
        bool for_sound = strcmp(spec->name, "rate") == 0;
        bool used = for_both    ? feed->used_picture || feed->used_sound
                    : for_sound ? feed->used_sound
                                : feed->used_picture;
        if (option_given(spec->name) && !used) {
            die_of_usage("--%s applies to none of the inputs given", spec->name);
        }
    }
}

sprat_tensor *read_inputs(const sprat_model *model) {
    feeding feed = {.model = model,
                    .inputs = allocate(sprat_model_input_count(model), sizeof(sprat_tensor))};
    for (size_t i = 1; i < operands().count; i++) {
        const char *operand = operands().items[i];
        if (strchr(operand, '=') && !names_a_file(operand)) {
            feed_named(&feed, operand);
        } else {
            feed_file(&feed, read_file(operand));
        }
    }
    refuse_idle_options(&feed);
    return feed.inputs;
}

sprat_tensor *read_input_sets(const sprat_model *model, size_t first) {
    size_t input_count = sprat_model_input_count(model);
    sprat_tensor *samples = allocate((operands().count - first) * input_count, sizeof *samples);
    feeding feed = {.model = model, .inputs = samples};
    for (size_t i = first; i < operands().count; i++, feed.inputs += input_count) {
        feed_file(&feed, read_file(operands().items[i]));
    }
    refuse_idle_options(&feed);
    return samples;
}
