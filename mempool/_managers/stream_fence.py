"""Keeps the next user of some memory behind the GPU work that the last one queued."""

import sys
import threading
import weakref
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
        # By handle, a stream and its event. Keeping the stream stops its handle being reused.
        self._pending: dict[int, tuple[Any, Any]] = {}

    @abstractmethod
    def begin(self) -> None:
        """Put this turn behind the work of the last."""

    @abstractmethod
    def end(self) -> None:
        """Note the work that this turn has queued."""

    @abstractmethod
    def retire(self) -> None:
        """Make it safe for the buffers to go back to their allocator."""

    def _close_turn(self, cupy: Any, *ending_on: Any) -> None:
        streams = {stream.ptr: stream for stream in ending_on}
        if self._turn is not None:
            first, thread = self._turn
            if first.ptr == _PER_THREAD_STREAM and thread != threading.get_ident():
                # Another thread's stream cannot be named, but the legacy stream waits for it.
                first = cupy.cuda.Stream.null
            streams[first.ptr] = first
        marks = {
            handle: (stream, stream.record(cupy.cuda.Event(disable_timing=True)))
            for handle, stream in streams.items()
            if not stream.is_capturing()
        }
        # Captured work runs when its graph is launched, which only the caller can order. What
        # came before the capture is still ours to wait for.
        self._pending = marks if len(marks) == len(streams) else self._pending | marks
        self._turn = None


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
            for stream, event in self._pending.values():
                # An external stream's handle may since have been given to another.
                if stream is current and stream.ptr != _PER_THREAD_STREAM:
                    continue
                if current.is_capturing():  # A capture may not wait for an outside event.
                    event.synchronize()
                else:
                    current.wait_event(event)
        self._turn = current, threading.get_ident()

    def end(self) -> None:
        with self._cupy.cuda.Device(self._ordinal):
            self._close_turn(self._cupy, self._cupy.cuda.get_current_stream())

    def retire(self) -> None:
        # The last turn follows all the others, so the allocator need hear only of its streams.
        with self._cupy.cuda.Device(self._ordinal):
            if self._turn is not None:
                self._close_turn(self._cupy)
            for stream, event in self._pending.values():
                is_ours = isinstance(stream, self._cupy.cuda.Stream) and stream.device_id >= 0
                if is_ours or stream.ptr < _PER_THREAD_STREAM:
                    for buffer in self._buffers:
                        buffer.record_stream(stream)
                else:  # It may be another thread's, or an external one that is gone.
                    event.synchronize()


class PinnedFence(StreamFence):
    """The host writes pinned memory directly, so the host waits for copies still in flight."""

    def begin(self) -> None:
        self.retire()
        cupy = sys.modules.get("cupy")
        if cupy:
            self._turn = cupy.cuda.get_current_stream(), threading.get_ident()

    def end(self) -> None:
        cupy = sys.modules.get("cupy")
        if cupy:
            self._close_turn(cupy, cupy.cuda.get_current_stream())

    def retire(self) -> None:
        for _, event in self._pending.values():
            event.synchronize()
        self._pending = {}


def fence_for(owner: object, buffers: Sequence[Buffer]) -> StreamFence | None:
    """Return a fence that retires when `owner` dies, or None for ordinary host memory."""
    if not buffers or buffers[0].device == "cpu":
        return None
    fence = PinnedFence(buffers) if buffers[0].device == "pinned" else DeviceFence(buffers)
    # Unlike __del__, this keeps the streams and events out of any cycle that is being collected.
    weakref.finalize(owner, fence.retire).atexit = False
    return fence
