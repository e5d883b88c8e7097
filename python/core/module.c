#define CORE_IMPORTS_NUMPY
#include "core.h"

#include <stdarg.h>
#include <string.h>

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0) {
        Py_CLEAR(type);
    }
    return type;
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    freefunc release = (freefunc)PyType_GetSlot(type, Py_tp_free);
    release(self);
    Py_DECREF((PyObject *)type);
}

PyObject *call_python(const char *module, const char *function, const char *format, ...) {
    va_list list;
    va_start(list, format);
    PyObject *arguments = Py_VaBuildValue(format, list);
    va_end(list);
    PyObject *imported = arguments ? PyImport_ImportModule(module) : NULL;
    /* Interned, or CPython's attribute cache would keep a new copy of the name for each call. */
    PyObject *name = imported ? PyUnicode_InternFromString(function) : NULL;
    PyObject *callable = name ? PyObject_GetAttr(imported, name) : NULL;
    PyObject *result = callable ? PyObject_CallObject(callable, arguments) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(name);
    Py_XDECREF(imported);
    Py_XDECREF(arguments);
    return result;
}

bool sort_arguments(const char *const *names, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *keywords, PyObject **values) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!names[i]) {
            PyErr_Format(PyExc_TypeError, "expected at most %zd arguments, got %zd", i, count);
            return false;
        }
        values[i] = arguments[i];
    }
    Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
    for (Py_ssize_t k = 0; k < keyword_count; k++) {
        PyObject *keyword = PyTuple_GetItem(keywords, k);
        size_t i = 0;
        while (names[i] && PyUnicode_CompareWithASCIIString(keyword, names[i]) != 0) {
            i++;
        }
        if (!names[i] || values[i]) {
            PyErr_Format(PyExc_TypeError, "unexpected or repeated argument %R", keyword);
            return false;
        }
        values[i] = arguments[count + k];
    }
    if (!values[0]) {
        PyErr_Format(PyExc_TypeError, "missing argument '%s'", names[0]);
        return false;
    }
    for (size_t i = 1; names[i]; i++) {
        values[i] = values[i] == Py_None ? NULL : values[i];
    }
    return true;
}

PyObject *text_to_python(const char *text) {
    if (!text) {
        Py_RETURN_NONE;
    }
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

static PyObject *isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return text_to_python(sprat_isa());
}

static PyObject *match_column(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *columns;
    if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyList_Type, &columns)) {
        return NULL;
    }
    Py_ssize_t count = PyList_Size(columns);
    const char **names = PyMem_New(const char *, count);
    if (!names) {
        return PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        names[i] = PyUnicode_AsUTF8AndSize(PyList_GetItem(columns, i), NULL);
        if (!names[i]) { /* a name that is not Unicode is no input's */
            PyErr_Clear();
            names[i] = "";
        }
    }
    size_t places[2] = {0}, found = sprat_match_column(name, names, (size_t)count, places);
    PyMem_Free((void *)names);
    return Py_BuildValue(found == 0   ? "()"
                         : found == 1 ? "(n)"
                                      : "(nn)",
                         (Py_ssize_t)places[0], (Py_ssize_t)places[1]);
}

static PyMethodDef functions[] = {
    {"match_column", match_column, METH_VARARGS,
     "The places of up to two columns that fit an input."},
    {"isa", isa, METH_NOARGS,
     "isa()\n--\n\nThe kernels in use: 'portable', 'avx2', 'avx512' or 'neon'.\n\n"
     "The environment variable SPRAT_ISA forces a lower set than the CPU's best."},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "sprat._core",
    .m_doc = "The binding of sprat.h.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    if (!module) {
        return NULL;
    }
    bool added = PyModule_AddStringConstant(module, "version", sprat_version()) == 0;
    added = added && PyModule_AddFunctions(module, dtype_functions) == 0;
    added = added && PyModule_AddFunctions(module, dlpack_functions) == 0;
    added = added && PyModule_AddFunctions(module, limit_functions) == 0;
    added = added && add_error(module);
    added = added && add_model(module);
    added = added && add_state(module);
    added = added && add_ranking(module);
    if (!added) {
        Py_CLEAR(module);
    }
    return module;
}
