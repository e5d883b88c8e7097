/* DLPack tensors of the element types that NumPy's own from_dlpack() refuses. */
#include "core.h"

/* A DLManagedTensor. */
typedef struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL if dense */
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct dlpack_tensor *self); /* may be NULL */
} dlpack_tensor;

enum { DLPACK_CPU = 1 };

static const sprat_dtype types_by_code[] = {
    [4] = SPRAT_BF16,    [10] = SPRAT_F8E4M3FN,   [11] = SPRAT_F8E4M3FNUZ,
    [12] = SPRAT_F8E5M2, [13] = SPRAT_F8E5M2FNUZ, [14] = SPRAT_F8E8M0,
};

static void release_tensor(PyObject *owner) {
    dlpack_tensor *tensor = PyCapsule_GetPointer(owner, NULL);
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback); /* the deleter may be written in Python */
    if (tensor->deleter) {
        tensor->deleter(tensor);
    }
    PyErr_Restore(type, exception, traceback);
}

/* The new name tells the producer's destructor, and any other consumer, that the tensor is ours. */
static PyObject *consume(PyObject *capsule, dlpack_tensor *tensor) {
    PyObject *owner = PyCapsule_New(tensor, NULL, release_tensor);
    if (owner) {
        PyCapsule_SetName(capsule, "used_dltensor");
    }
    return owner;
}

static PyObject *array_from_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dlpack_tensor *tensor = PyCapsule_GetPointer(capsule, "dltensor");
    if (!tensor) {
        return NULL;
    }
    bool listed = tensor->type_code < sizeof types_by_code / sizeof *types_by_code;
    sprat_dtype dtype = listed ? types_by_code[tensor->type_code] : SPRAT_NONE;
    npy_intp size = tensor->bits / 8;
    if (dtype == SPRAT_NONE || (size_t)size != sprat_dtype_size(dtype) || tensor->lanes != 1 ||
        tensor->device_type != DLPACK_CPU || tensor->rank < 0 || tensor->rank > SPRAT_MAX_RANK) {
        Py_RETURN_NONE;
    }
    npy_intp strides[SPRAT_MAX_RANK];
    for (int32_t axis = 0; tensor->strides && axis < tensor->rank; axis++) {
        strides[axis] = tensor->strides[axis] * size;
    }
    PyArray_Descr *descriptor = dtype_to_numpy(dtype);
    if (!descriptor) {
        return NULL;
    }
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, descriptor, tensor->rank, (const npy_intp *)tensor->shape,
        tensor->data && tensor->strides ? strides : NULL,
        tensor->data ? tensor->data + tensor->byte_offset : NULL, 0, NULL);
    PyObject *owner = array ? consume(capsule, tensor) : NULL;
    if (!owner || PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0) {
        Py_CLEAR(array);
    }
    return array;
}

PyMethodDef dlpack_functions[] = {
    {"array_from_dlpack", array_from_dlpack, METH_O,
     "A view of a DLPack capsule whose type is one of ml_dtypes', or None."},
    {0},
};
