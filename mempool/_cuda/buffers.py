"""What a Buffer on a CUDA device does through CuPy. A device's ordinal is -1 for the host."""

from typing import Any

import cupy
import numpy as np

from mempool._core import Buffer


def as_array(pointer: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    # A misaligned access would not merely be slow: it would end the device's context.
    if pointer.ptr % (dtype.itemsize if dtype.kind == "c" else dtype.alignment):
        raise ValueError(f"on a CUDA device, the offset must be aligned for {dtype}")
    with pointer.device:
        return cupy.ndarray(shape, dtype, pointer)


def wrappable(source: object) -> tuple[Any, int]:
    """Return a CuPy array over the same memory, and its device."""
    if isinstance(source, Buffer):
        source = source.as_array(source.nbytes, "uint8")
    array = cupy.asarray(source) if not isinstance(source, cupy.ndarray) else source
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        raise ValueError(f"cannot wrap this {type(source).__name__}: it is not contiguous")
    return array, array.device.id


def contiguous(source: object) -> Any:
    if isinstance(source, Buffer):
        source.__cuda_array_interface__  # noqa: B018  Orders the current stream after its own.
        return source.as_array(source.nbytes, "uint8")
    array = cupy.asarray(source) if not isinstance(source, cupy.ndarray) else source
    with array.device:
        return array if array.flags.c_contiguous else cupy.ascontiguousarray(array)


def fill(pointer: Any, byte: int, nbytes: int) -> None:
    with pointer.device:
        pointer.memset_async(byte, nbytes)


def copy(target: int, target_ordinal: int, source: int, source_ordinal: int, nbytes: int) -> None:
    """Copy after the work on the current streams of both sides, and wait until it is done."""
    if not nbytes:
        return
    if source_ordinal >= 0 and target_ordinal not in (-1, source_ordinal):
        with cupy.cuda.Device(source_ordinal):
            cupy.cuda.get_current_stream().synchronize()
    runtime = cupy.cuda.runtime
    with cupy.cuda.Device(source_ordinal if target_ordinal < 0 else target_ordinal):
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream.ptr)
        stream.synchronize()
