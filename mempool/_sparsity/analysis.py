"""The record that an analysis produces."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from mempool._sizes import format_size


@dataclass(frozen=True, kw_only=True)
class SparsityAnalysis:
    """Where an array's non-zeros lie, and its size in each format. Prints as a table.

    It holds plain numbers and no reference to the array. docs/sparsity.md defines each field.
    """

    shape: tuple[int, ...]
    dtype: str
    device: str
    current_format: str
    current_bytes: int
    stored_entries: int

    nnz: int
    total_elements: int
    sparsity: float

    density_per_row: float
    row_nnz_min: int
    row_nnz_median: float
    row_nnz_max: int
    row_nnz_std: float
    empty_rows: int
    empty_columns: int

    clustering_coefficient: float
    block_shape: tuple[int, int]
    block_count: int
    block_occupancy: float

    diagonal_count: int
    lower_bandwidth: int
    upper_bandwidth: int

    index_bytes: int
    format_bytes: dict[str, int] = field(hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types."""
        return {**asdict(self), "shape": list(self.shape), "block_shape": list(self.block_shape)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "SparsityAnalysis":
        """Rebuild an analysis from `to_dict`'s result. Unknown keys are ignored."""
        names = [entry.name for entry in fields(cls)]
        missing = [name for name in names if name not in stored]
        if missing:
            raise ValueError(f"not a sparsity analysis: it lacks {', '.join(missing)}")
        values = {name: stored[name] for name in names}
        for name, kind in (("shape", tuple), ("block_shape", tuple), ("format_bytes", dict)):
            values[name] = kind(values[name])
        return cls(**values)

    def __str__(self) -> str:
        height, width = self.block_shape
        table = {
            "array": f"{self.shape} {self.dtype}, {self.current_format}, "
            f"{format_size(self.current_bytes)}",
            "non-zeros": f"{self.nnz:,} of {self.total_elements:,} (sparsity {self.sparsity:.4f})",
            "per row": f"min {self.row_nnz_min:,}, median {self.row_nnz_median:,.1f}, "
            f"max {self.row_nnz_max:,}, deviation {self.row_nnz_std:,.1f}",
            "empty": f"{self.empty_rows:,} rows, {self.empty_columns:,} columns",
            "clustering": f"{self.clustering_coefficient:.2f}",
            "blocks": f"{self.block_count:,} of {height}x{width}, {self.block_occupancy:.0%} full",
            "diagonals": f"{self.diagonal_count:,}, reaching {self.lower_bandwidth:,} below "
            f"and {self.upper_bandwidth:,} above the main one",
        }
        for name, nbytes in sorted(self.format_bytes.items(), key=lambda item: item[1]):
            table[f"as {name}"] = format_size(nbytes)
        return "\n".join(f"{label:12}{text}" for label, text in table.items())
