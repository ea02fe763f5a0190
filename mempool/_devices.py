"""From a device's name to its memory."""

from mempool._core import HOST, Device


def find_device(name: str) -> Device:
    if not isinstance(name, str):
        raise TypeError(f"a device is named by text such as 'cpu', not {name!r}")
    if name.strip().lower() != HOST.name:
        raise ValueError(f"unknown device {name!r}: the only device is 'cpu'")
    return HOST
