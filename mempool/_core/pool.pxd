cimport cython

from mempool._core.csrc cimport mp_backend, mp_pool


@cython.final
cdef class Device:
    cdef const mp_backend *backend
    cdef readonly str name
    cdef readonly int ordinal  # of a CUDA device; -1 for memory that the host can address
    cdef dict debts  # for each stream, the others that it must wait for: see streams.pyx
    cdef list parted_streams  # of freed buffers, since a free must not be what destroys one

    cdef driver_failure(self)
    cdef refusal(self, requested, live, limit, held=*)


@cython.final
cdef class RawPool:
    cdef mp_pool *pool
    cdef readonly Device device
    cdef object __weakref__


cdef Device host

cdef cuda_unavailable(str name, const char *reason)
cdef int follow_numpy() except -1
cpdef set_numpy_handler(handler)
