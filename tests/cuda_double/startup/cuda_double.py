"""Controls for the CUDA double. Scripts under run.py can ``import cuda_double``."""

import contextlib
import ctypes
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator

OUT_OF_MEMORY = 2

_library = ctypes.CDLL("libcuda.so.1")
_library.double_call_name.restype = ctypes.c_char_p
_library.double_call_count.restype = ctypes.c_ulonglong
_library.double_used_bytes.restype = ctypes.c_size_t
_library.double_pinned_bytes.restype = ctypes.c_size_t
_library.double_pending_operations.restype = ctypes.c_size_t
_library.double_call_name.argtypes = _library.double_call_count.argtypes = [ctypes.c_size_t]
_library.double_inject.argtypes = [ctypes.c_size_t, ctypes.c_int, ctypes.c_long, ctypes.c_long]

_names = map(_library.double_call_name, itertools.count())
_CALLS = [name.decode() for name in itertools.takewhile(bool, _names)]


def calls() -> Counter[str]:
    """How often each driver call has been made, by its name without a version suffix."""
    return +Counter({name: _library.double_call_count(i) for i, name in enumerate(_CALLS)})


@contextlib.contextmanager
def counting() -> Iterator[Counter[str]]:
    """Yields a counter that, once the block ends, holds the calls made within it."""
    before, made = calls(), Counter()
    try:
        yield made
    finally:
        made.update(calls() - before)


@contextlib.contextmanager
def failing(
    call: str, error: int = OUT_OF_MEMORY, *, after: int = 0, times: int | None = None
) -> Iterator[None]:
    """Lets `call` through `after` times, then fails it `times` times, or until the block ends."""
    index = _CALLS.index(call)
    _library.double_inject(index, error, after, -1 if times is None else times)
    try:
        yield
    finally:
        _library.double_inject(index, 0, 0, 0)


@contextlib.contextmanager
def expecting_violations() -> Iterator[list[str]]:
    """Yields a list that, once the block ends, holds its violations. They do not fail the run."""
    violations: list[str] = []
    with tempfile.TemporaryFile("w+") as log:
        previous = _library.double_divert_violations(log.fileno())
        try:
            yield violations
        finally:
            _library.double_divert_violations(previous)
            log.seek(0)
            violations.extend(log.read().splitlines())


def used_bytes(device: int = 0) -> int:
    """Physical memory taken from the device."""
    return _library.double_used_bytes(device)


def pinned_bytes() -> int:
    """Host memory that is page-locked, whether allocated or registered."""
    return _library.double_pinned_bytes()


def pending_operations() -> int:
    """Copies, fills, kernels and callbacks that have been queued and have not run."""
    return _library.double_pending_operations()


def finish_all_work() -> None:
    """Lets every device catch up, as if time had passed. It is not a driver call."""
    _library.double_finish_all_work()


def shut_down() -> None:
    """Makes later calls return CUDA_ERROR_DEINITIALIZED, as they may while a process exits."""
    _library.double_shut_down()
