"""Races `mempool.executorch.planning_pass` against ExecuTorch's own planner, on real models.

    python bench plans executorch [--xnnpack] [--fold] [--cache FOLDER] [NAME...]

Every program runs in ExecuTorch's runtime, and its outputs must equal, bit for bit, those under
ExecuTorch's plan. Needs transformers. Without XNNPACK, convolutions take minutes.
"""

import argparse
import copy
import logging
import statistics
import warnings
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
from executorch.runtime import Runtime
from planner_architectures import BUILT, exported

from mempool.executorch import IN_PLACE_OPS, planning_pass

PASSES = {
    "executorch": MemoryPlanningPass,
    "packed": lambda: planning_pass(not_in_place=IN_PLACE_OPS),
    "default": planning_pass,
    "reordered": lambda: planning_pass(reorder=True),
}


def program_for(name: str, cache: Path | None) -> torch.export.ExportedProgram:
    if cache is None:
        return exported(name)
    path = cache / f"{name}.pt2"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        torch.export.save(exported(name), path)
    return torch.export.load(path)


def race(program: torch.export.ExportedProgram, options: argparse.Namespace) -> dict[str, int]:
    inputs, _ = program.example_inputs
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[XnnpackPartitioner()] if options.xnnpack else None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    if options.fold:
        constant_prop_pass(edge.exported_program(), custom_skip_targets=set())
    sizes, outputs, ran = {}, [], set()
    for label, make_pass in PASSES.items():
        config = ExecutorchBackendConfig(memory_planning_pass=make_pass())
        lowered = copy.deepcopy(edge).to_executorch(config)
        (method,) = lowered.executorch_program.execution_plan
        sizes[label] = sum(method.non_const_buffer_sizes)
        if not options.sizes_only and lowered.buffer not in ran:
            ran.add(lowered.buffer)
            loaded = Runtime.get().load_program(lowered.buffer)
            outputs.append([each.clone() for each in loaded.load_method("forward").execute(inputs)])
            assert all(x.isfinite().all() and x.any() for x in outputs[0]), "this proves nothing"
            torch.testing.assert_close(outputs[-1], outputs[0], rtol=0, atol=0)
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BUILT))
    parser.add_argument("--xnnpack", action="store_true", help="delegate what XNNPACK can run")
    parser.add_argument("--fold", action="store_true", help="fold constants first, for every pass")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep the exports here")
    parser.add_argument("--sizes-only", action="store_true", help="do not run the programs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    _unsafe_reset_threadpool(torch.get_num_threads())
    print(f"{'bytes':18}" + "".join(f"{label:>15}" for label in PASSES))
    rows = []
    for name in options.names or BUILT:
        sizes = race(program_for(name, options.cache), options)
        rows.append(sizes)
        print(f"{name:18}" + "".join(f"{size:15,}" for size in sizes.values()), flush=True)
    for label in list(PASSES)[1:]:
        ratios = [sizes[label] / sizes["executorch"] for sizes in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"{label} / executorch: geometric mean {mean:.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
