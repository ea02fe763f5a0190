"""Buffers, which are bytes with an owner, and the calls that make them."""

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBuffer_FillInfo, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
)
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memmove, memset

from mempool._core.csrc cimport *
from mempool._core.pool cimport Device, RawPool, host
from mempool._core.streams cimport *

import operator

from mempool._core.pool import cuda_device_count, open_cuda
from mempool._layout import array_layout, refuse_objects
from mempool._sizes import format_size, parse_size

# Shorter copies and fills are over before the GIL could change hands.
cdef size_t SMALLEST_WITHOUT_GIL = 1 << 16
cdef int DLPACK_CPU = 1, DLPACK_CUDA = 2


# Nothing that it holds leads back to it, and tracking it would slow every allocation.
@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Buffer:
    """A block of bytes, freed with its last reference.

    Buffers come from an allocator's `allocate`, or from `Buffer.wrap`. Arrays, memoryviews and
    DLPack tensors made from one share its memory and keep it alive.
    """

    def __init__(self, *args, **kwargs):
        raise TypeError("get a Buffer from an allocator's allocate(), or from Buffer.wrap()")

    def __cinit__(self):
        self.home = host

    def __dealloc__(self):
        if self.held_stream is not None and self.held_stream.held is not None:
            self.home.parted_streams.append(self.held_stream)
        if hooks_are_used and self.memory_id and memory_hooks():
            free_with_hooks(self)
        elif self.pool is not None and self.stream:
            free_block(self.pool, self.start, self.stream, self.other_streams)
        elif self.pool is not None and self.home is host:
            mp_free(self.pool.pool, self.start)
        elif self.pool is not None:
            mp_free_without_waiting(self.pool.pool, self.start, 0)
        elif self.system_block != NULL and self.home is not host:
            mp_cuda_deallocate_when_idle(self.home.backend, self.system_block)
        elif self.system_block != NULL:
            with nogil:
                self.home.backend.deallocate(self.home.backend, self.system_block)
        elif self.wrapped != NULL:
            PyBuffer_Release(self.wrapped)
            free(self.wrapped)

    @staticmethod
    def wrap(source):
        """Share the memory of a writable, contiguous object, such as a bytearray or an array."""
        cdef Buffer buffer = new_buffer(host, 0)
        if hasattr(source, "__cuda_array_interface__"):
            source, ordinal = device_buffers().wrappable(source)
            buffer.home = open_cuda(ordinal, False)
            buffer.wrapped_on_device = source
            buffer.start = <void *><uintptr_t>source.data.ptr
            buffer.nbytes = source.nbytes
            return buffer
        buffer.wrapped = <Py_buffer *>calloc(1, sizeof(Py_buffer))
        if buffer.wrapped == NULL:
            raise MemoryError("no memory for a buffer's records")
        view_bytes(source, buffer.wrapped)
        if buffer.wrapped.readonly:
            raise ValueError(f"cannot wrap this {type(source).__name__}: it is read-only")
        if not PyBuffer_IsContiguous(buffer.wrapped, b"A"):
            raise ValueError(f"cannot wrap this {type(source).__name__}: it is not contiguous")
        buffer.start = buffer.wrapped.buf
        buffer.nbytes = buffer.wrapped.len
        return buffer

    @property
    def address(self):
        return <uintptr_t>self.start

    @property
    def device(self):
        return self.home.name

    cdef void count_transfers(self, size_t copies, size_t fills) noexcept:
        cdef mp_pool *pool = NULL if self.pool is None else self.pool.pool
        mp_count_transfers(self.home.backend, pool, copies, fills)

    cdef Buffer pooled_owner(self):
        """Only pools reuse memory, so only the buffers that they made need stream order."""
        if self.pool is not None:
            return self
        if self.wrapped_on_device is None:
            return None
        cdef Buffer wrapped = buffer_under(self.wrapped_on_device)
        return None if wrapped is None else wrapped.pooled_owner()

    def record_stream(self, stream):
        """Say that a CuPy stream other than the allocating one uses this device buffer.

        Its memory is then not reused before that stream has done the work that it had been given
        when the buffer was freed.
        """
        if self.home.ordinal < 0:
            raise TypeError(f"only CUDA memory is ordered by streams, and this is {self.device}")
        cdef Buffer owner = self.pooled_owner()
        if owner is not self:
            if owner is not None:
                owner.record_stream(stream)
            return
        cdef StreamRef user = stream_ref(self.home, stream, self.stream)
        if user.id != self.stream:
            with cython.critical_section(self):
                if self.other_streams is None:
                    self.other_streams = {}
            self.other_streams[user.id] = user

    def fill(self, byte):
        """Set every byte to `byte`. On a CUDA device this is queued on the current stream."""
        if not 0 <= operator.index(byte) <= 255:
            raise ValueError(f"byte must be from 0 to 255, not {byte!r}")
        cdef int value = byte
        if self.home.ordinal >= 0:
            join_current_stream(self)
            device_buffers().fill(pointer_to(self, 0), value, self.nbytes)
        elif self.nbytes < SMALLEST_WITHOUT_GIL:
            memset(self.start, value, self.nbytes)
        else:
            with nogil:
                memset(self.start, value, self.nbytes)
        self.count_transfers(0, 1)

    def copy_from(self, source):
        """Copy the bytes of an array or any bytes-like object, in C order, to the start.

        Either side may be on a CUDA device. The source can be reused as soon as this returns.
        """
        cdef Py_buffer view
        if hasattr(source, "__cuda_array_interface__"):
            source = device_buffers().contiguous(source)
            self.copy_in(source.data.ptr, source.nbytes, source.device.id)
            return
        view_bytes(source, &view)
        try:
            if PyBuffer_IsContiguous(&view, b"C"):
                self.copy_in(<uintptr_t>view.buf, view.len, -1)
            else:
                self.copy_from(source.tobytes())
        finally:
            PyBuffer_Release(&view)

    cdef int copy_in(self, uintptr_t source, size_t size, int source_ordinal) except -1:
        if size > self.nbytes:
            raise ValueError(f"cannot copy {size} bytes into a buffer of {self.nbytes}")
        if self.home.ordinal >= 0:
            join_current_stream(self)
        if self.home.ordinal >= 0 or source_ordinal >= 0:
            device_buffers().copy(self.address, self.home.ordinal, source, source_ordinal, size)
        elif size < SMALLEST_WITHOUT_GIL:
            memmove(self.start, <void *>source, size)
        else:
            with nogil:
                memmove(self.start, <void *>source, size)
        self.count_transfers(1, 0)
        return 0

    def as_array(self, shape, dtype, offset=0):
        """Return a NumPy or CuPy array over the bytes from `offset` on, without copying."""
        import numpy

        shape, dtype, nbytes = array_layout(shape, dtype)
        refuse_objects(dtype)
        offset = parse_size(offset, "offset")
        if offset + nbytes > self.nbytes:
            raise ValueError(
                f"a {dtype} array of shape {shape} needs {nbytes} bytes from offset {offset}, "
                f"but the buffer has {self.nbytes}"
            )
        if self.home.ordinal >= 0:
            return device_buffers().as_array(pointer_to(self, offset), shape, dtype)
        return numpy.ndarray(shape, dtype, self, offset)

    def __getbuffer__(self, Py_buffer *view, int flags):
        if self.home.ordinal >= 0:
            raise BufferError(f"the host cannot address {self.device}: use as_array() or DLPack")
        PyBuffer_FillInfo(view, self, self.start, self.nbytes, False, flags)

    cdef exported_bytes(self):
        """CuPy tells a consumer of the current stream, which must therefore follow ours."""
        if self.home.ordinal >= 0:
            join_current_stream(self)
        return self.as_array(self.nbytes, "uint8")

    @property
    def __cuda_array_interface__(self):
        if self.home.ordinal < 0:
            raise AttributeError(f"a buffer on {self.device} has no __cuda_array_interface__")
        return self.exported_bytes().__cuda_array_interface__

    def __dlpack__(self, **options):
        return self.exported_bytes().__dlpack__(**options)

    def __dlpack_device__(self):
        return DLPACK_CPU if self.home.ordinal < 0 else DLPACK_CUDA, max(self.home.ordinal, 0)

    def __len__(self):
        return self.nbytes

    def __repr__(self):
        return f"<mempool.Buffer of {format_size(self.nbytes)} on {self.device} at {self.address:#x}>"


cdef Buffer new_buffer(Device device, size_t nbytes):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.home = device
    buffer.nbytes = nbytes
    return buffer


cdef device_buffers():
    from mempool._cuda import buffers

    return buffers


cdef int view_bytes(object source, Py_buffer *view) except -1:
    if hasattr(getattr(source, "dtype", None), "hasobject"):
        refuse_objects(source.dtype)
    return PyObject_GetBuffer(source, view, PyBUF_STRIDES)


cdef size_t checked_size(object nbytes) except? 0:
    return parse_size(nbytes, "nbytes")


cdef size_t checked_alignment(object alignment, Device device) except 0:
    value = parse_size(alignment, "alignment")
    if value == 0 or value & (value - 1) or value > MP_MAX_ALIGNMENT:
        raise ValueError(f"alignment must be a power of two, 1 GiB at most, not {alignment!r}")
    return max(value, MP_ALIGNMENT if device.ordinal < 0 else MP_DEVICE_ALIGNMENT)


def allocate(RawPool pool not None, nbytes, alignment):
    cdef size_t size = checked_size(nbytes), boundary = checked_alignment(alignment, pool.device)
    cdef Buffer buffer
    if pool.device.ordinal >= 0:
        pool.device.parted_streams.clear()
        buffer = allocate_on_device(pool, size, boundary, ())
        buffer.held_stream = stream_ref(pool.device, None, 0)
        return buffer
    buffer = new_buffer(pool.device, size)
    if pool.device is host:
        buffer.start = mp_alloc_aligned(pool.pool, size, boundary)
    else:
        mp_cuda_clear_error()
        with nogil:
            buffer.start = mp_alloc_aligned(pool.pool, size, boundary)
    if buffer.start == NULL:
        raise pool.refusal(size)
    buffer.pool = pool
    return buffer


def allocate_staging(RawPool pool not None, size_t nbytes):
    """Pinned memory for CuPy, which keeps it until its copy is done, so it is reused at once."""
    cdef Buffer buffer = new_buffer(pool.device, nbytes)
    if not nbytes:
        return buffer
    buffer.start = mp_try_alloc_on(pool.pool, nbytes, LEGACY_STREAM)
    if buffer.start == NULL:
        with nogil:
            buffer.start = mp_alloc_on(pool.pool, nbytes, MP_DEVICE_ALIGNMENT, LEGACY_STREAM)
    if buffer.start == NULL:
        raise pool.refusal(nbytes)
    buffer.pool = pool
    return buffer


def allocate_from_system(Device device not None, nbytes, alignment):
    cdef size_t size = checked_size(nbytes), boundary = checked_alignment(alignment, device)
    cdef Buffer buffer = new_buffer(device, size)
    mp_cuda_clear_error()
    with nogil:
        buffer.system_block = device.backend.allocate(device.backend, size + boundary)
        if buffer.system_block == NULL:
            mp_cuda_finish_disposals()
            buffer.system_block = device.backend.allocate(device.backend, size + boundary)
    if buffer.system_block == NULL:
        raise device.refusal(size, None, None)
    buffer.start = <void *>((<uintptr_t>buffer.system_block + boundary - 1) & ~(boundary - 1))
    return buffer


cdef int join_current_stream(Buffer buffer) except -1:
    """Make it safe to use a device buffer on the current stream."""
    buffer = buffer.pooled_owner()
    if buffer is None:
        return 0
    cdef mp_stream current = current_stream(buffer.home)
    if current == buffer.stream:
        return 0
    # A capture cannot wait for outside work. Only whoever launches the graph can order that.
    if not current & MP_GRAPH_BIT:
        is_held = buffer.held_stream is not None and buffer.held_stream.held is not None
        follow(buffer.home, buffer.stream, is_held)
    buffer.record_stream(None)
    return 0


cdef Buffer allocate_on_device(RawPool pool, size_t size, size_t alignment, tuple hooks):
    cdef Buffer buffer = new_buffer(pool.device, size)
    buffer.stream = current_stream(pool.device)
    if alignment == MP_DEVICE_ALIGNMENT:
        buffer.start = mp_try_alloc_on(pool.pool, size, buffer.stream)
    if buffer.start != NULL:
        buffer.pool = pool
    else:
        facts = {"device_id": pool.device.ordinal, "mem_size": rounded(size)}
        call_hooks(hooks, "alloc_preprocess", facts)
        try:
            buffer.start = take_block(pool, size, alignment, buffer.stream)
            buffer.pool = pool
        finally:
            call_hooks(hooks, "alloc_postprocess", facts | {"mem_ptr": buffer.address})
    if pool.device.debts:
        pay_debts(pool.device, buffer.stream)
    return buffer


cdef object rounded(object size):
    return size + -size % MP_DEVICE_ALIGNMENT


cdef int call_hooks(tuple hooks, str event, dict facts) except -1:
    for hook in hooks:
        getattr(hook, event)(**facts)
    return 0


cdef int free_with_hooks(Buffer buffer) except -1:
    hooks = memory_hooks()
    facts = {
        "device_id": buffer.home.ordinal, "mem_size": rounded(buffer.nbytes),
        "mem_ptr": <uintptr_t>buffer.start, "pmem_id": buffer.memory_id,
    }
    try:
        call_hooks(hooks, "free_preprocess", facts)
    finally:
        free_block(buffer.pool, buffer.start, buffer.stream, buffer.other_streams)
    return call_hooks(hooks, "free_postprocess", facts)


cdef object cupy_malloc(RawPool pool, size_t size, tuple hooks):
    if size == 0:
        return pointer_to(new_buffer(pool.device, 0), 0)
    cdef Buffer buffer = allocate_on_device(pool, size, MP_DEVICE_ALIGNMENT, hooks)
    return new_pointer(buffer, buffer.start, size, pool.device.ordinal, 0, &buffer.memory_id)


cdef object cupy_malloc_with_hooks(RawPool pool, size_t size, tuple hooks):
    facts = {"device_id": pool.device.ordinal, "size": size, "mem_size": rounded(size)}
    outcome = {"mem_ptr": 0, "pmem_id": 0}
    call_hooks(hooks, "malloc_preprocess", facts)
    try:
        pointer = cupy_malloc(pool, size, hooks)
        outcome = {"mem_ptr": pointer.ptr, "pmem_id": id(pointer.mem)}
        return pointer
    finally:
        call_hooks(hooks, "malloc_postprocess", facts | outcome)


cdef pointer_to(Buffer buffer, size_t offset):
    """Return a CuPy MemoryPointer that keeps a device buffer alive."""
    return new_pointer(buffer, buffer.start, buffer.nbytes, buffer.home.ordinal, offset, NULL)


def buffer_under(data):
    """Return the Buffer behind a CuPy array or pointer, if its memory is ours."""
    load_cupy()
    memory = getattr(getattr(data, "data", data), "mem", None)
    owner = memory.buffer if type(memory) is cupy_memory_type else None
    return owner if owner is None or type(owner) is Buffer else owner.share()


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
        if not self.pools:
            load_cupy()
            self.pools = [None] * cuda_device_count("cuda")
        cdef int ordinal = 0 if len(self.pools) == 1 else cupy_current_device()
        cdef RawPool pool = self.pools[ordinal]
        if pool is None:
            pool = self.pools[ordinal] = self.find_pool(ordinal)
        hooks = memory_hooks() if hooks_are_used else ()
        if hooks:
            return cupy_malloc_with_hooks(pool, nbytes, hooks)
        return cupy_malloc(pool, nbytes, hooks)
