"""What TensorFlow Lite Micro's reference kernels do with memory.

`tests/planning/test_tflite_kernels.py` runs each operator that shares memory, and measures scratch.
"""

from collections.abc import Sequence

from mempool._planning.runtimes.tflite_file import Tensor

ALIGNMENT = 16

VIEWS = frozenset({"EXPAND_DIMS", "RESHAPE", "SQUEEZE"})
# These may replace any operand of the result's type and size.
IN_PLACE_OPS = frozenset(
    {
        *("ADD", "MAXIMUM", "MINIMUM", "MUL", "SQUARED_DIFFERENCE", "SUB", "QUANTIZE"),
        *("HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "TANH"),
    }
)
# These work out their results' shapes anew, whatever the file says.
SETS_SHAPE = frozenset(
    {
        *("BATCH_MATMUL", "DEPTH_TO_SPACE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND"),
        *("L2_POOL_2D", "SPACE_TO_DEPTH"),
    }
)

_ELEMENT_BYTES = {
    **dict.fromkeys(("BOOL", "INT4", "INT8", "UINT8"), 1),
    **dict.fromkeys(("BFLOAT16", "FLOAT16", "INT16", "UINT16"), 2),
    **dict.fromkeys(("FLOAT32", "INT32", "RESOURCE", "UINT32"), 4),
    **dict.fromkeys(("COMPLEX64", "FLOAT64", "INT64", "UINT64"), 8),
    "COMPLEX128": 16,
}
_POINTER_BYTES = 8  # on the widest target
_LSTM_CELL_STATE = 19


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def bytes_of(tensor: Tensor) -> int:
    if tensor.type not in _ELEMENT_BYTES:
        raise ValueError(f"{tensor.name!r} has the type {tensor.type}, which TFLM cannot hold")
    if min(tensor.shape, default=0) < 0:
        raise ValueError(f"{tensor.name!r} has the shape {list(tensor.shape)}, which is not fixed")
    return tensor.elements * _ELEMENT_BYTES[tensor.type]


def scratch_of(name: str, inputs: Sequence[Tensor | None], result: Tensor) -> list[int]:
    """The sizes of the buffers that a kernel asks for, to use while it runs."""
    given = {place: tensor for place, tensor in enumerate(inputs) if tensor is not None}
    try:
        return [aligned(size) for size in _scratch(name, given, result) if size > 0]
    except LookupError:
        raise ValueError(f"the {name} that makes {result.name!r} lacks an operand") from None


def _scratch(name: str, inputs: dict[int, Tensor], result: Tensor) -> list[int]:
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        return [inputs[1].elements] if inputs[1].type == "INT4" else []
    if name == "TRANSPOSE_CONV":
        sums = result.elements * {"INT8": 4, "INT16": 8}.get(result.type, 0)
        is_narrow = result.type == "INT16" and 3 in inputs and inputs[3].type == "INT16"
        return [8 * inputs[3].elements, sums] if is_narrow else [sums]
    if name in ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN"):
        has_sums = name in ("MEAN", "SUM") and result.type in ("INT8", "INT16")
        return [4 * result.elements * has_sums, 4 * len(inputs[0].shape), 4 * inputs[1].elements]
    if name == "SVDF":
        filters = 4 * inputs[0].shape[0] * inputs[1].shape[0]
        return [filters, 4 * result.elements] if inputs[0].type == "INT8" else [filters]
    if name == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return [bytes_of(inputs[_LSTM_CELL_STATE])] * 4
    if name == "MIRROR_PAD":
        return [4 * len(result.shape)] * 2
    return [_POINTER_BYTES * len(inputs)] if name == "ADD_N" else []
