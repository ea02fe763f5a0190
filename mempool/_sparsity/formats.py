"""The bytes that SciPy allocates for each sparse format."""

from typing import Any

import numpy as np

from mempool._sparsity.pattern import Survey

INT32_MAX = 2**31 - 1


def scipy_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the smallest type that holds these values in SciPy, which lacks float16."""
    native = dtype.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


class FormatCosts:
    """Sizes for one matrix, once duplicates are summed and stored zeros dropped."""

    def __init__(
        self, shape: tuple[int, int], dtype: np.dtype[Any], survey: Survey, wide_indices: bool
    ) -> None:
        self._rows, self._columns = shape
        self._survey = survey
        self.nnz = survey.nnz
        self._value = scipy_dtype(dtype).itemsize
        self._offset = 8 if max(shape) > INT32_MAX else 4
        self._coordinate = 8 if wide_indices else self._offset
        # Compressed formats use one type for both indices and running totals of entries.
        self.index_bytes = 8 if self.nnz > INT32_MAX else self._coordinate

    def coo(self) -> int:
        return self.nnz * (self._value + 2 * self._coordinate)

    def csr(self) -> int:
        return self.bsr(1, 1, self.nnz)

    def csc(self) -> int:
        return self.csr() + (self._columns - self._rows) * self.index_bytes

    def dia(self) -> int:
        # Every stored diagonal runs from column 0 to the last occupied column.
        diagonal = (self._survey.last_column + 1) * self._value
        return self._survey.diagonals * (diagonal + self._offset)

    def bsr(self, height: int, width: int, blocks: int) -> int:
        pointers = self._rows // height + 1
        return blocks * height * width * self._value + (blocks + pointers) * self.index_bytes
