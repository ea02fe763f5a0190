# Buffers: bytes with an owner.

# Shorter copies and fills are over before the GIL could change hands.
cdef size_t SMALLEST_WITHOUT_GIL = 1 << 16
cdef int DLPACK_CPU = 1, DLPACK_CUDA = 2


# Clearing a cycle must not drop the pool or the wrapped object before the bytes are freed.
@cython.final
@cython.no_gc_clear
@cython.auto_pickle(False)
@cython.freelist(8)
cdef class Buffer:
    """A block of bytes, freed with its last reference.

    Buffers come from an allocator's `allocate`, or from `Buffer.wrap`. Arrays, memoryviews and
    DLPack tensors made from one share its memory and keep it alive.
    """

    cdef void *start
    cdef readonly size_t nbytes
    cdef Device home
    # The owner is one of these four.
    cdef RawPool pool
    cdef void *system_block
    cdef Py_buffer wrapped
    cdef object wrapped_on_device
    # On a CUDA device, the stream that it was allocated on, and the others that have used it.
    cdef StreamRef stream
    cdef dict other_streams
    cdef object __weakref__

    def __init__(self, *args, **kwargs):
        raise TypeError("get a Buffer from an allocator's allocate(), or from Buffer.wrap()")

    def __cinit__(self):
        self.home = host

    def __dealloc__(self):
        if self.pool is not None and self.stream is not None:
            free_on_device(self.pool, self.start, self.stream, self.other_streams)
        elif self.pool is not None and self.home is host:
            mp_free(self.pool.pool, self.start)
        elif self.pool is not None:
            with nogil:
                mp_free(self.pool.pool, self.start)
        elif self.system_block != NULL:
            with nogil:
                self.home.backend.deallocate(self.home.backend, self.system_block)
        else:
            PyBuffer_Release(&self.wrapped)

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
        view_bytes(source, &buffer.wrapped)
        if buffer.wrapped.readonly:
            raise ValueError(f"cannot wrap this {type(source).__name__}: it is read-only")
        if not PyBuffer_IsContiguous(&buffer.wrapped, b"A"):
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
        cdef StreamRef user = stream_ref(self.home, stream)
        if user.stream.id != self.stream.stream.id:
            with cython.critical_section(self):
                if self.other_streams is None:
                    self.other_streams = {}
            self.other_streams[user.stream.id] = user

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
