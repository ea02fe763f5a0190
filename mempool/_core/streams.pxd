cimport cython
from libc.stdint cimport uintptr_t

from mempool._core.csrc cimport mp_stream
from mempool._core.pool cimport Device, RawPool

cdef enum:
    LEGACY_STREAM = 1
    PER_THREAD_STREAM = 2


@cython.final
cdef class StreamRef:
    cdef mp_stream stream
    cdef object held  # CuPy's Stream, if it owns the handle


cdef object cupy_memory_type, cupy_current_stream, cupy_current_device
cdef uintptr_t cupy_default_stream  # what a handle of 0 stands for
cdef list deferred_frees

cdef int load_cupy() except -1
cdef new_pointer(object owner, void *start, size_t size, int ordinal, size_t offset)
cdef StreamRef stream_ref(Device device, object stream)
cdef StreamRef stream_for_allocation(Device device)
cdef bint is_capturing(Device device, StreamRef ref) noexcept
cdef bint follow_other_streams(Device device, StreamRef own, dict others) except -1
cdef int free_on_device(RawPool pool, void *start, StreamRef own, dict others) except -1
cpdef int retry_deferred_frees() except -1
