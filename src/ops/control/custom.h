/* Operators that the caller supplies. */
#pragma once

#include "graph/builder.h"

/* (inputs..., attribute values..., attribute names, output types) */
extern const op op_custom;

typedef struct custom_spec {
    const sprat_custom_op *custom;
    value *const *inputs; /* NULL where one is left out */
    int input_count;
    const char *const *attribute_names;
    value *const *attribute_values; /* constants */
    int attribute_count;
    int output_count;
} custom_spec;

/* Asks the operator for its outputs' types, and adds its node. */
void emit_custom(builder *b, const custom_spec *spec, value **outputs);

struct sprat_call {
    const sprat_string *attribute_names; /* each holds a zero at its end */
    const sprat_tensor *attribute_values;
    size_t attribute_count;
    /* The rest is NULL while types are asked for. */
    const step *step;
    const run_context *context;
    sprat_tensor *outputs; /* of type SPRAT_NONE until they are provided */
};

status custom_provide_output(sprat_call *call, size_t index, sprat_tensor *output);
