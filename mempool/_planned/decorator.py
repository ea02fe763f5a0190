"""`mempool.planned`, and the function that it returns."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from mempool._core import PlannedFunction, Replay
from mempool._files import FilePath, write_text
from mempool._planned.learner import Learner
from mempool._planned.placement import Placement, place
from mempool._planning import Lifetime, Plan
from mempool._pool import default_pool

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")

_HOST_ALIGNMENT, _CUDA_ALIGNMENT = 64, 512
_DEFAULT_TIME_LIMIT = 0.5


class Planned(PlannedFunction, Generic[P, R]):
    """A function whose temporaries come from a plan. Counts are of arrays, over all calls."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], time_limit: float) -> None:
        _check_function(function)
        functools.update_wrapper(self, function)
        self._time_limit = time_limit
        host, cuda = (
            Learner(
                functools.partial(
                    place, alignment=alignment, staggered=staggered, time_limit=time_limit
                )
            )
            for alignment, staggered in ((_HOST_ALIGNMENT, True), (_CUDA_ALIGNMENT, False))
        )
        self._replays = Replay(host.review), Replay(cuda.review)
        super().__init__(function, default_pool()._raw, *self._replays)

    @property
    def plan(self) -> Plan | None:
        """The plan in use, if there is one yet: the larger, if NumPy and CuPy both have one."""
        placement = self._placement()
        return placement.plan if placement else None

    @property
    def lifetimes(self) -> list[Lifetime]:
        """The temporaries of `plan`, in its order. Time counts the call's requests."""
        placement = self._placement()
        rows = placement.rows.tolist() if placement else []
        return [Lifetime(f"t{lower}", lower, upper, size) for lower, upper, size in rows]

    @property
    def hits(self) -> int:
        """Arrays served from a plan."""
        return self._count("hits")

    @property
    def fallbacks(self) -> int:
        """Arrays left to the pool, other than those that a plan expects to outlive the call."""
        return self._count("fallbacks")

    @property
    def hit_bytes(self) -> int:
        return self._count("hit_bytes")

    @property
    def fallback_bytes(self) -> int:
        return self._count("fallback_bytes")

    @property
    def plans_made(self) -> int:
        return sum(replay.plans_made for replay in self._replays)

    def save_csv(self, path: FilePath) -> None:
        """Write `lifetimes` as a file that `mempool plan` can read and plot."""
        if self.plan is None:
            raise RuntimeError(f"{self!r} has no recording yet: no call has made an array")
        lines = [f"{each.id},{each.lower},{each.upper},{each.size}\n" for each in self.lifetimes]
        write_text(path, "".join(["id,lower,upper,size\n", *lines]))

    def _count(self, name: str) -> int:
        return sum(replay.counts()[name] for replay in self._replays)

    def _placement(self) -> Placement | None:
        in_use: list[Placement | None] = [replay.placement for replay in self._replays]
        return max(filter(None, in_use), key=lambda each: each.plan.size, default=None)

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Planned[P, R]: ...
    @overload
    def __get__(
        self: Planned[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> Planned[Rest, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds and not _is_bound(self.__wrapped__) else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name, as functions do, or else as the function. Plans stay behind."""
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Planned, (self.__wrapped__, self._time_limit))

    def __repr__(self) -> str:
        return f"<planned function {getattr(self, '__qualname__', self.__wrapped__)}>"


def _is_bound(function: object) -> bool:
    return isinstance(function, MethodType | staticmethod | functools.partial)


def _check_function(function: object) -> None:
    if isinstance(function, classmethod | property):
        raise TypeError(f"put @{type(function).__name__} above @mempool.planned, not below it")
    if not callable(function):
        raise TypeError(f"mempool.planned needs a function, not {function!r}")
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(is_lazy(function) for is_lazy in lazy):
        raise TypeError(
            f"cannot plan {function!r}: the body of a generator or coroutine runs after the call "
            "has returned; plan a plain function that it calls"
        )


@overload
def planned(function: Callable[P, R], /, *, time_limit: float = ...) -> Planned[P, R]: ...
@overload
def planned(*, time_limit: float = ...) -> Callable[[Callable[P, R]], Planned[P, R]]: ...
def planned(
    function: Callable[P, R] | None = None, /, *, time_limit: float = _DEFAULT_TIME_LIMIT
) -> Planned[P, R] | Callable[[Callable[P, R]], Planned[P, R]]:
    """Record a call's arrays, plan its temporaries, and serve later calls from one arena.

        @mempool.planned
        def step(state): ...

    Results never change: whatever the plan did not foresee comes from the pool. `time_limit`
    bounds the search for each plan, in seconds.
    """
    if not isinstance(time_limit, numbers.Real) or not time_limit >= 0:
        raise ValueError(f"time_limit must be 0 or more seconds, not {time_limit!r}")
    if function is None:
        return lambda function: Planned(function, time_limit)
    return Planned(function, time_limit)
