"""Builds pools from a plan, and lends each to one group at a time."""

from __future__ import annotations

import operator
import threading
import time
import traceback
from typing import TYPE_CHECKING

from mempool._allocator import Allocator
from mempool._managers.allocation import check_allocator
from mempool._managers.lifetimes import BlobLifetimeManager, LifetimeManager, OffsetLifetimeManager
from mempool._managers.planned_pool import Binding, PlannedPool
from mempool._planning import MemoryAffinity
from mempool._pool import default_pool

if TYPE_CHECKING:
    from mempool._managers.group import MemoryGroup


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
        self._changed = threading.Condition(self._lock)
        self._idle: list[PlannedPool] = []
        self._lent: set[Binding] = set()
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
        with self._lock:
            return len(self._idle) + len(self._lent)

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
                self._idle = [PlannedPool(layout, allocator) for _ in range(pools)]
            except MemoryError as error:
                # Its frames hold the part that was built, which a handler may need back.
                traceback.clear_frames(error.__traceback__)
                raise

    def clear(self) -> None:
        """Free the pools, which must be idle. The plan stays, for the next `populate`."""
        with self._lock:
            if self._lent:
                raise RuntimeError(
                    f"cannot clear while pools are in use ({len(self._lent)} of "
                    f"{self.pool_count}): release every acquired group first"
                )
            self._idle = []
            self._changed.notify_all()

    def _lend(self, group: MemoryGroup, timeout: float | None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._lock:
            while group._binding is not None or not self._idle:
                self._refuse_hopeless_wait(group)
                if not self._wait(deadline):
                    cause = "another thread has it" if group._binding else "every pool is in use"
                    raise TimeoutError(f"could not acquire {group!r} in {timeout} s: {cause}")
            # The pool returned last is likeliest to be in cache.
            binding = Binding(self._idle[-1])
            self._lent.add(binding)
            self._idle.pop()
            group._binding = binding
        if fence := binding.pool.fence:
            try:
                fence.begin()  # It may wait for the GPU, so the lock is not held.
            except BaseException:
                with self._lock:
                    self._unbind(group, binding)
                raise

    def _take_back(self, group: MemoryGroup, binding: Binding) -> None:
        """Call with the lock held. If the fence fails, the group stays acquired."""
        if binding.pool.fence:
            binding.pool.fence.end()
        self._unbind(group, binding)

    def _unbind(self, group: MemoryGroup, binding: Binding) -> None:
        group._binding = None
        self._lent.remove(binding)
        self._idle.append(binding.pool)
        self._changed.notify_all()

    def _refuse_hopeless_wait(self, group: MemoryGroup) -> None:
        this_thread = threading.current_thread()
        if not self.pool_count:
            raise RuntimeError(
                f"cannot acquire {group!r}, as its manager has no pools: call populate() first, "
                "or enter the MemoryManager"
            )
        if group._binding is not None and group._binding.thread is this_thread:
            raise RuntimeError(f"this thread has already acquired {group!r}: release it first")
        holders = {binding.thread for binding in self._lent}
        if not self._idle and holders - {this_thread} <= self._waiting_for_good:
            others = "" if holders == {this_thread} else " or by others that are waiting too"
            raise RuntimeError(
                f"acquiring {group!r} would deadlock: every pool is held by this thread{others}. "
                "Release a group first, populate more pools, or nest the groups with "
                "MemoryGroup(parent=outer)"
            )

    def _wait(self, deadline: float | None) -> bool:
        """Sleep until something changes. Return False if the deadline has already passed."""
        if deadline is not None:
            remaining = deadline - time.monotonic()
            if remaining > 0:
                self._changed.wait(min(remaining, threading.TIMEOUT_MAX))
            return remaining > 0
        self._waiting_for_good.add(threading.current_thread())
        try:
            return self._changed.wait()
        finally:
            self._waiting_for_good.discard(threading.current_thread())

    def __repr__(self) -> str:
        return f"<OnDemandManager {self.affinity.value}, pools: {self.pool_count}>"

    def __str__(self) -> str:
        return f"{self._lifetimes}, pools: {self.pool_count}"
