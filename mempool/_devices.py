"""From a device's name to its memory."""

from types import ModuleType

from mempool import _core
from mempool._errors import CudaUnavailableError


def find_device(name: str) -> _core.Device:
    if not isinstance(name, str):
        raise TypeError(f"a device is named by text such as 'cpu', not {name!r}")
    kind, colon, number = name.strip().lower().partition(":")
    if kind == "cpu" and not colon:
        return _core.HOST
    if kind == "pinned" and not colon:
        _core.cuda_device_count(name)
        try:  # It is not needed, but its captures must be known if the program imports it later.
            ordinal = import_cupy(name).cuda.runtime.getDevice()
        except CudaUnavailableError:
            ordinal = 0
        return _core.open_cuda(ordinal, True)
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise ValueError(f"unknown device {name!r}: use 'cpu', 'pinned', 'cuda' or 'cuda:N'")
    count = _core.cuda_device_count(name)
    cupy = import_cupy(name)
    ordinal = int(number) if colon else cupy.cuda.runtime.getDevice()
    if ordinal >= count:
        raise CudaUnavailableError(
            f"cannot use device {name!r}: there is no such device; the last is 'cuda:{count - 1}'"
        )
    return _core.open_cuda(ordinal, False)


def import_cupy(asked_for: str) -> ModuleType:
    try:
        cupy = __import__("cupy")
    except ImportError as error:
        raise CudaUnavailableError(
            f"cannot use device {asked_for!r}: it needs CuPy, which mempool's extra `cuda12` "
            f"installs ({error})"
        ) from error
    from mempool._cuda.attach import attach_to_cupy

    attach_to_cupy()
    return cupy
