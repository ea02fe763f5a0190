"""The errors for a refused request."""

import functools
import sys

from mempool._sizes import format_size

CUDA_OUT_OF_MEMORY = 2  # the status, in the driver and in the runtime


class OutOfMemoryError(MemoryError):
    """A request was past a pool's limit, or more than the system would give.

    `requested`, `live` and `limit` are bytes. `limit` is None where there is none, and `live` is
    None for an allocator that keeps no count. `held` is what a CUDA or pinned pool could not give
    back, which is what its limit counts; for others it is 0.
    """

    __module__ = "mempool"

    def __init__(
        self, requested: int, live: int | None, limit: int | None, device: str, held: int = 0
    ) -> None:
        MemoryError.__init__(self, requested, live, limit, device, held)
        self.requested = requested
        self.live = live
        self.limit = limit
        self.device = device
        self.held = held

    def __reduce__(self) -> tuple[object, ...]:
        return out_of_memory, self.args

    def __str__(self) -> str:
        def figure(nbytes: int) -> str:
            return f"{nbytes} bytes" + (f" ({format_size(nbytes)})" if nbytes >= 1024 else "")

        counted = max(self.live or 0, self.held)
        past_limit = self.limit is not None and self.requested + counted > self.limit
        cause = "that would pass the pool's limit" if past_limit else "the system refused"
        message = f"cannot allocate {figure(self.requested)} on {self.device}: {cause}"
        if self.live is None:
            return message
        limit = "none" if self.limit is None else figure(self.limit)
        held = f", held: {figure(self.held)}" if self.held else ""
        return f"{message}; live: {figure(self.live)}{held}, limit: {limit}"


class CudaUnavailableError(RuntimeError):
    """The driver, a device or CuPy is missing."""


def driver_error(status: int, name: str, device: str) -> RuntimeError:
    """Return the error that CuPy raises for a status, if it is loaded, with the driver's name."""
    message = f"the driver reported {name} for {device}"
    cupy = sys.modules.get("cupy")
    if not cupy:
        return RuntimeError(message)
    error: RuntimeError = cupy.cuda.runtime.CUDARuntimeError(status)
    error.args = (f"{error} ({message})",)
    return error


@functools.cache
def _device_error_type() -> type[OutOfMemoryError]:
    from cupy.cuda.memory import OutOfMemoryError as CupyOutOfMemoryError

    class DeviceOutOfMemoryError(OutOfMemoryError, CupyOutOfMemoryError):  # type: ignore[misc]
        """One error for the handlers of both CuPy's users and ours."""

        __module__, __qualname__ = "mempool", "DeviceOutOfMemoryError"

    return DeviceOutOfMemoryError


def out_of_memory(
    requested: int, live: int | None, limit: int | None, device: str, held: int = 0
) -> OutOfMemoryError:
    """Return the error that users of this device's array library already catch."""
    if device.startswith("cuda") and sys.modules.get("cupy"):
        return _device_error_type()(requested, live, limit, device, held)
    return OutOfMemoryError(requested, live, limit, device, held)
