"""The memory of a whole network: scratch within layers, and tensors between them."""

from __future__ import annotations

from typing import Any

from mempool._allocator import Allocator
from mempool._core.scopes import Scope
from mempool._managers.allocation import check_allocator
from mempool._managers.group import MemoryGroup
from mempool._managers.on_demand import OnDemandManager, check_pool_count
from mempool._planning import MemoryAffinity
from mempool._pool import default_pool


class MemoryManager(Scope):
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
        self._acquisition: object = None  # the notes of the entry that holds it

    @property
    def affinity(self) -> MemoryAffinity:
        return self.inter_layer.affinity

    @property
    def is_acquired(self) -> bool:
        return self._acquisition is not None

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
        self._enter_or_undo()

    def release(self) -> None:
        """Release the inter-layer group and clear both managers. Their plans stay."""
        Scope.__exit__(self)

    def _enter(self, notes: dict[OnDemandManager, None]) -> None:
        with self.intra_layer._lock, self.inter_layer._lock:
            if self.is_acquired:
                raise RuntimeError("the MemoryManager is already acquired: release it first")
            try:
                for manager, pools in (self.intra_layer, self._pools), (self.inter_layer, 1):
                    if not manager.pool_count:
                        notes[manager] = None
                    manager.populate(self.allocator, pools)
                self.inter_layer_group.acquire()
            except BaseException:  # At once, so that no other thread sees half of it.
                self._undo_enter(notes)
                raise
            self._acquisition = notes

    def _undo_enter(self, notes: dict[OnDemandManager, None]) -> None:
        with self.intra_layer._lock, self.inter_layer._lock:
            if self.inter_layer in notes:
                self.inter_layer_group.release()
            for manager in notes:
                manager.clear()
            if self._acquisition is notes:
                self._acquisition = None
            notes.clear()

    def _exit(self, notes: dict[str, Any], error_type: object) -> None:
        with self.intra_layer._lock, self.inter_layer._lock:
            current = self._acquisition
            if notes.setdefault("acquisition", current) is not current or current is None:
                return
            others = self.inter_layer._bindings.keys() - {self.inter_layer_group}
            if self.intra_layer._bindings or others:
                raise RuntimeError(
                    "a layer's group is still acquired: release it before the MemoryManager"
                )
            self.inter_layer_group.release()
            self.intra_layer.clear()
            self.inter_layer.clear()
            self._acquisition = None

    def __repr__(self) -> str:
        return f"MemoryManager({self.allocator!r}, {self.affinity.value!r}, pools={self._pools})"

    def __str__(self) -> str:
        return f"between layers: {self.inter_layer}\nwithin layers:  {self.intra_layer}"
