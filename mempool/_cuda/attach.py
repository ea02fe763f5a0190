"""What must be in place in CuPy before a pool of ours is used beside it. It opens no device."""

import functools
import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda.runtime import CUDARuntimeError

from mempool import _core
from mempool._cuda.cupy_pools import take_over_default_pools, trim_current_device
from mempool._errors import CUDA_OUT_OF_MEMORY

_Method = Callable[..., Any]
_CAPTURE_WRONG_THREAD = 908
_attaching = threading.Lock()


def attach_to_cupy() -> None:
    """Each step is done once, even if an earlier call was interrupted."""
    with _attaching:
        if _make_way_for_cupy in gc.callbacks:
            return
        take_over_default_pools()
        _wrap_once(cupy.cuda.stream._BaseStream, "end_capture", _ending)
        _wrap_once(cupy.cuda.stream._BaseStream, "begin_capture", _beginning)
        _wrap_once(cupy.cuda.MemoryHook, "__enter__", _hooking)
        if cupy.cuda.memory_hook._has_memory_hooks():
            _core.expect_hooks()
        gc.callbacks.append(_make_way_for_cupy)


def _wrap_once(owner: type, name: str, wrap: Callable[[_Method], _Method]) -> None:
    method = getattr(owner, name)
    if not hasattr(method, "_tells_mempool"):
        wrapper: Any = functools.wraps(method)(wrap(method))
        wrapper._tells_mempool = True
        setattr(owner, name, wrapper)


def _hooking(enter: _Method) -> _Method:
    def announced(self: Any) -> Any:
        _core.expect_hooks()
        return enter(self)

    return announced


def _make_way_for_cupy(phase: str, info: dict[str, int]) -> None:
    """CuPy's pools have no hook for running out, but collect garbage while handling the error."""
    if phase == "stop" and info["generation"] == 2:
        error = sys.exc_info()[1]
        if isinstance(error, CUDARuntimeError) and error.status == CUDA_OUT_OF_MEMORY:
            trim_current_device()


# The driver cannot be asked whether any stream is being captured, so CuPy's streams tell us.


def _notices(stream: Any) -> tuple[dict[int, object], int]:
    """A stream's notices, which die with it, and this thread's key among them."""
    is_per_thread = stream.ptr == cupy.cuda.runtime.streamPerThread
    return vars(stream).setdefault("_mempool_notices", {}), is_per_thread and threading.get_ident()


def _beginning(begin_capture: _Method) -> _Method:
    def announced(self: Any, *args: object, **kwargs: object) -> Any:
        notices, key = _notices(self)
        if key in notices:
            return begin_capture(self, *args, **kwargs)
        try:
            notices[key] = _core.CaptureNotice(self.ptr)
            return begin_capture(self, *args, **kwargs)
        except BaseException as error:  # An interrupt may have come after it began.
            if isinstance(error, Exception) or not self.is_capturing():
                notices.pop(key, None)
            raise

    return announced


def _ending(end_capture: _Method) -> _Method:
    def announced(self: Any, *args: object, **kwargs: object) -> Any:
        notices, key = _notices(self)
        goes_on = False
        try:
            return end_capture(self, *args, **kwargs)
        except Exception as error:
            goes_on = getattr(error, "status", None) == _CAPTURE_WRONG_THREAD
            raise
        finally:
            if not goes_on:
                notices.pop(key, None)

    return announced
