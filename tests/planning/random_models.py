"""Seeded ONNX graphs of matrices, with views, broadcasts, narrow types, constants and bodies."""

import itertools
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
PLAIN = ("unary", "unary", "binary", "binary", "reshape", "transpose", "matmul", "concat")
EVERY = (*PLAIN, "reduce", "split", "narrow", "where", "constant", "branch", "loop", "scan")


def random_model(seed, steps, kinds=EVERY):
    """Return a model, and inputs for it."""
    builder = Builder(random.Random(seed), itertools.count(), [], {})
    for _ in range(builder.choose.randint(1, 3)):
        builder.shapes[builder.name()] = builder.choose.choice([(3, 4), (1, 5), (4, 4), (6, 2)])
    feeds = {name: builder.numbers(shape) for name, shape in builder.shapes.items()}
    builder.grow(steps, kinds)
    made = [name for name in builder.shapes if name not in feeds]
    read = {name for node in builder.nodes for name in node.input}
    outputs = [name for name in made if builder.choose.random() < (0.1 if name in read else 0.8)]
    graph = helper.make_graph(
        builder.nodes,
        "random",
        [helper.make_tensor_value_info(name, FLOAT, x.shape) for name, x in feeds.items()],
        [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs or made[-1:]],
        builder.weights,
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8), feeds


class Builder:
    def __init__(self, choose, counter, weights, shapes):
        self.choose, self.counter, self.weights, self.shapes = choose, counter, weights, shapes
        self.nodes = []

    def name(self):
        return f"v{next(self.counter)}"

    def numbers(self, shape):
        return np.random.default_rng(self.choose.getrandbits(32)).normal(size=shape).astype("f4")

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), self.name()))
        return self.weights[-1].name

    def add(self, operator, inputs, *shapes, **attributes):
        outputs = [self.name() for _ in shapes]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        self.shapes.update({n: shape for n, shape in zip(outputs, shapes, strict=True) if shape})
        return outputs[0]

    def pick(self, fits=lambda shape: True):
        names = [name for name, shape in self.shapes.items() if fits(shape)]
        return self.choose.choice(names[-self.choose.choice([2, 6, 100]) :])

    def grow(self, steps, kinds):
        for _ in range(steps):
            x = self.pick()
            getattr(self, self.choose.choice(kinds))(x, *self.shapes[x])

    def unary(self, x, *shape):
        self.add(self.choose.choice(["Relu", "Tanh", "Neg", "Softmax", "Identity"]), [x], shape)

    def binary(self, x, rows, columns):
        other = self.pick(lambda shape: shape[0] in (1, rows) and shape[1] in (1, columns))
        operands = self.choose.sample([x, other], 2)
        self.add(self.choose.choice(["Add", "Sub", "Max"]), operands, (rows, columns))

    def reshape(self, x, rows, columns):
        shape = self.choose.choice([(columns, rows), (1, rows * columns), (rows, columns)])
        self.add("Reshape", [x, self.weight(shape)], shape)

    def transpose(self, x, rows, columns):
        self.add("Transpose", [x], (columns, rows))

    def matmul(self, x, rows, columns):
        width = self.choose.choice([1, 3, 4, 9])
        self.add("MatMul", [x, self.weight(self.numbers((columns, width)))], (rows, width))

    def concat(self, x, rows, columns):
        other = self.pick(lambda shape: shape[0] == rows)
        self.add("Concat", [x, other], (rows, columns + self.shapes[other][1]), axis=1)

    def reduce(self, x, rows, columns):
        self.add("ReduceMax", [x], (1, columns), axes=[0])

    def split(self, x, rows, columns):
        if rows < 2:
            return self.unary(x, rows, columns)
        self.add("Split", [x, self.weight([1, rows - 1])], (1, columns), (rows - 1, columns))

    def narrow(self, x, *shape):
        to = self.choose.choice([BOOL, TensorProto.FLOAT16, TensorProto.DOUBLE, FLOAT])
        # ONNX Runtime drops a pair of casts, and fails if a body reads its result.
        back = self.add("Cast", [self.add("Cast", [x], None, to=to)], None, to=FLOAT)
        self.add("Neg", [back], shape)

    def where(self, x, *shape):
        other = self.pick(lambda each: each == shape)
        mask = self.add("Less", [x, self.weight(np.float32(0))], None)
        self.add("Where", [mask, other, x], shape)

    def constant(self, x, *shape):
        zeros = self.add("ConstantOfShape", [self.weight(shape)], None)
        self.add("Mul", [self.add("Cos", [zeros], None), x], shape)

    def body(self, x, shape, inputs=(), leading=(), results=1):
        """A graph over this one's values, whose results have the shape of `x`."""
        inner = Builder(self.choose, self.counter, self.weights, {**self.shapes, x: shape})
        outputs = [(inner.add("Identity", [name], None), BOOL, ()) for name in leading]
        inner.grow(3, (*PLAIN, *PLAIN, "branch"))
        for _ in range(results):
            last = inner.add("Sub", [x, inner.pick(lambda each: each == shape)], shape)
            outputs.append((last, FLOAT, shape))
        ends = ([helper.make_tensor_value_info(*each) for each in end] for end in (inputs, outputs))
        return helper.make_graph(inner.nodes, self.name(), *ends)

    def branch(self, x, *shape):
        total = self.add("ReduceSum", [x], None, keepdims=0)
        condition = self.add("Less", [total, self.weight(np.float32(0))], None)
        branches = {name: self.body(x, shape) for name in ("then_branch", "else_branch")}
        self.add("If", [condition], shape, **branches)

    def loop(self, x, *shape):
        inputs = [(self.name(), INT64, ()), (self.name(), BOOL, ()), (self.name(), FLOAT, shape)]
        body = self.body(inputs[2][0], shape, inputs, [inputs[1][0]], results=2)
        self.add("Loop", [self.weight(3), self.weight(True), x], shape, None, body=body)
        self.add("Flatten", self.nodes[-1].output[1:], (3, shape[0] * shape[1]))

    def scan(self, x, rows, columns):
        shape = (1, columns)
        items = self.add("Unsqueeze", [x, self.weight([1])], None)
        item = self.name()
        body = self.body(item, shape, [(item, FLOAT, shape)])
        stacked = self.add("Scan", [items], None, body=body, num_scan_inputs=1)
        self.add("Flatten", [stacked], (rows, columns))
