"""CuPy's streams and pointers, and device memory in stream order. CuPy loads on first use."""

cimport cython
from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport intptr_t, uint64_t, uintptr_t

from mempool._core.csrc cimport *
from mempool._core.pool cimport Device, RawPool

import gc
import sys

cdef extern from "Python.h":
    void *PyCapsule_GetPointer(object capsule, const char *name) except NULL
    bint PyCapsule_IsValid(object capsule, const char *name)

cdef extern from "cupy_memory.h":
    object mp_cupy_prepare(object base_memory_type, object pointer_type)
    bint mp_cupy_change_type(object instance, object subclass)
    object mp_cupy_pointer(
        object buffer, void *start, size_t size, int device, size_t offset, uintptr_t *memory_id
    )

cupy_memory_type = None  # set last, when all that import_cupy sets is ready
cdef object cupy_current_stream, cupy_has_hooks, cupy_hooks
cdef tuple cupy_stream_types
cdef uintptr_t cupy_default_stream  # what a handle of 0 stands for
# CuPy's own C function for the current stream's handle, where it has the form that we know.
ctypedef intptr_t (*stream_handle_getter)(int) except? -1
cdef stream_handle_getter cupy_stream_handle


cdef int load_cupy() except -1:
    return 0 if cupy_memory_type is not None else import_cupy()


cdef int import_cupy() except -1:
    global cupy_memory_type, cupy_current_stream, cupy_current_device
    global cupy_stream_types, cupy_default_stream, cupy_stream_handle, cupy_has_hooks, cupy_hooks
    import cupy
    from cupy_backends.cuda import stream

    cupy_current_stream = cupy.cuda.get_current_stream
    cupy_current_device = cupy.cuda.runtime.getDevice
    cupy_has_hooks = cupy.cuda.memory_hook._has_memory_hooks
    cupy_hooks = cupy.cuda.memory_hook.get_memory_hooks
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


cdef new_pointer(
    object owner, void *start, size_t size, int ordinal, size_t offset, uintptr_t *memory_id
):
    """Return a CuPy MemoryPointer that keeps `owner` alive."""
    load_cupy()
    return mp_cupy_pointer(owner, start, size, ordinal, offset, memory_id)


cdef tuple memory_hooks():
    """This thread's MemoryHooks. CuPy must be loaded."""
    return tuple(cupy_hooks().values()) if cupy_has_hooks() else ()


def expect_hooks():
    global hooks_are_used
    hooks_are_used = True


def change_type(instance, type subclass not None):
    """Do what assigning to __class__ would, which CuPy's compiled classes forbid."""
    return mp_cupy_change_type(instance, subclass)


@cython.final
cdef class CaptureNotice:
    """While one exists, nothing waits for a whole device, which would spoil a graph capture."""

    cdef bint lasts_as_long_as_capture

    def __cinit__(self, *, bint whole_capture=False):
        self.lasts_as_long_as_capture = whole_capture
        with nogil:
            mp_cuda_capture_begins()

    def __dealloc__(self):
        with nogil:
            mp_cuda_capture_ended()
            if self.lasts_as_long_as_capture:
                mp_cuda_retry_postponed()


# Hidden from the collector, which would otherwise finalise a stream in the same cycle as a
# buffer, and so destroy its handle, before the buffer is freed.
@cython.final
@cython.no_gc
cdef class StreamRef:
    """A stream as the C pool knows it."""


cdef StreamRef legacy_stream = StreamRef.__new__(StreamRef)
mp_cuda_describe_stream(NULL, NULL, False, False, &legacy_stream.stream)
# Stands for the stream of a block that is no longer in use when it is freed.
anyone = StreamRef.__new__(StreamRef)
anyone.stream = mp_stream(MP_ANYONE, NULL, MP_STREAM_CAPTURED)

# Spares describing the same stream again. While it is held, its handle cannot be reused.
cdef StreamRef latest_held = None
cdef bint gil_guards_latest_held = "t" not in sys.abiflags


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
    cdef bint capturing = mp_cuda_stream_is_capturing(device.backend, <void *>handle)
    cdef StreamRef ref = latest_held
    if ref is not None and ref.stream.handle == <void *>handle and not capturing:
        return ref
    ref = StreamRef.__new__(StreamRef)
    if handle != PER_THREAD_STREAM and not capturing:
        stream = cupy_current_stream(device.ordinal) if stream is None else stream
        # Stream.from_external makes one with no device, which does not own its handle.
        if isinstance(stream, cupy_stream_types[0]) and stream.device_id >= 0:
            ref.held = stream
    mp_cuda_clear_error()
    if not mp_cuda_describe_stream(
        device.backend, <void *>handle, capturing, ref.held is not None, &ref.stream
    ):
        raise device.driver_failure() or MemoryError("no memory for a captured graph's records")
    if ref.held is not None and gil_guards_latest_held:
        latest_held = ref
    return ref


cdef void *take_block(RawPool pool, size_t size, size_t alignment, StreamRef current) except NULL:
    """Allocate where that may mean calling the driver, and do all that can be done to make room."""
    cdef void *start
    # The capture may have been begun by another library, and so not have been announced.
    notice = CaptureNotice() if current.stream.kind == MP_STREAM_CAPTURED else None
    mp_cuda_clear_error()
    with nogil:
        start = mp_alloc_on(pool.pool, size, alignment, &current.stream)
    if start != NULL:
        return start
    failure = pool.device.driver_failure()
    if failure is not None:
        raise failure
    from mempool._cuda.cupy_pools import free_cupys_cache

    gc.collect()  # Arrays in cycles may hold the memory.
    if not mp_cuda_has_announced_capture():
        free_cupys_cache(pool.device.ordinal)
    with nogil:
        start = mp_alloc_on(pool.pool, size, alignment, &current.stream)
    if start == NULL:
        raise pool.refusal(size)
    return start


cdef bint follow_other_streams(Device device, StreamRef own, dict others) except -1:
    """Put a block's own stream behind the others that were recorded as using it."""
    cdef StreamRef other
    cdef bint ordered
    for other in list(others.values()):
        with nogil:
            ordered = mp_cuda_order(device.backend, &own.stream, &other.stream)
        if not ordered:
            return False
    return True


cdef uint64_t graph_capturing(Device device, uintptr_t handle) noexcept:
    cdef mp_stream captured
    if (
        handle > LEGACY_STREAM
        and mp_cuda_stream_is_capturing(device.backend, <void *>handle)
        and mp_cuda_describe_stream(device.backend, <void *>handle, True, False, &captured)
    ):
        return mp_graph_of(captured.id)
    return 0


cdef uint64_t next_owner(Device device, StreamRef own, dict others) except 0:
    """Whose a block is once freed. What a living graph may use is that graph's."""
    cdef uint64_t graph = 0
    cdef StreamRef user
    if mp_cuda_has_announced_capture() and not mp_cuda_driver_lost_to_fork():
        # A borrowed handle may have been destroyed, unless it is current.
        if own.stream.kind in (MP_STREAM_HELD, MP_STREAM_DEFAULT):
            graph = graph_capturing(device, <uintptr_t>own.stream.handle)
        if not graph and own.stream.kind != MP_STREAM_CAPTURED:
            graph = graph_capturing(device, current_stream_handle(device.ordinal))
    if graph or others is None:
        return graph or own.stream.id
    for user in [own, *others.values()]:
        graph = mp_graph_of(user.stream.id)
        if graph and mp_cuda_graph_is_alive(graph):
            return graph
    return own.stream.id if follow_other_streams(device, own, others) else MP_NOBODY


cdef int free_block(RawPool pool, void *start, StreamRef own, dict others) except -1:
    cdef mp_stream heir = own.stream
    heir.id = next_owner(pool.device, own, others)
    if mp_free_on(pool.pool, start, &heir, False) == MP_BUSY:
        with nogil:
            mp_free_on(pool.pool, start, &heir, True)
    return 0


def settle(RawPool pool not None):
    """Wait for the devices, if that is needed before any stream may take the pool's cache."""
    with nogil:
        mp_pool_settle(pool.pool)


def trim_outside_capture(RawPool pool not None):
    """Trim a device's pool, but without waiting if the current stream is being captured."""
    cdef void *handle = NULL
    load_cupy()
    if not mp_cuda_driver_lost_to_fork():
        handle = <void *>current_stream_handle(pool.device.ordinal)
    notice = CaptureNotice() if mp_cuda_stream_is_capturing(pool.device.backend, handle) else None
    return pool.trim()
