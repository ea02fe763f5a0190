"""One error for the handlers of both CuPy's users and ours."""

from cupy.cuda.memory import OutOfMemoryError as CupyOutOfMemoryError

from mempool._errors import OutOfMemoryError


class DeviceOutOfMemoryError(OutOfMemoryError, CupyOutOfMemoryError):  # type: ignore[misc]
    """A CUDA pool refused a request."""
