/* Makes the two objects that CuPy wants for each block, without the cost of calling their
 * constructors. Call these with the GIL. */
#ifndef MP_CUPY_MEMORY_H
#define MP_CUPY_MEMORY_H

#include <Python.h>
#include <stdbool.h>

/* Returns a subtype of cupy.cuda.BaseMemory whose attribute `buffer` owns the memory. */
PyObject *mp_cupy_prepare(PyObject *base_memory_type, PyObject *pointer_type);
/* Returns a cupy.cuda.MemoryPointer. `*memory_id`, if asked for, is the id of its `mem`. */
PyObject *mp_cupy_pointer(PyObject *buffer, void *start, size_t size, int device, size_t offset,
                          uintptr_t *memory_id);
/* False unless `subclass` derives directly from the instance's type, and adds nothing to its
 * layout. */
bool mp_cupy_change_type(PyObject *instance, PyObject *subclass);

#endif
