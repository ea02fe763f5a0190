"""Plans .tflite models, and finds the smallest arena that TensorFlow Lite Micro accepts for each.

    python bench plans tflite MODEL.tflite...

Outputs must be equal bit for bit, over several calls. Needs the `tflite-micro` package. MLPerf
Tiny's models are in github.com/mlcommons/tiny, and more in github.com/tensorflow/tflite-micro.
"""

import argparse
import sys
import warnings
from pathlib import Path

import mempool

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "planning"))
from tflite_models import outputs_of, smallest_arena


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    warnings.filterwarnings("ignore", "no plan is written")
    print(f"{'bytes':44}{'before':>12}{'--share none':>14}{'default':>12}{'file grows':>12}")
    for path in parser.parse_args().models:
        original = path.read_bytes()
        before = smallest_arena(original)
        if before is None:
            print(f"{path.name:44}  the interpreter refuses it")
            continue
        arenas = []
        for share in ("none", None):
            plan = mempool.plan_model(path, share=share, time_limit=5, threads=1)
            planned = plan.to_tflite()
            arenas.append(smallest_arena(planned))
            assert arenas[-1] <= before
            assert outputs_of(planned, arenas[-1]) == outputs_of(original, before)
        growth = len(planned) - len(original)
        print(f"{path.name:44}{before:12,}{arenas[0]:14,}{arenas[1]:12,}{growth:12,}", flush=True)


if __name__ == "__main__":
    main()
