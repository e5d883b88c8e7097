/* The limits of the process, and the memory that it holds. */
#include "core.h"

static PyObject *get_limits(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *limits = PyDict_New();
    for (sprat_limit which = 0; limits && which < SPRAT_LIMIT_COUNT; which++) {
        PyObject *value = PyLong_FromLongLong(sprat_limit_get(which));
        if (!value || PyDict_SetItemString(limits, sprat_limit_name(which), value) < 0) {
            Py_CLEAR(limits);
        }
        Py_XDECREF(value);
    }
    return limits;
}

static PyObject *parse_limits(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    if (!PyArg_ParseTuple(arguments, "s", &text)) {
        return NULL;
    }
    sprat_status status = sprat_limits_parse(text);
    return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *memory_used(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLongLong(sprat_memory_used());
}

PyMethodDef limit_functions[] = {
    {"limits", get_limits, METH_NOARGS, "limits()\n--\n\nThe process's limits, by name."},
    {.ml_name = "parse_limits", .ml_meth = parse_limits, .ml_flags = METH_VARARGS},
    {"memory_used", memory_used, METH_NOARGS,
     "memory_used()\n--\n\nThe bytes that sprat holds, results that are still alive among them."},
    {0},
};
