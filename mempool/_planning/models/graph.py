"""A model as the planner sees it, whichever framework it came from. Weights are left out."""

import shlex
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
    updates: str | None = None  # its first result is this value, changed where it lies
    operator: str = ""
    works_in_place: bool = False  # over any operand that is alike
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
    state: set[str] = field(default_factory=set)  # inputs that have their own memory
    left_out_bytes: int = 0  # of what is computed from weights alone, in bodies too

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


class Model(NamedTuple):
    graph: Graph
    reordered: Callable[[Sequence[int]], Any]  # returns a copy, in the framework's own type
    operators: Callable[[], Iterable[str]]  # the names that its framework knows


class GivenSizes:
    """The sizes that the user gave, and the values that still lack one."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._unused = dict.fromkeys(sizes)
        self._first_lack = ""
        self._lacks = 0

    def size_of(self, name: str, inferred: int | None, is_exact: bool) -> int | None:
        self._unused.pop(name, None)
        size = self._sizes.get(name, inferred)
        if size is not None and size > MAX_SIZE:
            raise ValueError(f"{name!r} would take {size:,} bytes, more than 64 bits can count")
        if is_exact and size is not None and inferred is not None and size < inferred:
            raise ValueError(f"--size gives {name!r} {size:,} bytes, but it takes {inferred:,}")
        return size

    def lacks(self, name: str, cause: str, open_axes: Iterable[str] = ()) -> None:
        """Only the first is told, since the others mostly follow from it."""
        self._lacks += 1
        if self._lacks > 1:
            return
        cure = f"bound it with --size {shlex.quote(f'{name}=BYTES')}"
        flags = " ".join(f"--dim {shlex.quote(f'{axis}=N')}" for axis in open_axes)
        if flags:
            cure = f"give its length with {flags}\n  or {cure}"
        self._first_lack = f"the size is unknown of {name!r}, {cause}\n  {cure}"

    def check(self) -> None:
        if self._unused:
            names = ", ".join(map(repr, self._unused))
            raise ValueError(f"--size names {names}, but the model computes no such value")
        if self._lacks > 1:
            rest = f"{self._lacks - 1:,} later values lack a size too, and may then get one"
            raise ValueError(f"{self._first_lack}\n  {rest}")
        if self._lacks:
            raise ValueError(self._first_lack)


def check_dims(dims: Iterable[str], symbolic: Iterable[str], missing: Iterable[str]) -> None:
    """Refuse `dims` that the model does not have, then any that its inputs need."""
    unknown = sorted({*dims} - {*symbolic})
    if unknown:
        known = ", ".join(sorted({*symbolic})) or "none"
        raise ValueError(f"the model has no dimension {unknown[0]!r}; its symbolic ones: {known}")
    options = " ".join(f"--dim {name}=N" for name in sorted({*missing}))
    if options:
        raise ValueError(f"the inputs have symbolic sizes: fix them with {options}")
