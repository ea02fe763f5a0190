"""Named parts of a program, as it marks them."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast, overload

from mempool._core.scopes import Scope
from mempool._tracing.recording import Recording, error_name, running, unrecorded
from mempool._tracing.records import NodeKind
from mempool._tracing.tensors import analyse, describe

Function = TypeVar("Function", bound=Callable[..., Any])

_KINDS = {kind.value: kind for kind in NodeKind if kind not in (NodeKind.ROOT, NodeKind.TENSOR)}


class Span(Scope):
    """A context manager and a decorator, made by `span`. Outside a trace it does nothing."""

    __slots__ = ("_is_open", "_kind", "_name", "_numbers", "_streams")

    def __init__(self, name: str | None, kind: NodeKind, streams: tuple[Any, ...] | None) -> None:
        self._name = name
        self._kind = kind
        self._streams = streams
        self._is_open = False
        self._numbers: dict[Recording, int | None] = {}

    def _enter(self, numbers: dict[Recording, int | None]) -> None:
        if self._is_open:
            raise RuntimeError(f"span {self._name!r} is already open: call span() for each use")
        self._numbers = numbers
        if running:
            name = "span" if self._name is None else self._name
            for each in tuple(running):
                each.open_span(name, self._kind, self._streams, numbers)
            self._is_open = True

    def _undo_enter(self, numbers: dict[Recording, int | None]) -> None:
        if self._numbers is numbers:
            self._exit(None, None)

    def _exit(self, notes: object, error_type: type[BaseException] | None) -> None:
        for recording, number in self._numbers.items():
            if number is not None:
                recording.close_span(number, error_name(error_type))
        self._is_open = False

    def attach(self, name: str, tensor: object) -> None:
        """Add a tensor node for a NumPy, CuPy or SciPy sparse array, which is not kept alive."""
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name comes first, as text, not {type(name).__name__}")
        finding = None
        for recording, number in self._numbers.items():
            if recording in running and recording.admit_node() and number is not None:
                facts = describe(tensor)
                if recording.wants_sparsity and finding is None:
                    with unrecorded():
                        finding = analyse(tensor)
                wanted = finding if recording.wants_sparsity else None
                recording.add_tensor(number, name, facts, wanted)

    def __call__(self, function: Function) -> Function:
        name = self._name or getattr(function, "__qualname__", type(function).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"a call of the generator {name!r} returns before it does any work: "
                "use `with mempool.span(...)` inside it, or around the loop that reads it"
            )
        settings = name, self._kind, self._streams

        async def await_in_span(*arguments: Any, **keywords: Any) -> Any:
            with Span(*settings):
                return await function(*arguments, **keywords)

        def call_in_span(*arguments: Any, **keywords: Any) -> Any:
            if not running:
                return function(*arguments, **keywords)
            with Span(*settings):
                return function(*arguments, **keywords)

        wrapper = await_in_span if inspect.iscoroutinefunction(function) else call_in_span
        return cast(Function, functools.wraps(function)(wrapper))


@overload
def span(
    name: str | None = None, kind: str = "function", *, streams: Iterable[Any] | None = None
) -> Span: ...
@overload
def span(name: Function) -> Function: ...
def span(name: Any = None, kind: str = "function", *, streams: Iterable[Any] | None = None) -> Any:
    """Mark a block or a function as a node of any trace that is running.

        with mempool.span("encode", kind="module") as span:
            span.attach("y", x @ w)

    `kind` is "function", "module", "op" or "other". A decorator's name defaults to the
    function's. `streams` are the CuPy streams to time, by default the current one.
    """
    known = _KINDS.get(kind.lower()) if isinstance(kind, str) else None
    if known is None:
        raise ValueError(f"a span's kind is one of {', '.join(_KINDS)}, not {kind!r}")
    if streams is not None:
        streams = tuple(streams)
        if not all(hasattr(stream, "is_capturing") for stream in streams):
            raise TypeError(f"streams must be CuPy streams, not {streams!r}")
    if name is None or isinstance(name, str):
        return Span(name, known, streams)
    if callable(name):
        return Span(None, known, streams)(name)
    raise TypeError(f"a span's name must be text, not {name!r}")
