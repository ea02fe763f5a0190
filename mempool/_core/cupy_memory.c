#include "cupy_memory.h"

#include <structmember.h>

/* CuPy's private layouts. They are used only if a probe confirms them. */
typedef struct {
    PyObject_HEAD intptr_t address;
    size_t size;
    int device;
} memory_fields;

typedef struct {
    PyObject_HEAD void *methods;
    intptr_t address;
    int device;
    PyObject *memory;
} pointer_fields;

static PyTypeObject *memory_type, *pointer_type;
static PyObject *no_arguments;
static bool layouts_confirmed;

static PyObject **buffer_of(PyObject *memory) {
    return (PyObject **)((char *)memory + Py_TYPE(memory)->tp_base->tp_basicsize);
}

static void destroy_memory(PyObject *memory) {
    PyTypeObject *type = Py_TYPE(memory);
    Py_CLEAR(*buffer_of(memory));
    type->tp_base->tp_dealloc(memory);
    /* The destructor of a base that is itself a heap type has done this. */
    if (!(type->tp_base->tp_flags & Py_TPFLAGS_HEAPTYPE)) Py_DECREF(type);
}

static int set_number(PyObject *object, const char *name, long long value) {
    PyObject *number = PyLong_FromLongLong(value);
    int status = number ? PyObject_SetAttrString(object, name, number) : -1;
    Py_XDECREF(number);
    return status;
}

static PyObject *construct_pointer(PyObject *memory, intptr_t start, size_t size, int device,
                                   size_t offset) {
    if (set_number(memory, "ptr", start) || set_number(memory, "size", (long long)size) ||
        set_number(memory, "device_id", device))
        return NULL;
    return PyObject_CallFunction((PyObject *)pointer_type, "On", memory, (Py_ssize_t)offset);
}

static PyObject *fill_in_pointer(PyObject *memory, intptr_t start, size_t size, int device,
                                 size_t offset) {
    pointer_fields *pointer =
        (pointer_fields *)pointer_type->tp_new(pointer_type, no_arguments, NULL);
    if (!pointer) return NULL;
    memory_fields *fields = (memory_fields *)memory;
    fields->address = start;
    fields->size = size;
    fields->device = device;
    pointer->device = device;
    pointer->address = start + (intptr_t)offset;
    Py_XSETREF(pointer->memory, Py_NewRef(memory));
    return (PyObject *)pointer;
}

PyObject *mp_cupy_pointer(PyObject *buffer, void *start, size_t size, int device, size_t offset,
                          uintptr_t *memory_id) {
    PyObject *memory = memory_type->tp_new(memory_type, no_arguments, NULL);
    if (!memory) return NULL;
    if (memory_id) *memory_id = (uintptr_t)memory;
    *buffer_of(memory) = Py_NewRef(buffer);
    PyObject *pointer = (layouts_confirmed ? fill_in_pointer : construct_pointer)(
        memory, (intptr_t)start, size, device, offset);
    Py_DECREF(memory);
    return pointer;
}

static int probe_layouts(void) {
    if (memory_type->tp_base->tp_basicsize != sizeof(memory_fields) ||
        pointer_type->tp_basicsize != sizeof(pointer_fields))
        return 0;
    PyObject *probe = mp_cupy_pointer(Py_None, (void *)1000, 200, 30, 4, NULL);
    PyObject *memory = probe ? PyObject_GetAttrString(probe, "mem") : NULL;
    if (memory) {
        const pointer_fields *outer = (pointer_fields *)probe;
        const memory_fields *inner = (memory_fields *)memory;
        layouts_confirmed = outer->address == 1004 && outer->device == 30 &&
                            outer->memory == memory && inner->address == 1000 &&
                            inner->size == 200 && inner->device == 30;
    }
    Py_XDECREF(probe);
    Py_XDECREF(memory);
    return memory ? 0 : -1;
}

bool mp_cupy_change_type(PyObject *instance, PyObject *subclass) {
    PyTypeObject *old = Py_TYPE(instance);
    PyTypeObject *new = (PyTypeObject *)subclass;
    if (new->tp_base != old || new->tp_basicsize != old->tp_basicsize ||
        new->tp_dictoffset != old->tp_dictoffset ||
        new->tp_weaklistoffset != old->tp_weaklistoffset || PyType_IS_GC(new) != PyType_IS_GC(old))
        return false;
    Py_SET_TYPE(instance, (PyTypeObject *)Py_NewRef(subclass));
    return true;
}

PyObject *mp_cupy_prepare(PyObject *base_memory_type, PyObject *cupy_pointer_type) {
    if (memory_type) return Py_NewRef(memory_type);
    Py_ssize_t base_size = ((PyTypeObject *)base_memory_type)->tp_basicsize;
    PyMemberDef members[] = {{"buffer", T_OBJECT, base_size, READONLY, NULL}, {0}};
    PyType_Slot slots[] = {{Py_tp_dealloc, destroy_memory}, {Py_tp_members, members}, {0}};
    PyType_Spec spec = {"mempool._core.PoolMemory",
                        (int)(base_size + (Py_ssize_t)sizeof(PyObject *)), 0, Py_TPFLAGS_DEFAULT,
                        slots};
    no_arguments = PyTuple_New(0);
    if (!no_arguments) return NULL;
    pointer_type = (PyTypeObject *)Py_NewRef(cupy_pointer_type);
    memory_type = (PyTypeObject *)PyType_FromSpecWithBases(&spec, base_memory_type);
    return memory_type && probe_layouts() == 0 ? Py_NewRef(memory_type) : NULL;
}
