"""Planned calls: what must be quick on every call. mempool._planned decides how to plan."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject_Call
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from mempool._core.buffer cimport Buffer
from mempool._core.csrc cimport MP_GRAPH_BIT, mp_pool, mp_pool_backend, mp_stream
from mempool._core.pool cimport Device, RawPool, follow_numpy, host, set_numpy_handler
from mempool._core.streams cimport *

import sys
import warnings

from mempool._core.buffer import buffer_under
from mempool._core.pool import open_cuda

cdef extern from "replay/replay.h" nogil:
    const size_t MP_NO_TICKET
    const int MP_REPLAY_PLANS
    ctypedef struct mp_replay:
        pass
    ctypedef struct mp_range:
        pass
    ctypedef struct mp_source:
        void *(*lease)(void *context, size_t size, void **receipt) noexcept nogil
        void (*give_back)(void *receipt, void *start) noexcept nogil
        void *context
        void *shed
    ctypedef struct mp_request:
        size_t size
        uint32_t died
        bint plannable, sparse
    ctypedef struct mp_recording:
        mp_request *requests
        size_t count
    ctypedef enum mp_call_role:
        MP_CALL_LEADS
    ctypedef struct mp_call_outcome:
        uint64_t fingerprint
        size_t request_count
        bint as_planned
        const mp_recording *recording
    ctypedef struct mp_replay_counts:
        size_t hits, hit_bytes, fallbacks, fallback_bytes
    mp_replay *mp_replay_create()
    void mp_replay_retain(mp_replay *replay)
    void mp_replay_release(mp_replay *replay)
    mp_call_role mp_replay_enter(mp_replay *replay)
    mp_call_outcome mp_replay_finish(mp_replay *replay)
    void mp_replay_leave(mp_replay *replay, mp_call_role role)
    void mp_replay_set_recording(mp_replay *replay, bint wanted)
    bint mp_replay_has_room(mp_replay *replay)
    int mp_replay_adopt(mp_replay *replay, const mp_range *ranges)
    void *mp_replay_take(mp_replay *replay, const mp_source *source, size_t size, size_t *ticket)
    void mp_replay_note(mp_replay *replay, size_t ticket, const void *block)
    bint mp_replay_give(mp_replay *replay, void *block)
    mp_replay_counts mp_replay_count(mp_replay *replay)
    int mp_replay_current(mp_replay *replay)

cdef extern from "replay_handler.h":
    int mp_replay_handler_load() except -1
    object mp_replay_handler_new(mp_replay *replay, mp_pool *pool)
    mp_pool *mp_replay_handler_pool_in_use(mp_pool *otherwise) except NULL

REPLAY_PLANS = MP_REPLAY_PLANS
# An arena fills its zeros and keeps whatever pages it has touched, where the pool can leave a
# barely written block unbacked. So such blocks are planned only if all of them come to little.
cdef size_t MOST_SPARSE_BYTES = 12 << 20


@cython.final
cdef class Replay:
    """One function's plans for one kind of memory.

    `review(call)` hears of each call that returned and was recorded or not as planned, one at a
    time, and answers whether to record the next.
    """

    cdef mp_replay *replay
    cdef object review
    cdef dict placements  # by their place in the replay
    cdef size_t unreviewed_calls
    cdef readonly size_t plans_made
    cdef bint has_seen_arrays

    def __cinit__(self, review):
        self.review, self.placements = review, {}
        self.replay = mp_replay_create()
        if self.replay == NULL:
            raise MemoryError("no memory for a planned function's records")

    def __dealloc__(self):
        if self.replay != NULL:
            mp_replay_release(self.replay)

    @property
    def placement(self):
        """What was adopted with the plan that the next call starts with, or None."""
        return self.placements.get(mp_replay_current(self.replay))

    def counts(self):
        return mp_replay_count(self.replay)

    cdef int end_call(self, mp_call_role role, bint returned) except -1:
        cdef mp_call_outcome outcome
        try:
            if role == MP_CALL_LEADS:
                outcome = mp_replay_finish(self.replay)
                self.has_seen_arrays |= outcome.request_count > 0
                if outcome.as_planned and outcome.recording == NULL:
                    self.unreviewed_calls += 1
                elif returned and outcome.request_count:
                    self.submit(outcome)
        finally:
            mp_replay_leave(self.replay, role)
        return 0

    cdef int submit(self, mp_call_outcome outcome) except -1:
        cdef FinishedCall call = FinishedCall.__new__(FinishedCall)
        call.owner = self
        call.recording = outcome.recording
        call.fingerprint = outcome.fingerprint
        call.as_planned = outcome.as_planned
        call.planned_calls_before = self.unreviewed_calls
        self.unreviewed_calls = 0
        try:
            mp_replay_set_recording(self.replay, self.review(call))
        finally:
            call.recording = NULL
        return 0


@cython.final
cdef class FinishedCall:
    """A call under review. Its recording is gone once the review is over."""

    cdef Replay owner
    cdef const mp_recording *recording
    cdef readonly uint64_t fingerprint
    cdef readonly bint as_planned
    cdef readonly size_t planned_calls_before

    @property
    def can_be_planned(self):
        return self.recording != NULL and mp_replay_has_room(self.owner.replay)

    cdef size_t request_count(self) except? 0:
        if self.recording == NULL:
            raise RuntimeError("the call has no recording")
        return self.recording.count

    def temporaries(self):
        """Return the number of requests, and int64 rows of (lower, upper, size) as bytes.

        There is a row for each request that a plan can serve, and `lower` is its index.
        """
        cdef size_t index, filled = 0, count = self.request_count()
        cdef bytes rows = PyBytes_FromStringAndSize(NULL, 3 * sizeof(int64_t) * count)
        cdef int64_t *cells = <int64_t *><char *>rows
        cdef mp_request request
        cdef size_t sparse_bytes = 0
        for index in range(count):
            if self.recording.requests[index].sparse:
                sparse_bytes += self.recording.requests[index].size
        for index in range(count):
            request = self.recording.requests[index]
            if request.sparse and sparse_bytes > MOST_SPARSE_BYTES:
                continue
            if request.died and request.plannable:
                cells[filled], cells[filled + 1] = index, request.died
                cells[filled + 2] = request.size
                filled += 3
        return count, rows[:filled * sizeof(int64_t)]

    def adopt(self, bytes ranges not None, placement):
        """Keep a plan, given as int64 rows of (start, end), if there is room for it."""
        if <size_t>len(ranges) != self.request_count() * sizeof(mp_range):
            raise ValueError("a plan needs one range for each request")
        cdef int place = mp_replay_adopt(self.owner.replay, <const mp_range *><char *>ranges)
        if place >= 0:
            self.owner.placements[place] = placement
            self.owner.plans_made += 1


# Arenas and fallbacks on a GPU come from the CuPy allocator that a planned function displaces, so
# a program never has two pools competing for one device.
@cython.final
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
cdef class CupySite:
    """An allocator, a device and a stream. Reuse is in stream order, so an arena serves one."""

    cdef object upstream
    cdef Device device
    cdef mp_stream stream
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
cdef class CupyBlock:
    """The owner of a planned or recorded block, which tells the replay of its death."""

    cdef mp_replay *replay
    cdef void *start
    cdef CupySite site
    cdef object fallback  # the pointer, if it is not in an arena
    cdef Buffer shared_arena  # set if other streams may use the block

    def share(self):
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
        cdef Buffer arena = self.shared_arena
        if arena is not None and arena.other_streams is not None:
            owe(arena.home, arena.stream, arena.other_streams)
        mp_replay_give(self.replay, self.start)
        mp_replay_release(self.replay)


@cython.final
cdef class CupyRoute:
    """A CuPy allocator. A call is planned at the site of its first request."""

    cdef Replay replay
    cdef object upstream
    cdef Device device  # of the latest request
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
        if site is not None and site.device.debts:
            pay_debts(site.device, site.stream)
        return new_pointer(block, start, size, device, 0, NULL)

    cdef CupySite site_of_request(self, int ordinal):
        """The call's site, or None if this request cannot be served there."""
        cdef Device device = self.device
        if device is None or device.ordinal != ordinal:
            device = self.device = open_cuda(ordinal, False)
        cdef mp_stream current = current_stream(device)
        # A graph replays the addresses that it captured, long after the arena has gone.
        if current & MP_GRAPH_BIT:
            return None
        cdef CupySite site
        with cython.critical_section(self):
            site = self.site
            if site is None or site.device is not device or site.stream != current:
                if self.site_is_chosen:
                    return None
                site = CupySite.__new__(CupySite)
                site.upstream, site.leases = self.upstream, {}
                site.device, site.stream = device, current
                site.source = mp_source(lease_cupy_arena, give_cupy_arena_back, <void *>site, NULL)
                self.site = site
            self.site_is_chosen = True
        return site


cdef CupyRoute new_cupy_route(Replay replay, object upstream):
    cdef CupyRoute route = CupyRoute.__new__(CupyRoute)
    route.replay = replay
    route.upstream = upstream
    return route


cdef enum:
    CALLS_BEFORE_WARNING = 2


cdef class PlannedFunction:
    """Calls a function with NumPy's allocator, and CuPy's if it is loaded, routed to replays."""

    cdef object function
    cdef RawPool default_pool
    cdef Replay on_host, on_cuda
    # Kept from call to call, and touched only by a call that leads the replay in question.
    cdef object handler
    cdef mp_pool *handler_pool
    cdef CupyRoute route
    cdef size_t calls

    def __init__(
        self, function, RawPool default_pool not None, Replay on_host not None,
        Replay on_cuda not None,
    ):
        if self.on_host is not None:
            raise TypeError("a planned function cannot be initialised twice")
        follow_numpy()
        mp_replay_handler_load()
        self.function = function
        self.default_pool = default_pool
        self.on_cuda = on_cuda
        self.on_host = on_host

    def __call__(self, /, *args, **kwargs):
        if self.on_host is None:
            raise TypeError("make a planned function with mempool.planned")
        if cupy_is_loaded():
            result = self.call_with_cupy(args, kwargs)
        else:
            result = self.call_with_numpy(args, kwargs)
        self.calls += 1
        if self.calls == CALLS_BEFORE_WARNING:
            self.warn_if_idle()
        return result

    cdef int warn_if_idle(self) except -1:
        # During a recursion, or a call on another thread, the arrays are yet to be seen.
        for replay in self.on_host, self.on_cuda:
            if (<Replay>replay).has_seen_arrays or any(replay.counts().values()):
                return 0
        warnings.warn(
            f"@mempool.planned did nothing for {self.function!r}: it saw no NumPy or CuPy array "
            "being made. To pool other memory, such as PyTorch's, use `mempool run`.",
            RuntimeWarning,
        )
        return 0

    cdef object call_with_numpy(self, tuple args, dict kwargs):
        cdef mp_pool *pool = mp_replay_handler_pool_in_use(self.default_pool.pool)
        # A copy may still be reading a pinned block that is freed, which only its pool waits for.
        if mp_pool_backend(pool) != host.backend:
            return PyObject_Call(self.function, args, kwargs)
        cdef mp_call_role role = mp_replay_enter(self.on_host.replay)
        cdef bint returned = False
        try:
            displaced = set_numpy_handler(self.handler_for(role, pool))
            try:
                result = PyObject_Call(self.function, args, kwargs)
            finally:
                set_numpy_handler(displaced)
            returned = True
            return result
        finally:
            self.on_host.end_call(role, returned)

    cdef object handler_for(self, mp_call_role role, mp_pool *pool):
        if role != MP_CALL_LEADS:
            return mp_replay_handler_new(self.on_host.replay, pool)
        if pool != self.handler_pool:
            self.handler = mp_replay_handler_new(self.on_host.replay, pool)
            self.handler_pool = pool
        return self.handler

    cdef object call_with_cupy(self, tuple args, dict kwargs):
        cdef mp_call_role role = mp_replay_enter(self.on_cuda.replay)
        cdef bint returned = False
        try:
            displaced = cupy_api.get_thread_allocator()
            cupy_api.set_thread_allocator(self.route_for(role))
            try:
                result = self.call_with_numpy(args, kwargs)
            finally:
                cupy_api.set_thread_allocator(displaced)
            returned = True
            return result
        finally:
            self.on_cuda.end_call(role, returned)

    cdef CupyRoute route_for(self, mp_call_role role):
        upstream = cupy_api.get_allocator()
        if type(upstream) is CupyRoute:
            upstream = (<CupyRoute>upstream).upstream
        if role != MP_CALL_LEADS:
            return new_cupy_route(self.on_cuda, upstream)
        if self.route is None or self.route.upstream is not upstream:
            self.route = new_cupy_route(self.on_cuda, upstream)
        self.route.site_is_chosen = False
        return self.route
