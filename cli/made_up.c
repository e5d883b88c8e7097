/* Inputs for a user who has none at hand. They are the same at every run of the command. */
#include "output.h"
#include "session.h"

#include <stdlib.h>
#include <string.h>

static sprat_tensor made_up_tensor(const sprat_port *port, int32_t rank, const int64_t *shape) {
    static unsigned short seed[3] = {1, 2, 3};
    sprat_dtype dtype = present_dtype(port);
    if (is_container(dtype)) {
        die("cannot make up '%s', which is a %s: give it as JSON", port->name, dtype_text(dtype));
    }
    sprat_tensor tensor = new_tensor(dtype, rank, shape);
    size_t count = sprat_tensor_count(&tensor);
    for (size_t i = 0; i < count; i++) {
        if (dtype == SPRAT_STRING) {
            ((sprat_string *)tensor.data)[i] = (sprat_string){"a", 1};
        } else {
            /* Integer inputs are filled with 1, the value most likely to be a valid token, mask or
             * count. */
            set_number(&tensor, i, is_real(dtype) ? erand48(seed) : 1);
        }
    }
    return tensor;
}

static void make_up_shaped(const sprat_model *model, sprat_tensor *inputs) {
    text_list given = option_values("shape");
    for (size_t i = 0; i < given.count; i++) {
        const char *sizes;
        const char *name = split_assignment("shape", given.items[i], &sizes);
        if (!is_whole_shape(sizes)) {
            continue;
        }
        size_t index;
        check(sprat_model_find_input(model, name, &index));
        if (inputs[index].dtype != SPRAT_NONE) {
            die_of_usage("the input '%s' is given twice", name);
        }
        int64_t shape[SPRAT_MAX_RANK];
        int32_t rank = (int32_t)parse_sizes("shape", sizes, shape, SPRAT_MAX_RANK);
        inputs[index] = made_up_tensor(sprat_model_input(model, index), rank, shape);
    }
}

static const char *axis_symbol(const sprat_port *port, int32_t axis) {
    return port->symbols ? port->symbols[axis] : NULL;
}

/* The size that the inputs so far give to a symbol, or -1. */
static int64_t size_elsewhere(const sprat_model *model, const sprat_tensor *inputs,
                              const char *symbol) {
    for (size_t i = 0; symbol && i < sprat_model_input_count(model); i++) {
        const sprat_port *port = sprat_model_input(model, i);
        for (int32_t axis = 0; axis < port->rank && axis < inputs[i].rank; axis++) {
            if (axis_symbol(port, axis) && strcmp(axis_symbol(port, axis), symbol) == 0) {
                return inputs[i].shape[axis];
            }
        }
    }
    return -1;
}

static sprat_tensor make_up(const sprat_model *model, const sprat_tensor *inputs,
                            const sprat_port *port) {
    if (port->rank < 0 && !is_container(port->dtype)) {
        die_of_usage("the rank of '%s' is unknown: give its shape, as in --shape %s=1x8",
                     port->name, port->name);
    }
    int64_t shape[SPRAT_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < port->rank; axis++) {
        const char *symbol = axis_symbol(port, axis);
        shape[axis] =
            port->shape[axis] >= 0 ? port->shape[axis] : size_elsewhere(model, inputs, symbol);
        if (shape[axis] < 0) {
            shape[axis] = 1;
            note("taking 1 for %s; --shape sets it",
                 symbol ? symbol : format_text("axis %d of '%s'", axis, port->name));
        }
    }
    return made_up_tensor(port, port->rank, shape);
}

void make_up_inputs(const sprat_model *model, sprat_tensor *inputs) {
    make_up_shaped(model, inputs);
    for (size_t i = 0; i < sprat_model_input_count(model); i++) {
        const sprat_port *port = sprat_model_input(model, i);
        if (inputs[i].dtype == SPRAT_NONE && SPRAT_KIND(port->dtype) != SPRAT_OPTIONAL) {
            inputs[i] = make_up(model, inputs, port);
        }
    }
}
