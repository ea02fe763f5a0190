"""A trace while it runs. C keeps the bytes; names, times and tensors are kept here."""

import json
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic_ns
from typing import Any

from mempool import _core
from mempool._tracing.device_timer import start_timer
from mempool._tracing.notes import ORDERLY_END, Notes, SpanNote, TensorNote
from mempool._tracing.records import NodeKind, SparsityFinding
from mempool._tracing.tensors import TensorFacts

UNREAD_TIMERS = 256  # past this, finished ones are read, which frees their CUDA events

running: list["Recording"] = []
os.register_at_fork(after_in_child=running.clear)


class Recording:
    def __init__(self, name: str, wants_sparsity: bool, max_nodes: int) -> None:
        self.wants_sparsity = wants_sparsity
        self.notes = Notes(
            {0: SpanNote(name, NodeKind.ROOT, threading.current_thread().name, 0)},
            earlier_bytes={each.name: each.stats()["current_usage"] for each in _core.devices()},
        )
        self._max_nodes = max_nodes
        self._unread: deque[SpanNote] = deque()
        # As JSON, for C, which must name spans itself if it keeps a file.
        self._labels: dict[tuple[str, NodeKind, str], bytes] | None = None
        # Reentrant, since a finaliser or a signal handler may open a span at any point.
        self._lock = threading.RLock()
        # It is never reset. C passes from a closed span to its nearest open ancestor, so spans
        # may close in any order and in any context.
        self._current_span: ContextVar[int] = ContextVar("mempool_span")

    def start(self, may_sample: bool = False) -> None:
        self._recorder = _core.Recorder(self._current_span, may_sample)
        self._origin_ns = self._recorder.start_ns
        running.append(self)

    def keep_file(self, path: str, opening: str) -> None:
        """Have C keep a checkpoint there until `stop`."""
        self._labels = {}
        self._recorder.keep_file(os.fsencode(path), opening.encode())

    def admit_node(self) -> bool:
        """Return whether there is room for another node, counting those for which there is not."""
        with self._lock:
            is_full = len(self.notes.spans) + len(self.notes.tensors) >= self._max_nodes
            self.notes.dropped_nodes += is_full
            return not is_full

    def open_span(
        self,
        name: str,
        kind: NodeKind,
        streams: Sequence[Any] | None,
        numbers: dict["Recording", int | None],
    ) -> None:
        """The span's number goes into `numbers` before the span has any effect."""
        numbers[self] = None
        with self._lock:
            if not self.admit_node():
                return
            timer = start_timer(streams)
            key = name, kind, threading.current_thread().name
            if self._labels is not None and key not in self._labels:
                self._labels[key] = json.dumps(key).encode()
            label = None if self._labels is None else self._labels[key]
            number = self._recorder.open_span(self._current_span.get(0), label)
            if number is None:
                return
            note = SpanNote(*key, self._now_ns(), timer=timer)
            self.notes.spans[number], numbers[self] = note, number
        self._current_span.set(number)

    def close_span(self, number: int, error: str | None) -> None:
        if self not in running:
            return
        with self._lock:
            note = self.notes.spans[number]
            if note.end_ns is None:
                self._recorder.close_span(number)
                note.end_ns, note.error = self._now_ns(), error
                if note.timer and note.timer.stop():
                    self._unread.append(note)
                    if len(self._unread) > UNREAD_TIMERS:
                        self._read_timers(wait=False)

    def add_tensor(
        self, span: int, name: str, facts: TensorFacts, finding: SparsityFinding | None
    ) -> None:
        producer = self._recorder.allocating_span(facts.storage_address)
        self.notes.tensors.append(TensorNote(name, span, self._now_ns(), facts, producer, finding))

    def abandon(self) -> None:
        """Undo `start`, however far it came."""
        if self in running:
            running.remove(self)
        vars(self).pop("_recorder", None)

    def stop(self, error: str | None) -> dict[str, Any]:
        """Return C's snapshot, whose fields checkpoint.py names. It may be called again."""
        # The last checkpoint stands if the process is killed, or runs out of memory, while saving.
        ending = json.dumps(error or ORDERLY_END).encode()
        # In a forked child the lock may be held for good, and CUDA must not be called.
        if self in running:
            with self._lock:
                running.remove(self)
                for note in self.notes.spans.values():
                    if note.end_ns is None and note.timer and note.timer.stop():
                        self._unread.append(note)
                self._recorder.stop(ending)
                self._read_timers(wait=True)
        self._recorder.stop(ending)
        self.notes.spans[0].error = error
        snapshot: dict[str, Any] = json.loads(self._recorder.snapshot())
        return snapshot

    def _read_timers(self, wait: bool) -> None:
        while self._unread:
            note = self._unread[0]
            assert note.timer is not None
            if not wait and not note.timer.is_done():
                return
            self._unread.popleft()
            note.device_timings, note.timer = note.timer.read(), None

    def _now_ns(self) -> int:
        return monotonic_ns() - self._origin_ns


def error_name(error_type: type[BaseException] | None) -> str | None:
    """Return the nearest public class's name: NumPy's MemoryError is a private subclass."""
    if error_type is None:
        return None
    return next(kind.__name__ for kind in error_type.__mro__ if not kind.__name__.startswith("_"))


@contextmanager
def unrecorded() -> Iterator[None]:
    """Keep this context's allocations out of every trace: they are the tracer's own."""
    tokens = [each._current_span.set(_core.UNRECORDED) for each in tuple(running)]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
