"""Devices, pools and NumPy's handlers: all that installing needs. It does not import NumPy.

A pool's lock may be held while waiting for a device, whose host callbacks need the GIL. So
whatever might wait for that lock releases the GIL first.
"""

cimport cython
from libc.stdint cimport uintptr_t
from libc.stdio cimport snprintf

from mempool._core.csrc cimport *

import os

# Python modules of ours are imported where they are used: every Python under `mempool run` loads
# this one as it starts.

cdef extern from "malloc/serve.h" nogil:
    const char *MP_FREES_ONLY
    const char *mp_malloc_serve(mp_pool *pool)
    size_t mp_native_bytes()

cdef extern from "interpreter.h":
    void mp_introduce_interpreter()

cdef extern from "raw_allocator.h":
    void mp_watch_raw_allocator(mp_pool *pool)
    void mp_serve_raw_allocator(bint wanted)

cdef extern from "os/os.h" nogil:
    size_t mp_os_resident_bytes()

cdef extern from "trace/snapshot.h":
    void mp_name_traced_device(const void *device, const char *name)

cdef extern from * nogil:
    """
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    #define malloc_trim(pad) 0
    #endif
    """
    int malloc_trim(size_t pad)

cdef extern from "numpy_handler.h":
    int mp_numpy_load() except -1
    object mp_numpy_new_handler(mp_pool *pool, bint pinned)
    object mp_numpy_set_handler(object handler)
    int mp_numpy_install(mp_pool *pool) except -1
    int mp_numpy_uninstall() except -1
    int mp_numpy_is_installed() except -1

cdef extern from "Python.h" nogil:
    void fatal_error "(Py_FatalError)"(const char *message)  # the macro would add our C name
    int Py_AtExit(void (*function)() noexcept nogil)

mp_introduce_interpreter()


@cython.final
cdef class Device:
    """One kind of memory. There is one object for each."""

    def __init__(self):
        raise TypeError("devices are made by the extension")

    @property
    def memory_size(self):
        return self.backend.memory_size

    def stats(self):
        cdef mp_stats stats
        with nogil:
            stats = mp_device_stats(self.backend)
        return stats

    cdef driver_failure(self):
        """Return the error for this thread's failed call, or None if memory merely ran out."""
        if mp_cuda_driver_lost_to_fork():
            return cuda_unavailable(self.name, NULL)
        cdef int error = mp_cuda_error()
        mp_cuda_clear_error()
        if error == 0 or error == MP_CUDA_ERROR_OUT_OF_MEMORY:
            return None
        from mempool._errors import driver_error

        name = mp_cuda_error_name(mp_cuda_driver_open(NULL), error).decode()
        return driver_error(error, name, self.name)

    cdef refusal(self, requested, live, limit, held=0):
        from mempool._errors import out_of_memory

        failure = None if self is host else self.driver_failure()
        return failure or out_of_memory(requested, live, limit, self.name, held)


cdef dict opened = {}


cdef Device register_device(str name, const mp_backend *backend, int ordinal):
    cdef Device device = Device.__new__(Device)
    device.name = name
    device.backend = backend
    device.ordinal = ordinal
    device.debts = {}
    device.parted_streams = []
    mp_name_traced_device(backend, name.encode())
    return opened.setdefault(name, device)


host = register_device("cpu", mp_host_backend(), -1)
HOST = host


def devices():
    """Return the devices that have been opened."""
    return list(opened.values())


cdef cuda_unavailable(str name, const char *reason):
    from mempool._errors import CudaUnavailableError

    if reason == NULL:
        mp_cuda_driver_open(&reason)
    return CudaUnavailableError(f"cannot use device {name!r}: {reason.decode()}")


def cuda_device_count(str asked_for):
    cdef const char *reason = NULL
    cdef const mp_cuda_driver *driver
    with nogil:
        driver = mp_cuda_driver_open(&reason)
    if driver == NULL:
        raise cuda_unavailable(asked_for, reason)
    return driver.device_count


def open_cuda(int ordinal, bint pinned):
    """Return a CUDA device, or the pinned memory that its context can provide."""
    cdef const char *reason = NULL
    cdef const mp_backend *backend
    name = "pinned" if pinned else f"cuda:{ordinal}"
    with nogil:
        if pinned:
            backend = mp_pinned_backend(ordinal, &reason)
        else:
            backend = mp_cuda_backend(ordinal, &reason)
    if backend == NULL:
        raise cuda_unavailable(name, reason)
    if len(opened) == 1:
        import atexit

        atexit.register(stop_disposals)
    return register_device(name, backend, -1 if pinned else ordinal)


def finish_disposals():
    """Wait until the driver has back what outlived its pool, and is no longer used."""
    with nogil:
        mp_cuda_finish_disposals()


def stop_disposals():
    with nogil:
        mp_cuda_stop_disposals()


def total_stats():
    cdef mp_stats stats
    with nogil:
        stats = mp_device_stats(NULL)
    return stats


def reset_all_stats():
    with nogil:
        mp_reset_all_stats()


@cython.final
@cython.no_gc_clear
cdef class RawPool:
    """The C pool. mempool.Pool is the public face of it."""

    def __cinit__(self, Device device not None, bint mapped=True):
        self.device = device
        with nogil:
            if mapped:
                self.pool = mp_pool_create(device.backend)
            else:
                self.pool = mp_pool_create_unmapped(device.backend)
        if self.pool == NULL:
            raise MemoryError("no memory for a new pool's records")

    def __dealloc__(self):
        if self.pool != NULL:
            with nogil:
                mp_pool_release(self.pool)

    def refusal(self, requested):
        """Return the error for a request that has just failed."""
        stats = self.stats()
        held = 0 if self.device is host else stats["reserved_bytes"]
        return self.device.refusal(requested, stats["current_usage"], self.limit, held)

    def contains(self, uintptr_t address):
        cdef bint owned
        with nogil:
            owned = mp_pool_owns(self.pool, <void *>address)
        return owned

    def held_and_cached(self):
        cdef mp_stats stats
        with nogil:
            stats = mp_pool_memory(self.pool)
        return stats.reserved_bytes, stats.cached_bytes

    def count_cached(self):
        cdef size_t count
        with nogil:
            count = mp_pool_count_cached(self.pool)
        return count

    @property
    def limit(self):
        cdef size_t limit = mp_pool_limit(self.pool)
        return None if limit == MP_NO_LIMIT else limit

    @limit.setter
    def limit(self, limit):
        from mempool._sizes import parse_size

        cdef size_t nbytes = MP_NO_LIMIT if limit is None else parse_size(limit, "limit")
        with nogil:
            mp_pool_set_limit(self.pool, nbytes)

    def trim(self):
        cdef size_t released
        with nogil:
            released = mp_pool_trim(self.pool)
        return released

    def check(self):
        cdef const char *broken
        with nogil:
            broken = mp_pool_check(self.pool)
        if broken != NULL:
            raise RuntimeError(f"the pool is corrupt; this no longer holds: {broken.decode()}")

    def stats(self):
        cdef mp_stats stats
        with nogil:
            stats = mp_pool_stats(self.pool)
        return stats

    def reset_stats(self):
        mp_pool_reset_stats(self.pool)


cdef dict default_pools = {}


def default_host_pool():
    return default_pools.get(host) or default_pools.setdefault(host, RawPool(host))


def serve_malloc():
    """Serve malloc's large blocks from the default pool. Return None, or else why not."""
    cdef RawPool pool = default_host_pool()
    cdef const char *reason = mp_malloc_serve(pool.pool)
    why_not = None if reason == NULL else reason.decode()
    # CPython's own blocks never go to another allocator's `delete`, so they can still be pooled.
    frees_only = why_not == MP_FREES_ONLY.decode()
    if why_not is None or frees_only:
        mp_watch_raw_allocator(pool.pool)
        mp_serve_raw_allocator(frees_only)
    return why_not


def serve_raw_allocator(bint wanted):
    """Serve the large blocks of CPython's raw allocator from the default pool, or cease to."""
    mp_serve_raw_allocator(wanted)


def watch_raw_allocator():
    """Let the janitor hear of what passes through CPython's raw allocator."""
    cdef RawPool pool = default_host_pool()
    mp_watch_raw_allocator(pool.pool)


def native_bytes():
    return mp_native_bytes()


def resident_bytes():
    return mp_os_resident_bytes()


def trim_malloc():
    with nogil:
        malloc_trim(0)


cdef int follow_numpy() except -1:
    """Load NumPy's C API, and take over its current choice about huge pages."""
    import numpy

    mp_numpy_load()
    version = tuple(int(part) for part in numpy.__version__.split(".")[:2])
    core = numpy._core if version >= (2, 0) else numpy.core
    if not core.multiarray._get_madvise_hugepage():
        mp_host_set_huge_pages(MP_HUGE_NEVER)
    else:
        mp_host_set_huge_pages(MP_HUGE_ALLOWED if version >= (2, 2) else MP_HUGE_EXCEPT_FOR_ZEROS)
    return 0


def new_numpy_handler(RawPool pool not None):
    follow_numpy()
    return mp_numpy_new_handler(pool.pool, pool.device is not host)


cpdef set_numpy_handler(handler):
    """Set this context's handler, and return the previous one."""
    mp_numpy_load()
    return mp_numpy_set_handler(handler)


def install_in_numpy(RawPool pool not None):
    follow_numpy()
    mp_numpy_install(pool.pool)


def uninstall_from_numpy():
    mp_numpy_uninstall()


def numpy_handler_is_installed():
    mp_numpy_load()
    return mp_numpy_is_installed() == 1


cdef void report_misuse(const char *message) noexcept nogil:
    """Freeing cannot raise. This prints the message and the Python stack, and aborts."""
    cdef char line[200]
    snprintf(line, sizeof(line), b"mempool: %s", message)
    fatal_error(line)


cdef void verify_at_exit() noexcept nogil:
    mp_debug_verify_all()


if os.environ.get("MEMPOOL_DEBUG", "").strip() not in ("", "0"):
    mp_enable_debug(report_misuse)
    Py_AtExit(verify_at_exit)
mp_initialize()
# Buffers can be used without NumPy, whose switch is read when it is first needed.
if os.environ.get("NUMPY_MADVISE_HUGEPAGE", "").strip() == "0":
    mp_host_set_huge_pages(MP_HUGE_NEVER)
