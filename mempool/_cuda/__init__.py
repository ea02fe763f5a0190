"""The link to CuPy. Its modules import CuPy, so they are imported only once CUDA is asked for."""

from weakref import WeakValueDictionary

from mempool._core import RawPool

_pools: WeakValueDictionary[int, RawPool] = WeakValueDictionary()


def register(pool: RawPool) -> None:
    """Make a CUDA or pinned pool known to the code that stands in for CuPy's."""
    _pools[id(pool)] = pool


def pools_of(device: str) -> list[RawPool]:
    """Return the pools of "pinned", of one device such as "cuda:0", or of every "cuda"."""
    pools = (reference() for reference in _pools.valuerefs())  # Safe while others are added.
    return [pool for pool in pools if pool and f"{pool.device.name}:".startswith(f"{device}:")]
