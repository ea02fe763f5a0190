"""Plans real ONNX models, and checks each plan by running it node by node out of its arena.

    python bench plans models [NAME...]

Needs PyTorch and transformers. ONNX Runtime gives the kernels and the expected outputs, but cannot
take a plan itself: `planner_executorch.py` and `planner_tflite.py` race runtimes that can.
"""

import argparse
import logging
import statistics
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from planner_architectures import BUILT, PUBLISHED, exported

import mempool

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "planning"))
from onnx_arena import ArenaRuntime, session_for

SEARCH = {"alignment": 16, "time_limit": 2}
SMALLEST = {"share": "in-place", "reorder": True, **SEARCH}


def race_onnx(model: onnx.ModelProto, feeds: dict, dims: dict[str, int]) -> dict[str, int]:
    plain = mempool.plan_model(model, dims, **SEARCH)
    smallest = mempool.plan_model(model, dims, **SMALLEST)
    softmax = mempool.plan_model(model, dims, in_place_ops=["Softmax"], **SMALLEST)
    expected, runtime = session_for(model).run(None, feeds), ArenaRuntime(model)
    for plan, *how in ((plain, "none"), (smallest, "in-place"), (softmax, "in-place", ["Softmax"])):
        for found, wanted in zip(runtime.run(plan, feeds, *how), expected, strict=True):
            assert np.isfinite(wanted).all() and wanted.any(), "this output would prove nothing"
            np.testing.assert_array_equal(found, wanted)
    return {"default": plain.size, "smallest": smallest.size, "softmax too": softmax.size}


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
    program = exported(name)
    inputs, _ = program.example_inputs
    model = torch.onnx.export(program, verbose=False).model_proto
    feeds = {value.name: x.numpy() for value, x in zip(model.graph.input, inputs, strict=True)}
    return race_onnx(model, feeds, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*BUILT, *PUBLISHED]))
    names = parser.parse_args().names or [*BUILT, *PUBLISHED]
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    columns = ("default", "smallest", "softmax too")
    print(f"{'bytes':18}" + "".join(f"{column:>15}" for column in columns))
    rows = []
    for name in names:
        rows.append(sizes := race(name))
        cells = (f"{sizes[column]:15,}" for column in columns)
        print(f"{name:18}" + "".join(cells), flush=True)
    for column in columns[1:]:
        mean = statistics.geometric_mean(sizes[column] / sizes["default"] for sizes in rows)
        print(f"{column} / default: geometric mean {mean:.3f}")


if __name__ == "__main__":
    main()
