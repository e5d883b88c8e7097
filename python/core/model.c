/* The base of sprat.Model: what must be quick, or needs the handle. */
#include "core.h"

enum { MOST_SELECTIONS = 16 };

PyTypeObject *model_type;

static PyObject *port_names(const sprat_model *handle, size_t count,
                            const sprat_port *(*port)(const sprat_model *, size_t)) {
    PyObject *names = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; names && i < count; i++) {
        PyObject *name = text_to_python(port(handle, i)->name);
        if (name) {
            PyUnicode_InternInPlace(&name);
        }
        if (!name || PyTuple_SetItem(names, (Py_ssize_t)i, name) < 0) {
            Py_CLEAR(names);
        }
    }
    return names;
}

PyObject *wrap_model(PyTypeObject *type, sprat_model *handle, PyObject *callbacks) {
    model_object *model = (model_object *)PyType_GenericAlloc(type, 0);
    if (!model) {
        sprat_model_free(handle);
        return NULL;
    }
    model->handle = handle;
    model->callbacks = Py_NewRef(callbacks);
    model->input_names = port_names(handle, sprat_model_input_count(handle), sprat_model_input);
    model->output_names = port_names(handle, sprat_model_output_count(handle), sprat_model_output);
    model->selections = PyDict_New();
    if (!model->input_names || !model->output_names || !model->selections) {
        Py_DECREF((PyObject *)model);
        return NULL;
    }
    return (PyObject *)model;
}

static PyObject *model_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *callbacks;
    sprat_model *handle = load_model(arguments, keywords, &callbacks);
    return handle ? wrap_model(type, handle, callbacks) : NULL;
}

static int model_traverse(model_object *model, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)model));
    Py_VISIT(model->selections);
    Py_VISIT(model->callbacks);
    return 0;
}

static void model_dealloc(model_object *model) {
    PyObject_GC_UnTrack(model);
    sprat_model_free(model->handle);
    Py_XDECREF(model->input_names);
    Py_XDECREF(model->output_names);
    Py_XDECREF(model->selections);
    Py_XDECREF(model->callbacks);
    free_instance((PyObject *)model);
}

static PyObject *names_to_tuple(PyObject *names) {
    return PyUnicode_Check(names) ? PyTuple_Pack(1, names) : PySequence_Tuple(names);
}

static PyObject *select_in_scope(call_scope *scope, model_object *model, PyObject *names) {
    names = scope_hold(scope, names_to_tuple(names));
    size_t count = names ? (size_t)PyTuple_Size(names) : 0;
    const char **texts = names ? (const char **)scope_allocate(scope, count, sizeof *texts) : NULL;
    if (!texts) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        texts[i] = scope_text(scope, PyTuple_GetItem(names, (Py_ssize_t)i));
        if (!texts[i]) {
            return NULL;
        }
    }
    sprat_model *selection = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_model_select(model->handle, texts, count, &selection);
    PyEval_RestoreThread(thread);
    if (status) {
        return raise_status(status);
    }
    return wrap_model(Py_TYPE((PyObject *)model), selection, model->callbacks);
}

static PyObject *model_select(model_object *model, PyObject *names) {
    call_scope scope;
    scope_open(&scope);
    PyObject *selection = select_in_scope(&scope, model, names);
    scope_close(&scope);
    return selection;
}

/* A new reference to a model whose outputs are the tuple `names`. */
static PyObject *cached_selection(model_object *model, PyObject *names) {
    int same = PyObject_RichCompareBool(names, model->output_names, Py_EQ);
    if (same != 0) {
        return same < 0 ? NULL : Py_NewRef((PyObject *)model);
    }
    PyObject *selection = Py_XNewRef(PyDict_GetItemWithError(model->selections, names));
    if (selection || PyErr_Occurred()) {
        return selection;
    }
    if (PyDict_Size(model->selections) >= MOST_SELECTIONS) {
        PyDict_Clear(model->selections);
    }
    selection = model_select(model, names);
    if (selection && PyDict_SetItem(model->selections, names, selection) < 0) {
        Py_CLEAR(selection);
    }
    return selection;
}

static PyObject *model_run(model_object *model, PyObject *const *arguments, Py_ssize_t count,
                           PyObject *keywords) {
    static const char *const names[] = {"feeds", "outputs", "cancelled", "timeout", NULL};
    PyObject *values[4] = {NULL};
    if (!sort_arguments(names, arguments, count, keywords, values)) {
        return NULL;
    }
    run_watch watch = {.cancelled = values[2], .timeout = values[3]};
    if (!values[1]) {
        return run_model(model, NULL, values[0], &watch);
    }
    PyObject *outputs = names_to_tuple(values[1]);
    PyObject *selection = outputs ? cached_selection(model, outputs) : NULL;
    PyObject *results =
        selection ? run_model((model_object *)selection, NULL, values[0], &watch) : NULL;
    Py_XDECREF(selection);
    Py_XDECREF(outputs);
    return results;
}

static PyObject *model_profile(model_object *model, PyObject *feeds) {
    run_watch watch = {.timings = PyList_New(0)};
    PyObject *results = watch.timings ? run_model(model, NULL, feeds, &watch) : NULL;
    if (!results) {
        Py_CLEAR(watch.timings);
    }
    Py_XDECREF(results);
    return watch.timings;
}

static PyObject *model_save(model_object *model, PyObject *path) {
    PyObject *encoded = NULL;
    if (!PyUnicode_FSConverter(path, (void *)&encoded)) {
        return NULL;
    }
    const char *bytes = PyBytes_AsString(encoded);
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = sprat_model_save(model->handle, bytes);
    PyEval_RestoreThread(thread);
    Py_DECREF(encoded);
    return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *model_trim(model_object *model, PyObject *Py_UNUSED(unused)) {
    PyDict_Clear(model->selections);
    PyThreadState *thread = PyEval_SaveThread();
    sprat_model_trim(model->handle);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *model_threads(model_object *model, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(sprat_model_threads(model->handle));
}

static PyObject *model_precision(model_object *model, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLong(sprat_model_precision(model->handle));
}

static PyMethodDef methods[] = {
    {"run", AS_METHOD(model_run), METH_FASTCALL | METH_KEYWORDS,
     "run($self, feeds, outputs=None, cancelled=None, timeout=None)\n--\n\n"
     "Runs the model, and returns a dict of its outputs.\n\n"
     "`feeds` maps input names to arrays, lists or DLPack tensors; a model with one input\n"
     "also takes the bare value. A pandas or Polars frame feeds the inputs by its columns.\n"
     "`outputs` names the tensors to compute, inner ones too.\n"
     "`cancelled` is called ten times a second, and stops the run by returning True.\n"
     "`timeout` stops it after that many seconds.\n"
     "Any number of threads may run one model at once."},
    {"select", AS_METHOD(model_select), METH_O,
     "select($self, names, /)\n--\n\n"
     "A model with the same inputs and weights, whose outputs are the named tensors."},
    {"save", AS_METHOD(model_save), METH_O,
     "save($self, path, /)\n--\n\n"
     "Saves the simplified model as NNEF: a .nnef.tgz or .nnef.tar file, or else a folder.\n\n"
     "What is at the path stays whole until the new model takes its place."},
    {"trim", AS_METHOD(model_trim), METH_NOARGS,
     "trim($self, /)\n--\n\n"
     "Returns the plans and the working memory that runs have left behind to the system."},
    {.ml_name = "_run_states", .ml_meth = AS_METHOD(model_run_states), .ml_flags = METH_VARARGS},
    {.ml_name = "_quantize", .ml_meth = AS_METHOD(quantize_model), .ml_flags = METH_VARARGS},
    {.ml_name = "_profile", .ml_meth = AS_METHOD(model_profile), .ml_flags = METH_O},
    {.ml_name = "_precision", .ml_meth = AS_METHOD(model_precision), .ml_flags = METH_NOARGS},
    {.ml_name = "_ports", .ml_meth = model_ports, .ml_flags = METH_NOARGS},
    {.ml_name = "_metadata", .ml_meth = model_metadata, .ml_flags = METH_NOARGS},
    {.ml_name = "_describe", .ml_meth = model_describe, .ml_flags = METH_O},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "threads",
     .get = (getter)model_threads,
     .set = NULL,
     .doc = "The most threads that one run uses."},
    {0},
};

bool add_model(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_new, (void *)model_new},
        {Py_tp_traverse, (void *)model_traverse},
        {Py_tp_dealloc, (void *)model_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    PyType_Spec spec = {.name = "sprat._core.Model",
                        .basicsize = sizeof(model_object),
                        .itemsize = 0,
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                        .slots = slots};
    model_type = add_type(module, &spec);
    return model_type != NULL;
}
