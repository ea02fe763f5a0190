"""CuPy's streams and pointers, and device memory in stream order. CuPy loads on first use."""

cimport cython
from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport intptr_t, uintptr_t

from mempool._core.csrc cimport *
from mempool._core.pool cimport Device, RawPool, cuda_unavailable

import sys

cdef extern from "Python.h":
    void *PyCapsule_GetPointer(object capsule, const char *name) except NULL
    bint PyCapsule_IsValid(object capsule, const char *name)

cdef extern from "cupy_memory.h":
    object mp_cupy_prepare(object base_memory_type, object pointer_type)
    object mp_cupy_pointer(object buffer, void *start, size_t size, int device, size_t offset)

cupy_memory_type = None  # set last, when all that import_cupy sets is ready
cdef tuple cupy_stream_types  # the first owns its handle
# CuPy's own C function for the current stream's handle, where it has the form that we know.
ctypedef intptr_t (*stream_handle_getter)(int) except? -1
cdef stream_handle_getter cupy_stream_handle


cdef int load_cupy() except -1:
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


cdef new_pointer(object owner, void *start, size_t size, int ordinal, size_t offset):
    """Return a CuPy MemoryPointer that keeps `owner` alive."""
    load_cupy()
    return mp_cupy_pointer(owner, start, size, ordinal, offset)


# Hidden from the collector, which would otherwise finalise a stream in the same cycle as a
# buffer, and so destroy its handle, before the buffer is freed.
@cython.final
@cython.no_gc
cdef class StreamRef:
    """A stream as the C pool knows it."""


cdef StreamRef legacy_stream = StreamRef.__new__(StreamRef)
mp_cuda_describe_stream(NULL, NULL, False, &legacy_stream.stream)

# Spares describing the same stream again. While it is held, its handle cannot be reused.
cdef StreamRef latest_held = None
cdef bint gil_guards_latest_held = "t" not in sys.abiflags

# What was freed while a stream that used it was capturing a graph.
deferred_frees = []


cdef StreamRef stream_ref(Device device, object stream):
    """Describe a CuPy stream, or given None the device's current one."""
    global latest_held
    load_cupy()
    cdef uintptr_t handle
    if stream is None:
        handle = current_stream_handle(device.ordinal)
    elif isinstance(stream, cupy_stream_types):
        if stream.device_id not in (-1, device.ordinal):
            raise ValueError(f"{stream!r} belongs to another device than {device.name}")
        handle = stream.ptr or cupy_default_stream
    else:
        raise TypeError(f"expected a CuPy stream, not {stream!r}")
    if handle <= LEGACY_STREAM:
        return legacy_stream
    cdef StreamRef ref = latest_held
    if ref is not None and ref.stream.handle == <void *>handle:
        return ref
    ref = StreamRef.__new__(StreamRef)
    if handle != PER_THREAD_STREAM:
        stream = cupy_current_stream(device.ordinal) if stream is None else stream
        if isinstance(stream, cupy_stream_types[0]):
            ref.held = stream
    if not mp_cuda_describe_stream(device.backend, <void *>handle, ref.held is not None, &ref.stream):
        if mp_cuda_driver_lost_to_fork():
            raise cuda_unavailable(device.name, NULL)
        raise RuntimeError(f"the driver does not know stream {handle:#x}: was it destroyed?")
    if ref.held is not None and gil_guards_latest_held:
        latest_held = ref
    return ref


cdef StreamRef stream_for_allocation(Device device):
    cdef StreamRef current = stream_ref(device, None)
    if current is not legacy_stream and mp_cuda_is_capturing(device.backend, &current.stream):
        raise RuntimeError(
            "mempool cannot allocate during CUDA graph capture, since the graph would go on using "
            "the memory after it was freed. Make the arrays before begin_capture(), and pass them "
            "as out=."
        )
    return current


cdef bint is_capturing(Device device, StreamRef ref) noexcept:
    return ref.stream.kind == MP_STREAM_HELD and mp_cuda_is_capturing(device.backend, &ref.stream)


cdef bint follow_other_streams(Device device, StreamRef own, dict others) except -1:
    cdef StreamRef other
    cdef bint ordered
    for other in list(others.values()):
        if is_capturing(device, other):
            return False
        with nogil:
            ordered = mp_cuda_order(device.backend, &own.stream, &other.stream)
        if not ordered:
            return False
    return True


cdef int free_on_device(RawPool pool, void *start, StreamRef own, dict others) except -1:
    if is_capturing(pool.device, own) or (
        others is not None and not follow_other_streams(pool.device, own, others)
    ):
        deferred_frees.append((pool, <uintptr_t>start, own, others))
    elif mp_free_on(pool.pool, start, &own.stream, False) == MP_BUSY:
        with nogil:
            mp_free_on(pool.pool, start, &own.stream, True)
    return 0


cpdef int retry_deferred_frees() except -1:
    for _ in range(len(deferred_frees)):
        try:
            pool, start, own, others = deferred_frees.pop(0)
        except IndexError:  # Another thread took it.
            break
        free_on_device(pool, <void *><uintptr_t>start, own, others)
    return 0
