"""`mempool run --trace`: records from the interpreter's start, and saves however it ends."""

import atexit
import mmap
import os
import shlex
import signal
import sys
from types import FrameType

from mempool._tracing import storage
from mempool._tracing.assembly import assemble
from mempool._tracing.recording import Recording, error_name
from mempool._tracing.traces import DEFAULT_MAX_NODES

# Untouched addresses, given up before saving, for a program that has used all that ulimit allows.
# Free-threaded Python takes its own in aligned segments of 32 MiB.
HEADROOM = 80 * 2**20
MAX_NAME_LENGTH = 120


class ProgramTrace:
    def __init__(self, path: str) -> None:
        self._path = path
        self._process = os.getpid()
        self._is_saving = False
        self._headroom = mmap.mmap(-1, HEADROOM, mmap.MAP_PRIVATE)
        name = shlex.join(sys.orig_argv[1:])[:MAX_NAME_LENGTH]
        self._recording = Recording(name, False, DEFAULT_MAX_NODES)
        self._recording.start()
        # These run last to first, after the program's own. Closing needs no memory.
        atexit.register(self._save_at_exit)
        atexit.register(self._headroom.close)
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._save_and_terminate)
            os.register_at_fork(after_in_child=self._restore_sigterm)

    def _save_at_exit(self) -> None:
        uncaught = getattr(sys, "last_value", None)
        self._save(None if uncaught is None else error_name(type(uncaught)))

    def _save_and_terminate(self, number: int, frame: FrameType | None) -> None:
        # A second signal ends the program at once.
        signal.signal(number, signal.SIG_DFL)
        if self._is_saving:
            return
        try:
            self._headroom.close()
            self._save("SIGTERM")
        finally:
            signal.raise_signal(number)

    def _restore_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._save_and_terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _save(self, error: str | None) -> None:
        if os.getpid() != self._process or self._is_saving:
            return
        self._is_saving = True
        try:
            storage.save(assemble(self._recording, self._recording.stop(error)), self._path)
        except (MemoryError, OSError) as failure:
            message = f"cannot write the trace: {str(failure) or 'out of memory'}"
        else:
            if error is None:
                return
            message = f"for where the memory went, run: mempool report {shlex.quote(self._path)}"
        print(f"mempool: {message}", file=sys.__stderr__)
