#include "tensor_array.h"

#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

int mp_tensor_load(void) {
    return PyArray_ImportNumPyAPI();
}

bool mp_read_plain_layout(PyObject *shape, PyObject *dtype, mp_plain_layout *layout) {
    if (!PyArray_DescrCheck(dtype)) return false;
    PyArray_Descr *element = (PyArray_Descr *)dtype;
    Py_ssize_t nbytes = PyDataType_ELSIZE(element);
    if (nbytes <= 0 || PyDataType_REFCHK(element)) return false;

    bool is_tuple = PyTuple_CheckExact(shape);
    Py_ssize_t axes = is_tuple ? PyTuple_GET_SIZE(shape) : 1;
    if (axes > MP_PLAIN_AXES) return false;
    for (Py_ssize_t axis = 0; axis < axes; axis++) {
        PyObject *item = is_tuple ? PyTuple_GET_ITEM(shape, axis) : shape;
        if (!PyLong_CheckExact(item)) return false;
        int overflow; /* The result is then -1. */
        long length = PyLong_AsLongAndOverflow(item, &overflow);
        if (length < 0 || __builtin_mul_overflow(nbytes, length, &nbytes)) return false;
        layout->lengths[axis] = length;
    }
    layout->axes = (int)axes;
    layout->nbytes = (size_t)nbytes;
    return true;
}

PyObject *mp_new_plain_array(mp_plain_layout *layout, PyObject *dtype, void *start,
                             PyObject *owner) {
    /* Both calls take over the reference that they are given, even when they fail. */
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), layout->axes,
                             layout->lengths, NULL, start, NPY_ARRAY_CARRAY, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}
