"""Reads a .tflite model as a `Graph`, with each subgraph written out where it is called."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mempool._planning.models.graph import Graph, Node, Value
from mempool._planning.runtimes.tflite_file import File, Operator
from mempool._planning.runtimes.tflite_kernels import (
    ALIGNMENT,
    IN_PLACE_OPS,
    SETS_SHAPE,
    VIEWS,
    aligned,
    bytes_of,
    scratch_of,
)

# The runtime's own placing, which is repeated here, takes quadratic time.
MAX_TENSORS, MAX_STEPS, MAX_DEPTH = 10_000, 100_000, 100
MAX_OFFSET = 2**31 - 1


class Program:
    def __init__(self, file: File) -> None:
        self.file = file
        self.graph = Graph()
        self.names: dict[int, str] = {}  # of the tensors that the runtime plans, by index
        self.scratch: dict[str, list[int]] = {}  # the buffers that make up each such value
        self.unpinned: set[str] = set()  # values that have room in a plan, but no offset
        self.times: list[int] = []  # of each node, on the runtime's coarser clock
        self._written: set[str] = set()
        self._scratch_names: dict[tuple[int, int], str] = {}
        self._time = 0

        self._add_tensors()
        # To the runtime, what nothing makes is there before the start.
        self._step([], [])
        self._call(0, [])
        main = file.subgraphs[0]
        self.graph.inputs = [name for name in self.names.values() if name not in self._written]
        self.graph.outputs = self._planned(main.outputs)

    def _add_tensors(self) -> None:
        tensors = list(self.file.tensors)
        operators = [each for subgraph in self.file.subgraphs for each in subgraph.operators]
        handles = {i for each in operators if each.name == "VAR_HANDLE" for i in each.outputs}
        unpinned = {i for each in operators if each.name in SETS_SHAPE for i in each.outputs}
        for each in operators:  # The kernel fills in a length of -1.
            if each.name == "RESHAPE" and each.inputs and each.outputs:
                operand, result = tensors[each.inputs[0]], tensors[each.outputs[0]]
                if -1 in result.shape:
                    tensors[each.outputs[0]] = result._replace(shape=operand.shape)
        # The runtime looks up a variable of any subgraph among the offsets of the first.
        for subgraph in self.file.subgraphs:
            unpinned |= {at for at, i in enumerate(subgraph.tensors) if tensors[i].is_variable}

        uses = Counter(tensor.name for tensor in tensors)
        for index, tensor in enumerate(tensors):
            if tensor.is_variable:
                self.graph.left_out_bytes += aligned(bytes_of(tensor))
            elif not tensor.is_constant and index not in handles and bytes_of(tensor):
                is_plain = tensor.name and uses[tensor.name] == 1
                name = tensor.name if is_plain else f"{tensor.name}#{index}"
                self.names[index] = self._add(name, aligned(bytes_of(tensor)))
        self.unpinned = set(self._planned(unpinned))

    def _add(self, name: str, size: int) -> str:
        if size > MAX_OFFSET:
            raise ValueError(f"{name!r} would take {size:,} bytes, more than TFLM can address")
        if len(self.graph.values) >= MAX_TENSORS:
            raise ValueError(f"the model has more than {MAX_TENSORS:,} tensors to place")
        while name in self.graph.values:
            name += "'"
        self.graph.values[name] = Value(size, ALIGNMENT)
        return name

    def _planned(self, indices: Iterable[int]) -> list[str]:
        return [self.names[index] for index in indices if index in self.names]

    def _step(self, reads: Sequence[str], writes: Sequence[str]) -> Node:
        """To write a value again, as a second call of a subgraph does, only prolongs its life."""
        if len(self.times) >= MAX_STEPS:
            raise ValueError(f"the model runs more than {MAX_STEPS:,} operators")
        fresh = [name for name in dict.fromkeys(writes) if name not in self._written]
        node = Node((), [*reads, *(name for name in writes if name in self._written)], fresh)
        self._written.update(fresh)
        self.graph.nodes.append(node)
        self.times.append(self._time)
        return node

    def _call(self, number: int, callers: list[int]) -> None:
        if number in callers or len(callers) > MAX_DEPTH:
            raise ValueError(f"subgraph {number} calls itself, or lies over {MAX_DEPTH} calls deep")
        subgraph = self.file.subgraphs[number]
        self._time += 1
        self._step([], self._planned(subgraph.inputs))
        for place, operator in enumerate(subgraph.operators):
            self._time += 1
            reads, writes = self._planned(operator.inputs), self._planned(operator.outputs)
            node = self._step(reads, [*writes, *self._scratch_for(operator, (number, place))])
            node.operator = operator.name
            if len(writes) == 1 and node.writes[:1] == writes:
                self._note_sharing(operator, node)
            for called in operator.calls:
                self._call(called, [*callers, number])
            if operator.calls:
                self._step(reads, writes)
        self._step(self._planned(subgraph.outputs), self._planned(subgraph.outputs))

    def _scratch_for(self, operator: Operator, key: tuple[int, int]) -> list[str]:
        if key not in self._scratch_names and operator.outputs:
            tensors = self.file.tensors
            operands = [None if index < 0 else tensors[index] for index in operator.inputs]
            result = tensors[operator.outputs[0]]
            sizes = scratch_of(operator.name, operands, result)
            if sizes:
                name = self._scratch_names[key] = self._add(f"{result.name}/scratch", sum(sizes))
                self.scratch[name] = sizes
                self.unpinned.add(name)
        return [self._scratch_names[key]] if key in self._scratch_names else []

    def _note_sharing(self, operator: Operator, node: Node) -> None:
        tensors, result = self.file.tensors, self.file.tensors[operator.outputs[0]]
        if node.writes[0] in self.unpinned or operator.calls:
            return
        alike = [
            index
            for index in operator.inputs
            if index in self.names
            and self.names[index] in self._written
            and self.names[index] not in self.unpinned
            and self.names[index] != node.writes[0]
            and self.graph.values[self.names[index]] == self.graph.values[node.writes[0]]
            and tensors[index].type == result.type
            and (operator.name in VIEWS or tensors[index].elements == result.elements)
        ]
        if operator.name not in VIEWS:
            node.alike, node.works_in_place = self._planned(alike), operator.name in IN_PLACE_OPS
        elif alike and alike[0] == operator.inputs[0]:
            node.view_of = self.names[alike[0]]
