cimport cython
from libc.stdint cimport uintptr_t

from mempool._core.csrc cimport mp_stream
from mempool._core.pool cimport Device, RawPool
from mempool._core.streams cimport StreamRef


@cython.final
cdef class Buffer:
    cdef void *start
    cdef readonly size_t nbytes
    cdef Device home
    # The owner is one of these four.
    cdef RawPool pool
    cdef void *system_block
    cdef Py_buffer *wrapped
    cdef object wrapped_on_device
    # On a CUDA device, the stream that it was allocated on, and the others that have used it.
    cdef mp_stream stream
    cdef StreamRef held_stream  # keeps that one's handle good, except for CuPy's arrays
    cdef dict other_streams
    cdef uintptr_t memory_id  # of CuPy's memory object, if CuPy asked for it: its hooks want that
    cdef object __weakref__

    cdef void count_transfers(self, size_t copies, size_t fills) noexcept
    cdef Buffer pooled_owner(self)
    cdef int copy_in(self, uintptr_t source, size_t size, int source_ordinal) except -1
    cdef exported_bytes(self)


cdef device_buffers()
