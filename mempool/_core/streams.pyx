"""CuPy's streams and pointers, and device memory in stream order. CuPy loads on first use."""

cimport cython
from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport intptr_t, uintptr_t

from mempool._core.csrc cimport *
from mempool._core.pool cimport Device, RawPool

import gc
from threading import get_ident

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


cdef set open_captures = set()  # the thread that began each, and its stream's handle


@cython.final
cdef class CaptureNotice:
    """While one exists, nothing asks about a whole device, which would spoil a graph capture.

    Given the stream's handle, it also keeps what this thread frees meanwhile for the graph.
    """

    cdef tuple key

    def __cinit__(self, handle=None):
        with nogil:
            mp_cuda_capture_begins()
        if handle is not None:
            self.key = get_ident(), handle
            open_captures.add(self.key)

    def __dealloc__(self):
        mp_cuda_capture_ended()
        if open_captures:
            open_captures.discard(self.key)


# Hidden from the collector, which would otherwise finalise a stream in the same cycle as a
# buffer, and so destroy its handle while it is still owed a wait.
@cython.final
@cython.no_gc
cdef class StreamRef:
    """A stream that may have to be waited for later."""


cdef mp_stream identify(Device device, uintptr_t handle, mp_stream lender) except 0:
    cdef mp_stream stream = mp_cuda_stream_id(device.backend, <void *>handle, lender)
    if not stream:
        raise device.driver_failure() or MemoryError("no memory for a captured graph's records")
    return stream


cdef mp_stream current_stream(Device device) except 0:
    if cupy_memory_type is None:
        import_cupy()
    cdef uintptr_t handle = current_stream_handle(device.ordinal)
    return LEGACY_STREAM if handle <= LEGACY_STREAM else identify(device, handle, 0)


cdef StreamRef stream_ref(Device device, object stream, mp_stream lender):
    """Describe a CuPy stream, or given None the current one, that uses a block of `lender`."""
    load_cupy()
    if stream is None:
        stream = cupy_current_stream(device.ordinal)
    elif not isinstance(stream, cupy_stream_types):
        raise TypeError(f"expected a CuPy stream, not {stream!r}")
    elif stream.device_id not in (-1, device.ordinal):
        raise ValueError(f"{stream!r} belongs to another device than {device.name}")
    cdef StreamRef ref = StreamRef.__new__(StreamRef)
    ref.id = identify(device, stream.ptr or cupy_default_stream, lender)
    if ref.id & MP_GRAPH_BIT:
        return ref
    # Stream.from_external makes one with no device, which does not own its handle.
    if isinstance(stream, cupy_stream_types[0]) and stream.device_id >= 0:
        ref.held = stream
    return ref


cdef int follow(Device device, mp_stream producer, bint is_held) except -1:
    """Put the current stream behind the work that another has been given."""
    cdef void *current = <void *>current_stream_handle(device.ordinal)
    cdef bint ordered
    with nogil:
        ordered = mp_cuda_order(device.backend, current, producer, is_held)
    if not ordered:
        raise device.driver_failure() or MemoryError("no memory to wait for a CUDA stream")
    return 0


# A free may not call the driver. So when other streams were recorded as using a block, its own
# stream owes them a wait, and pays between taking its next block and handing that out.


cdef int owe(Device device, mp_stream debtor, dict others) except -1:
    cdef StreamRef other
    for other in list(others.values()):
        if other.id & MP_GRAPH_BIT:  # Only whoever launches the graph can order that.
            continue
        # A new list each time, so that a payment under way does not cancel a later debt.
        device.debts.setdefault(mp_stream_of(debtor), {})[other.id] = [other]
    return 0


cdef int pay_debts(Device device, mp_stream current) except -1:
    cdef dict owed = device.debts.get(mp_stream_of(current))
    cdef StreamRef other
    if not owed:
        return 0
    for debt in list(owed.values()):
        other = debt[0]
        follow(device, other.id, other.held is not None)
        with cython.critical_section(owed):
            if owed.get(other.id) is debt:
                del owed[other.id]
    return 0


cdef void *try_block(RawPool pool, size_t size, size_t alignment, mp_stream owner) except? NULL:
    cdef void *start
    with nogil:
        start = mp_alloc_on(pool.pool, size, alignment, owner)
    failure = pool.device.driver_failure() if start == NULL else None
    if failure is not None:
        raise failure
    return start


cdef void *take_block(RawPool pool, size_t size, size_t alignment, mp_stream current) except NULL:
    """Allocate where that may mean calling the driver, and do all that can be done to make room."""
    # The capture may have been begun by another library, and so not have been announced.
    notice = CaptureNotice() if current & MP_GRAPH_BIT else None
    cdef void *start = try_block(pool, size, alignment, current)
    if start != NULL:
        return start
    from mempool._cuda.cupy_pools import free_cupys_cache

    gc.collect()  # Arrays in cycles may hold the memory.
    free_cupys_cache(pool.device.ordinal)
    start = try_block(pool, size, alignment, current)
    if start == NULL and mp_cuda_has_live_graph(current):
        # CuPy's pool would have given this stream what is kept for graphs, all along.
        start = try_block(pool, size, alignment, current | MP_GRAPH_BIT | MP_INPUT_BIT)
    if start == NULL:
        raise pool.refusal(size)
    return start


cdef bint is_graphs_input(Device device, mp_stream own, dict others) except -1:
    """Only a thread that began a capture asks the driver: any other may be in a callback."""
    cdef StreamRef other
    cdef uintptr_t user
    for other in list(others.values()) if others is not None else ():
        if other.id & MP_GRAPH_BIT:
            return True
    for thread, handle in list(open_captures):
        if thread != get_ident() or mp_cuda_driver_lost_to_fork():
            continue
        user = handle if handle == own else current_stream_handle(device.ordinal)
        if mp_cuda_stream_id(device.backend, <void *>user, own) & MP_GRAPH_BIT:
            return True
    return False


cdef int free_block(RawPool pool, void *start, mp_stream own, dict others) except -1:
    cdef mp_stream heir = 0
    if others is not None:
        owe(pool.device, own, others)
    if (others is not None or open_captures) and is_graphs_input(pool.device, own, others):
        heir = own | MP_GRAPH_BIT | MP_INPUT_BIT
    mp_free_without_waiting(pool.pool, start, heir)
    return 0


def trim_outside_capture(RawPool pool not None):
    """Trim a device's pool, without spoiling a capture of the current stream."""
    cdef bint is_captured = (
        not mp_cuda_driver_lost_to_fork() and current_stream(pool.device) & MP_GRAPH_BIT != 0
    )
    notice = CaptureNotice() if is_captured else None
    return pool.trim()
