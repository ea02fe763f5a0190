# The link to CuPy, which is imported on first use and never before.

cdef extern from "Python.h":
    void *PyCapsule_GetPointer(object capsule, const char *name) except NULL
    bint PyCapsule_IsValid(object capsule, const char *name)

cdef extern from "cupy_memory.h":
    object mp_cupy_prepare(object base_memory_type, object pointer_type)
    object mp_cupy_pointer(object buffer, void *start, size_t size, int device, size_t offset)

cdef object cupy_memory_type = None  # set last, when all of these are ready
cdef object cupy_current_stream, cupy_current_device
cdef tuple cupy_stream_types  # the first owns its handle
cdef uintptr_t cupy_default_stream  # what a handle of 0 stands for
# CuPy's own C function for the current stream's handle, where it has the form that we know.
ctypedef intptr_t (*stream_handle_getter)(int) except? -1
cdef stream_handle_getter cupy_stream_handle


cdef inline int load_cupy() except -1:
    return 0 if cupy_memory_type is not None else import_cupy()


cdef int import_cupy() except -1:
    global cupy_memory_type, cupy_current_stream, cupy_current_device
    global cupy_stream_types, cupy_default_stream, cupy_stream_handle
    import cupy
    from cupy_backends.cuda import stream

    cupy_current_stream = cupy.cuda.get_current_stream
    cupy_current_device = cupy.cuda.runtime.getDevice
    cupy_stream_types = (cupy.cuda.Stream, cupy.cuda.ExternalStream)
    cupy_default_stream = stream.get_default_stream_ptr()
    capsule = getattr(stream, "__pyx_capi__", {}).get("get_stream_ptr")
    if PyCapsule_IsValid(capsule, b"intptr_t (int)"):
        cupy_stream_handle = <stream_handle_getter>PyCapsule_GetPointer(capsule, b"intptr_t (int)")
    cupy_memory_type = mp_cupy_prepare(cupy.cuda.BaseMemory, cupy.cuda.MemoryPointer)
    return 0


cdef uintptr_t current_stream_handle(int ordinal) except? 0:
    if cupy_stream_handle == NULL:
        return cupy_current_stream(ordinal).ptr or cupy_default_stream
    cdef intptr_t handle = cupy_stream_handle(ordinal)
    if handle == 0 and PyErr_Occurred() != NULL:
        return 0
    return handle


cdef pointer_to(Buffer buffer, size_t offset):
    """Return a CuPy MemoryPointer that keeps a device buffer alive."""
    load_cupy()
    return mp_cupy_pointer(buffer, buffer.start, buffer.nbytes, buffer.home.ordinal, offset)


def buffer_under(data):
    """Return the Buffer behind a CuPy array or pointer, if its memory is ours."""
    load_cupy()
    memory = getattr(getattr(data, "data", data), "mem", None)
    owner = memory.buffer if type(memory) is cupy_memory_type else None
    return (<CupyBlock>owner).share() if type(owner) is CupyBlock else owner


@cython.final
cdef class CupyAllocator:
    """What CuPy calls for memory on its current device.

    `pools` holds a pool, or None so far, for each device, and `find_pool` supplies the missing.
    """

    cdef list pools
    cdef object find_pool

    def __init__(self, find_pool):
        self.find_pool = find_pool
        self.pools = []

    def malloc(self, size_t nbytes):
        load_cupy()
        if not self.pools:
            self.pools = [None] * cuda_device_count("cuda")
        cdef int ordinal = 0 if len(self.pools) == 1 else cupy_current_device()
        cdef RawPool pool = self.pools[ordinal]
        if pool is None:
            pool = self.pools[ordinal] = self.find_pool(ordinal)
        if nbytes == 0:
            return pointer_to(new_buffer(pool.device, 0), 0)
        return pointer_to(allocate_on_device(pool, nbytes, MP_DEVICE_ALIGNMENT), 0)
