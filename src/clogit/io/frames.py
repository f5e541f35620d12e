"""Named columns from a frame of any library, a dict or a file."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from operator import length_hint
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.errors import DataError
from clogit.io.columns import Column, arrow_column, as_array, as_column, from_arrow, library_of, refuse_dask
from clogit.messages import unknown_column
from clogit.threads import THREADED_ROWS, map_in_order


class AnyFrame(Protocol):
    """A table of any library, such as pandas, Polars, Arrow or Dask."""

    @property
    def columns(self) -> Any: ...


# What a function takes as its data: a table, a dict of columns, or a file by its path or as an open stream.
Data: TypeAlias = AnyFrame | Mapping[str, Any] | NDArray[np.void] | str | os.PathLike[str] | IO[Any]

MAX_ROWS = 2**31 - 1


@dataclass(slots=True)
class Table:
    """The columns that a job needs, all of one length.

    Attributes:
        columns: Columns read for their values.
        labels: Columns read as labels. A file gives these as text.
        rows: Their length.
        index: The input's pandas index, if it had one.
        other_readings: For a file's column with value labels, its codes if it is a factor, and the reverse. For text
            whose spellings a model has merged, the text as it was given.
        origin: The data as it was given, in which a fit can later find another column.
        keeps_case: Whether the user said that levels which differ in letter case are meant.
    """

    columns: dict[str, Column]
    labels: dict[str, Column]
    rows: int
    index: pd.Index[Any] | None = None
    other_readings: dict[str, Column] = field(default_factory=dict)
    origin: Any = None
    keeps_case: bool = False


def open_table(
    data: Any,
    columns: Collection[str] | None,
    labels: Collection[str] = (),
    file_options: Any = None,
    *,
    optional: Collection[str] = (),
    threads: int = 1,
) -> Table:
    """Take columns from a pandas, Polars or Arrow table, a dict of columns or a file, copying no numbers.

    Args:
        data: The table, or a file's path ("-" for standard input).
        columns: The columns wanted for their values, or None for all of them.
        labels: The columns wanted as labels. A column may be in both.
        file_options: How to read a file: a `FileOptions`.
        optional: More columns wanted for their values, if the data has them.
        threads: Threads with which to read a large file, or to code long columns of text.
    """
    if is_file_source(data):
        return _from_file(data, columns, labels, file_options, optional, threads)
    if file_options is not None:
        raise DataError(f"Options for reading a file were given, but the data is a {type(data).__name__}. Drop them.")
    wanted = None if columns is None else {*columns, *labels, *optional}
    keys, fetch = _reader(data, wanted)
    key_of = _keys_by_name(keys, wanted)
    names = list(key_of) if columns is None else [*columns, *(name for name in optional if name in key_of)]
    raw = {}
    for name in (*names, *labels):
        if name not in key_of:
            raise _not_found(name, data, key_of)
        raw[name] = fetch(key_of[name])
    values, groups = _converted(raw, names, labels, threads)
    if isinstance(data, pd.DataFrame):
        return Table(values, groups, common_length({"data": data.index}), data.index)
    return Table(values, groups, common_length(values | groups) if raw else _height(data), common_index(raw))


def _converted(
    raw: Mapping[str, Any], names: Collection[str], labels: Collection[str], threads: int
) -> tuple[dict[str, Column], dict[str, Column]]:
    """The values and the labels. The threads share the columns if several need work, and otherwise the one's rows."""
    slow = [column for column in raw.values() if not _is_numpy_numbers(column)] if threads > 1 else []
    is_shared = len(slow) > 1 and length_hint(slow[0]) >= THREADED_ROWS
    between, within = (threads, 1) if is_shared else (1, threads)
    jobs = [*((name, True) for name in labels), *((name, False) for name in names)]
    done = map_in_order(lambda job: as_column(raw[job[0]], job[0], labels=job[1], threads=within), jobs, between)
    return dict(zip(names, done[len(labels) :], strict=True)), dict(zip(labels, done, strict=False))


def _is_numpy_numbers(column: Any) -> bool:
    return isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind in "biufmM"


def column_names(data: Any) -> list[str]:
    """The names of the columns of a table that is not a file."""
    return list(map(str, _reader(data, set())[0]))


def is_file_source(data: Any) -> bool:
    """`files.is_file`, without importing the readers for a frame."""
    if not isinstance(data, str | bytes | os.PathLike) and not hasattr(type(data), "read"):
        return False
    from clogit.io.files.source import is_file

    return is_file(data)


def _from_file(
    source: Any,
    columns: Collection[str] | None,
    labels: Collection[str],
    options: Any,
    optional: Collection[str],
    threads: int,
) -> Table:
    from clogit.io.files.reader import read_file

    file = read_file(source, columns=columns, labels=labels, optional=optional, options=options, threads=threads)
    common_length({"data": range(file.rows)})
    keeps_case = options is not None and options.letter_case == "keep"
    return Table(file.values, file.labels, file.rows, None, file.other_readings, keeps_case=keeps_case)


def _reader(data: Any, wanted: set[str] | None) -> tuple[list[Any], Callable[[Any], Any]]:
    """A table's keys, and the function that gives the column of a key."""
    if isinstance(data, pd.DataFrame):
        return data.columns.tolist(), data.__getitem__
    if isinstance(data, Mapping):
        return list(data), data.__getitem__
    if isinstance(data, np.ndarray) and data.dtype.names:
        return list(data.dtype.names), data.__getitem__
    if library_of(data) == "pyarrow" and hasattr(data, "column_names"):
        return data.column_names, lambda key: _arrow_column(data, key)
    if library_of(data) == "polars" and hasattr(data, "collect_schema"):
        keys = data.collect_schema().names()
        if hasattr(data, "collect"):
            import polars as pl

            # Chosen by place, as Polars would read a name such as "^a$" as a pattern.
            data = data.select([pl.nth(j) for j, key in enumerate(keys) if wanted is None or key in wanted]).collect()
        return keys, data.get_column
    refuse_dask(data, "The data")
    return _narwhals_reader(data, wanted)


def _arrow_column(table: Any, key: str) -> Any:
    column = arrow_column(table, key)
    if hasattr(column.type, "ordered") and table.schema.pandas_metadata is not None:
        return from_arrow(column, key, labels=False, keep_order=True)  # the order that it had in pandas
    return column


def _narwhals_reader(data: Any, wanted: set[str] | None) -> tuple[list[Any], Callable[[Any], Any]]:
    import narwhals as nw

    try:
        frame = nw.from_native(data).lazy()
    except TypeError as error:
        raise DataError(
            f"The data is a {type(data).__name__}. Give a pandas, Polars or Arrow table, a dict of columns or a "
            "file's path."
        ) from error
    keys = frame.collect_schema().names()
    needed = [key for key in keys if wanted is None or key in wanted]
    return keys, _reader(frame.select(needed).collect().to_arrow() if needed else {}, None)[1]


def _keys_by_name(keys: list[Any], wanted: set[str] | None) -> dict[str, Any]:
    key_of = dict(zip(map(str, keys), keys, strict=True))
    if len(key_of) < len(keys):
        for name, times in Counter(map(str, keys)).items():
            if times > 1 and (wanted is None or name in wanted):
                raise DataError(f"The data has {times} columns named {name!r}. Rename or drop all but one.")
    return key_of


def _not_found(name: str, data: Any, available: Iterable[str]) -> DataError:
    if isinstance(data, pd.DataFrame) and name in data.index.names:
        return DataError(f"{name!r} is in the data's index, not among its columns. Pass data.reset_index().")
    return unknown_column(name, available)


def _height(data: Any) -> int:
    """The rows of a table from which no column is needed."""
    if isinstance(data, Mapping):
        return len(next(iter(data.values()), ()))
    return len(data) if hasattr(data, "__len__") else 0


def common_length(inputs: Mapping[str, Any]) -> int:
    """The length that all the inputs must have."""
    first, rows = "", 0
    for position, (name, values) in enumerate(inputs.items()):
        if position == 0:
            first, rows = name, len(values)
        elif len(values) != rows:
            raise DataError(f"The lengths differ: {first!r} has {rows:,} rows and {name!r} has {len(values):,}.")
    if rows > MAX_ROWS:
        raise DataError(f"The data has {rows:,} rows, and the limit is {MAX_ROWS:,}. Pass it as a Dask data frame.")
    return rows


def common_index(inputs: Mapping[str, Any], index: pd.Index[Any] | None = None) -> pd.Index[Any] | None:
    """The index that all the pandas inputs must share, since rows are matched by position."""
    first = "data"
    for name, values in inputs.items():
        if isinstance(values, pd.Series | pd.DataFrame):
            if index is None:
                first, index = name, values.index
            elif len(values) == len(index) and not values.index.equals(index):
                raise DataError(
                    f"The pandas indexes of {first!r} and {name!r} differ, so their rows may not correspond. Align "
                    "them with .loc or .reindex, or pass .to_numpy() to match rows by position."
                )
    return index


def is_frame(values: Any) -> bool:
    """Whether this is a table with named columns, not an array."""
    if type(values) is np.ndarray:
        return values.dtype.names is not None
    return isinstance(values, Mapping) or any(hasattr(type(values), name) for name in ("columns", "column_names"))


def label_columns(values: Any, name: str) -> tuple[tuple[str, ...], list[Column]]:
    """The names and columns of labels that were given as one array, a matrix or a frame."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.names is None:
        return (name,), [as_column(values, name, labels=True)]
    refuse_dask(values, name)
    if isinstance(values, pd.MultiIndex):
        values = values.to_frame(index=False)
    if is_frame(values):
        names = tuple(column_names(values))
        columns = list(open_table(values, (), names).labels.values())
    else:
        if isinstance(values, list | tuple):
            values = as_array(values, name)
        if getattr(values, "ndim", 1) != 2:
            return (own_name(values, name),), [as_column(values, name, labels=True)]
        names = tuple(f"{name}{j + 1}" for j in range(values.shape[1]))
        columns = [as_column(values[:, j], name, labels=True) for j in range(len(names))]
    if not columns:
        raise DataError(f"{name} has no columns. Give one label for each row.")
    return names, columns


def own_name(values: Any, default: str) -> str:
    """A Series' name, if it has one."""
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else default
