"""Read-only views of a manager's tensors, and their printed form."""

import enum
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, TypeVar

from numpy.typing import NDArray

from mempool._core import Buffer, TensorTable

Value = TypeVar("Value")

_PRINTED_ROWS = 200


class TensorStatus(enum.Enum):
    """Whether an array in a `ResourceManager` is on loan, or waiting to be lent again."""

    IDLE = "idle"
    OCCUPIED = "occupied"


def status_of(is_idle: bool) -> TensorStatus:
    return TensorStatus.IDLE if is_idle else TensorStatus.OCCUPIED


class TableView(Mapping[NDArray[Any], Value]):
    """A live mapping whose keys are arrays, matched by identity, so a view is not its root.

    Each iteration sees the table as of one moment, whatever other threads do.
    """

    def __init__(self, table: TensorTable, column: Callable[[Buffer, bool], Value]) -> None:
        self._table = table
        self._column = column

    def __getitem__(self, tensor: NDArray[Any]) -> Value:
        entry = self._table._entry(tensor)
        if entry is None:
            raise KeyError(f"this {type(tensor).__name__} is not a tensor of the table")
        return self._column(*entry)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (tensor for tensor, _ in self._rows())

    def __len__(self) -> int:
        return self._table._count()

    def items(self) -> ItemsView[NDArray[Any], Value]:
        return _Items(self)

    def values(self) -> ValuesView[Value]:
        return _Values(self)

    def _rows(self) -> list[tuple[NDArray[Any], Value]]:
        return [(row[0], self._column(*row[1:])) for row in self._table._entries()]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        ours, theirs = self._rows(), list(other.items())
        return {id(key): value for key, value in ours} == {id(key): value for key, value in theirs}

    def __repr__(self) -> str:
        return f"<read-only table of {len(self):,} tensors>"


class _Items(ItemsView[NDArray[Any], Value]):
    _mapping: TableView[Value]

    def __iter__(self) -> Iterator[tuple[NDArray[Any], Value]]:
        return iter(self._mapping._rows())


class _Values(ValuesView[Value]):
    _mapping: TableView[Value]

    def __iter__(self) -> Iterator[Value]:
        return (value for _, value in self._mapping._rows())

    def __contains__(self, wanted: object) -> bool:
        return any(value == wanted for value in self)


def format_table(title: str, table: TensorTable) -> str:
    entries = table._entries()
    idle = sum(buffer.nbytes for _, buffer, is_idle in entries if is_idle)
    occupied = sum(buffer.nbytes for _, buffer, _ in entries) - idle
    rows = [("shape", "dtype", "bytes", "capacity", "status")]
    for tensor, buffer, is_idle in entries[:_PRINTED_ROWS]:
        sizes = f"{tensor.nbytes:,}", f"{buffer.nbytes:,}"
        rows.append((str(tensor.shape), str(tensor.dtype), *sizes, status_of(is_idle).value))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "{{:<{}}}  {{:<{}}}  {{:>{}}}  {{:>{}}}  {{}}".format(*widths[:-1])
    lines = [f"{title}: {occupied:,} bytes occupied, {idle:,} idle"]
    lines += (template.format(*row) for row in rows)
    if len(entries) > _PRINTED_ROWS:
        lines.append(f"... and {len(entries) - _PRINTED_ROWS:,} more")
    return "\n".join(lines)
