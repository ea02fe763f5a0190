"""Keeps the next user of some memory behind the GPU work that the last one queued."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from mempool._core import Buffer

# This handle names a different stream in each thread.
_PER_THREAD_STREAM = 2


class StreamFence(ABC):
    """Orders the turns, each from `begin` to `end`, that users take with some buffers.

    A turn's work is what was queued on the streams that were current at its two ends. Callers
    take turns themselves: there is no lock here.
    """

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self._buffers = buffers
        self._turn: tuple[Any, int] | None = None  # the stream and thread that began it
        # Each stream is kept beside its event, so that its handle cannot pass to another.
        self._pending: list[tuple[Any, Any]] = []

    @abstractmethod
    def begin(self) -> None:
        """Put this turn behind the work of the last."""

    @abstractmethod
    def end(self) -> None:
        """Note the work that this turn has queued."""

    @abstractmethod
    def retire(self) -> None:
        """Make it safe for the buffers to go back to their allocator."""

    def _turn_streams(self, cupy: Any, current: Any) -> list[Any]:
        if self._turn is None:
            return [current]
        first, thread = self._turn
        if first.ptr == _PER_THREAD_STREAM and thread != threading.get_ident():
            # Another thread's stream cannot be named, but the legacy stream waits for it.
            first = cupy.cuda.Stream.null
        return [current] if first.ptr == current.ptr else [first, current]

    def _mark(self, cupy: Any, streams: list[Any]) -> None:
        # Captured work runs when its graph is launched, which only the caller can order.
        self._pending = [
            (stream, stream.record(cupy.cuda.Event(disable_timing=True)))
            for stream in streams
            if not stream.is_capturing()
        ]


class DeviceFence(StreamFence):
    """The next stream waits on the device; the host does not."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        import cupy

        super().__init__(buffers)
        self._cupy = cupy
        self._ordinal = int(buffers[0].device.removeprefix("cuda:"))
        # A pool hands out memory that the allocating stream may still be working on.
        self.end()

    def begin(self) -> None:
        with self._cupy.cuda.Device(self._ordinal):
            current = self._cupy.cuda.get_current_stream()
            for stream, event in self._pending:
                if stream.ptr == current.ptr != _PER_THREAD_STREAM:
                    continue
                if current.is_capturing():  # A capture may not wait for an outside event.
                    event.synchronize()
                else:
                    current.wait_event(event)
            self._tell_allocator(current)
        self._turn = current, threading.get_ident()

    def end(self) -> None:
        with self._cupy.cuda.Device(self._ordinal):
            current = self._cupy.cuda.get_current_stream()
            self._tell_allocator(current)
            self._mark(self._cupy, self._turn_streams(self._cupy, current))

    def retire(self) -> None:
        """The allocator has been told of every stream, and does the waiting."""

    def _tell_allocator(self, stream: Any) -> None:
        for buffer in self._buffers:
            buffer.record_stream(stream)


class PinnedFence(StreamFence):
    """The host writes pinned memory directly, so the host waits for copies still in flight."""

    def begin(self) -> None:
        self.retire()
        if cupy := sys.modules.get("cupy"):
            self._turn = cupy.cuda.get_current_stream(), threading.get_ident()

    def end(self) -> None:
        if cupy := sys.modules.get("cupy"):
            self._mark(cupy, self._turn_streams(cupy, cupy.cuda.get_current_stream()))

    def retire(self) -> None:
        for _, event in self._pending:
            event.synchronize()
        self._pending = []


def fence_for(buffers: Sequence[Buffer]) -> StreamFence | None:
    """Return None for ordinary host memory, which no stream uses after its call returns."""
    if not buffers or buffers[0].device == "cpu":
        return None
    return PinnedFence(buffers) if buffers[0].device == "pinned" else DeviceFence(buffers)
