/* The bases of sprat.State, and of what it shares with sprat.Stream. */
#include "core.h"

#include <string.h>

PyTypeObject *state_type;

bool state_claim(state_object *state) {
    if (state->busy) {
        raise_error(SPRAT_ERROR_ARGUMENT, "the %s is in use: give each thread its own",
                    state->stream ? "stream" : "state");
        return false;
    }
    state->busy = true;
    return true;
}

PyObject *wrap_state(PyTypeObject *type, model_object *model, PyObject *output_names,
                     sprat_state *handle, sprat_stream *stream) {
    state_object *state = (state_object *)PyType_GenericAlloc(type, 0);
    if (!state) {
        sprat_state_free(handle);
        sprat_stream_free(stream);
        return NULL;
    }
    state->handle = handle;
    state->stream = stream;
    state->model = (model_object *)Py_NewRef((PyObject *)model);
    state->output_names = Py_NewRef(output_names);
    return (PyObject *)state;
}

static int state_traverse(state_object *state, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)state));
    Py_VISIT(state->model);
    Py_VISIT(state->output_names);
    return 0;
}

static void state_dealloc(state_object *state) {
    PyObject_GC_UnTrack(state);
    sprat_state_free(state->handle);
    sprat_stream_free(state->stream);
    Py_XDECREF((PyObject *)state->model);
    Py_XDECREF(state->output_names);
    free_instance((PyObject *)state);
}

/* The methods below keep the GIL, so they only have to find the state idle. */
static bool is_idle(state_object *state) {
    bool idle = state_claim(state);
    state->busy = !idle;
    return idle;
}

static PyObject *state_reset(state_object *state, PyObject *Py_UNUSED(unused)) {
    if (!is_idle(state)) {
        return NULL;
    }
    if (state->stream) {
        sprat_stream_reset(state->stream);
    } else {
        sprat_state_reset(state->handle);
    }
    Py_RETURN_NONE;
}

static PyObject *state_clone(state_object *state, PyObject *Py_UNUSED(unused)) {
    if (!is_idle(state)) {
        return NULL;
    }
    sprat_state *handle = NULL;
    sprat_stream *stream = NULL;
    sprat_status status = state->stream ? sprat_stream_clone(state->stream, &stream)
                                        : sprat_state_clone(state->handle, &handle);
    return status ? raise_status(status)
                  : wrap_state(Py_TYPE((PyObject *)state), state->model, state->output_names,
                               handle, stream);
}

static PyObject *state_freeze(state_object *state, PyObject *Py_UNUSED(unused)) {
    if (!is_idle(state)) {
        return NULL;
    }
    sprat_tensor frozen;
    sprat_status status = state->stream ? sprat_stream_freeze(state->stream, &frozen)
                                        : sprat_state_freeze(state->handle, &frozen);
    if (status) {
        return raise_status(status);
    }
    PyObject *bytes = PyBytes_FromStringAndSize(frozen.data, frozen.shape[0]);
    sprat_tensor_free(&frozen);
    return bytes;
}

static PyObject *state_thaw(state_object *state, PyObject *frozen) {
    Py_buffer bytes;
    if (PyObject_GetBuffer(frozen, &bytes, PyBUF_SIMPLE) < 0) {
        return NULL;
    }
    PyObject *result = NULL;
    if (is_idle(state)) {
        sprat_status status = state->stream
                                  ? sprat_stream_thaw(state->stream, bytes.buf, (size_t)bytes.len)
                                  : sprat_state_thaw(state->handle, bytes.buf, (size_t)bytes.len);
        result = status ? raise_status(status) : Py_NewRef(Py_None);
    }
    PyBuffer_Release(&bytes);
    return result;
}

static PyObject *state_model(state_object *state, void *Py_UNUSED(closure)) {
    return Py_NewRef((PyObject *)state->model);
}

static PyMethodDef shared_methods[] = {
    {"reset", AS_METHOD(state_reset), METH_NOARGS, "reset($self)\n--\n\nGoes back to the start."},
    {"clone", AS_METHOD(state_clone), METH_NOARGS,
     "clone($self)\n--\n\nAn independent copy, at the same point."},
    {"freeze", AS_METHOD(state_freeze), METH_NOARGS,
     "freeze($self)\n--\n\nAll that is carried, as bytes that thaw in any process and on any CPU."},
    {"thaw", AS_METHOD(state_thaw), METH_O,
     "thaw($self, frozen, /)\n--\n\nGoes to the point where `frozen` was taken.\n\n"
     "Bytes that are damaged, or from another model, are refused and change nothing."},
    {0},
};

static PyGetSetDef shared_properties[] = {
    {.name = "model", .get = (getter)state_model, .set = NULL, .doc = "The model that this runs."},
    {0},
};

static bool read_options(call_scope *scope, PyObject *carries, PyObject *contexts,
                         sprat_state_options *options) {
    options->carry_count = (size_t)PyTuple_Size(carries);
    options->context_count = (size_t)PyTuple_Size(contexts);
    sprat_carry *carry = scope_allocate(scope, options->carry_count, sizeof *carry);
    sprat_context *context = scope_allocate(scope, options->context_count, sizeof *context);
    options->carries = carry;
    options->contexts = context;
    bool read = carry && context;
    for (Py_ssize_t i = 0; read && i < PyTuple_Size(carries); i++) {
        read = PyArg_ParseTuple(PyTuple_GetItem(carries, i),
                                "ss;carry maps output names to input names", &carry[i].output,
                                &carry[i].input);
    }
    for (Py_ssize_t i = 0; read && i < PyTuple_Size(contexts); i++) {
        PyObject *item = PyTuple_GetItem(contexts, i);
        long long frames = 0;
        read =
            PyArg_ParseTuple(item, "sL|i;context maps input names to frames, or to (frames, axis)",
                             &context[i].input, &frames, &context[i].axis);
        context[i].frames = frames;
        context[i].has_axis = read && PyTuple_Size(item) == 3;
    }
    return read;
}

static PyObject *state_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    model_object *model;
    PyObject *names, *carries, *contexts;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!", model_type, &model, &PyTuple_Type, &names,
                          &PyTuple_Type, &carries, &PyTuple_Type, &contexts)) {
        return NULL;
    }
    if (PyTuple_Size(names) != PyTuple_Size(model->output_names)) {
        return raise_error(SPRAT_ERROR_ARGUMENT, "a state is made by Model.state");
    }
    call_scope scope;
    scope_open(&scope);
    sprat_state_options options;
    PyObject *state = NULL;
    if (read_options(&scope, carries, contexts, &options)) {
        sprat_state *handle = NULL;
        sprat_status status = sprat_state_create(model->handle, &options, &handle);
        state = status ? raise_status(status) : wrap_state(type, model, names, handle, NULL);
    }
    scope_close(&scope);
    return state;
}

PyObject *state_run(state_object *state, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *keywords) {
    static const char *const names[] = {"feeds", "cancelled", "timeout", NULL};
    PyObject *values[3] = {NULL};
    if (!sort_arguments(names, arguments, count, keywords, values) || !state_claim(state)) {
        return NULL;
    }
    run_watch watch = {.cancelled = values[1], .timeout = values[2]};
    PyObject *results = run_model(state->model, state, values[0], &watch);
    state->busy = false;
    return results;
}

static PyObject *state_carried(state_object *state, PyObject *name) {
    call_scope scope;
    scope_open(&scope);
    const char *input = scope_text(&scope, name);
    PyObject *carried = NULL;
    if (input && is_idle(state)) {
        sprat_tensor tensor;
        sprat_status status = sprat_state_carried(state->handle, input, &tensor);
        carried = status ? raise_status(status) : tensor_give_to_python(&tensor);
    }
    scope_close(&scope);
    return carried;
}

static PyObject *run_claimed(call_scope *scope, model_object *model, PyObject *states,
                             PyObject *feeds) {
    size_t count = (size_t)PyTuple_Size(states);
    size_t input_count = sprat_model_input_count(model->handle);
    size_t output_count = sprat_model_output_count(model->handle);
    sprat_state **handles = (sprat_state **)scope_allocate(scope, count, sizeof(sprat_state *));
    sprat_tensor *inputs =
        handles ? scope_allocate(scope, count * (input_count + output_count), sizeof *inputs)
                : NULL;
    if (!inputs) {
        return NULL;
    }
    sprat_tensor *outputs = inputs + count * input_count;
    for (size_t i = 0; i < count; i++) {
        handles[i] = ((state_object *)PyTuple_GetItem(states, (Py_ssize_t)i))->handle;
        const sprat_tensor *own =
            inputs_from_python(scope, model, PyTuple_GetItem(feeds, (Py_ssize_t)i));
        if (!own) {
            return NULL;
        }
        memcpy(inputs + i * input_count, own, input_count * sizeof *own);
    }
    run_watch watch = {0};
    if (!watch_begin(&watch) ||
        !watch_end_run(&watch, sprat_states_run(handles, count, inputs, outputs, &watch.options),
                       outputs, count * output_count)) {
        return NULL;
    }
    PyObject *results = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; i < count; i++) {
        const state_object *state = (state_object *)PyTuple_GetItem(states, (Py_ssize_t)i);
        sprat_tensor *own = outputs + i * output_count;
        for (size_t j = 0; !results && j < output_count; j++) {
            sprat_tensor_free(&own[j]);
        }
        PyObject *result = results ? outputs_give_to_python(state->output_names, own) : NULL;
        if (!result || PyList_SetItem(results, (Py_ssize_t)i, result) < 0) {
            Py_CLEAR(results);
        }
    }
    return results;
}

static bool claim_listed(const model_object *model, PyObject *item, Py_ssize_t index) {
    state_object *state = (state_object *)item;
    if (!PyObject_TypeCheck(item, state_type) || state->model != model) {
        raise_error(SPRAT_ERROR_ARGUMENT, "item %zd is not a state of this model", index);
    } else if (state->busy) {
        raise_error(SPRAT_ERROR_ARGUMENT, "state %zd is listed twice, or in use by another thread",
                    index);
    } else {
        return state_claim(state);
    }
    return false;
}

PyObject *model_run_states(model_object *model, PyObject *arguments) {
    PyObject *states, *feeds, *results = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &states, &PyTuple_Type, &feeds)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(states), claimed = 0;
    if (PyTuple_Size(feeds) != count) {
        return raise_error(SPRAT_ERROR_ARGUMENT, "there are %zd states but %zd feeds", count,
                           PyTuple_Size(feeds));
    }
    while (claimed < count && claim_listed(model, PyTuple_GetItem(states, claimed), claimed)) {
        claimed++;
    }
    if (claimed == count) {
        call_scope scope;
        scope_open(&scope);
        results = run_claimed(&scope, model, states, feeds);
        scope_close(&scope);
    }
    while (claimed > 0) {
        ((state_object *)PyTuple_GetItem(states, --claimed))->busy = false;
    }
    return results;
}

static PyMethodDef methods[] = {
    {"run", AS_METHOD(state_run), METH_FASTCALL | METH_KEYWORDS,
     "run($self, feeds, cancelled=None, timeout=None)\n--\n\n"
     "Runs the model on this state, as Model.run does. A failed run changes nothing."},
    {"carried", AS_METHOD(state_carried), METH_O,
     "carried($self, name, /)\n--\n\nA copy of what is kept for an input; None before the first "
     "run."},
    {0},
};

bool add_state(PyObject *module) {
    PyType_Slot shared_slots[] = {
        {Py_tp_traverse, (void *)state_traverse},
        {Py_tp_dealloc, (void *)state_dealloc},
        {Py_tp_methods, shared_methods},
        {Py_tp_getset, shared_properties},
        {0},
    };
    PyType_Spec shared = {.name = "sprat._core.Stateful",
                          .basicsize = sizeof(state_object),
                          .itemsize = 0,
                          .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                                   Py_TPFLAGS_DISALLOW_INSTANTIATION,
                          .slots = shared_slots};
    PyTypeObject *base = add_type(module, &shared);
    PyType_Slot slots[] = {
        {Py_tp_base, base}, {Py_tp_new, (void *)state_new}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {.name = "sprat._core.State",
                        .basicsize = STATE_BYTES,
                        .itemsize = 0,
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                        .slots = slots};
    state_type = base ? add_type(module, &spec) : NULL;
    return state_type && add_stream(module, base);
}
