"""Trace files: versioned JSON, written whole or not at all, and checked when read."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from mempool._files import FilePath, write_text
from mempool._sizes import format_size
from mempool._tracing.decoding import decoder
from mempool._tracing.records import NodeKind, TraceData

FORMAT = "mempool-trace"
VERSION = 1
MAX_FILE_BYTES = 2**30
MAX_STACK_DEPTH = 256


def save(data: TraceData, path: FilePath) -> None:
    document = {"format": FORMAT, "version": VERSION, **_fields_of(data)}
    write_text(path, json.dumps(document, default=_fields_of, separators=(",", ":")) + "\n")


def _fields_of(record: Any) -> dict[str, Any]:
    """Fields at their defaults are left out, which halves a file of many spans."""
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {field.name: value for field, value in values if value != field.default}


def load(path: FilePath) -> TraceData:
    try:
        return _decode(_parse(Path(path)))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _parse(path: Path) -> object:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(
            f"too large for a mempool trace: the most is {format_size(MAX_FILE_BYTES)}"
        )
    content = path.read_bytes()
    if not content.strip():
        raise ValueError("the file is empty")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in content[:200]:
            raise ValueError(f"the trace is truncated or damaged: {error}") from None
        raise ValueError(f"not a mempool trace, nor complete JSON: {error}") from None


def _decode(document: object) -> TraceData:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'not a mempool trace: it is JSON, but lacks "format": "{FORMAT}"')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"the trace is damaged: {version!r} is not a format version")
    if version > VERSION:
        raise ValueError(
            f"the trace has format version {version}, newer than the {VERSION} that this release "
            "reads: upgrade mempool"
        )
    try:
        data: TraceData = decoder(TraceData)(document)
        _check_nodes(data)
        _check_sites(data)
    except ValueError as error:
        raise ValueError(f"the trace is damaged: {error}") from None
    return data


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
    for place, device in enumerate(data.devices):
        if device.last_refusal:
            name = f"devices[{place}].last_refusal.site"
            _require_index(name, device.last_refusal.site, len(data.sites))
