"""From a scan's arguments to its null model's columns, and to its exposures, read a batch at a time."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Ints
from clogit.engine.kernels.memory import COLUMN_DTYPES
from clogit.errors import DataError
from clogit.formula.parser import parse_formula
from clogit.io.columns import EXACT_INTEGERS, Column, as_array, as_column, library_of, refuse_dask, require_numbers
from clogit.io.frames import Table, column_names, common_index, is_file_source, is_frame, open_table, own_name
from clogit.io.paths import local_path
from clogit.messages import at_row, listed, shown, unknown_column
from clogit.sample.options import Options
from clogit.sample.source import OpenedModel, Source, open_model


class Batch(NamedTuple):
    """Some exposures.

    Attributes:
        values: (rows, exposures) of a dtype that the kernels read, with NaN for missing. Often a view of the input.
        refusals: Why a column cannot be used, by its position. Its values are then 0.
    """

    values: NDArray[Any]
    refusals: dict[int, str]


@dataclass(frozen=True)
class Exposures:
    """All the exposures.

    Attributes:
        names: One for each.
        rows: Their length.
        read: Gives those in a slice of `names`.
        index: Their pandas index, if they have one.
    """

    names: Sequence[str]
    rows: int
    read: Callable[[slice], Batch]
    index: pd.Index[Any] | None = None

    def at_rows(self, rows: Ints) -> Exposures:
        """The same exposures, with their rows chosen, repeated or reordered."""

        def read(part: slice) -> Batch:
            batch = self.read(part)
            return batch._replace(values=batch.values[rows])

        return Exposures(self.names, len(rows), read)


def from_matrix(matrix: Any, names: Iterable[str] | None) -> Exposures:
    """From anything that gives columns by slicing: NumPy, memory-mapped, masked, SciPy sparse, HDF5 or Zarr."""
    if len(matrix.shape) != 2:
        raise DataError(
            f"exposures must have the data's rows and a column for each exposure, not shape {matrix.shape}."
        )
    rows, width = matrix.shape
    given = [f"x{j + 1}" for j in range(width)] if names is None else list(map(str, names))
    if len(given) != width:
        raise DataError(f"There are {len(given):,} names, but the matrix has {width:,} columns. Give one for each.")
    _require_distinct(given)
    is_sparse = library_of(matrix) == "scipy"
    source = matrix.tocsc() if is_sparse else matrix

    def read(part: slice) -> Batch:
        values = source[:, part].toarray(order="F") if is_sparse else source[:, part]
        if not isinstance(values, np.ma.MaskedArray):
            values = np.asarray(values)
            if values.dtype.kind in "biuf" and not _is_far(values):
                return _of_numbers(values)
        return _of_columns(given[part], values.T, rows)

    return Exposures(given, rows, read)


def from_frame(frame: Any, names: Sequence[str]) -> Exposures:
    """The named columns of a pandas, Polars or Arrow table, or of a dict of columns."""
    available = column_names(frame)
    positions = _positions(names, available)
    if isinstance(frame, pd.DataFrame):
        return _from_pandas(frame, names, positions)
    if library_of(frame) == "pyarrow" and hasattr(frame, "column_names"):
        return Exposures(
            names, len(frame), lambda part: _of_columns(names[part], frame.select(positions[part]).columns, len(frame))
        )
    if library_of(frame) == "polars" and hasattr(frame, "to_series"):
        return Exposures(
            names, len(frame), lambda part: _of_columns(names[part], map(frame.to_series, positions[part]), len(frame))
        )
    table = open_table(frame, names)
    columns = [table.columns[name] for name in names]
    return Exposures(names, table.rows, lambda part: _of_columns(names[part], columns[part], table.rows), table.index)


def _from_pandas(frame: pd.DataFrame, names: Sequence[str], positions: list[int]) -> Exposures:
    """Taking columns one by one from pandas costs as much as testing them, so plain numbers are taken together."""
    dtypes = frame.dtypes.to_numpy()

    def read(part: slice) -> Batch:
        chosen = positions[part]
        is_run = chosen == list(range(chosen[0], chosen[-1] + 1))
        piece = frame.iloc[:, chosen[0] : chosen[-1] + 1] if is_run else frame.iloc[:, chosen]
        kinds = set(dtypes[chosen])
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in kinds):
            values = piece.to_numpy(None if len(kinds) == 1 else np.float64)
            if not _is_far(values):
                return _of_numbers(values)
        return _of_columns(names[part], (column for _, column in piece.items()), len(frame))

    return Exposures(names, len(frame), read, frame.index)


def _positions(names: Sequence[str], available: Sequence[str]) -> list[int]:
    position_of = {name: j for j, name in enumerate(available)}
    for name in names:
        if name not in position_of:
            raise unknown_column(name, available)
    _require_distinct(names)
    if len(position_of) < len(available):
        wanted = set(names)
        _require_distinct([name for name in available if name in wanted])
    return [position_of[name] for name in names]


def _require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name, times = Counter(names).most_common(1)[0]
        raise DataError(f"{times} exposures are named {name!r}. Rename or drop all but one.")


def _is_far(values: NDArray[Any]) -> bool:
    """Whether some column may hold whole numbers that a double would round. A far origin shows in any row."""
    return bool((np.abs(values[:1], dtype=np.float64) >= EXACT_INTEGERS).any())


def _from_near_origin(column: Column) -> NDArray[Any]:
    """Huge whole numbers, such as nanosecond times, less the least of them. No estimate depends on the origin."""
    values = column.values
    if values.dtype.kind not in "iu":
        return values
    present = values if column.gaps is None else values[~column.gaps]
    is_far = _is_far(present) and (present.min() > 0 or present.max() < 0)  # across 0, a difference could overflow
    return values - present.min() if is_far else values


def _of_numbers(values: NDArray[Any]) -> Batch:
    return Batch(values if values.dtype in COLUMN_DTYPES else values.astype(np.float64), {})


def _of_columns(names: Sequence[str], columns: Iterable[Any], rows: int) -> Batch:
    batch = Batch(np.zeros((rows, len(names)), order="F"), {})
    for j, (name, given) in enumerate(zip(names, columns, strict=True)):
        try:
            column = as_column(given, name)
            if column.gaps is None or not column.gaps.all():  # an empty column may have any type
                require_numbers(column, repr(name), "Correct such values, or code a factor as columns of 0 and 1.")
                batch.values[:, j] = _from_near_origin(column)
        except DataError as error:
            batch.refusals[j] = str(error)
            continue
        if column.gaps is not None:
            batch.values[column.gaps, j] = np.nan
    return batch


def matching_rows(key: str, in_data: Column, in_exposures: Column, excluded: Bools | None = None) -> Ints:
    """For each of the data's rows, the row of the exposures that has the same `key`. `excluded` rows need none."""
    needed = np.ones(len(in_data), np.bool_) if excluded is None else ~excluded
    for column, rows_needed, place in ((in_data, needed, "data"), (in_exposures, True, "exposures")):
        if (missing := column.missing()) is not None and (missing := missing & rows_needed).any():
            raise DataError(f"{key!r} is missing in {at_row(missing.argmax())} of the {place}. Fill in or drop it.")
    # As objects, so that large integers are never compared as floats.
    wanted, known = (pd.Index(np.asarray(each.to_pandas(), dtype=object)) for each in (in_data, in_exposures))
    if not known.is_unique:
        row = known.duplicated().argmax()
        raise DataError(
            f"The exposures have {key} = {shown(known[row])} again in {at_row(row)}. Keep one row for each."
        )
    rows: Ints = known.get_indexer(wanted).astype(np.int64)
    if (unmatched := (rows < 0) & needed).any():
        row = unmatched.argmax()
        raise DataError(
            f"{unmatched.sum():,} of the data's {len(rows):,} rows are not among the exposures, such as {key} = "
            f"{shown(wanted[row])} in {at_row(row)}. Write the ids alike in both, or drop those rows from the data."
        )
    return rows


def open_scan(
    formula: str, data: Any, exposures: Any, options: Options, names: Iterable[str] | None, on: str | None
) -> tuple[Source, Exposures]:
    """The arguments are those of `scan`. A file is read once, as it may be a pipe."""
    if isinstance(formula, str) and "~" in formula[1:] and parse_formula(formula).has_dot:
        raise DataError("In a scan, '.' could not tell the confounders from the exposures. Name the confounders.")
    refuse_dask(exposures, "exposures")
    if isinstance(exposures, str) and Path(exposures).suffix and os.path.isfile(local_path(exposures)):
        exposures = Path(exposures)
    chosen = exposures if isinstance(exposures, re.Pattern) else _as_names(exposures)
    if chosen is not None:
        _refuse_unused("the exposures are columns of the data", names=names, on=on)
        opened, columns = _among_columns(formula, data, chosen, options)
        source = opened.source()
    else:
        exposures = _opened(exposures)
        # Options are for whichever is a file. If neither is, `open_table` refuses them.
        is_only_file = is_file_source(exposures) and not is_file_source(data)
        for_data = replace(options, file_options=None) if is_only_file else options
        opened = open_model(formula, data, for_data, also_labels=[] if on is None else [on])
        source = opened.source()
        excluded = None if source.subset is None else source.subset.excluded
        columns = _beside(opened.table, exposures, names, on, options, excluded)
    if not columns.names:
        raise DataError("There are no exposures to scan. Give at least one.")
    return source, columns


def _as_names(exposures: Any) -> list[str] | None:
    if isinstance(exposures, str):
        return [exposures]
    if is_file_source(exposures) or is_frame(exposures) or getattr(exposures, "ndim", 1) != 1:
        return None
    if not isinstance(exposures, Collection) or isinstance(exposures, set | frozenset):
        raise DataError(
            f"exposures is a {type(exposures).__name__}. Give a list of column names, a table, a matrix or a Path."
        )
    return list(map(str, exposures)) if all(isinstance(name, str) for name in exposures) else None


def _refuse_unused(reason: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise DataError(f"{name}= has no use here, as {reason}. Leave it out.")


def _among_columns(
    formula: str, data: Any, chosen: list[str] | re.Pattern[str], options: Options
) -> tuple[OpenedModel, Exposures]:
    is_file = is_file_source(data)
    opened = open_model(
        formula, data, options, also=() if not is_file else None if isinstance(chosen, re.Pattern) else chosen
    )
    data, model = opened.table.columns if is_file else data, opened.model
    if isinstance(chosen, re.Pattern):
        numbers, labels = opened.options.weighting_columns()
        numbers += [condition.name] if (condition := options.condition) and condition.code else []
        taken = {*model.value_columns, *model.label_columns, *numbers, *labels, *opened.options.built}
        chosen = _matching(chosen, column_names(data), taken)
    return opened, from_frame(data, chosen)


def _matching(pattern: re.Pattern[str], available: Sequence[str], taken: set[str]) -> list[str]:
    free = [name for name in available if name not in taken]
    matches = list(filter(pattern.fullmatch, free))
    if not matches:
        raise DataError(
            f"The pattern matches no column's whole name. Outside the model, there are: {listed(free) or 'none'}."
        )
    return matches


def _opened(exposures: Any) -> Any:
    """A .npy file mapped into memory, a vector as one column, and anything else as it is."""
    if isinstance(exposures, os.PathLike) and Path(exposures).suffix.lower() == ".npy":
        try:
            exposures = np.lib.format.open_memmap(local_path(exposures), mode="r")
        except (ValueError, OSError) as error:
            raise DataError(
                f"{exposures} cannot be read as a matrix of numbers saved by numpy.save: {error}"
            ) from error
    if isinstance(exposures, list | tuple):
        exposures = as_array(exposures, "exposures")
    if is_file_source(exposures) or is_frame(exposures) or len(getattr(exposures, "shape", "1")) != 1:
        return exposures
    return exposures[:, None] if isinstance(exposures, np.ndarray) else {own_name(exposures, "x1"): exposures}


def _beside(
    table: Table, exposures: Any, names: Iterable[str] | None, on: str | None, options: Options, excluded: Bools | None
) -> Exposures:
    """Exposures from outside the data, lined up with its rows."""
    if not is_file_source(exposures) and not is_frame(exposures):
        _refuse_unused("a matrix has no column of ids", on=on)
        return _by_position(table, from_matrix(exposures, [names] if isinstance(names, str) else names))
    _refuse_unused("a table's columns have their own names", names=names)
    keys = [] if on is None else [on]
    if is_file_source(exposures):
        other = open_table(exposures, None, keys, options.file_options, threads=options.thread_count)
        exposures = other.columns
    else:
        other = open_table(exposures, (), keys)
    source = from_frame(exposures, [name for name in column_names(exposures) if name != on])
    if on is None:
        return _by_position(table, source)
    return source.at_rows(matching_rows(on, table.labels[on], other.labels[on], excluded)) if source.names else source


def _by_position(table: Table, source: Exposures) -> Exposures:
    if source.names and source.rows != table.rows:
        remedy = "Transpose them" if len(source.names) == table.rows else "Give a row for each, or match ids with on="
        raise DataError(f"The data has {table.rows:,} rows, but the exposures have {source.rows:,}. {remedy}.")
    if source.index is not None:
        # A table without an index, such as a file, numbers its rows from 0. A frame that was sorted no longer does.
        index = pd.RangeIndex(table.rows) if table.index is None and source.index.dtype.kind in "iu" else table.index
        common_index({"exposures": pd.DataFrame(index=source.index)}, index)
    return source
