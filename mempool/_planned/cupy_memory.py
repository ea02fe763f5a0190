"""What a CuPy array made in a planned call holds. Imported at the first such array."""

from mempool._core import Buffer, CupyBlock
from mempool._cuda.buffers import PoolMemory


class PlannedMemory(PoolMemory):
    __slots__ = ("block",)
    block: CupyBlock

    @property
    def buffer(self) -> Buffer | None:  # type: ignore[override]
        """Where `record_stream` notes other streams, if the memory is from one of our pools."""
        return self.block.share()
