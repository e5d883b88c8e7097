/* sprat._core: what the files of the extension share. Unless a comment says otherwise, a function
 * needs the GIL, and on failure sets an exception and returns NULL or false. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL sprat_numpy_api
#ifndef CORE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <fenv.h>
#include <sprat.h>

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- module.c ---- */

/* Makes a type and adds it to the module. The reference lasts as long as the process. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);

/* Ends a tp_dealloc. */
void free_instance(PyObject *self);

/* Calls a function of the Python half of the package. `format` describes a tuple. */
PyObject *call_python(const char *module, const char *function, const char *format, ...);

/* Sorts the arguments of a METH_FASTCALL | METH_KEYWORDS method into `values`, which has a NULL
 * for each of the NULL-terminated `names`. Only the first is required; None counts as left out. */
bool sort_arguments(const char *const *names, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *keywords, PyObject **values);

/* Text from the library as str, or None for NULL. */
PyObject *text_to_python(const char *text);

/* ---- callback.c: Python code that runs in the middle of a call into the library ---- */

typedef struct callback {
    PyThreadState *thread;
    PyGILState_STATE gil;
    fenv_t library_mode;
} callback;

/* Takes the GIL, and puts the floating-point mode back to Python's: products flush denormals.
 * `thread` is what gave the GIL up, or NULL if that is not known. */
void callback_begin(callback *c, PyThreadState *thread);
void callback_end(const callback *c);

/* ---- error.c ---- */

bool add_error(PyObject *module);

/* Raises sprat.Error with the library's last message. An exception already set wins. */
PyObject *raise_status(sprat_status status);

/* Raises sprat.Error with a message in the style of PyUnicode_FromFormat(). */
PyObject *raise_error(sprat_status status, const char *format, ...);

/* Takes the exception that a callback raised, to be the cause of this thread's next sprat.Error.
 * Returns its repr(), or NULL with no exception. */
PyObject *keep_as_cause(void);

/* ---- scope.c: memory and references that last for one call ---- */

typedef struct call_scope {
    size_t used;
    size_t held_count;
    PyObject *overflow; /* a list of what did not fit below */
    PyObject *held[16];
    int64_t words[256];
} call_scope;

void scope_open(call_scope *scope);
void scope_close(call_scope *scope);
/* Zeroed memory. */
void *scope_allocate(call_scope *scope, size_t count, size_t size);
/* Takes over a reference and returns it as a borrowed one. Passes NULL through. */
PyObject *scope_hold(call_scope *scope, PyObject *object);
/* A str as a C string. */
const char *scope_text(call_scope *scope, PyObject *text);

/* ---- dtype.c ---- */

/* A new reference. */
PyArray_Descr *dtype_to_numpy(sprat_dtype dtype);
/* SPRAT_NONE, with no exception, if there is no such type. */
sprat_dtype dtype_from_numpy(PyArray_Descr *descriptor);
extern PyMethodDef dtype_functions[];

/* ---- dlpack.c ---- */

extern PyMethodDef dlpack_functions[];

/* ---- limits.c ---- */

extern PyMethodDef limit_functions[];

/* ---- from_python.c ---- */

/* Views `value` as a tensor, copying only what is not dense. An array keeps its element type; a
 * list or a number takes `expected`, which may be SPRAT_NONE. `name` is a str, for errors. */
bool tensor_from_python(call_scope *scope, PyObject *value, sprat_dtype expected, PyObject *name,
                        sprat_tensor *tensor);

/* ---- to_python.c ---- */

/* Takes over a tensor that the library handed over, even on failure, without copying numbers. */
PyObject *tensor_give_to_python(sprat_tensor *tensor);
PyObject *tensor_copy_to_python(const sprat_tensor *tensor);

/* ---- model.c ---- */

typedef struct model_object {
    PyObject_HEAD sprat_model *handle;
    PyObject *input_names; /* tuples of interned str */
    PyObject *output_names;
    PyObject *selections; /* tuple of names -> model, for run(outputs=...) */
    PyObject *callbacks;  /* what the handle's custom operators refer to */
} model_object;

extern PyTypeObject *model_type;
bool add_model(PyObject *module);

/* Takes over the handle, even on failure. */
PyObject *wrap_model(PyTypeObject *type, sprat_model *handle, PyObject *callbacks);

/* ---- load.c ---- */

/* Stores in `callbacks` a borrowed reference to what must outlive the model. */
sprat_model *load_model(PyObject *arguments, PyObject *keywords, PyObject **callbacks);

/* ---- quantize.c ---- */

PyObject *quantize_model(model_object *model, PyObject *arguments);

/* ---- custom.c ---- */

/* Fills `op` from a (domain, name, run, types) tuple, which must outlive the model. */
bool custom_op_from_python(PyObject *definition, sprat_custom_op *op);

/* ---- run.c ---- */

/* One tensor for each input port, from a mapping or, for a lone input, a bare value. */
sprat_tensor *inputs_from_python(call_scope *scope, model_object *model, PyObject *feeds);

/* A dict of the outputs, which it takes over even on failure. Those named None are left out. */
PyObject *outputs_give_to_python(PyObject *names, sprat_tensor *outputs);

/* A call into the library without the GIL, which Ctrl-C or the caller may stop. */
typedef struct run_watch {
    PyObject *cancelled; /* a callable, or NULL */
    PyObject *timeout;   /* a number of seconds, or NULL */
    PyObject *timings;   /* a list to fill, or NULL */
    sprat_run_options options;
    PyThreadState *thread;
    int64_t next_check;
    bool raised;
} run_watch;

/* Releases the GIL and fills watch->options. */
bool watch_begin(run_watch *watch);
/* Takes the GIL back, and raises if the call failed. */
bool watch_end(run_watch *watch, sprat_status status);

/* Ends a call that handed over `count` outputs unless it failed. If it raises, it frees them. */
bool watch_end_run(run_watch *watch, sprat_status status, sprat_tensor *outputs, size_t count);

/* Runs on a state or a stream, or on one of the model's own states if that is NULL. A stream
 * finishes if `feeds` is NULL. */
struct state_object;
PyObject *run_model(model_object *model, struct state_object *state, PyObject *feeds,
                    run_watch *watch);

/* ---- state.c ---- */

/* A State or a Stream. */
typedef struct state_object {
    PyObject_HEAD sprat_state *handle;
    sprat_stream *stream;
    model_object *model;
    PyObject *output_names; /* None for those that are carried */
    bool busy;
} state_object;

extern PyTypeObject *state_type;
bool add_state(PyObject *module);

/* Sets `busy`, or raises if another thread has. */
bool state_claim(state_object *state);

/* The size of both types. As each adds to their base, no class can derive from the two, and no
 * instance can change from one to the other. */
enum { STATE_BYTES = sizeof(state_object) + sizeof(void *) };

/* Takes over whichever handle is not NULL, even on failure. */
PyObject *wrap_state(PyTypeObject *type, model_object *model, PyObject *output_names,
                     sprat_state *handle, sprat_stream *stream);
PyObject *state_run(state_object *state, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *keywords);
PyObject *model_run_states(model_object *model, PyObject *arguments);

/* ---- stream.c ---- */

bool add_stream(PyObject *module, PyTypeObject *base);

/* ---- ranking.c ---- */

bool add_ranking(PyObject *module);

/* ---- describe.c ---- */

PyObject *model_ports(PyObject *self, PyObject *unused);
PyObject *model_metadata(PyObject *self, PyObject *unused);
PyObject *model_describe(PyObject *self, PyObject *stage);
