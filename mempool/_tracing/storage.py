"""Trace files: versioned JSON, written whole or not at all, and checked when read."""

import contextlib
import dataclasses
import json
import os
import re
from typing import Any

from mempool._files import FilePath, write_text, wrong_kind
from mempool._sizes import format_size
from mempool._trace_files import worker_files
from mempool._tracing import consistency
from mempool._tracing.checkpoint import recover
from mempool._tracing.decoding import decode, parse_count, parse_fraction
from mempool._tracing.records import TraceData

FORMAT = "mempool-trace"
VERSION = 3
HEADER = {"format": FORMAT, "version": VERSION}
MAX_FILE_BYTES = 2**30
HEAD_BYTES = 2**16


def save(data: TraceData, path: FilePath) -> None:
    document = {**HEADER, **_fields_of(data)}
    write_text(path, json.dumps(document, default=_fields_of, separators=(",", ":")) + "\n")


def _fields_of(record: Any) -> dict[str, Any]:
    """Fields at their defaults are left out, which halves a file of many spans."""
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {field.name: value for field, value in values if value != field.default}


def load(path: FilePath) -> TraceData:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            head = file.read(HEAD_BYTES)
            _check_head(head, status.st_size)
            content = head + file.read(status.st_size or MAX_FILE_BYTES)
        return _decode(_parse(content), status.st_mtime)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def load_workers(first: TraceData, path: FilePath) -> list[TraceData]:
    """Return the traces that the same run's other processes left beside this one."""
    if first.process is None or not first.process.first:
        return []
    workers = []
    for name in worker_files(path):
        with contextlib.suppress(FileNotFoundError):  # A run that goes on removes old ones.
            data = load(name)
            if data.process and data.process.run_id == first.process.run_id:
                workers.append(data)
    return sorted(workers, key=lambda data: data.clock_ns)


def _check_head(head: bytes, size: int) -> None:
    if size > MAX_FILE_BYTES:
        most = format_size(MAX_FILE_BYTES)
        raise ValueError(f"too large for a mempool trace: the most is {most}")
    if re.fullmatch(rb"\s*([0-9a-f]{16})*", head):  # A process claims the file with such a mark.
        raise ValueError(
            "the file is empty, as after a run on a full disk, or one that started no Python with "
            "mempool"
        )
    text = head.decode(json.detect_encoding(head), "replace")
    if text.startswith("<!doctype html>"):
        raise ValueError("this is a page, not a trace: open it in a browser")
    # A tool that sorts keys moves the format's name back, behind "devices" or "clock_ns".
    first_key = re.match(r'\s*\{\s*(?:"(\w*)")?', text)
    is_ours = FORMAT in text or (first_key and first_key[1] in ("devices", "clock_ns"))
    if not first_key or (len(head) == HEAD_BYTES and not is_ours):
        raise wrong_kind("a mempool trace", head)


def _parse(content: bytes) -> object:
    try:
        return json.loads(
            content,
            parse_int=parse_count,
            parse_float=parse_fraction,
            parse_constant=parse_fraction,
        )
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in content[:200]:
            raise ValueError(f"the trace is truncated or damaged: {error}") from None
        raise ValueError(f"not a mempool trace, or a damaged one: {error}") from None


def _decode(document: object, written_at: float) -> TraceData:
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
        if "snapshot" in document:
            data = recover(document, written_at)
        else:
            data = decode(document, TraceData)
        consistency.check(data)
    except ValueError as error:
        raise ValueError(f"the trace is damaged: {error}") from None
    return data
