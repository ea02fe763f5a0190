# The C pool. mempool.Pool is the public face of it.
#
# A pool's lock may be held while waiting for a device, whose host callbacks need the GIL. So
# whatever might wait for that lock releases the GIL first.

cdef size_t checked_size(object nbytes) except? 0:
    return parse_size(nbytes, "nbytes")


cdef size_t checked_alignment(object alignment, Device device) except 0:
    value = parse_size(alignment, "alignment")
    if value == 0 or value & (value - 1) or value > MP_MAX_ALIGNMENT:
        raise ValueError(f"alignment must be a power of two, 1 GiB at most, not {alignment!r}")
    return max(value, MP_ALIGNMENT if device.ordinal < 0 else MP_DEVICE_ALIGNMENT)


@cython.final
@cython.no_gc_clear
cdef class RawPool:
    cdef mp_pool *pool
    cdef readonly Device device

    def __cinit__(self, Device device not None, bint solid=False):
        self.device = device
        with nogil:
            if solid:
                self.pool = mp_pool_create_solid(device.backend)
            else:
                self.pool = mp_pool_create(device.backend)
        if self.pool == NULL:
            raise MemoryError("no memory for a new pool's records")

    def __dealloc__(self):
        if self.pool != NULL:
            with nogil:
                mp_pool_release(self.pool)

    def allocate(self, nbytes, alignment):
        cdef size_t size = checked_size(nbytes), boundary = checked_alignment(alignment, self.device)
        if self.device.ordinal >= 0:
            return allocate_on_device(self, size, boundary)
        cdef Buffer buffer = new_buffer(self.device, size)
        if self.device is host:
            buffer.start = mp_alloc_aligned(self.pool, size, boundary)
        else:
            with nogil:
                buffer.start = mp_alloc_aligned(self.pool, size, boundary)
        if buffer.start == NULL:
            raise self.refusal(size)
        buffer.pool = self
        return buffer

    def refusal(self, requested):
        """Return the error for a request that has just failed."""
        live = self.stats()["current_usage"]
        return self.device.refusal(requested, live, self.limit)

    def contains(self, uintptr_t address):
        cdef bint owned
        with nogil:
            owned = mp_pool_owns(self.pool, <void *>address)
        return owned

    def count_cached(self):
        cdef size_t count
        with nogil:
            count = mp_pool_count_cached(self.pool)
        return count

    @property
    def limit(self):
        cdef size_t limit
        with nogil:
            limit = mp_pool_limit(self.pool)
        return None if limit == MP_NO_LIMIT else limit

    @limit.setter
    def limit(self, limit):
        cdef size_t nbytes = MP_NO_LIMIT if limit is None else parse_size(limit, "limit")
        with nogil:
            mp_pool_set_limit(self.pool, nbytes)

    def trim(self):
        cdef size_t released
        retry_deferred_frees()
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
