"""The memory of a whole network: scratch within layers, and tensors between them."""

from __future__ import annotations

from contextlib import ExitStack

from mempool._allocator import Allocator
from mempool._managers.allocation import check_allocator
from mempool._managers.group import MemoryGroup
from mempool._managers.on_demand import OnDemandManager, check_pool_count
from mempool._planning import MemoryAffinity
from mempool._pool import default_pool


class MemoryManager:
    """Two managers that get and lose their memory together.

        x = manager.inter_layer_group.manage((64, 64), "float32")
        manager.inter_layer_group.finish(x)
        with manager:
            x.array[...] = 1

    Each layer keeps its scratch in a `MemoryGroup(manager.intra_layer)`, of which `pools` can
    be acquired at once.
    """

    def __init__(
        self,
        allocator: Allocator | None = None,
        affinity: MemoryAffinity | str = "offset",
        *,
        pools: int = 1,
    ) -> None:
        self.allocator = default_pool() if allocator is None else allocator
        check_allocator(self.allocator)
        self._pools = check_pool_count(pools)
        self.intra_layer = OnDemandManager(MemoryAffinity(affinity))
        self.inter_layer = OnDemandManager(MemoryAffinity(affinity))
        self.inter_layer_group = MemoryGroup(self.inter_layer, name="inter-layer")
        self._acquired = False

    @property
    def affinity(self) -> MemoryAffinity:
        return self.inter_layer.affinity

    @property
    def is_acquired(self) -> bool:
        return self._acquired

    @property
    def required_bytes(self) -> int:
        """What `acquire` allocates."""
        return self.inter_layer.required_bytes + self._pools * self.intra_layer.required_bytes

    @property
    def lower_bound(self) -> int:
        """What `required_bytes` would be if each plan took only its peak of live bytes."""
        return self.inter_layer.lower_bound + self._pools * self.intra_layer.lower_bound

    def acquire(self) -> None:
        """Populate both managers and acquire the inter-layer group; or, failing, do neither."""
        with self.intra_layer._lock, self.inter_layer._lock, ExitStack() as undo:
            if self._acquired:
                raise RuntimeError("the MemoryManager is already acquired: release it first")
            for manager, pools in (self.intra_layer, self._pools), (self.inter_layer, 1):
                manager.populate(self.allocator, pools)
                undo.callback(manager.clear)
            self.inter_layer_group.acquire()
            undo.pop_all()
            self._acquired = True

    def release(self) -> None:
        """Release the inter-layer group and clear both managers. Their plans stay."""
        with self.intra_layer._lock, self.inter_layer._lock:
            if not self._acquired:
                return
            if self.intra_layer._lent or self.inter_layer._lent - {self.inter_layer_group._binding}:
                raise RuntimeError(
                    "a layer's group is still acquired: release it before the MemoryManager"
                )
            self.inter_layer_group.release()
            self.intra_layer.clear()
            self.inter_layer.clear()
            self._acquired = False

    def __enter__(self) -> MemoryManager:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"MemoryManager({self.allocator!r}, {self.affinity.value!r}, pools={self._pools})"

    def __str__(self) -> str:
        return f"between layers: {self.inter_layer}\nwithin layers:  {self.intra_layer}"
