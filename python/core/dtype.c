/* Element types. Those that NumPy lacks come from ml_dtypes, which is imported on first need. */
#include "core.h"

static const sprat_dtype own_types[NPY_NTYPES_LEGACY] = {
    [NPY_BOOL] = SPRAT_BOOL,     [NPY_BYTE] = SPRAT_I8,        [NPY_UBYTE] = SPRAT_U8,
    [NPY_SHORT] = SPRAT_I16,     [NPY_USHORT] = SPRAT_U16,     [NPY_INT] = SPRAT_I32,
    [NPY_UINT] = SPRAT_U32,      [NPY_LONG] = SPRAT_I64,       [NPY_ULONG] = SPRAT_U64,
    [NPY_LONGLONG] = SPRAT_I64,  [NPY_ULONGLONG] = SPRAT_U64,  [NPY_HALF] = SPRAT_F16,
    [NPY_FLOAT] = SPRAT_F32,     [NPY_DOUBLE] = SPRAT_F64,     [NPY_OBJECT] = SPRAT_STRING,
    [NPY_STRING] = SPRAT_STRING, [NPY_UNICODE] = SPRAT_STRING,
};
_Static_assert(sizeof(long) == sizeof(int64_t), "the table above is for 64-bit systems");

static PyArray_Descr *descriptors[SPRAT_SEQUENCE];

static PyArray_Descr *find_descriptor(sprat_dtype dtype) {
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++) {
        if (own_types[type] == dtype) {
            return PyArray_DescrFromType(type);
        }
    }
    return (PyArray_Descr *)call_python("sprat._convert", "extra_dtype", "(s)",
                                        sprat_dtype_name(dtype));
}

PyArray_Descr *dtype_to_numpy(sprat_dtype dtype) {
    if (dtype == SPRAT_NONE || dtype >= SPRAT_SEQUENCE || !sprat_dtype_name(dtype)) {
        raise_error(SPRAT_ERROR_ARGUMENT, "%u is not an element type", (unsigned)dtype);
        return NULL;
    }
    if (!descriptors[dtype]) {
        descriptors[dtype] = find_descriptor(dtype);
    }
    return (PyArray_Descr *)Py_XNewRef((PyObject *)descriptors[dtype]);
}

static sprat_dtype dtype_by_name(PyArray_Descr *descriptor) {
    PyObject *name = PyType_GetName(descriptor->typeobj);
    if (!name) {
        PyErr_Clear();
        return SPRAT_NONE;
    }
    sprat_dtype found = SPRAT_NONE;
    for (sprat_dtype dtype = SPRAT_BF16; dtype < SPRAT_SEQUENCE && !found; dtype++) {
        const char *candidate = sprat_dtype_name(dtype);
        if (candidate && PyUnicode_CompareWithASCIIString(name, candidate) == 0 &&
            sprat_dtype_size(dtype) == (size_t)PyDataType_ELSIZE(descriptor)) {
            found = dtype;
        }
    }
    Py_DECREF(name);
    return found;
}

sprat_dtype dtype_from_numpy(PyArray_Descr *descriptor) {
    int type = descriptor->type_num;
    if (type >= 0 && type < NPY_NTYPES_LEGACY) {
        return own_types[type];
    }
    return type == NPY_VSTRING ? SPRAT_STRING : dtype_by_name(descriptor);
}

static PyObject *numpy_dtype(PyObject *Py_UNUSED(module), PyObject *code) {
    sprat_dtype dtype = (sprat_dtype)PyLong_AsUnsignedLong(code);
    return PyErr_Occurred() ? NULL : (PyObject *)dtype_to_numpy(dtype);
}

static PyObject *dtype_name(PyObject *Py_UNUSED(module), PyObject *code) {
    sprat_dtype dtype = (sprat_dtype)PyLong_AsUnsignedLong(code);
    return PyErr_Occurred() ? NULL : text_to_python(sprat_dtype_name(dtype));
}

static PyObject *dtype_code(PyObject *Py_UNUSED(module), PyObject *descriptor) {
    if (!PyArray_DescrCheck(descriptor)) {
        return PyErr_Format(PyExc_TypeError, "expected a NumPy type, got %R", descriptor);
    }
    return PyLong_FromUnsignedLong(dtype_from_numpy((PyArray_Descr *)descriptor));
}

PyMethodDef dtype_functions[] = {
    {"dtype_code", dtype_code, METH_O, "The sprat_dtype of a NumPy type, or 0."},
    {"numpy_dtype", numpy_dtype, METH_O, "The NumPy type of a sprat_dtype."},
    {"dtype_name", dtype_name, METH_O, "The name of a sprat_dtype's kind."},
    {0},
};
