"""mempool's benchmarks: `python bench GROUP [NAME] [OPTIONS]`.

With no NAME, a group runs its first benchmark. Each takes --help.
"""

import ast
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
GROUPS = {
    "programs": {
        "race": "programs/race.py",
        "over-peers": "programs/over_peers.py",
        "paired": "programs/paired.py",
        "time-left": "programs/time_left.py",
        "dask": "programs/dask_job.py",
        "verdicts": "programs/false_verdicts.py",
    },
    "calls": {"micro": "calls/micro.py"},
    "memory": {"footprint": "memory/footprint.py", "pauses": "memory/pauses.py"},
    "services": {
        "web": "services/web.py",
        "slow": "services/slow_service.py",
        "arrow": "services/arrow_pools.py",
    },
    "cuda": {
        "report": "cuda_report.py",
        "pools": "gpu/cuda_pools.py",
        "programs": "gpu/cuda_programs.py",
    },
    "plans": {
        "packing": "plans/planner.py",
        "models": "plans/planner_models.py",
        "executorch": "plans/planner_executorch.py",
        "tflite": "plans/planner_tflite.py",
    },
    "features": {
        "planned": "features/planned.py",
        "planned-memory": "features/planned_footprint.py",
        "tensors": "features/tensors.py",
        "sparsity": "features/sparsity.py",
        "tracing": "features/tracing.py",
    },
    "manual": {"update": "manual.py", "machine": "machine.py"},
}


def usage() -> str:
    lines = [__doc__]
    for group, scripts in GROUPS.items():
        for name, script in scripts.items():
            summary = ast.get_docstring(ast.parse((HERE / script).read_text())) or ""
            lines.append(f"  {group + ' ' + name:24} {summary.splitlines()[0]}")
    return "\n".join(lines)


def main(group: str = "", *arguments: str) -> None:
    if group not in GROUPS:
        print(usage())
        sys.exit(0 if group in ("", "-h", "--help") else f"There is no group {group!r}.")
    scripts = GROUPS[group]
    is_named = bool(arguments) and arguments[0] in scripts
    script = HERE / scripts[arguments[0] if is_named else next(iter(scripts))]
    sys.argv = [str(script), *arguments[is_named:]]
    sys.path[:1] = [str(script.parent), str(HERE)]
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
