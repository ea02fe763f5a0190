cimport cython
from libc.stdint cimport uintptr_t

from mempool._core.csrc cimport mp_stream
from mempool._core.pool cimport Device, RawPool

cdef enum:
    LEGACY_STREAM = 1


@cython.final
cdef class StreamRef:
    cdef mp_stream id
    cdef object held  # CuPy's Stream, if it owns the handle


cdef object cupy_memory_type, cupy_current_device
cdef bint hooks_are_used  # by any thread, ever: asking CuPy costs a fifth of an allocation

cdef int load_cupy() except -1
cdef new_pointer(
    object owner, void *start, size_t size, int ordinal, size_t offset, uintptr_t *memory_id
)
cdef tuple memory_hooks()
cdef mp_stream current_stream(Device device) except 0
cdef StreamRef stream_ref(Device device, object stream, mp_stream lender)
cdef int follow(Device device, mp_stream producer, bint is_held) except -1
cdef int owe(Device device, mp_stream debtor, dict others) except -1
cdef int pay_debts(Device device, mp_stream current) except -1
cdef void *take_block(RawPool pool, size_t size, size_t alignment, mp_stream current) except NULL
cdef int free_block(RawPool pool, void *start, mp_stream own, dict others) except -1
