# Planned calls: what must be quick on every call. mempool._planned decides when and how to plan.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject_Call
from libc.stdint cimport int64_t, uint32_t, uint64_t

import sys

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
    ctypedef struct mp_request:
        size_t size
        uint32_t died
        bint plannable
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


@cython.final
@cython.auto_pickle(False)
cdef class Replay:
    """One function's plans for one kind of memory.

    `review(call)` hears of each call that returned and was recorded or not as planned, one at a
    time, and answers whether to record the next.
    """

    cdef mp_replay *replay
    cdef object review
    cdef size_t unreviewed_calls

    def __cinit__(self, review):
        self.review = review
        self.replay = mp_replay_create()
        if self.replay == NULL:
            raise MemoryError("no memory for a planned function's records")

    def __dealloc__(self):
        if self.replay != NULL:
            mp_replay_release(self.replay)

    @property
    def current(self):
        """The place of the plan that the next call starts with, or -1."""
        return mp_replay_current(self.replay)

    def counts(self):
        return mp_replay_count(self.replay)

    cdef int end_call(self, mp_call_role role, bint returned) except -1:
        cdef mp_call_outcome outcome
        try:
            if role == MP_CALL_LEADS:
                outcome = mp_replay_finish(self.replay)
                if outcome.as_planned and outcome.recording == NULL:
                    self.unreviewed_calls += 1
                elif returned and outcome.request_count:
                    self.submit(outcome)
        finally:
            mp_replay_leave(self.replay, role)
        return 0

    cdef int submit(self, mp_call_outcome outcome) except -1:
        cdef FinishedCall call = FinishedCall.__new__(FinishedCall)
        call.replay = self.replay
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
@cython.auto_pickle(False)
cdef class FinishedCall:
    """A call under review. Its recording is gone once the review is over."""

    cdef mp_replay *replay
    cdef const mp_recording *recording
    cdef readonly uint64_t fingerprint
    cdef readonly bint as_planned
    cdef readonly size_t planned_calls_before

    @property
    def can_be_planned(self):
        return self.recording != NULL and mp_replay_has_room(self.replay)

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
        for index in range(count):
            request = self.recording.requests[index]
            if request.died and request.plannable:
                cells[filled], cells[filled + 1] = index, request.died
                cells[filled + 2] = request.size
                filled += 3
        return count, rows[:filled * sizeof(int64_t)]

    def adopt(self, bytes ranges not None):
        """Keep a plan, given as int64 rows of (start, end), and return its place or -1."""
        if <size_t>len(ranges) != self.request_count() * sizeof(mp_range):
            raise ValueError("a plan needs one range for each request")
        return mp_replay_adopt(self.replay, <const mp_range *><char *>ranges)


include "replay_cupy.pxi"


@cython.auto_pickle(False)
cdef class PlannedFunction:
    """Calls a function with NumPy's allocator, and CuPy's if it is loaded, routed to replays."""

    cdef object function
    cdef RawPool default_pool
    cdef Replay on_host, on_cuda
    # Kept from call to call, and touched only by a call that leads the replay in question.
    cdef object handler
    cdef mp_pool *handler_pool
    cdef CupyRoute route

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
            return self.call_with_cupy(args, kwargs)
        return self.call_with_numpy(args, kwargs)

    cdef object call_with_numpy(self, tuple args, dict kwargs):
        cdef mp_call_role role = mp_replay_enter(self.on_host.replay)
        cdef bint returned = False
        try:
            displaced = mp_numpy_set_handler(self.handler_for(role))
            try:
                result = PyObject_Call(self.function, args, kwargs)
            finally:
                mp_numpy_set_handler(displaced)
            returned = True
            return result
        finally:
            self.on_host.end_call(role, returned)

    cdef object handler_for(self, mp_call_role role):
        cdef mp_pool *pool = mp_replay_handler_pool_in_use(self.default_pool.pool)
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
