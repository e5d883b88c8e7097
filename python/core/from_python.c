/* Python values as tensors. Arrays are handled here; sprat._convert makes arrays of the rest. */
#include "core.h"

static bool set_shape(call_scope *scope, const npy_intp *sizes, int rank, sprat_tensor *tensor) {
    /* A copy, since another thread may reshape the array during the run. */
    int64_t *shape = scope_allocate(scope, (size_t)rank, sizeof *shape);
    for (int axis = 0; shape && axis < rank; axis++) {
        shape[axis] = sizes[axis];
    }
    tensor->rank = rank;
    tensor->shape = shape;
    return shape != NULL;
}

static bool string_from_python(call_scope *scope, PyObject *item, PyObject *name,
                               sprat_string *string) {
    Py_ssize_t size = 0;
    if (PyUnicode_CheckExact(item) || PyUnicode_Check(item)) { /* the second is a call */
        string->data = PyUnicode_AsUTF8AndSize(item, &size);
        string->size = (size_t)size;
        if (string->data) {
            return true;
        }
        PyErr_Clear();
        item = scope_hold(scope, PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape"));
        if (!item) {
            return false;
        }
    }
    if (!PyBytes_Check(item)) {
        raise_error(SPRAT_ERROR_ARGUMENT, "%R: an object array must hold str or bytes, not %R",
                    name, Py_TYPE(item));
        return false;
    }
    *string = (sprat_string){PyBytes_AsString(item), (size_t)PyBytes_Size(item)};
    return true;
}

static bool strings_from_python(call_scope *scope, PyObject *value, PyObject *name,
                                sprat_tensor *tensor) {
    /* The private copy keeps each text alive whatever becomes of the caller's array. */
    int flags = NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_FORCECAST;
    PyArrayObject *array = (PyArrayObject *)scope_hold(
        scope, PyArray_FromAny(value, PyArray_DescrFromType(NPY_OBJECT), 0, 0, flags, NULL));
    if (!array) {
        return false;
    }
    size_t count = (size_t)PyArray_SIZE(array);
    PyObject **items = (PyObject **)PyArray_DATA(array);
    sprat_string *strings = scope_allocate(scope, count, sizeof *strings);
    for (size_t i = 0; strings && i < count; i++) {
        if (!string_from_python(scope, items[i] ? items[i] : Py_None, name, &strings[i])) {
            return false;
        }
    }
    tensor->data = strings;
    return strings && set_shape(scope, PyArray_DIMS(array), PyArray_NDIM(array), tensor);
}

static PyObject *dense_array(PyArrayObject *array, sprat_dtype dtype) {
    if (PyArray_ISCARRAY_RO(array)) {
        return Py_NewRef((PyObject *)array);
    }
    PyArray_Descr *native = dtype_to_numpy(dtype);
    return native ? PyArray_FromArray(array, native, NPY_ARRAY_CARRAY_RO) : NULL;
}

static bool array_from_python(call_scope *scope, PyObject *value, PyObject *name,
                              sprat_tensor *tensor) {
    PyArrayObject *array = (PyArrayObject *)value;
    tensor->dtype = dtype_from_numpy(PyArray_DESCR(array));
    if (tensor->dtype == SPRAT_NONE) {
        raise_error(SPRAT_ERROR_ARGUMENT, "%R has the element type %S, which sprat lacks", name,
                    PyArray_DESCR(array));
        return false;
    }
    if (tensor->dtype == SPRAT_STRING) {
        return strings_from_python(scope, value, name, tensor);
    }
    array = (PyArrayObject *)scope_hold(scope, dense_array(array, tensor->dtype));
    if (!array) {
        return false;
    }
    tensor->data = PyArray_DATA(array);
    return set_shape(scope, PyArray_DIMS(array), PyArray_NDIM(array), tensor);
}

static sprat_tensor *start_container(call_scope *scope, sprat_dtype dtype, npy_intp count,
                                     sprat_tensor *tensor) {
    tensor->dtype = dtype;
    if (set_shape(scope, &count, 1, tensor)) {
        tensor->data = scope_allocate(scope, (size_t)count, sizeof(sprat_tensor));
    }
    return tensor->data;
}

static bool sequence_from_python(call_scope *scope, PyObject *value, sprat_dtype dtype,
                                 PyObject *name, sprat_tensor *tensor) {
    if (!PyList_Check(value) && !PyTuple_Check(value)) {
        raise_error(SPRAT_ERROR_ARGUMENT, "%R is a sequence: pass a list, not %R", name,
                    Py_TYPE(value));
        return false;
    }
    PyObject *values = scope_hold(scope, PySequence_Tuple(value));
    Py_ssize_t count = values ? PyTuple_Size(values) : 0;
    sprat_tensor *items = values ? start_container(scope, dtype, count, tensor) : NULL;
    for (Py_ssize_t i = 0; items && i < count; i++) {
        PyObject *item = PyTuple_GetItem(values, i);
        if (!tensor_from_python(scope, item, SPRAT_ITEM(dtype), name, &items[i])) {
            return false;
        }
    }
    return items != NULL;
}

static bool map_from_python(call_scope *scope, PyObject *value, sprat_dtype dtype, PyObject *name,
                            sprat_tensor *tensor) {
    if (!PyDict_Check(value)) {
        raise_error(SPRAT_ERROR_ARGUMENT, "%R is a map: pass a dict, not %R", name, Py_TYPE(value));
        return false;
    }
    PyObject *keys = scope_hold(scope, PyDict_Keys(value));
    PyObject *values = keys ? scope_hold(scope, PyDict_Values(value)) : NULL;
    sprat_tensor *items = values ? start_container(scope, dtype, 2, tensor) : NULL;
    sprat_dtype both = SPRAT_ITEM(dtype);
    return items && tensor_from_python(scope, keys, SPRAT_KIND(both), name, &items[0]) &&
           tensor_from_python(scope, values, SPRAT_ITEM(both), name, &items[1]);
}

bool tensor_from_python(call_scope *scope, PyObject *value, sprat_dtype expected, PyObject *name,
                        sprat_tensor *tensor) {
    *tensor = (sprat_tensor){0};
    if (value == Py_None) {
        return true;
    }
    switch (SPRAT_KIND(expected)) {
    case SPRAT_OPTIONAL:
        return tensor_from_python(scope, value, SPRAT_ITEM(expected), name, tensor);
    case SPRAT_SEQUENCE:
        return sequence_from_python(scope, value, expected, name, tensor);
    case SPRAT_MAP:
        return map_from_python(scope, value, expected, name, tensor);
    default:
        break;
    }
    if (!PyArray_CheckExact(value)) { /* a subclass may have a mask */
        value = scope_hold(
            scope, call_python("sprat._convert", "to_array", "(OIO)", value, expected, name));
    }
    return value && array_from_python(scope, value, name, tensor);
}
