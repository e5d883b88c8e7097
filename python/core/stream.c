/* The base of sprat.Stream. */
#include "core.h"

static sprat_stream *create(call_scope *scope, const model_object *model, const char *symbol,
                            PyObject *pairs, int64_t pulse) {
    size_t count = (size_t)PyTuple_Size(pairs);
    sprat_axis *axes = scope_allocate(scope, count, sizeof *axes);
    for (size_t i = 0; axes && i < count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i),
                              "si;time is a symbol, or (input, axis)", &axes[i].input,
                              &axes[i].axis)) {
            return NULL;
        }
    }
    sprat_stream *stream = NULL;
    run_watch watch = {0};
    if (axes && watch_begin(&watch)) {
        sprat_stream_options options = {.symbol = symbol,
                                        .axes = axes,
                                        .axis_count = count,
                                        .pulse = pulse,
                                        .cancelled = watch.options.cancelled,
                                        .context = &watch};
        if (!watch_end(&watch, sprat_stream_create(model->handle, &options, &stream))) {
            sprat_stream_free(stream);
            return NULL;
        }
    }
    return stream;
}

static PyObject *stream_new(PyTypeObject *type, PyObject *arguments,
                            PyObject *Py_UNUSED(keywords)) {
    model_object *model;
    const char *symbol;
    PyObject *pairs;
    long long pulse;
    if (!PyArg_ParseTuple(arguments, "O!zO!L", model_type, &model, &symbol, &PyTuple_Type, &pairs,
                          &pulse)) {
        return NULL;
    }
    call_scope scope;
    scope_open(&scope);
    sprat_stream *handle = create(&scope, model, symbol, pairs, pulse);
    scope_close(&scope);
    size_t count = 0;
    while (handle && sprat_stream_output(handle, count)) {
        count++;
    }
    PyObject *names = handle ? PyTuple_GetSlice(model->output_names, 0, (Py_ssize_t)count) : NULL;
    if (!names) {
        sprat_stream_free(handle);
        return NULL;
    }
    PyObject *stream = wrap_state(type, model, names, NULL, handle);
    Py_DECREF(names);
    return stream;
}

static PyObject *stream_finish(state_object *stream, PyObject *Py_UNUSED(unused)) {
    if (!state_claim(stream)) {
        return NULL;
    }
    PyObject *results = run_model(stream->model, stream, NULL, &(run_watch){0});
    stream->busy = false;
    return results;
}

static PyObject *stream_pulsed(state_object *stream, PyObject *Py_UNUSED(unused)) {
    if (!state_claim(stream)) {
        return NULL;
    }
    sprat_model *pulsed = sprat_stream_model(stream->stream);
    stream->busy = false;
    return wrap_model(Py_TYPE((PyObject *)stream->model), pulsed, stream->model->callbacks);
}

static PyObject *stream_ports(state_object *stream, PyObject *outputs) {
    if (!state_claim(stream)) {
        return NULL;
    }
    PyObject *names = outputs == Py_True ? stream->output_names : stream->model->input_names;
    PyObject *ports = PyList_New(0);
    for (size_t i = 0; ports; i++) {
        const sprat_stream_port *port =
            (outputs == Py_True ? sprat_stream_output : sprat_stream_input)(stream->stream, i);
        if (!port) {
            break;
        }
        PyObject *row = Py_BuildValue("(OiLL)", PyTuple_GetItem(names, (Py_ssize_t)i), port->axis,
                                      (long long)port->pulse, (long long)port->delay);
        if (!row || PyList_Append(ports, row) < 0) {
            Py_CLEAR(ports);
        }
        Py_XDECREF(row);
    }
    stream->busy = false;
    return ports;
}

static PyMethodDef methods[] = {
    {"push", AS_METHOD(state_run), METH_FASTCALL | METH_KEYWORDS,
     "push($self, feeds, cancelled=None, timeout=None)\n--\n\n"
     "Takes any number of frames, and returns each output's newly complete ones, maybe none.\n\n"
     "An input without time keeps its last value if it is left out. A failed push changes "
     "nothing."},
    {"finish", AS_METHOD(stream_finish), METH_NOARGS,
     "finish($self)\n--\n\nEnds the signal, and returns the remaining frames."},
    {.ml_name = "_pulsed", .ml_meth = AS_METHOD(stream_pulsed), .ml_flags = METH_NOARGS},
    {.ml_name = "_ports", .ml_meth = AS_METHOD(stream_ports), .ml_flags = METH_O},
    {0},
};

bool add_stream(PyObject *module, PyTypeObject *base) {
    PyType_Slot slots[] = {
        {Py_tp_base, base}, {Py_tp_new, (void *)stream_new}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {.name = "sprat._core.Stream",
                        .basicsize = STATE_BYTES,
                        .itemsize = 0,
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                        .slots = slots};
    return add_type(module, &spec) != NULL;
}
