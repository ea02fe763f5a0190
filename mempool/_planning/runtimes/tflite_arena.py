"""Works out the arena that TensorFlow Lite Micro makes of a plan, and keeps the plan if it gains.

The runtime places scratch buffers, and each tensor without an offset, around the plan. So a
tighter plan can need a larger arena.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mempool._planning.models.graph import Model
from mempool._planning.models.layout import Layout, lay_out
from mempool._planning.models.sharing import Sharing, lifetimes_of
from mempool._planning.runtimes.tflite_file import CUSTOM, OPERATORS, File
from mempool._planning.runtimes.tflite_graph import MAX_OFFSET, Program

_UNPLANNED = -1


class _Arena(NamedTuple):
    size: int
    offsets: dict[str, int]


class Planned(NamedTuple):
    layout: Layout
    saved: int
    data: bytes


class MicroModel:
    def __init__(self, path: Path) -> None:
        self._file = File(path)
        self._program = Program(self._file)
        self._graph = self._program.graph
        self._steps = range(len(self._graph.nodes))
        self._lifetimes = lifetimes_of(self._graph, self._steps)
        self.model = Model(self._graph, lambda order: self._file.data, OPERATORS.values)

    def settle(self, layout: Layout) -> Planned:
        """The model with `layout` as its plan, or as it is if that might need no more."""
        own = dict(enumerate(self._file.offsets or ()))
        pins = {name: own[i] for i, name in self._program.names.items() if own.get(i, -1) >= 0}
        before = self._arena(pins)
        offsets = {place.name: place.offset for place in layout.places()}
        pins = {name: at for name, at in offsets.items() if name not in self._program.unpinned}
        after = self._arena(pins)
        obstacle = self._obstacle(own)
        if obstacle:
            warnings.warn(f"no plan is written, since {obstacle}", stacklevel=3)
        words = [_UNPLANNED] * len(self._file.tensors)
        if obstacle or after.size >= before.size:
            plain = lay_out(self._graph, self._steps, Sharing.NONE, {}, lambda table: layout.plan)
            data = self._file.with_plan(words) if self._file.has_stale_plan else self._file.data
            return Planned(_moved(plain, before), 0, data)
        if after.size > MAX_OFFSET:
            raise ValueError(f"the plan takes {after.size:,} bytes, more than TFLM can address")
        for index, name in self._program.names.items():
            words[index] = pins.get(name, _UNPLANNED)
        return Planned(_moved(layout, after), before.size - after.size, self._file.with_plan(words))

    def _obstacle(self, own: Mapping[int, int]) -> str:
        subgraphs = self._file.subgraphs
        # An accelerator's compiler, such as Vela, also builds its plan's offsets into one.
        if any(each.name == CUSTOM for subgraph in subgraphs for each in subgraph.operators):
            return "the memory that a custom operator needs is unknown, and is not counted here"
        if any(self._file.tensors[index].is_variable for index in own if own[index] >= 0):
            return "its own plan places variable tensors, which are not counted here"
        return ""

    def _arena(self, pins: Mapping[str, int]) -> _Arena:
        """The runtime takes the others by size, the last of equals first, to the lowest gap."""
        times, values = self._program.times, self._graph.values
        requests = [
            (name, size)
            for name, value in values.items()
            for size in self._program.scratch.get(name, [value.size])
        ]
        requests.reverse()
        requests.sort(key=lambda request: (request[0] not in pins, -request[1]))
        placed = np.zeros((len(requests), 4), np.int64)
        offsets: dict[str, int] = {}
        for count, (name, size) in enumerate(requests):
            lower, upper = self._lifetimes[name]
            first, last = times[lower], times[upper - 1]
            offset = pins.get(name, 0)
            if name not in pins:
                others = placed[:count]
                others = others[(others[:, 2] <= last) & (others[:, 3] >= first)]
                for begin, end in sorted(others[:, :2].tolist()):
                    if begin - offset >= size:
                        break
                    offset = max(offset, end)
            placed[count] = offset, offset + size, first, last
            offsets[name] = min(offset, offsets.get(name, offset))
        return _Arena(int(placed[:, 1].max(initial=0)), offsets)


def _moved(layout: Layout, arena: _Arena) -> Layout:
    plan = replace(
        layout.plan,
        size=arena.size,
        offsets=[arena.offsets[buffer.values[0]] for buffer in layout.buffers],
        lower_bound=min(layout.plan.lower_bound, arena.size),
        proved_bound=min(layout.plan.proved_bound, arena.size),
    )
    return replace(layout, plan=plan)
