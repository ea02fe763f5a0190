"""Words a comparison. It reads only what `--json` prints, so the two cannot disagree."""

from collections.abc import Iterator
from typing import Any

from mempool._comparing.contenders import MEMPOOL, STOCK
from mempool._comparing.verdict import LEAST_ROUNDS
from mempool._sizes import format_size

Result = dict[str, Any]

SAME_SHARE = 0.03
DOUBTS = {
    "rounds": f"That takes at least {LEAST_ROUNDS} rounds.",
    "drift": "The machine's load drifted, or the program's own pace does: like runs took unlike "
    "times.\n      Try a quieter machine, or more --rounds.",
    "waiting": "The times differ, but not CPU time or page faults, so other work may be the cause.",
    "noise": "The rounds disagree too much. Try more --rounds.",
}


def describe(result: Result) -> str:
    lines = [*_table(result), "", _on_time(result), _on_cpu(result), _on_memory(result)]
    lines.append(_on_output(result))
    if "peers" in result:
        lines += ["", *_on_peers(result)]
    return "\n".join(lines)


def _contenders(result: Result) -> dict[str, Result]:
    return {STOCK: result[STOCK], MEMPOOL: result[MEMPOOL], **result.get("peers", {})}


def _table(result: Result) -> Iterator[str]:
    is_service = "idle_bytes" in result[STOCK]
    head = ["", "load's time" if is_service else "time", "range", "CPU time", "page faults"]
    rows = [[*head, "peak memory", *["at rest"] * is_service]]
    places = 3 if result[STOCK]["seconds"] < 10 else 1
    for name, each in _contenders(result).items():
        rows.append(
            [
                name,
                f"{each['seconds']:.{places}f} s",
                f"{min(each['times']):.{places}f} to {max(each['times']):.{places}f}",
                f"{each['cpu_seconds']:.{places}f} s",
                f"{each['page_faults']:,}",
                *(format_size(each[key]) for key in ("peak_bytes", "idle_bytes") if key in each),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _on_time(result: Result) -> str:
    if result["verdict"] == "unsure":
        return f"Time: cannot tell. {DOUBTS[result['doubt']]}"
    low, high = result["speedup_interval"]
    speed = f"{result['speedup']:.2f} times as fast (95% interval {low:.2f} to {high:.2f})"
    verdict = "about the same" if result["verdict"] == "same" else result["verdict"]
    return f"Time: {verdict} with mempool, {speed}."


def _change(result: Result, name: str, key: str) -> str:
    change = _contenders(result)[name][key] / max(result[STOCK][key], 1e-6) - 1
    if abs(change) < SAME_SHARE:
        return "about the same"
    return f"{abs(change):.0%} {'more' if change > 0 else 'less'}"


def _on_cpu(result: Result) -> str:
    faults = _change(result, MEMPOOL, "page_faults").replace("less", "fewer")
    if result["verdict"] == "unsure":  # Load moves CPU time too, but not the count of faults.
        return f"Page faults: {faults}."
    return f"CPU time: {_change(result, MEMPOOL, 'cpu_seconds')}. Page faults: {faults}."


def _on_memory(result: Result) -> str:
    line = f"Memory: {_change(result, MEMPOOL, 'peak_bytes')} at the peak"
    if "idle_bytes" in result[STOCK]:
        line += f", and {_change(result, MEMPOOL, 'idle_bytes')} at rest"
    return line + "."


def _on_output(result: Result) -> str:
    label = "The load's output" if "idle_bytes" in result[STOCK] else "Output"
    if result["same_output"]:
        return f"{label}: the same in every run."
    if result["stock_output_varies"]:
        return f"{label}: differs from run to run even without the pool, so it cannot be compared."
    return f"{label}: DIFFERS with the pool. Look for timings in it, or reads of np.empty arrays."


def _on_peers(result: Result) -> Iterator[str]:
    yield from _on_fastest(result)
    yield from _on_leanest(result, "Leanest", result["leanest"], "peak_bytes")
    if "leanest_at_rest" in result:
        yield from _on_leanest(result, "Leanest at rest", result["leanest_at_rest"], "idle_bytes")
    differing = [name for name, each in result["peers"].items() if not each["same_output"]]
    if differing and not result["stock_output_varies"]:
        yield f"Passed over, since the output DIFFERS: {', '.join(differing)}."
    if result["failed"]:
        yield f"Left out, since the program failed: {', '.join(result['failed'])}."
    if result["not_installed"]:
        yield f"Not installed: {', '.join(result['not_installed'])}."


def _on_fastest(result: Result) -> Iterator[str]:
    name, ties = result["fastest"], result["as_fast"]
    if name == STOCK:
        yield "Fastest: stock."
    elif STOCK in ties:
        yield f"Fastest in these runs: {name}, but it cannot be told from stock. To try it:"
    else:
        speedup = result[STOCK]["seconds"] / _contenders(result)[name]["seconds"]
        rivals = f" It cannot be told from {', '.join(ties)}." if ties else ""
        yield f"Fastest: {name}, {speedup:.2f} times as fast as stock.{rivals}"
    yield f"    {result['commands'][name]}"


def _on_leanest(result: Result, title: str, name: str, key: str) -> Iterator[str]:
    change = _change(result, name, key)
    if name == STOCK:
        yield f"{title}: stock."
    else:
        yield f"{title}: {name}, with {change} memory {'as' if 'same' in change else 'than'} stock."
    yield f"    {result['commands'][name]}"
