"""Builds small .tflite models, and runs them in TensorFlow Lite Micro."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import flatbuffers
import numpy as np
from tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

LARGEST_ARENA = 1 << 24


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


class Builder:
    """Tensors are indices into the subgraph that was begun last."""

    def __init__(self):
        self.model = table(
            "Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")]
        )
        self.random = np.random.default_rng(0)
        self.begin()

    def begin(self):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def buffer(self, data):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape, dtype="float32", scale=0.05, zero=0, **fields):
        name = f"t{len(self.model.subgraphs) - 1}.{len(self.graph.tensors)}"
        made = table("Tensor", shape=list(shape), name=name, **fields)
        made.type = getattr(schema.TensorType, dtype.upper())
        if dtype in ("int8", "int16"):
            made.quantization = table("QuantizationParameters", scale=[scale], zeroPoint=[zero])
        self.graph.tensors.append(made)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **fields):
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="int32", **fields):
        array = np.array(values, dtype)
        return self.tensor(array.shape, dtype, buffer=self.buffer(array.tobytes()), **fields)

    def weights(self, shape, dtype, scale=0.002):
        values = self.random.uniform(-1, 1, shape) * (0.3 if dtype == "float32" else 127)
        return self.constant(values, dtype, scale=scale)

    def apply(self, name, inputs, outputs, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        entry = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        entry.customCode = name if code == schema.BuiltinOperator.CUSTOM else None
        operator = table("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs)
        operator.outputs = outputs if isinstance(outputs, list) else [outputs]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = table(f"{options}Options", **fields)
        self.model.operatorCodes.append(entry)
        self.graph.operators.append(operator)
        return outputs

    def dense(self, x, width, dtype="float32"):
        rows, before = self.graph.tensors[x].shape
        inputs = [x, self.weights((width, before), dtype), -1]
        result = self.tensor((rows, width), dtype)
        return self.apply("FULLY_CONNECTED", inputs, result, "FullyConnected")

    def note(self, name, data):
        entry = table("Metadata", name=name, buffer=self.buffer(data))
        self.model.metadata = [*(self.model.metadata or ()), entry]

    def plan(self, offsets):
        self.note("OfflineMemoryAllocation", np.array([1, 0, len(offsets), *offsets], "<i4").data)

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(data)


@contextmanager
def interpreter_log():
    """The interpreter writes to the process's own standard error."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def accepts(data, size):
    """In a child, since some kernels crash when the arena runs out."""
    child = os.fork()
    if child == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            runtime.Interpreter.from_bytes(data, arena_size=size)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def smallest_arena(data):
    refused, accepted = 0, LARGEST_ARENA
    if not accepts(data, accepted):
        return None
    while accepted - refused > 1:
        middle = (refused + accepted) // 2
        refused, accepted = (refused, middle) if accepts(data, middle) else (middle, accepted)
    return accepted


def planned_bytes(data):
    """The part of the arena that holds tensors and scratch, as the interpreter reports it."""
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=LARGEST_ARENA)
    with interpreter_log() as log:
        interpreter.print_allocations()
        log.seek(0)
        return int(log.read().partition(b"allocation head ")[2].split()[0])


def outputs_of(data, arena_size=LARGEST_ARENA, calls=4):
    """The bytes of each output, over several calls, so that state shows."""
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_size)
    main, random = schema.Model.GetRootAs(data).Subgraphs(0), np.random.default_rng(1)
    outputs = []
    for call in range(calls):
        for index in range(main.InputsLength()):
            details = interpreter.get_input_details(index)
            dtype, values = np.dtype(details["dtype"]), random.uniform(-1, 1, details["shape"])
            if dtype.kind == "b":
                values = np.full(details["shape"], call % 2)
            elif dtype.kind in "iu":
                values = (values * min(np.iinfo(dtype).max, 2**15 - 1)).astype(np.int64)
            interpreter.set_input(values.astype(dtype), index)
        interpreter.invoke()
        outputs += [interpreter.get_output(i).tobytes() for i in range(main.OutputsLength())]
    return outputs


# The search forks, which a process with threads should not.
if __name__ == "__main__":
    print(*(smallest_arena(Path(name).read_bytes()) for name in sys.argv[1:]))
