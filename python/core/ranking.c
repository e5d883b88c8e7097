/* MaxSim, and the handles behind sprat.Tensor, Expression and RankProfile, each in a capsule. */
#include "core.h"

static const char value_kind[] = "sprat.value", expression_kind[] = "sprat.expression",
                  profile_kind[] = "sprat.profile", hits_kind[] = "sprat.hits";

static void free_of_kind(void *handle, const char *kind) {
    sprat_value_free(kind == value_kind ? handle : NULL);
    sprat_expression_free(kind == expression_kind ? handle : NULL);
    sprat_profile_free(kind == profile_kind ? handle : NULL);
    sprat_hits_free(kind == hits_kind ? handle : NULL);
}

static void free_handle(PyObject *capsule) {
    const char *kind = PyCapsule_GetName(capsule);
    free_of_kind(PyCapsule_GetPointer(capsule, kind), kind);
}

static PyObject *give_handle(sprat_status status, void *handle, const char *kind) {
    PyObject *capsule = status ? raise_status(status) : PyCapsule_New(handle, kind, free_handle);
    if (!status && !capsule) {
        free_of_kind(handle, kind);
    }
    return capsule;
}

static void release_owner(PyObject *capsule) {
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

/* For a value that belongs to `owner`. */
static PyObject *lend_value(const sprat_value *value, PyObject *owner) {
    PyObject *capsule = PyCapsule_New((void *)value, value_kind, release_owner);
    if (capsule) {
        PyCapsule_SetContext(capsule, Py_NewRef(owner));
    }
    return capsule;
}

/* Each function below gets a scope for the length of its call. */
typedef PyObject *scoped_function(call_scope *scope, PyObject *arguments);

static bool array_argument(call_scope *scope, PyObject *array, const char *name,
                           sprat_tensor *tensor) {
    PyObject *shown = scope_hold(scope, text_to_python(name));
    return shown && tensor_from_python(scope, array, SPRAT_NONE, shown, tensor);
}

/* An array of int64, or None. */
static bool integers_argument(call_scope *scope, PyObject *array, const int64_t **integers,
                              size_t *count) {
    sprat_tensor tensor;
    if (!array_argument(scope, array, "indices", &tensor)) {
        return false;
    }
    if (array != Py_None && tensor.dtype != SPRAT_I64) {
        return raise_error(SPRAT_ERROR_ARGUMENT, "indices must be int64");
    }
    *integers = tensor.data;
    *count = array == Py_None ? 0 : sprat_tensor_count(&tensor);
    return true;
}

static PyObject *maxsim(call_scope *scope, PyObject *arguments) {
    PyObject *query_array, *arrays, *offsets, *ids;
    int threads, metric, little;
    sprat_tensor query, scores;
    run_watch watch = {0};
    if (!PyArg_ParseTuple(arguments, "OO!OOiipO", &query_array, &PyTuple_Type, &arrays, &offsets,
                          &ids, &threads, &metric, &little, &watch.timeout)) {
        return NULL;
    }
    sprat_documents documents = {.tensor_count = (size_t)PyTuple_Size(arrays)};
    sprat_tensor *tensors = scope_allocate(scope, documents.tensor_count, sizeof *tensors);
    PyObject *name = scope_hold(scope, text_to_python("documents"));
    bool ready = tensors && name && array_argument(scope, query_array, "query", &query) &&
                 integers_argument(scope, offsets, &documents.offsets, &documents.offset_count) &&
                 integers_argument(scope, ids, &documents.ids, &documents.id_count);
    for (size_t i = 0; ready && i < documents.tensor_count; i++) {
        ready = tensor_from_python(scope, PyTuple_GetItem(arrays, (Py_ssize_t)i), SPRAT_NONE, name,
                                   &tensors[i]);
    }
    if (!ready || !watch_begin(&watch)) {
        return NULL;
    }
    documents.tensors = tensors;
    sprat_maxsim_options options = {
        .threads = threads, .metric = (sprat_metric)metric, .little_endian_bits = little};
    sprat_status status =
        sprat_maxsim_cancellable(&query, &documents, &options, &watch.options, &scores);
    return watch_end_run(&watch, status, &scores, 1) ? tensor_give_to_python(&scores) : NULL;
}

/* ---- Values ---- */

/* The arrays must be dense, and the caller keeps them alive. */
static PyObject *value_wrap(call_scope *scope, PyObject *arguments) {
    PyObject *cells, *offsets, *labels, *word_array;
    sprat_value_parts parts = {0};
    sprat_tensor words;
    int batch;
    size_t offset_count = 0, label_count = 0;
    if (!PyArg_ParseTuple(arguments, "spOOOO", &parts.type, &batch, &cells, &offsets, &labels,
                          &word_array) ||
        !array_argument(scope, cells, "cells", &parts.cells) ||
        !array_argument(scope, word_array, "labels", &words) ||
        !integers_argument(scope, offsets, &parts.offsets, &offset_count) ||
        !integers_argument(scope, labels, &parts.labels, &label_count)) {
        return NULL;
    }
    parts.batch = batch;
    parts.count = parts.offsets      ? (int64_t)offset_count - 1
                  : parts.cells.rank ? parts.cells.shape[0]
                                     : 0;
    parts.words = words.data;
    parts.word_count = words.dtype == SPRAT_STRING ? sprat_tensor_count(&words) : 0;
    sprat_value *value = NULL;
    sprat_status status = sprat_value_wrap(&parts, &value);
    return give_handle(status, value, value_kind);
}

static PyObject *value_read(call_scope *Py_UNUSED(scope), PyObject *arguments) {
    const char *bytes, *type;
    Py_ssize_t size;
    int form;
    if (!PyArg_ParseTuple(arguments, "y#iz", &bytes, &size, &form, &type)) {
        return NULL;
    }
    sprat_value *value = NULL;
    sprat_status status = sprat_value_read(bytes, (size_t)size, (sprat_form)form, type, &value);
    return give_handle(status, value, value_kind);
}

static PyObject *value_stack(call_scope *scope, PyObject *arguments) {
    const char *type;
    PyObject *items;
    if (!PyArg_ParseTuple(arguments, "sO!", &type, &PyTuple_Type, &items)) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_Size(items);
    const sprat_value **values =
        (const sprat_value **)scope_allocate(scope, count, sizeof(sprat_value *));
    for (size_t i = 0; values && i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, (Py_ssize_t)i);
        if (item != Py_None && !(values[i] = PyCapsule_GetPointer(item, value_kind))) {
            return NULL;
        }
    }
    sprat_value *batch = NULL;
    sprat_status status =
        values ? sprat_value_stack(type, values, count, &batch) : SPRAT_ERROR_MEMORY;
    return give_handle(status, batch, value_kind);
}

static int value_argument(PyObject *capsule, const sprat_value **value) {
    return (*value = PyCapsule_GetPointer(capsule, value_kind)) != NULL;
}

static PyObject *value_item(call_scope *Py_UNUSED(scope), PyObject *arguments) {
    const sprat_value *batch;
    long long index;
    if (!PyArg_ParseTuple(arguments, "O&L", value_argument, &batch, &index)) {
        return NULL;
    }
    sprat_value *value = NULL;
    sprat_status status = sprat_value_item(batch, index, &value);
    return give_handle(status, value, value_kind);
}

static PyObject *value_write(call_scope *Py_UNUSED(scope), PyObject *arguments) {
    const sprat_value *value;
    int form;
    sprat_tensor bytes;
    if (!PyArg_ParseTuple(arguments, "O&i", value_argument, &value, &form)) {
        return NULL;
    }
    sprat_status status = sprat_value_write(value, 0, (sprat_form)form, &bytes);
    PyObject *result =
        status ? raise_status(status) : PyBytes_FromStringAndSize(bytes.data, bytes.shape[0]);
    sprat_tensor_free(&bytes);
    return result;
}

/* (type, whether it is a batch, count, dtype, dimensions) */
static PyObject *value_describe(call_scope *Py_UNUSED(scope), PyObject *arguments) {
    const sprat_value *value;
    if (!PyArg_ParseTuple(arguments, "O&", value_argument, &value)) {
        return NULL;
    }
    const sprat_value_parts *parts = sprat_value_parts_of(value);
    PyObject *dimensions = PyTuple_New((Py_ssize_t)parts->dimension_count);
    for (size_t i = 0; dimensions && i < parts->dimension_count; i++) {
        PyObject *pair =
            Py_BuildValue("(sL)", parts->dimensions[i].name, (long long)parts->dimensions[i].size);
        if (!pair || PyTuple_SetItem(dimensions, (Py_ssize_t)i, pair) < 0) {
            Py_CLEAR(dimensions);
        }
    }
    return Py_BuildValue("(sNLIN)", parts->type, PyBool_FromLong(parts->batch),
                         (long long)parts->count, parts->cells.dtype, dimensions);
}

static PyObject *vector_to_python(sprat_dtype dtype, const void *data, int64_t count) {
    return tensor_copy_to_python(
        &(sprat_tensor){data ? dtype : SPRAT_NONE, 1, &count, (void *)data});
}

/* Copies of (cells, offsets, labels, words), with None for what it lacks. */
static PyObject *value_arrays(call_scope *Py_UNUSED(scope), PyObject *arguments) {
    const sprat_value *value;
    if (!PyArg_ParseTuple(arguments, "O&", value_argument, &value)) {
        return NULL;
    }
    const sprat_value_parts *parts = sprat_value_parts_of(value);
    int64_t labels = 0;
    for (size_t i = 0; i < parts->dimension_count; i++) {
        labels += parts->dimensions[i].size == 0 ? parts->offsets[parts->count] : 0;
    }
    return Py_BuildValue("(NNNN)", tensor_copy_to_python(&parts->cells),
                         vector_to_python(SPRAT_I64, parts->offsets, parts->count + 1),
                         vector_to_python(SPRAT_I64, parts->labels, labels),
                         vector_to_python(SPRAT_STRING, parts->words, (int64_t)parts->word_count));
}

/* ---- Expressions and profiles ---- */

/* From a tuple of (name, capsule). */
static sprat_named_value *named_values(call_scope *scope, PyObject *pairs, size_t *count) {
    *count = (size_t)PyTuple_Size(pairs);
    sprat_named_value *values = scope_allocate(scope, *count, sizeof *values);
    for (size_t i = 0; values && i < *count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "sO&", &values[i].name,
                              value_argument, &values[i].value)) {
            return NULL;
        }
    }
    return values;
}

static PyObject *expression_compile(call_scope *scope, PyObject *arguments) {
    const char *text;
    PyObject *pairs;
    sprat_expression_options options = {0};
    int plain;
    if (!PyArg_ParseTuple(arguments, "sO!zip", &text, &PyTuple_Type, &pairs, &options.functions,
                          &options.threads, &plain)) {
        return NULL;
    }
    options.plain = plain;
    size_t count = (size_t)PyTuple_Size(pairs);
    sprat_feature *inputs = scope_allocate(scope, count, sizeof *inputs);
    for (size_t i = 0; inputs && i < count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i),
                              "ss;inputs map names to types, both str", &inputs[i].name,
                              &inputs[i].type)) {
            return NULL;
        }
    }
    sprat_expression *expression = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status = inputs
                              ? sprat_expression_compile(text, inputs, count, &options, &expression)
                              : SPRAT_ERROR_MEMORY;
    PyEval_RestoreThread(thread);
    PyObject *capsule = give_handle(status, expression, expression_kind);
    return capsule ? Py_BuildValue("(Ns)", capsule, sprat_expression_type(expression)) : NULL;
}

static PyObject *expression_evaluate(call_scope *scope, PyObject *arguments) {
    PyObject *capsule, *pairs;
    run_watch watch = {0};
    if (!PyArg_ParseTuple(arguments, "OO!O", &capsule, &PyTuple_Type, &pairs, &watch.timeout)) {
        return NULL;
    }
    size_t count = 0;
    sprat_expression *expression = PyCapsule_GetPointer(capsule, expression_kind);
    sprat_named_value *inputs = expression ? named_values(scope, pairs, &count) : NULL;
    sprat_value *result = NULL;
    if (inputs && watch_begin(&watch) &&
        watch_end(&watch,
                  sprat_expression_evaluate(expression, inputs, count, &watch.options, &result))) {
        return give_handle(SPRAT_OK, result, value_kind);
    }
    sprat_value_free(result);
    return NULL;
}

/* (capsule, [(input, type)]) */
static PyObject *profile_load(call_scope *Py_UNUSED(scope), PyObject *arguments) {
    const char *source, *folder;
    int is_path, plain, precision;
    sprat_profile_options options = {0};
    if (!PyArg_ParseTuple(arguments, "ypzipyi", &source, &is_path, &options.name, &options.threads,
                          &plain, &folder, &precision)) {
        return NULL;
    }
    options.plain = plain;
    options.folder = folder;
    options.precision = (sprat_precision)precision;
    sprat_profile *profile = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sprat_status status =
        (is_path ? sprat_profile_load : sprat_profile_parse)(source, &options, &profile);
    PyEval_RestoreThread(thread);
    PyObject *capsule = give_handle(status, profile, profile_kind),
             *inputs = capsule ? PyList_New(0) : NULL;
    const sprat_feature *input;
    for (size_t i = 0; inputs && (input = sprat_profile_input(profile, i)) != NULL; i++) {
        PyObject *pair = Py_BuildValue("(Nz)", text_to_python(input->name), input->type);
        if (!pair || PyList_Append(inputs, pair) < 0) {
            Py_CLEAR(inputs);
        }
        Py_XDECREF(pair);
    }
    return Py_BuildValue("(NN)", capsule, inputs);
}

static PyObject *hits_to_python(call_scope *scope, sprat_hits *hits) {
    PyObject *owner = scope_hold(scope, give_handle(SPRAT_OK, hits, hits_kind));
    PyObject *features = owner ? PyTuple_New((Py_ssize_t)hits->feature_count) : NULL;
    for (size_t i = 0; features && i < hits->feature_count; i++) {
        PyObject *value = lend_value(hits->features[i].value, owner);
        PyObject *pair = Py_BuildValue("(NN)", text_to_python(hits->features[i].name), value);
        if (!pair || PyTuple_SetItem(features, (Py_ssize_t)i, pair) < 0) {
            Py_CLEAR(features);
        }
    }
    return features ? Py_BuildValue(
                          "(NNN)", vector_to_python(SPRAT_I64, hits->indices, (int64_t)hits->count),
                          vector_to_python(SPRAT_F64, hits->scores, (int64_t)hits->count), features)
                    : NULL;
}

static PyObject *profile_rank(call_scope *scope, PyObject *arguments) {
    PyObject *capsule, *query, *columns;
    Py_ssize_t top;
    run_watch watch = {0};
    if (!PyArg_ParseTuple(arguments, "OO!O!nO", &capsule, &PyTuple_Type, &query, &PyTuple_Type,
                          &columns, &top, &watch.timeout)) {
        return NULL;
    }
    sprat_profile *profile = PyCapsule_GetPointer(capsule, profile_kind);
    sprat_rank_request request = {.top = (size_t)top};
    request.query = profile ? named_values(scope, query, &request.query_count) : NULL;
    request.columns = request.query ? named_values(scope, columns, &request.column_count) : NULL;
    sprat_hits *hits = NULL;
    if (request.columns && watch_begin(&watch) &&
        watch_end(&watch, sprat_profile_rank(profile, &request, &watch.options, &hits))) {
        return hits_to_python(scope, hits);
    }
    sprat_hits_free(hits);
    return NULL;
}

static PyObject *call_scoped(PyObject *function, PyObject *arguments) {
    call_scope scope;
    scope_open(&scope);
    PyObject *result = ((scoped_function *)PyLong_AsVoidPtr(function))(&scope, arguments);
    scope_close(&scope);
    return result;
}

#define SCOPED(function) \
    { {.ml_name = #function, .ml_meth = (call_scoped), .ml_flags = METH_VARARGS}, function }

bool add_ranking(PyObject *module) {
    static struct {
        PyMethodDef definition;
        scoped_function *function;
    } functions[] = {
        SCOPED(maxsim),
        SCOPED(value_wrap),
        SCOPED(value_read),
        SCOPED(value_stack),
        SCOPED(value_item),
        SCOPED(value_write),
        SCOPED(value_describe),
        SCOPED(value_arrays),
        SCOPED(expression_compile),
        SCOPED(expression_evaluate),
        SCOPED(profile_load),
        SCOPED(profile_rank),
    };
    bool added = true;
    for (size_t i = 0; added && i < sizeof functions / sizeof *functions; i++) {
        PyObject *address = PyLong_FromVoidPtr((void *)functions[i].function);
        PyObject *callable = address ? PyCFunction_New(&functions[i].definition, address) : NULL;
        added = PyModule_AddObjectRef(module, functions[i].definition.ml_name, callable) == 0;
        Py_XDECREF(callable);
        Py_XDECREF(address);
    }
    return added;
}
