"""Makes CuPy's two default pools answer for our memory too.

The objects themselves change class, so references taken earlier follow. They still hold whatever
CuPy allocated before, and are CuPy's pools again in all but freeing once we are uninstalled.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
from cupy.cuda import MemoryPool, PinnedMemoryPool

from mempool import _core
from mempool._cuda import pools_of


class Installation(NamedTuple):
    malloc: Callable[[int], Any]  # what CuPy was given
    find_pool: Callable[[], Any]  # the current device's mempool.Pool


installed: dict[str, Installation] = {}  # for "cuda" and "pinned"


def _installed_pool(kind: str) -> Any:
    installation = installed.get(kind)
    return installation and installation.find_pool()


def _sum_of_both(base: type, kind: str, name: str) -> Callable[[Any], int]:
    def method(self: Any) -> int:
        ours = _installed_pool(kind)
        return int(getattr(base, name)(self) + (getattr(ours, name)() if ours else 0))

    method.__name__, method.__doc__ = name, getattr(base, name).__doc__
    return method


class DefaultMemoryPool(MemoryPool):  # type: ignore[misc]
    __slots__ = ()

    used_bytes = _sum_of_both(MemoryPool, "cuda", "used_bytes")
    free_bytes = _sum_of_both(MemoryPool, "cuda", "free_bytes")
    total_bytes = _sum_of_both(MemoryPool, "cuda", "total_bytes")
    n_free_blocks = _sum_of_both(MemoryPool, "cuda", "n_free_blocks")

    # The very function that CuPy was given, since programs compare it with get_allocator().
    @property
    def malloc(self) -> Any:
        return installed["cuda"].malloc if installed else super().malloc

    def free_all_blocks(self, stream: object = None) -> None:
        super().free_all_blocks(stream)
        trim_current_device()

    def free_all_free(self) -> None:
        super().free_all_free()
        trim_current_device()

    def set_limit(self, size: float | None = None, fraction: float | None = None) -> None:
        super().set_limit(size, fraction)
        ours = _installed_pool("cuda")
        if ours:
            ours.set_limit(super().get_limit())

    def get_limit(self) -> int:
        ours = _installed_pool("cuda")
        return (ours and ours.get_limit()) or int(super().get_limit())


class DefaultPinnedMemoryPool(PinnedMemoryPool):  # type: ignore[misc]
    __slots__ = ()

    n_free_blocks = _sum_of_both(PinnedMemoryPool, "pinned", "n_free_blocks")

    @property
    def malloc(self) -> Any:
        return installed["pinned"].malloc if installed else super().malloc

    def free_all_blocks(self) -> None:
        super().free_all_blocks()
        for pool in pools_of("pinned"):
            pool.trim()


def take_over_default_pools() -> None:
    for pool, subclass in (
        (cupy.get_default_memory_pool(), DefaultMemoryPool),
        (cupy.get_default_pinned_memory_pool(), DefaultPinnedMemoryPool),
    ):
        if not isinstance(pool, subclass) and not _core.change_type(pool, subclass):
            message = f"{pool!r}, CuPy's default, will not report or free mempool's memory"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def trim_current_device() -> None:
    for pool in pools_of(f"cuda:{cupy.cuda.runtime.getDevice()}"):
        _core.trim_outside_capture(pool)
    _core.finish_disposals()


def cupys_limit(ordinal: int) -> int | None:
    with cupy.cuda.Device(ordinal):
        return MemoryPool.get_limit(cupy.get_default_memory_pool()) or None


def free_cupys_cache(ordinal: int) -> None:
    with cupy.cuda.Device(ordinal):
        MemoryPool.free_all_blocks(cupy.get_default_memory_pool())


def free_cupys_pinned_cache() -> None:
    PinnedMemoryPool.free_all_blocks(cupy.get_default_pinned_memory_pool())
