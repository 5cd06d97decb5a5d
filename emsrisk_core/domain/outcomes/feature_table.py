"""A sparse table of named feature columns."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray

Aggregation = Literal["count", "mean", "first", "last", "min", "max"]
# An absent value is NaN in these families, and 0 in the others.
MEASUREMENT_FAMILIES = ("lab", "stay_lab", "vital")


def get_feature_family(name: str) -> str:
    return name.partition(":")[0]


class SparseFeatureTable:
    """One row per query. Column names have the form `family:term`."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count
        self._columns: dict[str, tuple[IntArray | slice, NDArray[np.float32]]] = {}

    def add_column(self, name: str, values: FloatArray | IntArray | BoolArray) -> None:
        self._columns[name] = slice(None), values.astype(np.float32)

    def add_aggregated_columns(
        self,
        get_name: Callable[[int], str],
        rows: IntArray,
        codes: IntArray,
        aggregation: Aggregation = "count",
        values: FloatArray | None = None,
    ) -> None:
        """Aggregate entries into one column per `get_name(code)`. Entries must be in time order."""
        unique_codes, inverse = np.unique(codes, return_inverse=True)
        if not len(unique_codes):
            return
        code_names = [get_name(code) for code in unique_codes.tolist()]
        names, name_indexes = np.unique(code_names, return_inverse=True)
        cell_keys = name_indexes[inverse] << 32 | rows
        order = np.argsort(cell_keys, kind="stable")
        cell_starts = np.flatnonzero(np.diff(cell_keys[order], prepend=-1))
        sorted_values = order if values is None else values[order]
        results = _aggregate_values(aggregation, cell_starts, sorted_values)
        cell_keys = cell_keys[order][cell_starts]
        bounds = np.searchsorted(cell_keys >> 32, np.arange(len(names) + 1))
        for name, start, end in zip(names.tolist(), bounds, bounds[1:], strict=False):
            self._columns[name] = cell_keys[start:end] & 0xFFFFFFFF, results[start:end]

    def select_column_names(
        self, min_row_count: int = 1, row_mask: BoolArray | None = None
    ) -> list[str]:
        """Return the non-constant columns that are non-zero in at least `min_row_count` rows."""
        row_mask = np.ones(self.row_count, bool) if row_mask is None else row_mask
        selected_row_count = row_mask.sum()
        names = []
        for name, (rows, values) in self._columns.items():
            present_values = values[row_mask[rows] & ~np.isnan(values)]
            is_sparse = not isinstance(rows, slice)
            is_zero_if_absent = is_sparse and get_feature_family(name) not in MEASUREMENT_FAMILIES
            has_variance = len(present_values) and (
                np.ptp(present_values)
                or (is_zero_if_absent and len(present_values) < selected_row_count)
            )
            if has_variance and np.count_nonzero(present_values) >= min_row_count:
                names.append(name)
        return sorted(names)

    def to_dense(self, names: Sequence[str]) -> NDArray[np.float32]:
        """Return a (row, name) matrix in which NaN means unknown."""
        matrix = np.zeros((len(names), self.row_count), np.float32)
        for column, name in zip(matrix, names, strict=True):
            if get_feature_family(name) in MEASUREMENT_FAMILIES:
                column[:] = np.nan
            if name in self._columns:
                rows, values = self._columns[name]
                column[rows] = values
        return matrix.T


def _aggregate_values(
    aggregation: Aggregation, cell_starts: IntArray, values: FloatArray | IntArray
) -> NDArray[np.float32]:
    counts = np.diff(cell_starts, append=len(values))
    functions_by_aggregation = {
        "count": lambda: counts,
        "mean": lambda: np.add.reduceat(values, cell_starts) / counts,
        "first": lambda: values[cell_starts],
        "last": lambda: values[cell_starts + counts - 1],
        "min": lambda: np.minimum.reduceat(values, cell_starts),
        "max": lambda: np.maximum.reduceat(values, cell_starts),
    }
    return np.asarray(functions_by_aggregation[aggregation](), np.float32)  # type: ignore[no-untyped-call]
