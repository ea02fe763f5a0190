"""Tensors that get their memory together."""

from __future__ import annotations

import numbers
import threading
from typing import Any

from numpy.typing import DTypeLike, NDArray

from mempool._allocator import Allocator
from mempool._core.scopes import Scope
from mempool._layout import Shape
from mempool._managers.allocation import allocate_checked, check_allocator
from mempool._managers.lifetimes import Timeline
from mempool._managers.on_demand import OnDemandManager
from mempool._managers.planned_pool import Binding
from mempool._managers.tensor import ManagedTensor
from mempool._pool import default_pool


class MemoryGroup(Scope):
    """Tensors that are bound to one of a manager's pools while the group is acquired.

        x = group.manage((64, 64), "float32")
        group.finish(x)
        manager.populate()
        with group:
            x.array[...] = 1

    A group with a `parent` is planned with it, and is acquired inside it, sharing its pool.
    In a group with neither manager nor parent, `finish` gives each tensor memory of its own,
    from `allocator`.
    """

    def __init__(
        self,
        manager: OnDemandManager | None = None,
        *,
        parent: MemoryGroup | None = None,
        allocator: Allocator | None = None,
        name: str | None = None,
    ) -> None:
        if manager is not None and not isinstance(manager, OnDemandManager):
            raise TypeError(
                "a group's manager is an OnDemandManager, such as a MemoryManager's "
                f"`intra_layer`, not {manager!r}"
            )
        if parent is not None:
            if not isinstance(parent, MemoryGroup):
                raise TypeError(f"a group's parent is a MemoryGroup, not {parent!r}")
            if manager not in (None, parent.manager):
                raise ValueError("a nested group must have the same manager as its parent")
            manager = parent.manager
            allocator = parent._allocator if allocator is None else allocator
        if allocator is not None:
            if manager is not None:
                raise ValueError("a group with a manager gets its allocator from populate()")
            check_allocator(allocator)
        self.name = name
        self._manager = manager
        self._parent = parent
        self._allocator: Allocator | None = allocator
        self._timeline: Timeline = Timeline() if parent is None else parent._timeline
        self._lock = threading.RLock() if manager is None else manager._lock
        self._bindings: dict[object, Binding] = {} if manager is None else manager._bindings

    @property
    def manager(self) -> OnDemandManager | None:
        return self._manager

    @property
    def is_acquired(self) -> bool:
        """Whether the group holds a pool. One that is empty or has no manager never does."""
        return self in self._bindings

    def manage(
        self,
        shape: Shape,
        dtype: DTypeLike = float,
        *,
        alignment: int | None = None,
        name: str | None = None,
    ) -> ManagedTensor:
        """Open a tensor's lifetime. Tensors that are open together never share memory."""
        tensor = ManagedTensor(self, shape, dtype, alignment, name)
        if self._manager is None:
            return tensor
        try:
            with self._lock:
                if self._manager.pool_count:
                    raise RuntimeError(
                        "cannot add a tensor to a populated manager, whose pools it might "
                        "outgrow: call clear(), or release the MemoryManager, first"
                    )
                self._manager.lifetime_manager._open(self._timeline, tensor)
        except BaseException:  # Nobody could finish a tensor that was never returned.
            with self._lock:
                self._timeline.opened.pop(tensor, None)
            raise
        return tensor

    def finish(self, tensor: ManagedTensor) -> None:
        """Close a tensor's lifetime, so that tensors opened later may take its memory."""
        if not isinstance(tensor, ManagedTensor):
            raise TypeError(f"finish() takes what manage() returned, not a {type(tensor).__name__}")
        if tensor._group is not self:
            raise ValueError(f"{tensor!r} belongs to another group: finish it there")
        with self._lock:
            if tensor._own_array is not None or tensor in self._timeline.closed:
                raise RuntimeError(f"{tensor!r} is already finished: call finish() only once")
            if self._manager is not None:
                self._manager.lifetime_manager._close(self._timeline, tensor)
                return
            allocator = default_pool() if self._allocator is None else self._allocator
            buffer = allocate_checked(allocator, tensor.nbytes, tensor._least_alignment)
            tensor._own_array = buffer.as_array(tensor.shape, tensor.dtype)

    def acquire(self, timeout: float | None = None) -> None:
        """Take a pool and bind the tensors to it, with undefined contents.

        It waits while every pool is taken or another thread has this group, and raises
        TimeoutError after `timeout` seconds. A wait that could never end raises RuntimeError.
        """
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
            raise ValueError(f"timeout must be None, or 0 or more seconds, not {timeout!r}")
        self._enter_or_undo(timeout)

    def release(self) -> None:
        """Unbind the tensors and give the pool back. Without a pool, do nothing."""
        Scope.__exit__(self)

    def _enter(self, notes: dict[str, Any], timeout: float | None = None) -> None:
        if self._manager is None or not (self._timeline.closed or self._timeline.opened):
            return
        if self._parent is None:
            self._manager._lend(self, timeout, notes)
            return
        with self._lock:
            if self.is_acquired:
                raise RuntimeError(f"{self!r} is already acquired: release it first")
            outer = self._bindings.get(self._parent)
            if outer is None:
                raise RuntimeError(f"{self!r} is nested: acquire its parent {self._parent!r} first")
            notes["binding"] = self._bindings[self] = Binding(outer.pool, outer)

    def _undo_enter(self, notes: dict[str, Any]) -> None:
        if self._manager is not None:
            with self._lock:
                self._manager._stop_waiting(notes)
                if self.is_acquired and self._bindings[self] is notes.get("binding"):
                    self._manager._unbind(self)

    def _exit(self, notes: dict[str, Any], error_type: object) -> None:
        with self._lock:
            binding = self._bindings.get(self)
            # By the time that this is repeated, another thread may have acquired the group.
            if notes.setdefault("binding", binding) is not binding or binding is None:
                return
            for group, inner in self._bindings.items():
                if inner.outer is binding:
                    raise RuntimeError(f"release the nested {group!r} before its parent")
            if binding.pool.fence and not binding.outer:
                binding.pool.fence.end()  # If it fails, the group stays acquired.
            assert self._manager is not None
            self._manager._unbind(self)

    def _array_of(self, tensor: ManagedTensor) -> NDArray[Any]:
        binding = self._bindings.get(self)
        if binding is None:
            remedy = "acquire its group" if self._manager else "call finish() on it"
            raise RuntimeError(f"{tensor!r} is not bound to memory: {remedy} first")
        return binding.array_of(tensor)

    def __repr__(self) -> str:
        return f"<MemoryGroup {f'at {id(self):#x}' if self.name is None else repr(self.name)}>"
