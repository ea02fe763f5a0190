"""What a trace notes about an attached tensor. It keeps no reference to the tensor."""

import math
from typing import Any, NamedTuple

from mempool import _core
from mempool._tracing.records import SparsityFinding


class TensorFacts(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    device: str
    dense_bytes: int
    storage_address: int


def describe(tensor: Any) -> TensorFacts:
    try:
        shape, itemsize = tuple(map(int, tensor.shape)), tensor.dtype.itemsize
    except (AttributeError, TypeError, ValueError):
        raise TypeError(
            f"attach takes an array with a known shape and a dtype, not {type(tensor).__name__}"
        ) from None
    dense_bytes = math.prod(shape) * itemsize
    return TensorFacts(shape, str(tensor.dtype), _device(tensor), dense_bytes, _storage(tensor))


def _device(tensor: Any) -> str:
    # CuPy's sparse matrices name their device only through their values.
    holder = tensor if hasattr(tensor, "device") else getattr(tensor, "data", None)
    device = getattr(holder, "device", "cpu")
    return f"cuda:{device.id}" if hasattr(device, "id") else str(device)


def _storage(tensor: Any) -> int:
    """Return the start of the block under an array or view, or 0 if there is no single one."""
    while getattr(tensor, "base", None) is not None:
        tensor = tensor.base
    if isinstance(tensor, memoryview):
        tensor = tensor.obj
    if isinstance(tensor, _core.Buffer):
        return tensor.address
    if hasattr(tensor, "__cuda_array_interface__"):
        return int(getattr(getattr(tensor.data, "mem", None), "ptr", 0))
    return int(getattr(getattr(tensor, "ctypes", None), "data", 0))


def analyse(tensor: object) -> SparsityFinding:
    """Return a finding whose node is not yet known. A failure must not stop the program."""
    from mempool._sparsity import analyze_sparsity, recommend_optimizations

    try:
        analysis = analyze_sparsity(tensor)
    except (MemoryError, TypeError, ValueError) as error:
        return SparsityFinding(0, None, problem=str(error) or type(error).__name__)
    return SparsityFinding(0, analysis.sparsity, tuple(recommend_optimizations(analysis)))
