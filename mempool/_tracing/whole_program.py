"""`mempool run --trace`: records each process from its start.

C keeps a checkpoint in the file all along. A process that ends in good order replaces that with the
finished trace.
"""

import atexit
import contextlib
import dataclasses
import json
import mmap
import os
import shlex
import sys
import time

from mempool import _core, _trace_files
from mempool._files import is_stream
from mempool._process_end import (
    after_fork,
    at_end,
    at_sigterm,
    before,
    command_line,
    uncaught_error,
)
from mempool._tracing import storage
from mempool._tracing.assembly import assemble
from mempool._tracing.recording import Recording, error_name
from mempool._tracing.records import Process
from mempool._tracing.stacks import own_sources
from mempool._tracing.traces import DEFAULT_MAX_NODES, Trace

# Untouched addresses, given up at exit, for a program that has used all that ulimit allows. That is
# enough to end the checkpoint, which stands if the trace cannot then be saved.
HEADROOM = 4 * 2**20
# A service's workers are often stopped along with it, and take this long to write their traces.
WORKERS_SECONDS = 0.3


class ProgramTrace:
    def __init__(self, destination: str, run_id: str, why_not_malloc: str | None) -> None:
        self._destination = destination
        self._process = Process(0, run_id, False, why_not_malloc)
        self._recording: Recording | None = None
        # The outermost Python that is traced: a shell script may start several.
        self._leader = int(os.environ.setdefault(f"MEMPOOL_RUN_LEADER_{run_id}", str(os.getpid())))
        self._begin()
        after_fork(self._begin)
        for name in "execv", "execve":
            before(name, self._note_exec)
        at_end(self._finish)
        with contextlib.suppress(OSError):  # Handlers run last to first, and this needs no memory.
            atexit.register(mmap.mmap(-1, HEADROOM, mmap.MAP_PRIVATE).close)

    def _begin(self) -> None:
        self._recording = None
        path = _trace_files.trace_path(self._destination)
        try:
            if is_stream(path):  # It takes one trace, at the end.
                is_first = os.environ.pop("MEMPOOL_RUN_TRACE", None) is not None
                if not is_first:
                    return
            else:
                is_first = _trace_files.claim(path)
            self._path = path if is_first else _trace_files.new_worker_file(path)
        except OSError as error:
            _say(f"cannot write the trace: {error}")
            return
        self._process = dataclasses.replace(self._process, pid=os.getpid(), first=is_first)
        self._recording = Recording(command_line(), False, DEFAULT_MAX_NODES)
        self._recording.start(may_sample=True)
        if not is_stream(path):
            header = {
                **storage.HEADER,
                "name": command_line(),
                "process": dataclasses.asdict(self._process),
                "library_prefixes": own_sources().library_prefixes,
            }
            self._recording.keep_file(os.path.realpath(self._path), json.dumps(header)[:-1] + ",")
            if os.getpid() == self._leader and _trace_files.is_page(self._destination):
                at_sigterm(_write_page_after_sigterm, self._destination)

    def _note_exec(self) -> None:
        _core.write_files_now(b'"exec"')

    def _finish(self) -> None:
        recording, self._recording = self._recording, None
        if recording is None or os.getpid() != self._process.pid:
            return
        uncaught = uncaught_error()
        error = None if uncaught is None else error_name(type(uncaught))
        try:
            data = assemble(recording.notes, recording.stop(error), own_sources())
            storage.save(dataclasses.replace(data, process=self._process), self._path)
            is_last = os.getpid() == self._leader or not _trace_files.is_running(self._leader)
            if is_last and _trace_files.is_page(self._destination):
                _write_page(self._destination)
                return
        except (ImportError, MemoryError, OSError, ValueError) as failure:
            _say(f"cannot write the trace: {str(failure) or 'out of memory'}")
        else:
            if error and self._process.first:
                _say(f"for where the memory went, run: mempool report {shlex.quote(self._path)}")


def _write_page(destination: str) -> None:
    Trace.load(_trace_files.trace_path(destination)).write_html(destination)


def _write_page_after_sigterm(destination: str, usage: str) -> None:
    path = _trace_files.trace_path(destination)
    if _trace_files.worker_files(path):
        time.sleep(WORKERS_SECONDS)
    _trace_files.remove_drafts(path)
    _write_page(destination)


def _say(message: str) -> None:
    print(f"mempool: {message}", file=sys.__stderr__)
