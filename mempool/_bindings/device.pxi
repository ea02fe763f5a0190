# Devices, and what is counted for each.

@cython.final
@cython.auto_pickle(False)
cdef class Device:
    """One kind of memory. There is one object for each."""

    cdef const mp_backend *backend
    cdef readonly str name
    cdef readonly int ordinal  # of a CUDA device; -1 for memory that the host can address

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

    def allocate(self, nbytes, alignment):
        """Return a buffer from the system's own allocator."""
        cdef size_t size = checked_size(nbytes), boundary = checked_alignment(alignment, self)
        cdef Buffer buffer = new_buffer(self, size)
        if self.ordinal >= 0:
            buffer.stream = stream_for_allocation(self)
        with nogil:
            buffer.system_block = self.backend.allocate(self.backend, size + boundary)
        if buffer.system_block == NULL:
            raise self.refusal(size, None, None)
        buffer.start = <void *>((<uintptr_t>buffer.system_block + boundary - 1) & ~(boundary - 1))
        return buffer

    cdef refusal(self, requested, live, limit):
        if self is not host and mp_cuda_driver_lost_to_fork():
            return cuda_unavailable(self.name, NULL)
        return out_of_memory(requested, live, limit, self.name)


cdef dict opened = {}


cdef Device register_device(str name, const mp_backend *backend, int ordinal):
    cdef Device device = Device.__new__(Device)
    device.name = name
    device.backend = backend
    device.ordinal = ordinal
    return opened.setdefault(name, device)


cdef Device host = register_device("cpu", mp_host_backend(), -1)
HOST = host


def devices():
    """Return the devices that have been opened."""
    return list(opened.values())


cdef cuda_unavailable(str name, const char *reason):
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
    return register_device(name, backend, -1 if pinned else ordinal)


def total_stats():
    cdef mp_stats stats
    with nogil:
        stats = mp_device_stats(NULL)
    return stats


def reset_all_stats():
    with nogil:
        mp_reset_all_stats()
