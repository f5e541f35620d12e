"""Covariates that were given as a matrix or a frame of numbers, with no formula."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clogit.errors import DataError
from clogit.io.columns import (
    Column,
    arrays_of,
    as_array,
    as_column,
    library_of,
    refuse_dask,
    require_numbers,
    with_plain_dtype,
)
from clogit.io.frames import is_frame, open_table, own_name
from clogit.messages import too_many_columns


@dataclass(slots=True)
class Matrix:
    """Named columns of numbers, and the arrays that hold them: one matrix if it is laid out by rows, else each."""

    columns: dict[str, Column]
    arrays: dict[str, NDArray[Any]]
    rows: int

    def __len__(self) -> int:
        return self.rows


def read_matrix(X: Any, names: Iterable[str] | None, max_columns: int) -> Matrix:
    """Take `X` apart into columns without copying it."""
    refuse_dask(X, "X")
    if is_frame(X):
        table = open_table(X, None)
        return _named(list(table.columns.values()), tuple(table.columns), names, table.rows, max_columns)
    if library_of(X) == "scipy":
        check_width(X.shape[1] if X.ndim > 1 else 1, max_columns)
        X = X.toarray(order="F")
    elif isinstance(X, list | tuple | np.matrix) or not hasattr(X, "__len__"):
        X = as_array(X, "X")
    dimensions = getattr(X, "ndim", 1)
    if dimensions == 1:
        return _named([as_column(X, "X")], (own_name(X, "x1"),), names, len(X), max_columns)
    if dimensions != 2:
        raise DataError(f"X must have a row for each observation and a column for each covariate, not shape {X.shape}.")
    rows, width = X.shape
    check_width(width, max_columns)
    if type(X) is not np.ndarray or X.dtype.kind not in "biuf":
        return _named([as_column(X[:, j], "X") for j in range(width)], _numbered(width), names, rows, max_columns)
    X = with_plain_dtype(X)
    columns = {name: Column(X[:, j]) for j, name in enumerate(column_names_of(width, names))}
    return Matrix(columns, {"X": X} if abs(X.strides[0]) > abs(X.strides[1]) else arrays_of(columns), rows)


def _named(
    columns: list[Column], own_names: tuple[str, ...], names: Iterable[str] | None, rows: int, max_columns: int
) -> Matrix:
    check_width(len(columns), max_columns)
    named = dict(zip(_checked_names(names, own_names), columns, strict=True))
    for name, column in named.items():
        require_numbers(column, f"Column {name!r} of X", "Convert it, or use a formula, which codes factors.")
    return Matrix(named, arrays_of(named), rows)


def check_width(width: int, max_columns: int) -> None:
    if width > max_columns:
        raise too_many_columns(width, max_columns, "Check that X has a row, not a column, for each observation.")


@lru_cache(maxsize=8)
def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"x{j + 1}" for j in range(width))


def column_names_of(width: int, names: Iterable[str] | None) -> tuple[str, ...]:
    return _checked_names(names, _numbered(width))


def _checked_names(names: Iterable[str] | None, default: tuple[str, ...]) -> tuple[str, ...]:
    if names is None:
        return default
    given = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(given) != len(default):
        raise DataError(f"names has {len(given)} entries, but X has {len(default)} columns. Give one for each.")
    if len(set(given)) < len(given):
        raise DataError(f"names holds {Counter(given).most_common(1)[0][0]!r} more than once. Make them distinct.")
    return given
