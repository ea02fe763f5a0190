"""Buffers as users describe them, and as the checked table that the planner reads."""

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from mempool._planner import MAX_BUFFERS, MAX_USES, NONE
from mempool._sizes import parse_size

Integers = NDArray[np.int64]
# From `lower` up to `upper`, only the bytes from `begin` up to `end` are needed.
Gap = tuple[int, int, int, int]

_INT64 = range(-(2**63), 2**63)


@dataclass(frozen=True, slots=True)
class Lifetime:
    """A buffer of `size` bytes that is live from `lower` up to, but not at, `upper`.

    `offset` fixes its place, and `hint` suggests one. During a gap `(lower, upper)` it needs
    no memory, and during a gap `(lower, upper, begin, end)` only those of its bytes.
    """

    id: Hashable
    lower: int
    upper: int
    size: int | str
    _: KW_ONLY
    alignment: int = 1
    offset: int | None = None
    hint: int | None = None
    gaps: Sequence[tuple[int, int] | Gap] = ()


@dataclass(frozen=True)
class LifetimeTable:
    """Lifetimes by column, checked on construction. `offset` and `hint` may hold NONE."""

    lower: Integers
    upper: Integers
    size: Integers
    alignment: Integers
    offset: Integers
    hint: Integers
    describe: Callable[[int], str]  # names a row in an error message
    gaps: Mapping[int, Sequence[Gap]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.refuse(self.size < 0, "size {size} is negative")
        self.refuse(self.upper < self.lower, "upper {upper} is below lower {lower}")
        self.refuse(self.alignment < 1, "alignment {alignment} must be 1 or more")
        self.refuse(self.offset < NONE, "offset {offset} is negative")

    def __len__(self) -> int:
        return len(self.size)

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first faulty row, with its values filled into `cause`."""
        if faulty.any():
            row = int(faulty.argmax())
            names = ("lower", "upper", "size", "alignment", "offset")
            values = {name: getattr(self, name)[row] for name in names}
            raise ValueError(f"{self.describe(row)}: {cause.format_map(values)}")

    def uses(self) -> Integers:
        """Return rows of (buffer, lower, upper, begin, end): which bytes are needed when."""
        whole = (self.size > 0) & (self.lower < self.upper)
        whole[list(self.gaps)] = False
        rows = np.flatnonzero(whole)
        columns = (rows, self.lower[rows], self.upper[rows], np.zeros_like(rows), self.size[rows])
        uses = np.stack(columns, axis=1, dtype=np.int64)
        split = [(row, *use) for row in self.gaps for use in self._split_at_gaps(row)]
        if len(uses) + len(split) > MAX_USES:
            raise ValueError(f"gaps cut the lifetimes into more than {MAX_USES:,} stretches")
        if split:
            uses = np.concatenate([uses, np.array(split, np.int64)])
            uses = uses[np.argsort(uses[:, 0], kind="stable")]
        return uses

    def _split_at_gaps(self, row: int) -> list[Gap]:
        first, last, size = int(self.lower[row]), int(self.upper[row]), int(self.size[row])
        time, stretches = first, []
        for lower, upper, begin, end in sorted(self.gaps[row]):
            if not first <= lower <= upper <= last:
                fault = f"does not lie within the lifetime, from {first} to {last}"
            elif lower < time:
                fault = "overlaps another"
            elif not 0 <= begin <= end <= size:
                fault = f"needs bytes {begin} to {end} of a buffer of {size}"
            else:
                stretches += [(time, lower, 0, size), (lower, upper, begin, end)]
                time = upper
                continue
            raise ValueError(f"{self.describe(row)}: the gap from {lower} to {upper} {fault}")
        stretches.append((time, last, 0, size))
        return [use for use in stretches if use[0] < use[1] and use[2] < use[3]]


def check_count(count: int) -> None:
    if count > MAX_BUFFERS:
        raise ValueError(f"too many buffers: the most that can be planned is {MAX_BUFFERS:,}")


def check_unique(ids: Sequence[Hashable], describe: Callable[[int], str]) -> None:
    if len(set(ids)) == len(ids):
        return
    first_rows: dict[Hashable, int] = {}
    for row, name in enumerate(ids):
        first = first_rows.setdefault(name, row)
        if first != row:
            raise ValueError(f"{describe(row)}: duplicate id, first used by {describe(first)}")


def to_table(
    lifetimes: Iterable[Lifetime] | Iterable[Sequence[int]] | NDArray[Any],
) -> LifetimeTable:
    """Accept `Lifetime` objects, or rows of (lower, upper, size)."""
    if hasattr(lifetimes, "__array__"):
        return _from_array(np.asarray(lifetimes))
    if isinstance(lifetimes, str | bytes) or not isinstance(lifetimes, Iterable):
        raise TypeError(f"expected Lifetime objects or an (n, 3) array, not {lifetimes!r}")
    rows = list(islice(lifetimes, MAX_BUFFERS + 1))
    check_count(len(rows))
    return _from_objects([_as_lifetime(row, index) for index, row in enumerate(rows)])


def _from_array(array: NDArray[Any]) -> LifetimeTable:
    if array.shape in ((0,), (0, 3)):
        return _from_objects([])
    if array.ndim != 2 or array.shape[1] != 3:
        raise ValueError(f"expected rows of (lower, upper, size), but the shape is {array.shape}")
    if array.dtype.kind not in "iu":
        raise TypeError(f"lifetimes must be integers, but the array holds {array.dtype}")
    check_count(len(array))
    if int(array.max()) not in _INT64:
        raise ValueError(f"row {array.argmax() // 3}: {array.max()} is past 2**63 - 1")
    lower, upper, size = array.T.astype(np.int64)
    ones, absent = np.ones_like(size), np.full_like(size, NONE)
    return LifetimeTable(lower, upper, size, ones, absent, absent, "row {}".format)


def _as_lifetime(row: Any, index: int) -> Lifetime:
    if isinstance(row, Lifetime):
        return row
    if isinstance(row, tuple | list | np.ndarray) and len(row) == 3:
        return Lifetime(index, *row)
    raise TypeError(f"row {index}: expected a Lifetime or (lower, upper, size), not {row!r}")


def _from_objects(lifetimes: list[Lifetime]) -> LifetimeTable:
    def describe(row: int) -> str:
        return f"row {row} (id {lifetimes[row].id!r})"

    rows, gaps = [], {}
    for row, lifetime in enumerate(lifetimes):
        try:
            rows.append(_columns_of(lifetime))
            if len(lifetime.gaps):
                gaps[row] = [_as_gap(gap) for gap in lifetime.gaps]
        except (TypeError, ValueError) as error:
            raise type(error)(f"{describe(row)}: {error}") from None
    check_unique([lifetime.id for lifetime in lifetimes], describe)
    lower, upper, size, alignment, offset, hint = np.array(rows, np.int64).reshape(-1, 6).T
    return LifetimeTable(lower, upper, size, alignment, offset, hint, describe, gaps)


def _columns_of(lifetime: Lifetime) -> tuple[int, ...]:
    return (
        _as_integer(lifetime.lower, "lower"),
        _as_integer(lifetime.upper, "upper"),
        parse_size(lifetime.size),
        parse_size(lifetime.alignment, "alignment"),
        NONE if lifetime.offset is None else parse_size(lifetime.offset, "offset"),
        NONE if lifetime.hint is None else _as_integer(lifetime.hint, "hint"),
    )


def _as_gap(gap: Sequence[int]) -> Gap:
    if not isinstance(gap, Iterable) or len(gap) not in (2, 4):
        raise ValueError(f"a gap is (lower, upper) or (lower, upper, begin, end), not {gap!r}")
    lower, upper, begin, end, *_ = (_as_integer(value, "a gap") for value in (*gap, 0, 0))
    return lower, upper, begin, end


def _as_integer(value: SupportsIndex, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number not in _INT64:
        raise ValueError(f"{name} {number} does not fit in 64 bits")
    return number
