"""The trace, as programs see it. What reports need is imported when a report is made."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from mempool._core.scopes import Scope
from mempool._tracing.assembly import assemble
from mempool._tracing.borrowing import borrow_default_pools, return_default_pools
from mempool._tracing.recording import Recording, error_name
from mempool._tracing.records import DeviceUsage, Edge, GraphNode, TraceData
from mempool._tracing.stacks import own_sources

if TYPE_CHECKING:
    from mempool._files import FilePath

DEFAULT_MAX_NODES = 100_000
MOST_NODES = 1_000_000


class Trace(Scope):
    """A record of the memory taken in a `with` block, on any thread. See `trace`.

    Once the block has ended it can be read, printed, saved and shown in a notebook.
    """

    def __init__(
        self, name: str = "trace", *, sparsity: bool = False, max_nodes: int = DEFAULT_MAX_NODES
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a trace's name must be text, not {name!r}")
        if not 1 <= operator.index(max_nodes) <= MOST_NODES:
            raise ValueError(f"max_nodes must be from 1 to {MOST_NODES:,}, not {max_nodes!r}")
        self._settings = name, sparsity, max_nodes
        self._recording: Recording | None = None
        self._result: TraceData | None = None
        self._workers: list[TraceData] = []

    def _enter(self, notes: dict[str, Any]) -> None:
        if self._recording or self._result:
            raise RuntimeError("a trace records only once: call mempool.trace() again")
        notes["is_ours"] = True
        borrow_default_pools(self)
        self._recording = Recording(*self._settings)
        self._recording.start()

    def _undo_enter(self, notes: dict[str, Any]) -> None:
        if notes:
            if self._recording:
                self._recording.abandon()
            self._recording = None
            return_default_pools(self)

    def _exit(self, notes: dict[str, Any], error_type: type[BaseException] | None) -> None:
        recording = notes.setdefault("recording", self._recording)
        if recording is None:
            raise RuntimeError("the trace is not running")
        try:
            snapshot = recording.stop(error_name(error_type))
        finally:
            return_default_pools(self)
        self._result, self._recording = assemble(recording.notes, snapshot, own_sources()), None

    @property
    def _data(self) -> TraceData:
        if self._result is None:
            raise RuntimeError("a trace can be read only after its `with` block has ended")
        return self._result

    @property
    def _run(self) -> list[TraceData]:
        return [self._data, *self._workers]

    @property
    def complete(self) -> bool:
        """False if the process was killed, or a worker of its stopped without notice."""
        from mempool._tracing.processes import is_complete

        return is_complete(self._run)

    @property
    def peak_resident_bytes(self) -> int:
        """The most that the system counted for this process while it was traced; 0 if unknown."""
        return self._data.peak_resident_bytes

    @property
    def workers(self) -> list[Trace]:
        """The traces of the other processes, if this one was loaded from `mempool run --trace`."""
        return list(map(self._of, self._workers))

    @classmethod
    def _of(cls, data: TraceData) -> Trace:
        trace = cls()
        trace._result = data
        return trace

    @property
    def nodes(self) -> list[GraphNode]:
        """The root, the spans and the tensors in order of their start, so `nodes[i].id == i`."""
        return list(self._data.nodes)

    @property
    def edges(self) -> list[Edge]:
        """Calls from parent to child, and data from a span to each tensor that it allocated."""
        return [
            Edge(source_id, node.id, kind)
            for node in self._data.nodes
            for source_id, kind in ((node.parent_id, "call"), (node.producer_id, "data"))
            if source_id is not None
        ]

    @property
    def devices(self) -> dict[str, DeviceUsage]:
        """The totals, the peak and the timeline of each device that was asked for memory."""
        return {device.name: device for device in self._data.devices if device.is_used}

    def save(self, path: FilePath) -> None:
        from mempool._tracing import storage

        storage.save(self._data, path)

    @classmethod
    def load(cls, path: FilePath) -> Trace:
        """Read a saved trace. Raises ValueError, naming the cause, if the file is not one."""
        from mempool._tracing import storage

        loaded = cls._of(storage.load(path))
        loaded._workers = storage.load_workers(loaded._data, path)
        return loaded

    def report(
        self,
        baseline: Trace | None = None,
        top: int = 8,
        *,
        start: float | None = None,
        end: float | None = None,
    ) -> str:
        """Return what `mempool report` prints, with at most `top` rows in each table.

        With `start` or `end`, in seconds, it lists what grew between them.
        """
        from mempool._tracing.growth import Window
        from mempool._tracing.report import build_report

        return build_report(self._run, _data_of(baseline), top, Window(start, end)).text()

    def write_html(
        self,
        path: FilePath,
        baseline: Trace | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
    ) -> None:
        """Write one page that works offline. This needs the extra `mempool[report]`."""
        from mempool._tracing.growth import Window
        from mempool._tracing.page import write_page

        write_page(self._run, _data_of(baseline), path, Window(start, end))

    def write_chrome(self, path: FilePath) -> None:
        """Write the spans and timelines in Chrome's trace event format, for Perfetto."""
        from mempool._tracing.chrome import write_chrome

        write_chrome(self._data, path)

    def __str__(self) -> str:
        return self.report() if self._result else repr(self)

    def __repr__(self) -> str:
        if self._result is None:
            return (
                f"<Trace {self._settings[0]!r}, {'running' if self._recording else 'not started'}>"
            )
        return f"<Trace {self._result.nodes[0].name!r}, {len(self._result.nodes)} nodes>"

    def _repr_html_(self) -> str | None:
        from mempool._tracing.report import build_report

        return build_report(self._run).html() if self._result else None


def _data_of(baseline: Trace | None) -> TraceData | None:
    if baseline is None:
        return None
    if not isinstance(baseline, Trace):
        raise TypeError(f"a baseline is a Trace, such as Trace.load(path), not {baseline!r}")
    return baseline._data


def trace(
    name: str = "trace", *, sparsity: bool = False, max_nodes: int = DEFAULT_MAX_NODES
) -> Trace:
    """Return a context manager that records arrays and spans, with or without `install()`.

        with mempool.trace() as trace:
            main()
        print(trace)

    With `sparsity`, attached tensors are analysed and the report carries the advice. Spans and
    tensors past `max_nodes` are counted but not kept; their bytes go to the enclosing span.
    """
    return Trace(name, sparsity=sparsity, max_nodes=max_nodes)
