"""Reads and writes a model with the library that it needs."""

import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mempool._extras import needs_extra
from mempool._planning.models.graph import GivenSizes, Model

if TYPE_CHECKING:
    from mempool._planning.runtimes.tflite_arena import MicroModel

SUFFIXES = (".onnx", ".pt2", ".tflite")


def is_tflite(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".tflite"


def read_tflite(source: Any) -> "MicroModel":
    with needs_extra("tflite"):
        from mempool._planning.runtimes.tflite_arena import MicroModel
    try:
        return MicroModel(Path(source))
    except ValueError as error:
        raise ValueError(f"{os.fspath(source)}: {error}") from None


def read_model(source: object, dims: Mapping[str, int], sizes: Mapping[str, int]) -> Model:
    if not isinstance(source, str | os.PathLike):
        return _read_object(source, dims, sizes)
    path = Path(source)
    try:
        return _read_object(_load(path), dims, sizes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def as_bytes(model: Any, source: Path, destination: Path) -> bytes:
    """The file to write at `destination`, for a model that came from `source`."""
    if _is_a(model, "onnx", "ModelProto"):
        from mempool._planning.models.onnx_file import has_external_data

        if has_external_data(model) and not source.parent.samefile(destination.parent):
            raise ValueError(f"the weights are in files beside {source}, so save it in that folder")
        return bytes(model.SerializeToString())
    file = io.BytesIO()
    sys.modules["torch.export"].save(model, file)
    return file.getvalue()


def _load(path: Path) -> object:
    if path.suffix.lower() == ".pt2":
        from mempool._planning.models.torch_file import load_program

        return load_program(path)
    with needs_extra("onnx"):
        from mempool._planning.models.onnx_file import load_onnx
    return load_onnx(path)


def _read_object(source: Any, dims: Mapping[str, int], sizes: Mapping[str, int]) -> Model:
    given = GivenSizes(sizes)
    if _is_a(source, "onnx", "ModelProto"):
        from mempool._planning.models.onnx_graph import read_onnx

        model = read_onnx(source, dims, given)
    elif _is_a(source, "torch.export", "ExportedProgram"):
        from mempool._planning.models.torch_graph import read_program

        model = read_program(source, dims, given)
    else:
        hint = ": pass it to torch.export.export" if _is_a(source, "torch.nn", "Module") else ""
        raise TypeError(
            "expected a path, an onnx.ModelProto or a torch.export.ExportedProgram, "
            f"not {type(source).__name__}{hint}"
        )
    given.check()
    return model


def _is_a(value: object, module: str, name: str) -> bool:
    """A value's own library is already imported, so none is imported here."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
