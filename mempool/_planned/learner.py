"""Decides which calls to record, and which recordings to plan."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from mempool._core import REPLAY_PLANS, FinishedCall
from mempool._planned.placement import Placement

# A first call often fills caches that later ones only read, so the second is planned as well.
_OPENING_CALLS = 2
_REMEMBERED_PATTERNS = 16
# Once every place has been filled, each new plan doubles the wait for the next, up to this many
# calls. A run of calls that go as planned earns the trust back.
_LONGEST_WAIT = 1024
_SETTLING_CALLS = 32


class Learner:
    """Plans a pattern of requests when it comes a second time. Reviews never overlap."""

    def __init__(self, place: Callable[[bytes], Placement]) -> None:
        self._place = place
        self._reviews = 0
        self._first_recording: tuple[int, bytes] | None = None
        self._unplanned: deque[int] = deque(maxlen=_REMEMBERED_PATTERNS)
        self._recent_plans = 0
        self._wait = 0

    def review(self, call: FinishedCall) -> bool:
        """Plan the call if that is due, and return whether to record the next one."""
        self._reviews += 1
        if self._reviews <= _OPENING_CALLS:
            self._review_opening(call)
            return self._reviews < _OPENING_CALLS
        if call.planned_calls_before >= _SETTLING_CALLS:
            self._recent_plans = self._wait = 0
        if call.as_planned:
            # The odd call out may come again, so keep recording for as long as it is remembered.
            self._unplanned.append(0)
            return not self._wait and any(self._unplanned)
        recurs = call.fingerprint in self._unplanned
        self._unplanned.append(call.fingerprint)
        if self._wait:
            self._wait -= 1
        elif recurs and call.can_be_planned:
            self._plan(call, *call.temporaries())
        return not self._wait

    def _review_opening(self, call: FinishedCall) -> None:
        recording = call.temporaries() if call.can_be_planned else None
        if recording and not (call.as_planned and recording == self._first_recording):
            self._plan(call, *recording)
        self._first_recording = recording if self._reviews < _OPENING_CALLS else None

    def _plan(self, call: FinishedCall, request_count: int, temporaries: bytes) -> None:
        def adopt() -> None:
            placement = self._place(temporaries)
            call.adopt(placement.ranges(request_count), placement)

        self._recent_plans += 1
        surplus = min(self._recent_plans - REPLAY_PLANS, _LONGEST_WAIT.bit_length() - 1)
        self._wait = 2**surplus if surplus > 0 else 0
        # The call has succeeded, and must not fail for want of a plan. In a fresh context, the
        # planner's own arrays stay out of the caller's pool and of any enclosing recording.
        with suppress(MemoryError):
            Context().run(adopt)
