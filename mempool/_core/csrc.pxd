# What the modules use of the C library.

from libc.stdint cimport uint64_t

cdef extern from "core/backend.h" nogil:
    ctypedef struct mp_backend:
        size_t memory_size
        void (*deallocate)(const mp_backend *, void *block) noexcept nogil
        void *(*allocate)(const mp_backend *, size_t size) noexcept nogil

cdef extern from "host/host.h" nogil:
    ctypedef enum mp_huge_pages:
        MP_HUGE_NEVER
        MP_HUGE_EXCEPT_FOR_ZEROS
        MP_HUGE_ALLOWED
    const mp_backend *mp_host_backend()
    void mp_host_set_huge_pages(mp_huge_pages mode)

cdef extern from "device/cuda.h" nogil:
    ctypedef struct mp_cuda_driver:
        int device_count
    const mp_cuda_driver *mp_cuda_driver_open(const char **reason)
    enum:
        MP_CUDA_ERROR_OUT_OF_MEMORY
    int mp_cuda_error()
    void mp_cuda_clear_error()
    const char *mp_cuda_error_name(const mp_cuda_driver *driver, int error)
    bint mp_cuda_driver_lost_to_fork()
    const mp_backend *mp_cuda_backend(int ordinal, const char **reason)
    const mp_backend *mp_pinned_backend(int ordinal, const char **reason)

cdef extern from "device/cuda_streams.h" nogil:
    const uint64_t MP_GRAPH_BIT, MP_INPUT_BIT
    ctypedef uint64_t mp_stream
    mp_stream mp_stream_of(uint64_t owner)
    bint mp_cuda_has_live_graph(uint64_t owner)
    mp_stream mp_cuda_stream_id(const mp_backend *, void *handle, mp_stream lender)
    bint mp_cuda_order(const mp_backend *, void *waiter, mp_stream producer, bint is_held)

cdef extern from "device/cuda_waits.h" nogil:
    void mp_cuda_capture_begins()
    void mp_cuda_capture_ended()

cdef extern from "device/disposal.h" nogil:
    void mp_cuda_deallocate_when_idle(const mp_backend *, void *block)
    void mp_cuda_finish_disposals()
    void mp_cuda_stop_disposals()

cdef extern from "core/pool.h" nogil:
    const size_t MP_ALIGNMENT, MP_DEVICE_ALIGNMENT, MP_MAX_ALIGNMENT, MP_NO_LIMIT
    ctypedef struct mp_pool:
        pass
    ctypedef struct mp_stats:
        size_t allocation_count, deallocation_count, current_usage, peak_usage
        size_t total_allocated, total_deallocated, memcpy_count, memset_count
        size_t reserved_bytes, cached_bytes, reuse_count, failure_count
    void mp_initialize()
    void mp_enable_debug(void (*report)(const char *message) noexcept nogil)
    void mp_debug_verify_all()
    mp_pool *mp_pool_create(const mp_backend *backend)
    mp_pool *mp_pool_create_unmapped(const mp_backend *backend)
    void mp_pool_release(mp_pool *pool)
    void *mp_alloc_aligned(mp_pool *pool, size_t size, size_t alignment)
    int mp_free(mp_pool *pool, void *block)
    void *mp_alloc_on(mp_pool *pool, size_t size, size_t alignment, mp_stream stream)
    void *mp_try_alloc_on(mp_pool *pool, size_t size, mp_stream stream)
    void mp_free_without_waiting(mp_pool *pool, void *block, mp_stream heir)
    const mp_backend *mp_pool_backend(const mp_pool *pool)
    bint mp_pool_owns(mp_pool *pool, const void *address)
    size_t mp_pool_limit(mp_pool *pool)
    void mp_pool_set_limit(mp_pool *pool, size_t limit)
    size_t mp_pool_trim(mp_pool *pool)
    const char *mp_pool_check(mp_pool *pool)
    void mp_count_transfers(const mp_backend *, mp_pool *, size_t copies, size_t fills)
    size_t mp_pool_count_cached(mp_pool *pool)
    mp_stats mp_pool_memory(mp_pool *pool)
    mp_stats mp_pool_stats(mp_pool *pool)
    void mp_pool_reset_stats(mp_pool *pool)
    mp_stats mp_device_stats(const mp_backend *backend)
    void mp_reset_all_stats()
