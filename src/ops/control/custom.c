#include "ops/control/custom.h"

#include <string.h>

#include "base/watch.h"
#include "tensor/container.h"

/* The only attributes that hold pointers, so a graph with such a node cannot be saved. */
typedef struct custom_attrs {
    sprat_custom_op custom; /* without its names, which were only borrowed */
    int input_count;
} custom_attrs;

enum { TRAILING_INPUTS = 2 }; /* the attributes' names and the outputs' types */

static const char *const silent_failure = "the custom operator failed";

static status infer(inference *c) {
    const dtype *types = c->in[c->input_count - 1]->data;
    if (!types && c->output_count > 0) {
        return fail(SPRAT_ERROR_MODEL, "the types of its outputs must be a constant");
    }
    for (int i = 0; i < c->output_count; i++) {
        c->out[i] = fact_unknown(types[i]);
    }
    return SPRAT_OK;
}

status custom_provide_output(sprat_call *call, size_t index, sprat_tensor *output) {
    if (!call->step) {
        return fail(SPRAT_ERROR_ARGUMENT, "outputs can only be asked for during a run");
    }
    if (index >= (size_t)call->step->output_count || call->outputs[index].dtype != SPRAT_NONE) {
        return fail(SPRAT_ERROR_ARGUMENT, "output %zu does not exist, or was asked for twice",
                    index);
    }
    dtype declared = call->step->out[index].type;
    if (output->dtype != declared) {
        return fail(SPRAT_ERROR_ARGUMENT, "output %zu is %s, but its type was declared as %s",
                    index, dtype_label(output->dtype).text, dtype_label(declared).text);
    }
    if (output->rank < 0 || (output->rank > 0 && !output->shape)) {
        return fail(SPRAT_ERROR_ARGUMENT, "output %zu has no valid shape", index);
    }
    int64_t *count = arena_new(call->context->heap, int64_t, 1);
    TRY(count ? shape_count(output->rank, output->shape, count) : fail_memory());
    TRY(step_output(call->step, call->context, (int)index, output->rank, output->shape,
                    &output->data));
    if (declared == SPRAT_STRING && *count > 0) {
        memset(output->data, 0, (size_t)*count * sizeof(sprat_string));
    }
    call->outputs[index] = (sprat_tensor){declared, 1, count, output->data};
    return SPRAT_OK;
}

static status present_input(const view *v, int index, sprat_tensor *result) {
    if (v->type == SPRAT_NONE) {
        return SPRAT_OK;
    }
    *result = (sprat_tensor){v->type, v->rank, v->shape, v->data};
    bool optional = SPRAT_KIND(v->type) == SPRAT_OPTIONAL;
    bool shaped = optional ? view_count(v) == 1 : v->rank == 1 || !dtype_is_container(v->type);
    if (!shaped || !container_is_sound(result)) {
        return fail(SPRAT_ERROR_SHAPE, "input %d is not a whole %s", index, dtype_name(v->type));
    }
    *result = optional ? *(const sprat_tensor *)v->data : *result;
    return SPRAT_OK;
}

static status run(const step *s, const run_context *c) {
    const custom_attrs *attrs = s->attrs;
    int given = s->input_count - TRAILING_INPUTS;
    sprat_tensor *tensors = arena_new(c->heap, sprat_tensor, given + s->output_count);
    if (!tensors) {
        return fail_memory();
    }
    for (int i = 0; i < given; i++) {
        TRY(present_input(&s->in[i], i, &tensors[i]));
    }
    sprat_call call = {.attribute_names = s->in[given].data,
                       .attribute_values = tensors + attrs->input_count,
                       .attribute_count = (size_t)(given - attrs->input_count),
                       .step = s,
                       .context = c,
                       .outputs = tensors + given};
    error_set("%s", silent_failure);
    watch *paused = watch_pause();
    status ran = attrs->custom.run(attrs->custom.context, &call, tensors,
                                   (size_t)attrs->input_count, (size_t)s->output_count);
    watch_resume(paused);
    TRY(ran);
    for (int i = 0; i < s->output_count; i++) {
        const sprat_tensor *output = &call.outputs[i];
        if (output->dtype == SPRAT_NONE) {
            return fail(SPRAT_ERROR_ARGUMENT, "the custom operator did not give output %d", i);
        }
        TRY(elements_rehome(output->dtype, output->data, output->shape[0], c->heap));
    }
    return SPRAT_OK;
}

const op op_custom = {
    .name = "custom",
    .flags = OP_DYNAMIC | OP_IMPURE,
    .min_inputs = 0,
    .max_inputs = VARIADIC,
    .outputs = VARIADIC,
    .attrs_size = sizeof(custom_attrs),
    .infer = infer,
    .run = run,
};

static status ask_types(const custom_spec *spec, const sprat_string *names, dtype *outputs,
                        arena *work) {
    dtype *inputs = arena_new(work, dtype, spec->input_count + 1);
    sprat_tensor *values = arena_new(work, sprat_tensor, spec->attribute_count);
    if (!inputs || !values) {
        return fail_memory();
    }
    for (int i = 0; i < spec->input_count; i++) {
        inputs[i] = spec->inputs[i] ? spec->inputs[i]->fact.type : SPRAT_NONE;
    }
    for (int i = 0; i < spec->attribute_count; i++) {
        values[i] = tensor_public(spec->attribute_values[i]->constant);
    }
    for (int i = 0; i < spec->output_count; i++) {
        outputs[i] = inputs[0];
    }
    if (spec->custom->types) {
        sprat_call call = {.attribute_names = names,
                           .attribute_values = values,
                           .attribute_count = (size_t)spec->attribute_count};
        error_set("%s", silent_failure);
        watch *paused = watch_pause();
        status asked =
            spec->custom->types(spec->custom->context, &call, inputs, (size_t)spec->input_count,
                                outputs, (size_t)spec->output_count);
        watch_resume(paused);
        TRY(asked);
    }
    for (int i = 0; i < spec->output_count; i++) {
        if (dtype_size(outputs[i]) == 0 || dtype_is_container(outputs[i])) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "the custom operator must declare an element type for output %d", i);
        }
    }
    return SPRAT_OK;
}

static status add_node(builder *b, const custom_spec *spec, value **outputs, arena *work) {
    int given = spec->input_count + spec->attribute_count;
    value **inputs = arena_new(work, value *, given + TRAILING_INPUTS);
    sprat_string *names = arena_new(work, sprat_string, spec->attribute_count);
    dtype *types = arena_new(work, dtype, spec->output_count);
    if (!inputs || !names || !types) {
        return fail_memory();
    }
    if (!spec->custom->run) {
        return fail(SPRAT_ERROR_ARGUMENT, "the custom operator has no run function");
    }
    for (int i = 0; i < spec->input_count; i++) {
        inputs[i] = spec->inputs[i];
    }
    for (int i = 0; i < spec->attribute_count; i++) {
        inputs[spec->input_count + i] = spec->attribute_values[i];
        names[i] = (sprat_string){spec->attribute_names[i], strlen(spec->attribute_names[i]) + 1};
    }
    TRY(ask_types(spec, names, types, work));
    inputs[given] = emit_data(b, SPRAT_STRING, 1, (int64_t[]){spec->attribute_count}, names);
    inputs[given + 1] = emit_data(b, SPRAT_U32, 1, (int64_t[]){spec->output_count}, types);
    custom_attrs attrs = {{.run = spec->custom->run, .context = spec->custom->context},
                          spec->input_count};
    emit_node(b,
              &(node_spec){.op = &op_custom,
                           .attrs = &attrs,
                           .inputs = inputs,
                           .input_count = given + TRAILING_INPUTS,
                           .output_count = spec->output_count},
              outputs);
    return b->status;
}

void emit_custom(builder *b, const custom_spec *spec, value **outputs) {
    arena work = {0};
    if (b->status != SPRAT_OK || !builder_check(b, add_node(b, spec, outputs, &work))) {
        emit_node(b, &(node_spec){.op = &op_custom, .output_count = spec->output_count}, outputs);
    }
    arena_free(&work);
}
