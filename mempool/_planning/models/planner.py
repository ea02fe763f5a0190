"""`mempool.plan_model` and its result."""

import operator
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from mempool._planning.lifetimes import LifetimeTable
from mempool._planning.models.graph import Graph
from mempool._planning.models.layout import Layout, lay_out, lay_out_bodies, room_for
from mempool._planning.models.ordering import find_order
from mempool._planning.models.sharing import Sharing, allow_in_place
from mempool._planning.models.sources import is_tflite, read_model, read_tflite
from mempool._planning.planner import CapacityError, MemoryAffinity, Plan, check_search, plan_table
from mempool._sizes import parse_size

# Shares of the time limit: for each plan before the last, for all bodies, and for the order.
_STEP_SHARE, _BODIES_SHARE, _ORDER_SHARE = 0.08, 0.05, 0.5
# Building the result grows with the model as reading it does, and takes a fraction as long.
_READING_AND_RESULT = 1.3


@dataclass(frozen=True)
class ModelPlan(Plan):
    """A `Plan` whose `offsets` and `blobs` follow `names`, for the nodes run in `order`.

    `savings` are the bytes that each step took off the plan, and `peak` the values that are live
    at its fullest. The bounds and `optimal` hold for this order. `order_optimal` says whether it
    is proved that no order has a lower peak, and is None if none was sought. `left_out_bytes`
    is the total of what is computed at run time, yet has no place in the plan.
    """

    names: list[str] = field(repr=False)
    sizes: list[int] = field(repr=False)
    order: list[int] = field(repr=False)
    order_optimal: bool | None
    savings: dict[str, int]
    peak: dict[str, int] = field(repr=False)
    left_out_bytes: int
    _rows: dict[str, int] = field(repr=False, compare=False)
    _layout: Layout = field(repr=False, compare=False)
    _reordered: Callable[[Sequence[int]], Any] = field(repr=False, compare=False)
    _tflite: bytes | None = field(repr=False, compare=False)

    def offset_of(self, name: str) -> int:
        return self.offsets[self._row_of(name)]

    def size_of(self, name: str) -> int:
        return self.sizes[self._row_of(name)]

    def reordered_model(self) -> Any:
        """Return a copy of the model, as a ModelProto or ExportedProgram, that runs in `order`."""
        return self._reordered(self.order)

    def to_tflite(self) -> bytes:
        """Return the .tflite file that was planned, with this plan in its metadata."""
        if self._tflite is None:
            raise ValueError("only a model that came from a .tflite file can be saved as one")
        return self._tflite

    def _row_of(self, name: str) -> int:
        if name not in self._rows:
            guess = "".join(
                f"; the nearest is {x!r}" for x in get_close_matches(name, self.names, 1)
            )
            raise KeyError(f"{name!r} is not in the plan: it is a weight, or no value{guess}")
        return self._rows[name]


def plan_model(
    model: object,
    dims: Mapping[str, int] | None = None,
    share: str | None = None,
    reorder: bool = False,
    sizes: Mapping[str, int | str] | None = None,
    *,
    in_place_ops: Iterable[str] = (),
    not_in_place: Iterable[str] = (),
    affinity: MemoryAffinity | str = "offset",
    capacity: int | str | None = None,
    time_limit: float = 1.0,
    alignment: int | str = 1,
    threads: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> ModelPlan:
    """Plan an `onnx.ModelProto`, an `ExportedProgram`, or a .onnx, .pt2 or .tflite file.

    `dims` fixes symbolic dimensions, and `sizes` bounds values whose size depends on data.
    `share` is "none", "views" or "in-place". With that or `reorder`, the plan suits only a
    runtime that does the same, so the default is "none", but "in-place" for TensorFlow Lite
    Micro. `in_place_ops` names operators, such as "Softmax", that the runtime runs in place
    besides the listed ones, and `not_in_place` takes some off the list. The other arguments are
    those of `plan`. Reading the model counts towards the time limit, but leaves the search at
    least a quarter of it.
    """
    if share is None:
        share = "in-place" if is_tflite(model) else "none"
    levels = {level.label: level for level in Sharing}
    sharing = levels.get(str(share).lower().replace("_", "-"))
    if sharing is None:
        raise ValueError(f"share must be 'none', 'views' or 'in-place', not {share!r}")
    added, removed = ([x] if isinstance(x, str) else [*x] for x in (in_place_ops, not_in_place))
    if added and sharing is not Sharing.IN_PLACE:
        raise ValueError("operators can work in place only with --share in-place")
    search = _Search(
        MemoryAffinity(affinity),
        None if capacity is None else parse_size(capacity, "capacity"),
        time_limit,
        parse_size(alignment, "alignment"),
        threads,
        seed,
        progress,
    )
    check_search(time_limit, threads, seed)
    started = time.perf_counter()
    micro = None
    if is_tflite(model):
        is_unfit = (
            search.alignment not in (1, 2, 4, 8, 16) or search.affinity is MemoryAffinity.BLOB
        )
        if dims or sizes or reorder or is_unfit:
            raise ValueError(
                "a .tflite model keeps its shapes and order, and takes offsets aligned to 16: "
                "--dim, --size, --reorder, --alignment and --affinity do not apply"
            )
        micro = read_tflite(model)
        read = micro.model
    else:
        read = read_model(
            model,
            {name: _as_length(name, length) for name, length in (dims or {}).items()},
            {name: parse_size(n, f"the size of {name!r}") for name, n in (sizes or {}).items()},
        )
    allow_in_place(read, added, removed)
    reading = time.perf_counter() - started
    search = replace(
        search, time_limit=max(time_limit - _READING_AND_RESULT * reading, time_limit / 4)
    )
    layout, savings, order_optimal = search.run(read.graph, sharing, reorder)
    tflite = None
    if micro is not None:
        layout, saved, tflite = micro.settle(layout)
        savings = {"offline plan": saved}

    places = list(layout.places())
    packed = {entry.name: getattr(layout.plan, entry.name) for entry in fields(Plan)}
    packed["offsets"] = [place.offset for place in places]
    if layout.plan.blobs is not None:
        packed["blobs"] = [layout.plan.blobs[place.buffer] for place in places]
    packed["seconds"] = time.perf_counter() - started
    plan = ModelPlan(
        **packed,
        names=[place.name for place in places],
        sizes=[place.size for place in places],
        order=list(layout.order),
        order_optimal=order_optimal,
        savings=savings,
        peak=layout.peak(),
        left_out_bytes=read.graph.left_out_bytes,
        _rows={place.name: row for row, place in enumerate(places)},
        _layout=layout,
        _reordered=read.reordered,
        _tflite=tflite,
    )
    if search.capacity is not None and plan.size > search.capacity:
        raise CapacityError(search.capacity, plan)
    return plan


def _as_length(name: str, length: int) -> int:
    if not hasattr(length, "__index__"):
        raise TypeError(f"dimension {name!r} must be an integer, not {length!r}")
    if not 0 <= operator.index(length) < 2**63:
        raise ValueError(f"dimension {name!r} must be from 0 to 2**63 - 1, not {length}")
    return operator.index(length)


@dataclass(frozen=True)
class _Search:
    affinity: MemoryAffinity
    capacity: int | None
    time_limit: float
    alignment: int
    threads: int | None
    seed: int
    progress: Callable[[int, int], object] | None

    def run(
        self, graph: Graph, sharing: Sharing, reorder: bool
    ) -> tuple[Layout, dict[str, int], bool | None]:
        """Plan after each step, so that what it saves is measured and not estimated."""
        started = time.perf_counter()
        body_count = sum(len(node.bodies) for node in graph.all_nodes())
        body_seconds = _BODIES_SHARE * self.time_limit / max(body_count, 1)

        def seconds_left() -> float:
            return max(self.time_limit - (time.perf_counter() - started), 0)

        def pack_early(table: LifetimeTable) -> Plan:
            seconds = min(_STEP_SHARE * self.time_limit, seconds_left())
            return self._pack(table, self.affinity, None, seconds)

        def pack_last(table: LifetimeTable) -> Plan:
            return self._pack(table, self.affinity, self.capacity, seconds_left())

        pack_body = partial(
            self._pack, affinity=MemoryAffinity.OFFSET, capacity=None, seconds=body_seconds
        )
        steps: dict[str, Layout] = {}
        for level in map(Sharing, range(sharing + 1)):
            bodies = lay_out_bodies(graph, level, pack_body)
            pack = pack_last if level is sharing and not reorder else pack_early
            layout = lay_out(graph, range(len(graph.nodes)), level, bodies, pack)
            # A runtime relies on its views, but can always compute into a separate buffer.
            if level is Sharing.IN_PLACE:
                layout = _smaller(layout, steps[Sharing.VIEWS.label])
            steps[level.label] = layout

        proved = None
        if reorder:
            rooms = {index: room_for(layouts) for index, layouts in bodies.items()}
            seconds = min(_ORDER_SHARE * self.time_limit, 0.8 * seconds_left())
            order, proved = find_order(
                graph, sharing, rooms, seconds, int(self.seed), self.progress
            )
            other = lay_out(graph, order, sharing, bodies, pack_last)
            steps["reorder"] = _smaller(layout, other)
            proved = proved and steps["reorder"].plan.lower_bound <= other.plan.lower_bound

        labels, layouts = list(steps), list(steps.values())
        savings = {
            label: before.plan.size - after.plan.size
            for label, before, after in zip(labels[1:], layouts, layouts[1:], strict=False)
        }
        return layouts[-1], savings, proved

    def _pack(
        self, table: LifetimeTable, affinity: MemoryAffinity, capacity: int | None, seconds: float
    ) -> Plan:
        try:
            return plan_table(
                table,
                affinity,
                capacity,
                seconds,
                alignment=self.alignment,
                threads=self.threads,
                seed=self.seed,
                progress=self.progress,
                started=time.perf_counter(),
            )
        except CapacityError as error:
            return error.plan


def _smaller(first: Layout, second: Layout) -> Layout:
    return second if second.plan.size < first.plan.size else first
