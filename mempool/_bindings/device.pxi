# Devices, and what is counted for each.

@cython.final
@cython.auto_pickle(False)
cdef class Device:
    """One kind of memory. There is one object for each."""

    cdef const mp_backend *backend
    cdef readonly str name

    def __init__(self):
        raise TypeError("devices are made by the extension")

    def stats(self):
        cdef mp_stats stats
        with nogil:
            stats = mp_device_stats(self.backend)
        return stats

    def allocate(self, nbytes, alignment):
        """Return a buffer from the system's own allocator."""
        cdef size_t size = checked_size(nbytes), boundary = checked_alignment(alignment)
        cdef Buffer buffer = new_buffer(self, size)
        buffer.start = self.backend.allocate(self.backend, size, boundary)
        if buffer.start == NULL:
            raise OutOfMemoryError(size, None, None, self.name)
        buffer.from_system = True
        return buffer


cdef Device new_device(str name, const mp_backend *backend):
    cdef Device device = Device.__new__(Device)
    device.name = name
    device.backend = backend
    return device


cdef Device host = new_device("cpu", mp_host_backend())
HOST = host


def total_stats():
    cdef mp_stats stats
    with nogil:
        stats = mp_device_stats(NULL)
    return stats


def reset_all_stats():
    with nogil:
        mp_reset_all_stats()
