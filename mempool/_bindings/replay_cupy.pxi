# The CuPy allocator of a planned function. Arenas and fallbacks come from the allocator that it
# displaces, so a program never has two pools competing for one device.

from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF


@cython.final
@cython.auto_pickle(False)
cdef class CupyApi:
    cdef bint loaded
    cdef object get_allocator, get_thread_allocator, set_thread_allocator


cdef CupyApi cupy_api = CupyApi()
cdef dict loaded_modules = sys.modules


cdef bint cupy_is_loaded() except -1:
    """Whether the program has imported CuPy. Nothing here needs a GPU, or starts CUDA."""
    if cupy_api.loaded:
        return True
    if "cupy" not in loaded_modules:
        return False
    cuda = getattr(loaded_modules["cupy"], "cuda", None)
    if not hasattr(cuda, "using_allocator"):
        return False
    cupy_api.get_allocator = cuda.get_allocator
    # What `using_allocator` calls, without the microseconds that its generator takes.
    cupy_api.get_thread_allocator = cuda.memory._get_thread_local_allocator
    cupy_api.set_thread_allocator = cuda.memory._set_thread_local_allocator
    cupy_api.loaded = True
    return True


@cython.final
@cython.auto_pickle(False)
cdef class CupySite:
    """An allocator, a device and a stream. Reuse is in stream order, so an arena serves one."""

    cdef object upstream, stream
    cdef int device
    cdef long thread  # matters only where one handle names a stream for each thread
    cdef object interruption  # raised by the allocator during a lease, and not yet passed on
    cdef dict leases  # CuPy's pointers, by address
    cdef mp_source source


cdef void *lease_cupy_arena(void *context, size_t size, void **receipt) noexcept with gil:
    cdef CupySite site = <CupySite>context
    cdef uintptr_t start
    try:
        pointer = site.upstream(size)
        start = pointer.ptr
        if start:
            site.leases[start] = pointer
    except MemoryError:
        return NULL
    except BaseException as error:
        site.interruption = error
        return NULL
    if start:
        Py_INCREF(site)
        receipt[0] = context
    return <void *>start


cdef void give_cupy_arena_back(void *receipt, void *start) noexcept with gil:
    cdef CupySite site = <CupySite>receipt
    Py_DECREF(site)
    del site.leases[<uintptr_t>start]


# It holds the C replay itself, which the collector cannot clear before the block is given back.
@cython.final
@cython.no_gc
@cython.auto_pickle(False)
cdef class CupyBlock:
    """The owner of a planned or recorded block, which tells the replay of its death."""

    cdef mp_replay *replay
    cdef void *start
    cdef CupySite site
    cdef object fallback  # the pointer, if it is not in an arena
    cdef Buffer shared_arena  # set if other streams may use the block

    cdef object share(self):
        """For `record_stream`: the Buffer that the block lies in, if it is from a pool of ours."""
        if self.fallback is not None:
            return buffer_under(self.fallback)
        leases = self.site.leases.copy()
        arena = leases[max([start for start in leases if start <= <uintptr_t>self.start])]
        self.shared_arena = buffer_under(arena)
        return self.shared_arena

    def __dealloc__(self):
        if self.start == NULL:
            return
        # If the range's next user cannot be made to wait for other streams, it gets no next user.
        cdef Buffer arena = self.shared_arena
        if arena is None or arena.other_streams is None or (
            not is_capturing(arena.home, arena.stream)
            and follow_other_streams(arena.home, arena.stream, arena.other_streams)
        ):
            mp_replay_give(self.replay, self.start)
        mp_replay_release(self.replay)


@cython.final
@cython.auto_pickle(False)
cdef class CupyRoute:
    """A CuPy allocator. A call is planned at the site of its first request."""

    cdef Replay replay
    cdef object upstream
    cdef CupySite site
    cdef bint site_is_chosen

    def __call__(self, size_t size):
        if size == 0:
            return self.upstream(0)
        load_cupy()
        cdef int device = cupy_current_device()
        cdef CupySite site = self.site_of_request(device)
        cdef CupyBlock block = CupyBlock.__new__(CupyBlock)
        cdef mp_replay *replay = self.replay.replay
        cdef size_t ticket
        cdef void *start = mp_replay_take(
            replay, NULL if site is None else &site.source, size, &ticket
        )
        if start == NULL:
            if site is not None and site.interruption is not None:
                error, site.interruption = site.interruption, None
                raise error
            block.fallback = self.upstream(size)
            if ticket == MP_NO_TICKET or not block.fallback.ptr:
                return block.fallback
            start = <void *><uintptr_t>block.fallback.ptr
            mp_replay_note(replay, ticket, start)
        mp_replay_retain(replay)
        block.replay, block.start, block.site = replay, start, site
        return mp_cupy_pointer(block, start, size, device, 0)

    cdef CupySite site_of_request(self, int device):
        """The call's site, or None if this request cannot be served there."""
        stream = cupy_current_stream(device)
        cdef uintptr_t handle = stream.ptr or cupy_default_stream
        # A graph replays the addresses that it captured, long after the arena has gone.
        if handle > LEGACY_STREAM and stream.is_capturing():
            return None
        cdef long thread = PyThread_get_thread_ident() if handle == PER_THREAD_STREAM else 0
        cdef CupySite site
        with cython.critical_section(self):
            site = self.site
            if site is None or not (
                site.stream is stream and site.device == device and site.thread == thread
            ):
                if self.site_is_chosen:
                    return None
                site = CupySite.__new__(CupySite)
                site.upstream, site.stream, site.leases = self.upstream, stream, {}
                site.device, site.thread = device, thread
                site.source = mp_source(lease_cupy_arena, give_cupy_arena_back, <void *>site)
                self.site = site
            self.site_is_chosen = True
        return site


cdef CupyRoute new_cupy_route(Replay replay, object upstream):
    cdef CupyRoute route = CupyRoute.__new__(CupyRoute)
    route.replay = replay
    route.upstream = upstream
    return route
