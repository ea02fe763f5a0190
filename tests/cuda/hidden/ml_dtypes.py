"""CuPy imports this if ONNX has brought it, which takes four times as long as CuPy itself."""

raise ModuleNotFoundError("ml_dtypes is hidden from the tests' scripts", name=__name__)
