"""From runs to figures and verdicts.

Times are geometric means, so the mean of the rounds' speed-ups is exactly the ratio of the two
times that the table shows. bench programs verdicts measures how often these rules mislead.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from mempool._comparing.contenders import MEMPOOL, STOCK
from mempool._comparing.measurement import Run

RISK = 0.05
LEAST_ROUNDS = 3  # and one more to pick from several rivals
# These are differences of logarithms, so about shares.
NEGLIGIBLE = 0.02
MOST_SPREAD = 0.05  # of one contender's times, as a standard deviation, on a steady machine
WIDEST_TIE = 0.1  # an interval that reaches further does not show that two times are the same
NOTABLE_FAULTS = 0.2


class Judgement(NamedTuple):
    speedup: float
    speedup_interval: tuple[float, float] | None
    verdict: str  # "faster", "slower", "same" or "unsure"
    doubt: str | None = None  # why it is unsure: "rounds", "drift", "waiting" or "noise"


def judge(base: Sequence[Run], other: Sequence[Run], rivals: int = 1) -> Judgement:
    """Judge `other`. The more `rivals` it was picked from, the wider its interval must be."""
    before, after = _log_times(base), _log_times(other)
    gains = [first - second for first, second in zip(before, after, strict=True)]
    gain = statistics.fmean(gains)
    if len(gains) == 1:
        return Judgement(math.exp(gain), None, "unsure", "rounds")
    error = statistics.stdev(gains) / math.sqrt(len(gains))
    margin = student_t(len(gains) - 1, RISK / rivals) * error
    figures = math.exp(gain), (math.exp(gain - margin), math.exp(gain + margin))
    if len(gains) < LEAST_ROUNDS + (rivals > 1):
        return Judgement(*figures, "unsure", "rounds")

    drifts = max(spread(base), spread(other)) > MOST_SPREAD
    if abs(gain) <= max(margin, NEGLIGIBLE):
        if drifts or abs(gain) + margin > WIDEST_TIE:
            return Judgement(*figures, "unsure", "drift" if drifts else "noise")
        return Judgement(*figures, "same")
    # Load comes in spells, which Student's t does not allow for. So a difference that load could
    # have made must also hold between runs of different rounds.
    are_apart = _are_above(before, after) if gain > 0 else _are_above(after, before)
    is_explained = _is_explained(base, other, gain)
    if drifts and not (are_apart and is_explained):
        return Judgement(*figures, "unsure", "drift")
    if not are_apart and not is_explained:
        return Judgement(*figures, "unsure", "waiting")
    return Judgement(*figures, "faster" if gain > 0 else "slower")


def _are_above(higher: list[float], lower: list[float]) -> bool:
    """Mann and Whitney's test, made strict. Up to seven rounds, none may overlap."""
    rounds, ascending = len(higher), sorted(lower)
    exceptions = sum(rounds - bisect.bisect_left(ascending, each) for each in higher)
    deviation = rounds * math.sqrt((2 * rounds + 1) / 12)
    return exceptions <= max(rounds**2 / 2 - 3.1 * deviation, 0)


def _is_explained(base: Sequence[Run], other: Sequence[Run], gain: float) -> bool:
    """Whether CPU time or page faults, which an allocator can change, went the same way."""
    before, after = _figures(base), _figures(other)
    cpu, faults = (
        math.copysign(1, gain) * math.log(max(before[key], 1e-6) / max(after[key], 1e-6))
        for key in ("cpu_seconds", "page_faults")
    )
    return cpu >= abs(gain) / 4 or faults >= NOTABLE_FAULTS


def _log_times(runs: Sequence[Run]) -> list[float]:
    return [math.log(run.seconds) for run in runs]


def spread(runs: Sequence[Run]) -> float:
    return statistics.stdev(_log_times(runs)) if len(runs) > 1 else 0.0


def student_t(freedom: int, risk: float) -> float:
    """Return the t whose two tails hold `risk`, by bisecting on atan(t / sqrt(freedom))."""

    def share_within(angle: float) -> float:
        # The integral of cos ** (freedom - 1), over its whole, by the reduction formula.
        is_odd = freedom % 2
        share = 2 * angle / math.pi if is_odd else 0.0
        term = math.sin(angle) * (2 * math.cos(angle) / math.pi if is_odd else 1)
        for power in range(is_odd, freedom - 1, 2):
            share += term
            term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
        return share

    low, high = 0.0, math.pi / 2
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if share_within(middle) < 1 - risk else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _figures(runs: Sequence[Run]) -> dict[str, Any]:
    figures = {
        "seconds": math.exp(statistics.fmean(_log_times(runs))),
        "spread": spread(runs),
        "times": [run.seconds for run in runs],
        "cpu_seconds": statistics.geometric_mean(max(run.cpu_seconds, 1e-6) for run in runs),
        "page_faults": statistics.median_high(run.page_faults for run in runs),
        "peak_bytes": statistics.median_high(run.peak_bytes for run in runs),
    }
    idle = [run.idle_bytes for run in runs if run.idle_bytes is not None]
    if idle:
        figures["idle_bytes"] = statistics.median_high(idle)
    return figures


def summarise(runs: dict[str, list[Run]]) -> dict[str, Any]:
    """Return what `--json` prints of stock and mempool."""
    return {
        STOCK: _figures(runs[STOCK]),
        MEMPOOL: _figures(runs[MEMPOOL]),
        **_against_stock(runs, MEMPOOL, rivals=1),
        "stock_output_varies": len(_outputs(runs[STOCK])) > 1,
        "rounds": len(runs[STOCK]),
    }


def rank(runs: dict[str, list[Run]]) -> dict[str, Any]:
    """Return what `--peers` adds. A contender that changes the program's output cannot win."""
    figures = {name: _figures(each) for name, each in runs.items()}
    rivals = len(runs) - 1
    judged = {name: _against_stock(runs, name, rivals) for name in runs}
    output_varies = len(_outputs(runs[STOCK])) > 1
    sound = [name for name in runs if output_varies or judged[name]["same_output"]]
    fastest = min(sound, key=lambda name: figures[name]["seconds"])
    ranking = {
        "peers": {
            name: figures[name] | judged[name] for name in runs if name not in (STOCK, MEMPOOL)
        },
        "fastest": fastest,
        "as_fast": [
            name
            for name in sound
            if name != fastest and judge(runs[name], runs[fastest], rivals).verdict != "faster"
        ],
        "leanest": min(sound, key=lambda name: figures[name]["peak_bytes"]),
    }
    if "idle_bytes" in figures[STOCK]:
        ranking["leanest_at_rest"] = min(sound, key=lambda name: figures[name]["idle_bytes"])
    return ranking


def _against_stock(runs: dict[str, list[Run]], name: str, rivals: int) -> dict[str, Any]:
    same_output = len(_outputs(runs[STOCK] + runs[name])) == 1
    return {**judge(runs[STOCK], runs[name], rivals)._asdict(), "same_output": same_output}


def _outputs(runs: Sequence[Run]) -> set[str]:
    return {run.output_digest for run in runs}
