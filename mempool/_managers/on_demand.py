"""Builds pools from a plan, and lends each to one group at a time."""

from __future__ import annotations

import operator
import threading
import time
import traceback
from typing import Any

from mempool._allocator import Allocator
from mempool._managers.allocation import check_allocator
from mempool._managers.lifetimes import BlobLifetimeManager, LifetimeManager, OffsetLifetimeManager
from mempool._managers.planned_pool import Binding, PlannedPool
from mempool._planning import MemoryAffinity
from mempool._pool import default_pool


def check_pool_count(pools: int) -> int:
    if isinstance(pools, bool) or not hasattr(pools, "__index__"):
        raise TypeError(f"pools must be an integer, not {pools!r}")
    if pools < 1:
        raise ValueError(f"pools must be 1 or more, not {pools}")
    return operator.index(pools)


class OnDemandManager:
    """Serves any number of groups from pools that each fit the largest.

    Declare lifetimes in `MemoryGroup(manager)`, call `populate`, then acquire the groups.
    `affinity` may also be a lifetime manager, such as `OffsetLifetimeManager(time_limit=5)`.
    """

    def __init__(self, affinity: MemoryAffinity | str | LifetimeManager = "offset") -> None:
        if isinstance(affinity, LifetimeManager):
            lifetimes = affinity
        elif MemoryAffinity(affinity) is MemoryAffinity.BLOB:
            lifetimes = BlobLifetimeManager()
        else:
            lifetimes = OffsetLifetimeManager()
        if lifetimes._has_manager:
            raise ValueError("this lifetime manager already serves a manager: make another")
        lifetimes._has_manager = True
        self._lifetimes = lifetimes
        # Guards all that follows, and the bindings of every group.
        self._lock = lifetimes._lock
        self._pools: list[PlannedPool] = []
        # By group. Nothing else says what is lent, so a loan begins or ends in one step.
        self._bindings: dict[object, Binding] = {}
        # A held lock for each waiting thread: a Condition's wait is not safe to interrupt.
        self._sleepers: set[threading.Lock] = set()
        self._waiting_for_good: set[threading.Thread] = set()

    @property
    def affinity(self) -> MemoryAffinity:
        return self._lifetimes.affinity

    @property
    def lifetime_manager(self) -> LifetimeManager:
        return self._lifetimes

    @property
    def required_bytes(self) -> int:
        """The size of one pool. Every lifetime must be closed."""
        return self._lifetimes.required_bytes

    @property
    def lower_bound(self) -> int:
        """The most bytes that are live at once in any group. No plan needs fewer."""
        return self._lifetimes.lower_bound

    @property
    def pool_count(self) -> int:
        return len(self._pools)

    def populate(self, allocator: Allocator | None = None, pools: int = 1) -> None:
        """Build `pools` identical pools, to serve that many groups at once; or, failing, none."""
        allocator = default_pool() if allocator is None else allocator
        check_allocator(allocator)
        pools = check_pool_count(pools)
        with self._lock:
            if self.pool_count:
                raise RuntimeError("the manager is already populated: call clear() first")
            layout = self._lifetimes._layout()
            try:
                self._pools = [PlannedPool(layout, allocator) for _ in range(pools)]
            except MemoryError as error:
                # Its frames hold the part that was built, which a handler may need back.
                traceback.clear_frames(error.__traceback__)
                raise

    def clear(self) -> None:
        """Free the pools, which must be idle. The plan stays, for the next `populate`."""
        with self._lock:
            if self._bindings:
                raise RuntimeError(
                    f"cannot clear while pools are in use ({self.pool_count - len(self._idle())} "
                    f"of {self.pool_count}): release every acquired group first"
                )
            self._wake_sleepers()
            self._pools = []

    def _idle(self) -> list[PlannedPool]:
        lent = {binding.pool for binding in self._bindings.values()}
        return [pool for pool in self._pools if pool not in lent]

    def _lend(self, group: object, timeout: float | None, notes: dict[str, Any]) -> None:
        """Bind a group to a pool. The binding goes into `notes` first, for the caller to undo."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            with self._lock:
                idle = self._idle()
                if idle and group not in self._bindings:
                    # The first is the one used most, and so is likeliest to be in cache.
                    notes["binding"] = self._bindings[group] = Binding(idle[0])
                    break
                self._refuse_hopeless_wait(group)
                left = threading.TIMEOUT_MAX if deadline is None else deadline - time.monotonic()
                if left <= 0:
                    is_taken = group in self._bindings
                    cause = "another thread has it" if is_taken else "every pool is in use"
                    raise TimeoutError(f"could not acquire {group!r} in {timeout} s: {cause}")
                alarm = notes["alarm"] = threading.Lock()
                alarm.acquire()
                self._sleepers.add(alarm)
                if deadline is None:
                    self._waiting_for_good.add(threading.current_thread())
            alarm.acquire(timeout=min(left, threading.TIMEOUT_MAX))
            self._stop_waiting(notes)
        fence = idle[0].fence
        if fence:
            fence.begin()  # It may wait for the GPU, so the lock is not held.

    def _stop_waiting(self, notes: dict[str, Any]) -> None:
        if "alarm" in notes:
            with self._lock:
                self._sleepers.discard(notes["alarm"])
                self._waiting_for_good.discard(threading.current_thread())

    def _unbind(self, group: object) -> None:
        self._wake_sleepers()  # They look again only once the caller has dropped the lock.
        del self._bindings[group]

    def _wake_sleepers(self) -> None:
        for alarm in self._sleepers:
            if alarm.locked():
                alarm.release()

    def _refuse_hopeless_wait(self, group: object) -> None:
        this_thread = threading.current_thread()
        if not self.pool_count:
            raise RuntimeError(
                f"cannot acquire {group!r}, as its manager has no pools: call populate() first, "
                "or enter the MemoryManager"
            )
        if group in self._bindings and self._bindings[group].thread is this_thread:
            raise RuntimeError(f"this thread has already acquired {group!r}: release it first")
        holders = {binding.thread for binding in self._bindings.values() if not binding.outer}
        if not self._idle() and holders - {this_thread} <= self._waiting_for_good:
            others = "" if holders == {this_thread} else " or by others that are waiting too"
            raise RuntimeError(
                f"acquiring {group!r} would deadlock: every pool is held by this thread{others}. "
                "Release a group first, populate more pools, or nest the groups with "
                "MemoryGroup(parent=outer)"
            )

    def __repr__(self) -> str:
        return f"<OnDemandManager {self.affinity.value}, pools: {self.pool_count}>"

    def __str__(self) -> str:
        return f"{self._lifetimes}, pools: {self.pool_count}"
