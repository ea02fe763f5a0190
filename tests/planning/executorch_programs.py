"""Lowers small modules, and runs them in ExecuTorch's runtime."""

import copy

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime


def module_of(forward, **members):
    module = type("Module", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        (module.register_buffer if torch.is_tensor(member) else module.add_module)(name, member)
    return module.eval()


def edge_of(programs, partitioner=None):
    config = EdgeCompileConfig(_check_ir_validity=False)
    return to_edge_transform_and_lower(programs, partitioner=partitioner, compile_config=config)


class Lowered:
    def __init__(self, edge, planner, **options):
        config = ExecutorchBackendConfig(memory_planning_pass=planner, **options)
        self.manager = copy.deepcopy(edge).to_executorch(config)
        methods = self.manager.executorch_program.execution_plan
        self.arenas = {method.name: method.non_const_buffer_sizes[1:] for method in methods}
        self.size = sum(map(sum, self.arenas.values()))
        self._program = Runtime.get().load_program(self.manager.buffer)
        self._methods = {name: self._program.load_method(name) for name in self.arenas}

    def __call__(self, *inputs, method="forward"):
        outputs = self._methods[method].execute([each.clone() for each in inputs])
        return [each.clone() for each in outputs]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
