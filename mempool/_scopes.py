"""`with pool:` for either array library: sets its allocator, and restores the one before."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from mempool import _core

# For each open `with`, outermost first: its owner, and the allocator that it displaced.
_Open = tuple[tuple[object, object], ...]


class _Variable(Protocol):
    def get(self) -> _Open: ...
    def set(self, value: _Open, /) -> object: ...


class _PerThread(threading.local):
    _value: _Open = ()

    def get(self) -> _Open:
        return self._value

    def set(self, value: _Open) -> None:
        self._value = value


class Scopes:
    """`swap` sets the allocator and returns the old one. `variable` must have the same reach."""

    def __init__(self, variable: _Variable, swap: Callable[[object], object]) -> None:
        self._open = variable
        self._swap = swap

    def enter(self, owner: object, allocator: object) -> None:
        self._open.set((*self._open.get(), (owner, self._swap(allocator))))

    def exit(self, owner: object) -> None:
        scopes = self._open.get()
        place = max((i for i, scope in enumerate(scopes) if scope[0] is owner), default=None)
        if place is None:
            raise RuntimeError(f"{owner!r} was not entered in this thread or task")
        displaced, inner = scopes[place][1], scopes[place + 1 :]
        if inner:  # Generators leave out of order: the next scope in inherits what we displaced.
            inner = ((inner[0][0], displaced), *inner[1:])
        else:
            self._swap(displaced)
        self._open.set(scopes[:place] + inner)


def swap_cupy_allocator(allocator: object) -> object:
    from cupy.cuda import memory

    previous = memory._get_thread_local_allocator()
    memory._set_thread_local_allocator(allocator)
    return previous


NUMPY_SCOPES = Scopes(ContextVar[_Open]("mempool_scopes", default=()), _core.set_numpy_handler)
CUPY_SCOPES = Scopes(_PerThread(), swap_cupy_allocator)
