"""A model as the planner sees it, whichever framework it came from. Weights are left out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mempool._sizes import MAX_SIZE

# Of complex128, and so enough for a value whose type is unknown.
WIDEST_ELEMENT = 16


class Value(NamedTuple):
    size: int
    alignment: int


@dataclass
class Node:
    follows: Iterable[int] = ()  # the nodes that must run before it
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    view_of: str | None = None  # its first result holds the same bytes as this value
    operator: str = ""
    is_elementwise: bool = False
    # The operands with as many elements as its one result, and as wide.
    alike: Sequence[str] = ()
    overwritable: Sequence[str] = ()  # those of them that the runtime can compute over
    bodies: Sequence["Graph"] = ()  # they run one at a time


@dataclass
class Graph:
    """Nodes in an order in which they can run. A name is unique among all of a model's graphs."""

    name: str = ""
    values: dict[str, Value] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    # How many nodes at each end only declare inputs and outputs, and must stay there.
    head: int = 0
    tail: int = 0

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


class Model(NamedTuple):
    graph: Graph
    reordered: Callable[[Sequence[int]], Any]  # returns a copy, in the framework's own type


class GivenSizes:
    """The sizes that the user gave, and the values that still lack one."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._unused = dict.fromkeys(sizes)
        self._causes: list[str] = []
        self._dependents: list[str] = []

    def size_of(self, name: str, inferred: int | None, is_exact: bool) -> int | None:
        self._unused.pop(name, None)
        size = self._sizes.get(name, inferred)
        if size is not None and size > MAX_SIZE:
            raise ValueError(f"{name!r} would take {size:,} bytes, more than 64 bits can count")
        if is_exact and size is not None and inferred is not None and size < inferred:
            raise ValueError(f"--size gives {name!r} {size:,} bytes, but it takes {inferred:,}")
        return size

    def lacks(self, name: str, cause: str | None) -> None:
        """With no cause, the value lacks a size because one of its operands lacks a shape."""
        if cause is None:
            self._dependents.append(repr(name))
        else:
            self._causes.append(f"{name!r}, {cause}")

    def check(self) -> None:
        if self._unused:
            names = ", ".join(map(repr, self._unused))
            raise ValueError(f"--size names {names}, but the model computes no such value")
        lines = self._causes.copy()
        if self._dependents:
            lines.append(f"computed from values of unknown shape: {', '.join(self._dependents)}")
        if lines:
            heading = "the sizes of these values are unknown; bound them with --size NAME=BYTES"
            raise ValueError("\n  ".join([heading, *lines]))


def check_dims(dims: Iterable[str], symbolic: Iterable[str], missing: Iterable[str]) -> None:
    """Refuse `dims` that the model does not have, then any that its inputs need."""
    if unknown := sorted({*dims} - {*symbolic}):
        known = ", ".join(sorted({*symbolic})) or "none"
        raise ValueError(f"the model has no dimension {unknown[0]!r}; its symbolic ones: {known}")
    if options := " ".join(f"--dim {name}=N" for name in sorted({*missing})):
        raise ValueError(f"the inputs have symbolic sizes: fix them with {options}")
