"""Turns C's snapshot and Python's notes into a trace's records."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from mempool._tracing.intervals import union_length
from mempool._tracing.notes import Notes, SpanNote, TensorNote
from mempool._tracing.records import (
    Change,
    DeviceMemory,
    DeviceUsage,
    GraphNode,
    Holding,
    Moment,
    NodeKind,
    Refusal,
    Residency,
    Resident,
    Sample,
    Site,
    SparsityFinding,
    TraceData,
)
from mempool._tracing.stacks import Sources, collect_sites
from mempool._tracing.tensors import TensorFacts


def assemble(notes: Notes, snapshot: dict[str, Any], sources: Sources) -> TraceData:
    frames, sites, merged_into = collect_sites(snapshot, sources)
    devices = tuple(
        _device_usage(
            figures,
            [site for site in sites if site.device == number],
            merged_into,
            notes.earlier_bytes.get(figures["name"], 0),
        )
        for number, figures in enumerate(snapshot["devices"])
    )
    for note in notes.spans.values():
        if note.end_ns is None:
            note.end_ns = snapshot["duration_ns"]
    nodes, findings = _build_graph(notes, snapshot["spans"], [each.name for each in devices])
    return TraceData(
        nodes,
        devices,
        frames,
        sites,
        findings,
        notes.dropped_nodes,
        snapshot["shortened_stacks"],
        snapshot["lost_allocations"],
        snapshot["sampled_allocations"],
        tuple(map(Resident._make, snapshot["resident"])),
        snapshot["peak_resident_bytes"],
        snapshot["start_ns"],
        residency=_residency(snapshot.get("residency"), merged_into),
        history=_history(snapshot.get("history", ()), merged_into),
    )


def _residency(figures: dict[str, Any] | None, merged_into: list[int]) -> Residency | None:
    if figures is None:
        return None
    rows: defaultdict[int, list[list[int]]] = defaultdict(list)
    for site, *amounts in figures["holdings"]:
        rows[merged_into[site]].append(amounts)
    return Residency(
        figures["peak_ns"],
        figures["earlier_bytes"],
        figures["kept_bytes"],
        figures["tracer_bytes"],
        tuple(Holding(site, *map(sum, zip(*its, strict=True))) for site, its in rows.items()),
    )


def _history(moments: list[Any], merged_into: list[int]) -> tuple[Moment, ...]:
    levels: Counter[int] = Counter()
    totals: Counter[int] = Counter()
    history = []
    for time_ns, cpu_ns, changes in moments:
        for site, nbytes in changes:
            totals[merged_into[site]] += nbytes - levels[site]
            levels[site] = nbytes
        changed = sorted({merged_into[site] for site, _ in changes})
        history.append(Moment(time_ns, cpu_ns, tuple(Change(s, totals[s]) for s in changed)))
    return tuple(history)


def _device_usage(
    figures: dict[str, Any], sites: list[Site], merged_into: list[int], earlier_bytes: int
) -> DeviceUsage:
    refusal = figures["last_refusal"] and Refusal(*figures["last_refusal"])
    return DeviceUsage(
        name=figures["name"],
        allocation_count=sum(site.allocation_count for site in sites),
        allocated_bytes=sum(site.allocated_bytes for site in sites),
        peak_bytes=figures["peak_bytes"],
        peak_ns=figures["peak_ns"],
        peak_reserved_bytes=figures["peak_reserved_bytes"],
        final_bytes=sum(site.final_bytes for site in sites),
        earlier_bytes=earlier_bytes,
        refusal_count=figures["refusal_count"],
        last_refusal=refusal and refusal._replace(site=merged_into[refusal.site]),
        resolution_ns=figures["resolution_ns"],
        timeline=tuple(map(Sample._make, figures["timeline"])),
    )


def _build_graph(
    notes: Notes, span_figures: list[Any], device_names: list[str]
) -> tuple[tuple[GraphNode, ...], tuple[SparsityFinding, ...]]:
    """Number the nodes in order of their start, which puts parents before their children."""
    spans, tensors = notes.spans, list(notes.tensors)
    starts = [(note.start_ns, False, number) for number, note in spans.items()]
    starts += [(note.start_ns, True, place) for place, note in enumerate(tensors)]
    starts.sort()
    ids: dict[int | None, int] = {
        number: node_id for node_id, (_, is_tensor, number) in enumerate(starts) if not is_tensor
    }
    children: defaultdict[int | None, list[SpanNote]] = defaultdict(list)
    for number, note in spans.items():
        children[span_figures[number][0]].append(note)
    attached: defaultdict[int, list[TensorFacts]] = defaultdict(list)
    for tensor in tensors:
        attached[tensor.span].append(tensor.facts)

    nodes, findings = [], []
    for node_id, (_, is_tensor, number) in enumerate(starts):
        if is_tensor:
            nodes.append(_tensor_node(node_id, tensors[number], ids))
            finding = tensors[number].finding
            if finding:
                findings.append(replace(finding, node_id=node_id))
            continue
        parent, *_, tallies = span_figures[number]
        memory = tuple(sorted(DeviceMemory(device_names[each[0]], *each[1:]) for each in tallies))
        node = _span_node(node_id, ids.get(parent), spans[number], children.get(number, []), memory)
        nodes.append(_with_outputs(node, attached.get(number, [])))
    return tuple(nodes), tuple(findings)


def _tensor_node(node_id: int, note: TensorNote, ids: dict[int | None, int]) -> GraphNode:
    return GraphNode(
        node_id,
        ids[note.span],
        note.name,
        NodeKind.TENSOR,
        note.start_ns,
        shape=note.facts.shape,
        dtype=note.facts.dtype,
        device=note.facts.device,
        dense_bytes=note.facts.dense_bytes,
        producer_id=ids.get(note.producer),
    )


def _span_node(
    node_id: int,
    parent_id: int | None,
    note: SpanNote,
    children: list[SpanNote],
    memory: tuple[DeviceMemory, ...],
) -> GraphNode:
    start, end = note.start_ns, note.end_ns or 0
    # Children overlap under asyncio, and a task can outlive the span that started it.
    in_children = union_length((each.start_ns, min(each.end_ns or 0, end)) for each in children)
    return GraphNode(
        node_id,
        parent_id,
        note.name,
        note.kind,
        start,
        host_self_time_ns=max(end - start - in_children, 0),
        host_total_time_ns=max(end - start, 0),
        device_timings=note.device_timings,
        allocated_bytes=sum(each.allocated_bytes for each in memory),
        peak_live_bytes=max((each.peak_live_bytes for each in memory), default=0),
        residual_bytes=sum(each.residual_bytes for each in memory),
        device_memory=memory,
        thread=note.thread,
        error=note.error,
    )


def _with_outputs(node: GraphNode, outputs: list[TensorFacts]) -> GraphNode:
    """An operation also describes its result: the tensors attached to it."""
    if node.kind is not NodeKind.OP or not outputs:
        return node
    node = replace(node, dense_bytes=sum(each.dense_bytes for each in outputs))
    if len(outputs) > 1:
        return node
    return replace(node, shape=outputs[0].shape, dtype=outputs[0].dtype, device=outputs[0].device)
