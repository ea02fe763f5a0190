"""What `mempool report --json` prints."""

from collections.abc import Sequence
from typing import Any

from mempool._tracing import processes
from mempool._tracing.accounts import account_for
from mempool._tracing.growth import WHOLE_RUN, Window, check_window, growing
from mempool._tracing.lines import HOST, NO_STACK
from mempool._tracing.records import Frame, TraceData


def as_json(run: Sequence[TraceData], window: Window = WHOLE_RUN) -> dict[str, Any]:
    check_window(window, run)
    each_process = [
        {
            "pid": processes.pid_of(data),
            "name": data.nodes[0].name,
            "ended_by": data.nodes[0].error,
            **_figures([data], _shifted(window, (data.clock_ns - run[0].clock_ns) / 1e9)),
        }
        for data in run
    ]
    return _figures(run, window) | {"processes": each_process}


def _shifted(window: Window, seconds: float) -> Window:
    return Window(*(None if bound is None else bound - seconds for bound in window))


def _place(frame: Frame | None) -> dict[str, Any]:
    if frame is None:
        return {"file": NO_STACK, "line": 0, "function": None}
    return {"file": frame.file, "line": frame.line, "function": frame.function}


def _figures(run: Sequence[TraceData], window: Window) -> dict[str, Any]:
    account = account_for(run)
    lines = processes.joint_lines(run).get(HOST, [])
    return {
        "unexplained_bytes": account.unexplained_bytes,
        "peak_resident_bytes": processes.joint_resident_peak(run),
        "peak_bytes": processes.joint_peak(run),
        "complete": processes.is_complete(run),
        "causes": {
            "earlier_bytes": account.earlier_bytes,
            "kept_bytes": account.kept_bytes,
            "tracer_bytes": account.tracer_bytes,
        },
        "growing": [
            {
                **_place(growth.frame),
                "bytes": growth.nbytes,
                "bytes_per_second": round(growth.bytes_per_second),
                "device": growth.device,
                "estimate": growth.is_estimate,
                "steady": growth.is_steady,
                "processes": growth.process_count,
            }
            for growth in growing(run, window)
        ],
        "lines": [
            {
                **_place(line.frame),
                "bytes": line.peak_bytes,
                "native_bytes": line.native_peak_bytes,
                "estimated_bytes": line.estimated_bytes,
                "unwritten_bytes": line.unwritten_bytes,
                "count": line.peak_count,
            }
            for line in sorted(lines, key=lambda line: -line.peak_bytes)
            if line.peak_bytes or line.unwritten_bytes
        ],
    }
