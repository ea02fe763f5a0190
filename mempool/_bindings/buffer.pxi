# Buffers: bytes with an owner.

# Shorter copies and fills are over before the GIL could change hands.
cdef size_t SMALLEST_WITHOUT_GIL = 1 << 16
cdef int DLPACK_CPU = 1


# Clearing a cycle must not drop the pool or the wrapped object before the bytes are freed.
@cython.final
@cython.no_gc_clear
@cython.auto_pickle(False)
cdef class Buffer:
    """A block of bytes, freed with its last reference.

    Buffers come from an allocator's `allocate`, or from `Buffer.wrap`. Arrays, memoryviews and
    DLPack tensors made from one share its memory and keep it alive.
    """

    cdef void *start
    cdef readonly size_t nbytes
    cdef Device home
    # The owner is one of these three.
    cdef RawPool pool
    cdef bint from_system
    cdef Py_buffer wrapped
    cdef object __weakref__

    def __init__(self, *args, **kwargs):
        raise TypeError("get a Buffer from an allocator's allocate(), or from Buffer.wrap()")

    def __cinit__(self):
        self.home = host

    def __dealloc__(self):
        if self.pool is not None:
            mp_free(self.pool.pool, self.start)
        elif self.from_system:
            self.home.backend.deallocate(self.home.backend, self.start)
        else:
            PyBuffer_Release(&self.wrapped)

    @staticmethod
    def wrap(source):
        """Share the memory of a writable, contiguous object, such as a bytearray or an array."""
        cdef Buffer buffer = new_buffer(host, 0)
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

    cdef mp_pool *counting_pool(self) noexcept:
        return NULL if self.pool is None else self.pool.pool

    def fill(self, byte):
        """Set every byte to `byte`."""
        if not 0 <= operator.index(byte) <= 255:
            raise ValueError(f"byte must be from 0 to 255, not {byte!r}")
        cdef int value = byte
        cdef mp_pool *pool = self.counting_pool()
        if self.nbytes < SMALLEST_WITHOUT_GIL:
            mp_fill(self.home.backend, pool, self.start, value, self.nbytes)
            return
        with nogil:
            mp_fill(self.home.backend, pool, self.start, value, self.nbytes)

    def copy_from(self, source):
        """Copy the bytes of an array or any bytes-like object, in C order, to the start."""
        cdef Py_buffer view
        view_bytes(source, &view)
        try:
            if <size_t>view.len > self.nbytes:
                raise ValueError(f"cannot copy {view.len} bytes into a buffer of {self.nbytes}")
            if PyBuffer_IsContiguous(&view, b"C"):
                self.copy_in(view.buf, view.len)
            else:
                self.copy_from(source.tobytes())
        finally:
            PyBuffer_Release(&view)

    cdef void copy_in(self, const void *source, size_t size) noexcept:
        cdef mp_pool *pool = self.counting_pool()
        if size < SMALLEST_WITHOUT_GIL:
            mp_copy(self.home.backend, pool, self.start, source, size)
            return
        with nogil:
            mp_copy(self.home.backend, pool, self.start, source, size)

    def as_array(self, shape, dtype, offset=0):
        """Return an array over the bytes from `offset` on, without copying."""
        import numpy

        shape, dtype, nbytes = array_layout(shape, dtype)
        refuse_objects(dtype)
        offset = parse_size(offset, "offset")
        if offset + nbytes > self.nbytes:
            raise ValueError(
                f"a {dtype} array of shape {shape} needs {nbytes} bytes from offset {offset}, "
                f"but the buffer has {self.nbytes}"
            )
        return numpy.ndarray(shape, dtype, self, offset)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.nbytes, False, flags)

    def __dlpack__(self, **options):
        return self.as_array(self.nbytes, "uint8").__dlpack__(**options)

    def __dlpack_device__(self):
        return DLPACK_CPU, 0

    def __len__(self):
        return self.nbytes

    def __repr__(self):
        return f"<mempool.Buffer of {format_size(self.nbytes)} on {self.device} at {self.address:#x}>"


cdef Buffer new_buffer(Device device, size_t nbytes):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.home = device
    buffer.nbytes = nbytes
    return buffer


cdef int view_bytes(object source, Py_buffer *view) except -1:
    if hasattr(getattr(source, "dtype", None), "hasobject"):
        refuse_objects(source.dtype)
    return PyObject_GetBuffer(source, view, PyBUF_STRIDES)
