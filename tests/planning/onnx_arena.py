"""Runs an ONNX model node by node, keeping its values nowhere but in the planned arena."""

from collections import ChainMap
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

RESHAPES = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
# What this runtime is prepared to compute over an operand.
IN_PLACE = {
    *("Abs", "Add", "And", "BatchNormalization", "Cast", "Clip", "Cos", "Div", "Equal", "Erf"),
    *("HardSigmoid", "HardSwish", "LeakyRelu", "Max", "Min", "Mul", "Neg", "Not", "Or"),
    *("Pow", "Reciprocal", "Relu", "Sigmoid", "Sin", "Sqrt", "Sub", "Sum", "Tanh", "Where"),
}


class Held(NamedTuple):
    array: np.ndarray
    is_weight: bool


def session_for(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class ArenaRuntime:
    def __init__(self, model):
        self.model = model
        self.sessions = {}

    def run(self, plan, feeds, share, in_place_ops=()):
        self.in_place = IN_PLACE.union(in_place_ops)
        self.plan, self.share, self.planned = plan, share, set(plan.names)
        self.arena = np.full(plan.size, 0xFF, np.uint8)
        return self.run_graph(self.model.graph, plan.order, feeds, ChainMap(), "")

    def store(self, name, array, path):
        name = path + name if path + name in self.planned else name
        offset = self.plan.offset_of(name)
        assert offset % array.itemsize == 0 and array.nbytes <= self.plan.size_of(name), name
        held = self.arena[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
        return Held(held, False)

    def run_graph(self, graph, order, feeds, outer, path):
        values = outer.new_child()
        values.update({t.name: Held(numpy_helper.to_array(t), True) for t in graph.initializer})
        for name, array in feeds.items():
            values[name] = self.store(name, array, path)
            values[name].array[...] = array
        for node in (graph.node[index] for index in order):
            operands = [values[name] for name in node.input if name]
            control = getattr(self, f"run_{node.op_type.lower()}", None)
            results = control(node, values, path) if control else self.compute(node, values)
            for name, result in zip(filter(None, node.output), results, strict=True):
                if name not in self.planned:
                    assert all(operand.is_weight for operand in operands), name
                    values[name] = Held(result, True)
                    continue
                values[name] = self.store(name, result, path)
                # A reshape's bytes are promised to be there, unless they come from outside a body.
                is_view = self.share != "none" and node.op_type in RESHAPES
                if not is_view or node.input[0] not in values.maps[0]:
                    self.write(node, [each.array for each in operands], values[name].array, result)
        return [values[output.name].array.copy() for output in graph.output]

    def write(self, node, operands, target, result):
        for operand in operands:
            if np.shares_memory(operand, target):
                assert (operand.ctypes.data, operand.nbytes) == (target.ctypes.data, target.nbytes)
                is_view = self.share != "none" and operand.tobytes() == result.tobytes()
                assert is_view or (self.share == "in-place" and node.op_type in self.in_place), node
        target[...] = result

    def compute(self, node, values):
        names = dict.fromkeys(filter(None, node.input))
        feeds = {name: values[name].array for name in names if not values[name].is_weight}
        key = node.SerializeToString()
        if key not in self.sessions:
            weights = [numpy_helper.from_array(values[n].array, n) for n in names if n not in feeds]
            inputs = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in feeds.items()
            ]
            outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
            graph = helper.make_graph([node], "node", inputs, outputs, weights)
            model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=10)
            self.sessions[key] = session_for(model)
        return self.sessions[key].run(None, feeds)

    def body(self, node, attribute, inputs, values, path):
        graph = helper.get_node_attr_value(node, attribute)
        feeds = {each.name: np.array(x) for each, x in zip(graph.input, inputs, strict=True)}
        path = f"{path}{node.output[0]}/{attribute}/"
        return self.run_graph(graph, range(len(graph.node)), feeds, values, path)

    def run_if(self, node, values, path):
        branch = "then_branch" if values[node.input[0]].array else "else_branch"
        return self.body(node, branch, [], values, path)

    def run_loop(self, node, values, path):
        turns, going, *carried = (values[name].array.copy() for name in node.input)
        rows = []
        while going and len(rows) < turns:
            going, *results = self.body(node, "body", [len(rows), going, *carried], values, path)
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        return [*carried, *map(np.stack, zip(*rows, strict=True))]

    def run_scan(self, node, values, path):
        *states, sequence = (values[name].array for name in node.input)
        rows = []
        for item in sequence:
            results = self.body(node, "body", [*states, item], values, path)
            states = results[: len(states)]
            rows.append(results[len(states) :])
        return [*states, *map(np.stack, zip(*rows, strict=True))]
