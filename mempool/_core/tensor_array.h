/* Makes NumPy arrays over host memory, without the cost of a Python call. Call with the GIL. */
#ifndef MP_TENSOR_ARRAY_H
#define MP_TENSOR_ARRAY_H

#include <Python.h>
#include <stdbool.h>

#define MP_PLAIN_AXES 16

typedef struct {
    int axes;
    Py_intptr_t lengths[MP_PLAIN_AXES];
    size_t nbytes;
} mp_plain_layout;

/* Imports NumPy and its C API, which the rest need. Returns -1 with an exception set. */
int mp_tensor_load(void);

/* Reads the common request: an int or a short tuple of ints, none negative, and a dtype object
 * with a size and no references. Returns false, with no exception, for anything else. */
bool mp_read_plain_layout(PyObject *shape, PyObject *dtype, mp_plain_layout *layout);

/* A writable array in C order at `start`, which keeps `owner` alive. */
PyObject *mp_new_plain_array(mp_plain_layout *layout, PyObject *dtype, void *start,
                             PyObject *owner);

#endif
