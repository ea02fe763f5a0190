"""Times a span's CUDA streams with events, without making the program wait."""

import sys
from collections.abc import Sequence
from typing import Any

from mempool import _core
from mempool._tracing.intervals import union_length
from mempool._tracing.records import DeviceTiming


def start_timer(streams: Sequence[Any] | None) -> "DeviceTimer | None":
    """Time the given streams, or by default the current one if a CUDA pool has been opened.

    So a span never starts CUDA in a program that has not.
    """
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return None
    if streams is None:
        if not any(device.ordinal >= 0 for device in _core.devices()):
            return None
        streams = [cupy.cuda.get_current_stream()]
    timer = DeviceTimer(cupy.cuda, streams)
    return timer if timer.starts else None


class DeviceTimer:
    """A pair of events on each stream. A timing that CUDA cannot give is left out."""

    def __init__(self, cuda: Any, streams: Sequence[Any]) -> None:
        self._cuda = cuda
        self._error = cuda.runtime.CUDARuntimeError
        self._pairs: list[tuple[int, Any, Any]] = []
        self.starts: list[tuple[int, Any, Any]] = []
        for stream in streams:
            device = stream.device_id if stream.device_id >= 0 else cuda.runtime.getDevice()
            event = self._record(device, stream)
            if event:
                self.starts.append((device, stream, event))

    def _record(self, device: int, stream: Any) -> Any:
        try:
            with self._cuda.Device(device):
                # Captured work does not run now, and its events may never be read.
                return None if stream.is_capturing() else stream.record(self._cuda.Event())
        except self._error:
            return None

    def stop(self) -> bool:
        """Mark the end on each stream, and return whether there is anything to read."""
        for device, stream, start in self.starts:
            end = self._record(device, stream)
            if end:
                self._pairs.append((device, start, end))
        self.starts = []
        return bool(self._pairs)

    def is_done(self) -> bool:
        try:
            return all(end.done for _, _, end in self._pairs)
        except self._error:
            return False

    def read(self) -> tuple[DeviceTiming, ...]:
        """Wait for the events. Each device has its own clock."""
        origins: dict[int, Any] = {}
        intervals: dict[int, list[tuple[int, int]]] = {}
        try:
            for device, start, end in self._pairs:
                end.synchronize()
                # Elapsed times are float32, so they are measured from close by.
                offset = self._elapsed_ns(origins.setdefault(device, start), start)
                interval = offset, offset + self._elapsed_ns(start, end)
                intervals.setdefault(device, []).append(interval)
        except self._error:
            return ()
        return tuple(
            DeviceTiming(f"cuda:{device}", f"cuda:{device}/events", union_length(busy))
            for device, busy in sorted(intervals.items())
        )

    def _elapsed_ns(self, start: Any, end: Any) -> int:
        return round(float(self._cuda.get_elapsed_time(start, end)) * 1e6)
