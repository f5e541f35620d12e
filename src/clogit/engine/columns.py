"""A design's columns: a list of arrays, or `SparseColumns` where most of their values are 0."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats

Columns: TypeAlias = Sequence[NDArray[Any]]

MAX_COLUMNS = 2_000  # dense columns
MAX_SPARSE_COLUMNS = 12_000  # room for a factor of 10,000 levels. Each matrix of that order takes a gigabyte
MAX_BUILT_VALUES = 10**9  # in the dense columns that factors and interactions add: 8 GB once they are packed

# A sparse entry costs as much as 24 dense entries. In a small study neither cost matters.
_ZEROS_PER_VALUE, _MANY_CELLS = 24, 500_000


def prefers_sparse(rows: int, columns: int, values: int) -> bool:
    """Whether columns with this many non-zero `values` are better stored as a sparse matrix."""
    return rows * columns >= max(_ZEROS_PER_VALUE * values, _MANY_CELLS)


def has_room(rows: int, columns: int) -> bool:
    """Whether a sparse design is small enough to be made dense."""
    return columns <= MAX_COLUMNS and rows * columns <= MAX_BUILT_VALUES


class SparseColumns(Columns):
    """A mixture of dense and sparse columns. Indexing a sparse column returns a dense copy.

    Attributes:
        dense: The dense columns, by position.
        matrix: (rows, columns) the sparse columns, as a SciPy CSR matrix. It is empty where a column is dense.
    """

    def __init__(self, dense: Mapping[int, NDArray[Any]], matrix: Any) -> None:
        self.dense, self.matrix = dense, matrix

    def __len__(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def _by_column(self) -> Any:
        by_column = self.matrix.tocsc()
        by_column.eliminate_zeros()
        return by_column

    @overload
    def __getitem__(self, index: int) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Columns: ...
    def __getitem__(self, index: int | slice) -> NDArray[Any] | Columns:
        j = range(len(self))[index]
        if isinstance(j, range):
            return [self[each] for each in j]
        if j in self.dense:
            return self.dense[j]
        span = slice(*self._by_column.indptr[j : j + 2])
        values = self._by_column.data[span]
        column = np.zeros(self.matrix.shape[0], np.bool_ if (values == 1).all() else np.float64)
        column[self._by_column.indices[span]] = values
        return column


def compressed_rows(positions: Columns, values: Columns, width: int) -> Any:
    """The matrix in which row i has `values[k][i]` in column `positions[k][i]`, for each k."""
    from scipy import sparse  # most fits never need it

    rows, each = len(positions[0]), len(positions)
    indices, data = (parts[0] if each == 1 else np.column_stack(parts).ravel() for parts in (positions, values))
    starts = np.arange(0, rows * each + 1, each, dtype=np.int32 if rows * each < 2**31 else np.int64)
    return sparse.csr_array((data.astype(np.float64, copy=False), indices, starts), shape=(rows, width))


def dense_columns(columns: Columns) -> Mapping[int, NDArray[Any]]:
    """The columns that are already dense, by position."""
    return columns.dense if isinstance(columns, SparseColumns) else dict(enumerate(columns))


def as_sparse(columns: Columns) -> Any:
    """One or more columns as a SciPy CSR matrix, including the dense columns."""
    if not (dense := dense_columns(columns)):
        return columns.matrix  # type: ignore[attr-defined]
    values = list(dense.values())
    matrix = compressed_rows([np.full(len(values[0]), j, np.int32) for j in dense], values, len(columns))
    return matrix + columns.matrix if isinstance(columns, SparseColumns) else matrix


def chosen_columns(columns: Columns, positions: Sequence[int]) -> Columns:
    if not isinstance(columns, SparseColumns) or sum(j not in columns.dense for j in positions) < _ZEROS_PER_VALUE:
        return [columns[j] for j in positions]
    dense = {new: columns.dense[old] for new, old in enumerate(positions) if old in columns.dense}
    return SparseColumns(dense, columns.matrix[:, positions])


def chosen_rows(columns: Columns, rows: NDArray[Any]) -> Columns:
    if not isinstance(columns, SparseColumns):
        return [column[rows] for column in columns]
    return SparseColumns({j: column[rows] for j, column in columns.dense.items()}, columns.matrix[rows])


def extended(columns: Columns, more: Iterable[NDArray[Any]]) -> Columns:
    """With more columns at the end."""
    if not isinstance(columns, SparseColumns):
        return [*columns, *more]
    added, old = dict(enumerate(more, len(columns))), columns.matrix
    wider = type(old)((old.data, old.indices, old.indptr), shape=(old.shape[0], len(columns) + len(added)))
    return SparseColumns({**columns.dense, **added}, wider)


def weighted_sum(columns: Columns, weights: Floats, offset: Floats | None, rows: int) -> Floats:
    """X @ weights + offset, a column at a time, so that equal rows give equal sums. Rows left out may hold anything."""
    total, term, dense = np.zeros(rows) if offset is None else offset.copy(), np.empty(rows), dense_columns(columns)
    with np.errstate(invalid="ignore"):
        for j in np.flatnonzero(weights).tolist():
            if j in dense:
                total += np.multiply(dense[j], weights[j], out=term, dtype=np.float64)
        return total + columns.matrix @ weights if isinstance(columns, SparseColumns) else total


def column_totals(columns: Columns, by_row: NDArray[Any]) -> Callable[[int], float]:
    """A function that gives the sum of `by_row` over the rows where an indicator column is 1."""
    dense = dense_columns(columns)
    sparse = by_row @ columns.matrix if isinstance(columns, SparseColumns) else np.empty(0)
    total = np.count_nonzero if by_row.dtype.kind == "b" else np.sum
    return lambda j: float(total(by_row * dense[j]) if j in dense else sparse[j])


def magnitudes(columns: Columns, wanted: Floats) -> Columns:
    """The absolute values of the columns in which `wanted` is not 0. The others may be left as they are."""
    dense = {j: np.abs(x, dtype=np.float64) if wanted[j] else x for j, x in dense_columns(columns).items()}
    return SparseColumns(dense, abs(columns.matrix)) if isinstance(columns, SparseColumns) else list(dense.values())
