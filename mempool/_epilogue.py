"""What a process under --stats or --trace becomes on SIGTERM: see `at_sigterm` in _process_end.py.

It starts with every signal blocked.
"""

import importlib
import json
import os
import signal
import sys
import threading

# Docker waits ten seconds for a process to stop, and standard error may be a pipe that is full.
PATIENCE_SECONDS = 8
MOST_FILES = 2**16


def main(jobs: str, usage: str) -> None:
    os.closerange(3, MOST_FILES)  # Its sockets and locks must be free for its successor.
    threading.Timer(PATIENCE_SECONDS, _die).start()
    try:
        for module, name, arguments in json.loads(jobs):
            try:
                getattr(importlib.import_module(module), name)(*arguments, usage)
            except (ImportError, MemoryError, OSError, ValueError) as error:
                print(f"mempool: cannot report on SIGTERM: {error}", file=sys.stderr, flush=True)
    finally:
        _die()


def _die() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    os.kill(os.getpid(), signal.SIGTERM)
