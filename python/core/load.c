/* The options of sprat.load(), which has already turned each mapping into a tuple of tuples. */
#include "core.h"

static bool read_shapes(call_scope *scope, PyObject *pairs, sprat_load_options *options) {
    options->shape_count = (size_t)PyTuple_Size(pairs);
    sprat_size *shapes = scope_allocate(scope, options->shape_count, sizeof *shapes);
    options->shapes = shapes;
    for (size_t i = 0; shapes && i < options->shape_count; i++) {
        PyObject *symbol;
        long long size;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "OL", &symbol, &size)) {
            return false;
        }
        shapes[i] = (sprat_size){scope_text(scope, symbol), size};
        if (!shapes[i].symbol) {
            return false;
        }
    }
    return shapes != NULL;
}

static bool read_constants(call_scope *scope, PyObject *rows, sprat_load_options *options) {
    options->constant_count = (size_t)PyTuple_Size(rows);
    sprat_named_tensor *constants =
        scope_allocate(scope, options->constant_count, sizeof *constants);
    options->constants = constants;
    for (size_t i = 0; constants && i < options->constant_count; i++) {
        PyObject *name;
        PyObject *value;
        sprat_dtype dtype;
        if (!PyArg_ParseTuple(PyTuple_GetItem(rows, (Py_ssize_t)i), "OOI", &name, &value, &dtype)) {
            return false;
        }
        constants[i].name = scope_text(scope, name);
        if (!constants[i].name ||
            !tensor_from_python(scope, value, dtype, name, &constants[i].tensor)) {
            return false;
        }
    }
    return constants != NULL;
}

static bool read_custom_ops(call_scope *scope, PyObject *definitions, sprat_load_options *options) {
    options->custom_op_count = (size_t)PyTuple_Size(definitions);
    sprat_custom_op *ops = scope_allocate(scope, options->custom_op_count, sizeof *ops);
    options->custom_ops = ops;
    for (size_t i = 0; ops && i < options->custom_op_count; i++) {
        if (!custom_op_from_python(PyTuple_GetItem(definitions, (Py_ssize_t)i), &ops[i])) {
            return false;
        }
    }
    return ops != NULL;
}

/* From `bytes` if `path` is NULL. */
static sprat_model *load_watched(const char *path, const Py_buffer *bytes,
                                 sprat_load_options *options, run_watch *watch) {
    sprat_model *model = NULL;
    if (watch_begin(watch)) {
        options->cancelled = watch->options.cancelled;
        options->context = watch;
        options->timeout = watch->options.timeout;
        sprat_status status =
            path ? sprat_model_load(path, options, &model)
                 : sprat_model_load_bytes(bytes->buf, (size_t)bytes->len, options, &model);
        if (!watch_end(watch, status)) {
            sprat_model_free(model);
            return NULL;
        }
    }
    return model;
}

static sprat_model *load_path(call_scope *scope, PyObject *source, sprat_load_options *options,
                              run_watch *watch) {
    PyObject *encoded = NULL;
    if (!PyUnicode_FSConverter(source, (void *)&encoded) || !scope_hold(scope, encoded)) {
        return NULL;
    }
    return load_watched(PyBytes_AsString(encoded), &(Py_buffer){0}, options, watch);
}

static sprat_model *load_bytes(PyObject *source, sprat_load_options *options, run_watch *watch) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(source, &buffer, PyBUF_SIMPLE) < 0) {
        return NULL;
    }
    sprat_model *model = load_watched(NULL, &buffer, options, watch);
    PyBuffer_Release(&buffer);
    return model;
}

sprat_model *load_model(PyObject *arguments, PyObject *keywords, PyObject **callbacks) {
    static char *names[] = {"source",    "threads",    "plain",     "shapes",
                            "constants", "custom_ops", "precision", "cancelled",
                            "timeout",   "cache",      NULL};
    sprat_load_options options = {0};
    run_watch watch = {0};
    PyObject *source;
    int plain;
    int precision = SPRAT_PRECISION_FULL;
    PyObject *shapes = NULL;
    PyObject *constants = NULL;
    PyObject *custom_ops = NULL;
    PyObject *cache = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "Oip|O!O!O!iOOO", names, &source,
                                     &options.threads, &plain, &PyTuple_Type, &shapes,
                                     &PyTuple_Type, &constants, &PyTuple_Type, &custom_ops,
                                     &precision, &watch.cancelled, &watch.timeout, &cache)) {
        return NULL;
    }
    if (cache != Py_None && PyBytes_AsStringAndSize(cache, (char **)&options.cache, NULL) < 0) {
        return NULL;
    }
    options.plain = plain;
    options.precision = (sprat_precision)precision;

    call_scope scope;
    scope_open(&scope);
    sprat_model *model = NULL;
    if ((!shapes || read_shapes(&scope, shapes, &options)) &&
        (!constants || read_constants(&scope, constants, &options)) &&
        (!custom_ops || read_custom_ops(&scope, custom_ops, &options))) {
        model = PyObject_CheckBuffer(source) ? load_bytes(source, &options, &watch)
                                             : load_path(&scope, source, &options, &watch);
    }
    scope_close(&scope);
    *callbacks = custom_ops ? custom_ops : Py_None;
    return model;
}
