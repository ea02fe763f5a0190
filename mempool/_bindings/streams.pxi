# Device memory in stream order.

cdef uintptr_t LEGACY_STREAM = 1, PER_THREAD_STREAM = 2


# Hidden from the collector, which would otherwise finalise a stream in the same cycle as a
# buffer, and so destroy its handle, before the buffer is freed.
@cython.final
@cython.no_gc
cdef class StreamRef:
    cdef mp_stream stream
    cdef object held  # CuPy's Stream, if it owns the handle


cdef StreamRef legacy_stream = StreamRef.__new__(StreamRef)
mp_cuda_describe_stream(NULL, NULL, False, &legacy_stream.stream)

# Spares describing the same stream again. While it is held, its handle cannot be reused.
cdef StreamRef latest_held = None
cdef bint gil_guards_latest_held = "t" not in sys.abiflags

# What was freed while a stream that used it was capturing a graph.
cdef list deferred_frees = []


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


cdef int join_current_stream(Buffer buffer) except -1:
    """Make it safe to use a device buffer on the current stream."""
    buffer = buffer.pooled_owner()
    if buffer is None:
        return 0
    cdef StreamRef current = stream_ref(buffer.home, None)
    if current.stream.id == buffer.stream.stream.id:
        return 0
    if mp_cuda_is_capturing(buffer.home.backend, &current.stream):
        raise RuntimeError(
            "a buffer from another stream cannot be filled, copied or exported during CUDA graph "
            "capture; allocate it on the capturing stream, or use as_array()"
        )
    cdef bint ordered
    with nogil:
        ordered = mp_cuda_order(buffer.home.backend, &current.stream, &buffer.stream.stream)
    if not ordered:
        raise RuntimeError("the driver could not order the current stream after the buffer's own")
    buffer.record_stream(None)
    return 0


cdef Buffer allocate_on_device(RawPool pool, size_t size, size_t alignment):
    if deferred_frees:
        retry_deferred_frees()
    cdef Buffer buffer = new_buffer(pool.device, size)
    buffer.stream = stream_for_allocation(pool.device)
    cdef const mp_stream *stream = &buffer.stream.stream
    if alignment == MP_DEVICE_ALIGNMENT:
        buffer.start = mp_try_alloc_on(pool.pool, size, stream)
    if buffer.start == NULL:
        with nogil:
            buffer.start = mp_alloc_on(pool.pool, size, alignment, stream)
    if buffer.start == NULL:
        gc.collect()  # Arrays in cycles may hold the memory.
        with nogil:
            buffer.start = mp_alloc_on(pool.pool, size, alignment, stream)
    if buffer.start == NULL:
        raise pool.refusal(size)
    buffer.pool = pool
    return buffer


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


cdef int retry_deferred_frees() except -1:
    for _ in range(len(deferred_frees)):
        try:
            pool, start, own, others = deferred_frees.pop(0)
        except IndexError:  # Another thread took it.
            break
        free_on_device(pool, <void *><uintptr_t>start, own, others)
    return 0
