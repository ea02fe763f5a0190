"""What the commands that turn files into files share: checked outputs, and their exits."""

import io
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from mempool._files import check_destination

BAD_INPUT = 2
INTERRUPTED, READER_LEFT = 128 + signal.SIGINT, 128 + signal.SIGPIPE


def run_command(parser: ArgumentParser, argv: list[str], run: Callable[[Namespace], int]) -> int:
    """Return the exit status. A failure is one line on standard error, not a traceback."""
    options = parser.parse_args(argv)
    # A name that the terminal cannot show must not cost the whole output.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = run(options)
        print(end="", flush=True)
        return status
    except BrokenPipeError:  # As under `| head`. Python's own flush at exit must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_LEFT
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError as error:
        message = str(error) or "not enough memory"
    except (ImportError, ValueError) as error:
        message = str(error)
    print(f"{parser.prog}: error: {message}", file=sys.stderr)
    return BAD_INPUT


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        check_destination(path)
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        taken.add(os.path.realpath(path))
