"""Plans real models, runs each out of its arena, and races the arena's size against peers'.

    python bench/planner_models.py [NAME...]

Needs PyTorch and transformers. ExecuTorch's planner joins the race if it is installed.
"""

import argparse
import importlib.util
import logging
import statistics
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from planner_architectures import BUILT, PUBLISHED

import mempool

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "planning"))
from onnx_arena import ArenaRuntime, session_for

ALIGNMENT = 16  # that of both peers
SEARCH = {"alignment": ALIGNMENT, "time_limit": 2}
SMALLEST = {"share": "in-place", "reorder": True, **SEARCH}


def greedy_by_size(plan: mempool.ModelPlan) -> int:
    """TensorFlow Lite Micro's rule: largest first, each in the lowest gap that holds it."""
    placed: list[tuple[int, int, int, int]] = []
    for buffer in sorted(plan._layout.buffers, key=lambda buffer: -buffer.size):
        size, offset = -(-buffer.size // ALIGNMENT) * ALIGNMENT, 0
        for begin, end, lower, upper in sorted(placed):
            if lower < buffer.upper and buffer.lower < upper:
                if begin - offset >= size:
                    break
                offset = max(offset, end)
        placed.append((offset, offset + size, buffer.lower, buffer.upper))
    return max(end for _, end, _, _ in placed)


def race_onnx(model: onnx.ModelProto, feeds: dict, dims: dict[str, int]) -> dict[str, int]:
    plain = mempool.plan_model(model, dims, **SEARCH)
    smallest = mempool.plan_model(model, dims, **SMALLEST)
    softmax = mempool.plan_model(model, dims, in_place_ops=["Softmax"], **SMALLEST)
    expected, runtime = session_for(model).run(None, feeds), ArenaRuntime(model)
    for plan, *how in ((plain, "none"), (smallest, "in-place"), (softmax, "in-place", ["Softmax"])):
        for found, wanted in zip(runtime.run(plan, feeds, *how), expected, strict=True):
            assert np.isfinite(wanted).all() and wanted.any(), "this output would prove nothing"
            np.testing.assert_array_equal(found, wanted)
    return {
        "greedy": greedy_by_size(plain),
        "default": plain.size,
        "smallest": smallest.size,
        "softmax too": softmax.size,
    }


def race_executorch(program: torch.export.ExportedProgram) -> dict[str, int]:
    """Both planners get the same graph: ExecuTorch's own, with its constants folded."""
    from executorch.exir import EdgeCompileConfig, to_edge
    from executorch.exir.passes.constant_prop_pass import constant_prop_pass

    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    lowered = constant_prop_pass(edge.exported_program(), custom_skip_targets=set())
    sizes = {
        "edge views": mempool.plan_model(lowered, share="views", **SEARCH).size,
        "edge smallest": mempool.plan_model(lowered, **SMALLEST).size,
    }
    (theirs,) = edge.to_executorch().executorch_program.execution_plan
    return {"executorch": sum(theirs.non_const_buffer_sizes), **sizes}


def race(name: str) -> dict[str, int]:
    if name in PUBLISHED:
        tokens = np.random.default_rng(0).integers(1000, 30000, (8, 128))
        feeds = {
            "input_ids": tokens,
            "attention_mask": tokens * 0 + 1,
            "token_type_ids": tokens * 0,
        }
        model = onnx.load(hf_hub_download(*PUBLISHED[name]))
        return race_onnx(model, feeds, {"batch_size": 8, "sequence_length": 128})
    torch.manual_seed(0)
    module, inputs = BUILT[name]()
    with torch.no_grad():
        # Untrained batch norms would let a deep network's activations fade to zero.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        module.train()(*inputs)
        program = torch.export.export(module.eval(), inputs)
    model = torch.onnx.export(program, verbose=False).model_proto
    feeds = {value.name: x.numpy() for value, x in zip(model.graph.input, inputs, strict=True)}
    sizes = race_onnx(model, feeds, {})
    return sizes | race_executorch(program) if importlib.util.find_spec("executorch") else sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*BUILT, *PUBLISHED]))
    names = parser.parse_args().names or [*BUILT, *PUBLISHED]
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    columns = (
        "greedy",
        "default",
        "smallest",
        "softmax too",
        "executorch",
        "edge views",
        "edge smallest",
    )
    print(f"{'bytes':18}" + "".join(f"{column:>15}" for column in columns))
    rows = []
    for name in names:
        rows.append(sizes := race(name))
        cells = (f"{sizes[column]:15,}" for column in columns if column in sizes)
        print(f"{name:18}" + "".join(cells), flush=True)
    for ours, theirs in (
        ("smallest", "default"),
        ("softmax too", "default"),
        ("smallest", "greedy"),
        ("edge smallest", "executorch"),
    ):
        if ratios := [sizes[ours] / sizes[theirs] for sizes in rows if ours in sizes]:
            mean = statistics.geometric_mean(ratios)
            print(f"{ours} / {theirs}: geometric mean {mean:.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
