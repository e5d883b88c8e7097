/* The half of sprat.quantize() that calls the library. */
#include "core.h"

#include <string.h>

/* It starts with the watch, so that both callbacks can share one context. */
typedef struct quantize_watch {
    run_watch watch;
    PyObject *progress;
} quantize_watch;

static void call_progress(void *context, const char *stage, size_t done, size_t total) {
    quantize_watch *w = context;
    if (w->watch.raised) {
        return;
    }
    callback python;
    callback_begin(&python, w->watch.thread);
    PyObject *answer =
        PyObject_CallFunction(w->progress, "snn", stage, (Py_ssize_t)done, (Py_ssize_t)total);
    w->watch.raised = !answer;
    Py_XDECREF(answer);
    callback_end(&python);
}

static sprat_tensor *samples_from_python(call_scope *scope, model_object *model, PyObject *feeds) {
    size_t input_count = sprat_model_input_count(model->handle);
    size_t count = (size_t)PyTuple_Size(feeds);
    sprat_tensor *samples = scope_allocate(scope, count * input_count, sizeof *samples);
    for (size_t i = 0; samples && i < count; i++) {
        sprat_tensor *inputs =
            inputs_from_python(scope, model, PyTuple_GetItem(feeds, (Py_ssize_t)i));
        if (!inputs) {
            return NULL;
        }
        memcpy(samples + i * input_count, inputs, input_count * sizeof *inputs);
    }
    return samples;
}

static PyObject *layers_to_python(const sprat_quantize_report *report) {
    PyObject *layers = PyTuple_New((Py_ssize_t)report->layer_count);
    for (size_t i = 0; layers && i < report->layer_count; i++) {
        const sprat_layer *layer = &report->layers[i];
        PyObject *row = Py_BuildValue("(NsLi)", text_to_python(layer->name), layer->kind,
                                      (long long)layer->weights, layer->bits);
        if (!row || PyTuple_SetItem(layers, (Py_ssize_t)i, row) < 0) {
            Py_CLEAR(layers);
        }
    }
    return layers;
}

/* (model, layers, the rest of the report) */
static PyObject *quantize_in_scope(call_scope *scope, model_object *model, PyObject *arguments) {
    PyObject *feeds;
    quantize_watch w = {0};
    sprat_quantize_options options = {.context = &w};
    if (!PyArg_ParseTuple(arguments, "O!diO", &PyTuple_Type, &feeds, &options.tolerance,
                          &options.bits, &w.progress)) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_Size(feeds);
    sprat_tensor *samples = samples_from_python(scope, model, feeds);
    if (!samples || !watch_begin(&w.watch)) {
        return NULL;
    }
    options.cancelled = w.watch.options.cancelled;
    options.progress = w.progress == Py_None ? NULL : call_progress;
    sprat_model *handle = NULL;
    sprat_quantize_report *r = NULL;
    sprat_status status =
        sprat_model_quantize(model->handle, samples, count, &options, &handle, &r);
    PyObject *small = NULL;
    if (watch_end(&w.watch, status)) {
        small = scope_hold(scope, wrap_model(Py_TYPE((PyObject *)model), handle, model->callbacks));
    } else {
        sprat_model_free(handle);
    }
    PyObject *result =
        small ? Py_BuildValue("(ON(ddnndds))", small, layers_to_python(r), r->error,
                              r->held_out_error, (Py_ssize_t)r->sample_count,
                              (Py_ssize_t)r->held_out_count, r->seconds, r->full_seconds, r->text)
              : NULL;
    sprat_quantize_report_free(r);
    return result;
}

PyObject *quantize_model(model_object *model, PyObject *arguments) {
    call_scope scope;
    scope_open(&scope);
    PyObject *result = quantize_in_scope(&scope, model, arguments);
    scope_close(&scope);
    return result;
}
