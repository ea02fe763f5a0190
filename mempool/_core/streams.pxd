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


cdef object cupy_memory_type, cupy_current_device
cdef StreamRef anyone
cdef bint hooks_are_used  # by any thread, ever: asking CuPy costs a fifth of an allocation

cdef int load_cupy() except -1
cdef new_pointer(
    object owner, void *start, size_t size, int ordinal, size_t offset, uintptr_t *memory_id
)
cdef tuple memory_hooks()
cdef StreamRef stream_ref(Device device, object stream)
cdef bint follow_other_streams(Device device, StreamRef own, dict others) except -1
cdef void *take_block(RawPool pool, size_t size, size_t alignment, StreamRef current) except NULL
cdef int free_block(RawPool pool, void *start, StreamRef own, dict others) except -1
