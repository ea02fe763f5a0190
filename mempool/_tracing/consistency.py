"""Checks that a trace's parts agree with each other, before any report relies on them."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from mempool._tracing.records import NodeKind, Resident, Sample, TraceData

MAX_STACK_DEPTH = 256
TOTALS = ("allocation_count", "allocated_bytes", "peak_bytes", "final_bytes")


def check(data: TraceData) -> None:
    """Raise ValueError, naming the first part that is out of place."""
    _check_nodes(data)
    _check_sites(data)
    _check_devices(data)
    _check_timeline("resident", data.resident, data.peak_resident_bytes)
    _check_holdings(data)


def _require_index(name: str, index: int | None, count: int) -> None:
    if index is not None and index >= count:
        raise ValueError(f"{name} is {index}, but must be below {count}")


def _check_nodes(data: TraceData) -> None:
    if not data.nodes or data.nodes[0].kind is not NodeKind.ROOT:
        raise ValueError("nodes does not start with the root")
    for place, node in enumerate(data.nodes):
        if node.id != place:
            raise ValueError(f"nodes[{place}] has the id {node.id}")
        if place and node.parent_id is None:
            raise ValueError(f"nodes[{place}] has no parent")
        _require_index(f"nodes[{place}].parent_id", node.parent_id, place)
        _require_index(f"nodes[{place}].producer_id", node.producer_id, len(data.nodes))
    for place, finding in enumerate(data.sparsity):
        _require_index(f"sparsity[{place}].node_id", finding.node_id, len(data.nodes))


def _check_sites(data: TraceData) -> None:
    depths: list[int] = []
    for place, site in enumerate(data.sites):
        _require_index(f"sites[{place}].parent", site.parent, place)
        _require_index(f"sites[{place}].frame", site.frame, len(data.frames))
        _require_index(f"sites[{place}].device", site.device, len(data.devices))
        depths.append(0 if site.parent is None else depths[site.parent] + 1)
        _require_index(f"the depth of sites[{place}]", depths[-1], MAX_STACK_DEPTH + 1)
        if site.parent is not None and data.sites[site.parent].device != site.device:
            raise ValueError(f"sites[{place}] is on another device than its parent")


def _check_devices(data: TraceData) -> None:
    if len({device.name for device in data.devices}) < len(data.devices):
        raise ValueError("two devices have the same name")
    sums: Counter[tuple[int, str]] = Counter()
    for site in data.sites:
        for total in TOTALS:
            sums[site.device, total] += getattr(site, total)
    for place, device in enumerate(data.devices):
        name = f"devices[{place}]"
        for total in TOTALS:
            if getattr(device, total) != sums[place, total]:
                raise ValueError(
                    f"{name}.{total} is {getattr(device, total)}, but its sites add up to "
                    f"{sums[place, total]}"
                )
        if device.last_refusal:
            _require_index(f"{name}.last_refusal.site", device.last_refusal.site, len(data.sites))
        _check_timeline(f"{name}.timeline", device.timeline, device.peak_bytes)


def _check_holdings(data: TraceData) -> None:
    for place, holding in enumerate(data.residency.holdings if data.residency else ()):
        _require_index(f"residency.holdings[{place}].site", holding.site, len(data.sites))
    for place, moment in enumerate(data.history):
        for change in moment.changes:
            _require_index(f"a site of history[{place}]", change.site, len(data.sites))
    for earlier, later in pairwise(data.history):
        if later.time_ns < earlier.time_ns:
            raise ValueError("history goes back in time")


def _check_timeline(name: str, samples: Sequence[Sample | Resident], peak: int) -> None:
    if any(later.time_ns < earlier.time_ns for earlier, later in pairwise(samples)):
        raise ValueError(f"{name} goes back in time")
    if any(sample[1] > peak for sample in samples):
        raise ValueError(f"{name} rises above its peak")
