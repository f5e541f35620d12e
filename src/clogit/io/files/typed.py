"""What the formats share whose columns carry their own types: missing values, times and value labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clogit.errors import DataError
from clogit.io.columns import Column, as_column
from clogit.io.file_options import FileOptions, setting
from clogit.io.files import cells, layout, numbers
from clogit.io.files.request import FileColumn, FileTable, Readings, ReadRequest
from clogit.io.files.source import OpenedFile
from clogit.io.labels import code_labels
from clogit.io.outcome import CODINGS
from clogit.io.spellings import tidy
from clogit.messages import as_typed, at_row, listed, shown

DAY = 86_400  # seconds
CALENDAR = np.array(["0001-01-01", "10000-01-01"], "datetime64[s]")  # the years that Python can show


def typed_table(
    source: OpenedFile,
    stored: Mapping[FileColumn, pd.Series],
    value_labels: Mapping[FileColumn, Mapping[Any, str]],
    request: ReadRequest,
    n_rows: int,
) -> FileTable:
    if not n_rows:
        raise layout.no_rows(source.name)
    columns = list(stored)
    readings = [typed_readings(column, stored[column], value_labels.get(column, {}), request) for column in columns]
    return FileTable.of(columns, readings, n_rows)


def typed_readings(
    column: FileColumn, series: pd.Series, value_labels: Mapping[Any, str], request: ReadRequest
) -> Readings:
    options = request.options
    if not value_labels and (text := _as_text(series, options, request.threads)) is not None:
        return Readings(text.labels() if column.is_label else None, text.text() if column.is_value else None)
    series = present(series, options)
    labels = _labels(column, series) if column.is_label else None
    if not column.is_value:
        return Readings(labels, None)
    return Readings(labels, *_readings(column, series, value_labels, options))


def as_times(column: FileColumn, counts: pd.Series, unit: float, origin: str | None) -> pd.Series:
    """Counts of `unit` seconds as dates, or as durations if there is no origin."""
    values = counts.to_numpy(np.float64, na_value=np.nan)
    first, last = (CALENDAR - np.datetime64(origin or "5000-01-01")).astype(float) / unit
    if (outside := np.flatnonzero((values < first) | (values >= last))).size:
        if column.may_be_id or not column.is_value:  # the numbers serve as well to tell rows apart
            return counts
        code = _label(float(values[outside[0]]))
        raise DataError(
            f"Column {column.name!r} holds dates or times, but {code} in {at_row(outside[0])} is out of range for "
            f"them. Correct it, or if it means missing pass {setting('missing', code)}."
        )
    seconds = np.floor(values * unit)  # apart from the rest, since a double cannot count the microseconds since 1582
    times = seconds.astype("timedelta64[s]") + np.round((values * unit - seconds) * 1e6).astype("timedelta64[us]")
    return pd.Series(times if origin is None else np.datetime64(origin) + times)


def present(series: pd.Series, options: FileOptions) -> pd.Series:
    """The column with empty text and the user's spellings missing. These formats never write NA for missing."""
    missing = frozenset({"", *options.missing})
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.remove_categories([level for level in series.cat.categories if _label(level) in missing])
    if (text := _as_text(series, options, 1)) is not None:
        return text.spread(np.array(text.levels, dtype=object))
    return cells.without_missing_codes(series, options)


def _as_text(series: pd.Series, options: FileOptions, threads: int) -> cells.Cells | None:
    if pd.api.types.infer_dtype(series) != "string":
        return None
    return cells.Cells.of(pa.array(series, pa.large_string()), threads).without(options.missing)


def _labels(column: FileColumn, series: pd.Series) -> Column:
    """Numbers, dates or categories as text."""
    stored = as_column(series, column.name, labels=True)
    groups = code_labels((column.name,), [stored])
    codes, firsts = groups.by_first_appearance()
    distinct = stored.values[firsts]
    if stored.is_numeric and distinct.dtype.kind == "f" and (distinct == np.floor(distinct)).all():
        distinct = distinct.astype(np.int64)
    if stored.is_numeric and distinct.dtype.kind in "iu":  # the usual ids, of which there are many
        return cells.Cells(codes, pa.array(distinct).cast(pa.large_string())).labels()
    return cells.Cells.named(codes, list(map(_label, series.iloc[firsts].tolist()))).labels()


def _label(value: object) -> str:
    return str(as_typed(value))


def _readings(
    column: FileColumn, series: pd.Series, value_labels: Mapping[Any, str], options: FileOptions
) -> list[pd.Series]:
    """A column as its codes, as a factor of its value labels, or both ways with the usual one first."""
    if not value_labels or series.dtype.kind not in "iufO" or options.value_labels == "codes":
        return [series]
    if is_text := series.dtype.kind == "O":  # SPSS pads such codes with spaces
        value_labels = {tidy(str(code)): name for code, name in value_labels.items()}
    codes, distinct = series.factorize(sort=True)
    observed: list[Any] = distinct.tolist()
    names = [value_labels.get(code, _label(code)).strip() for code in observed]
    labelled = {code: name for code, name in zip(observed, names, strict=True) if code in value_labels}
    if not labelled:
        return [series]
    misleads = not is_text and any(_misleads(code, name) for code, name in labelled.items())
    is_indicator = set(observed) <= {0, 1} and not misleads
    is_partial, has_repeats = len(labelled) < len(observed), len(set(names)) < len(names)
    if is_indicator and (is_partial or has_repeats):
        return [series]
    if is_partial and not is_text and options.value_labels is None:
        described = listed(f"{_label(code)} = {name}" for code, name in labelled.items())
        raise DataError(
            f"Column {column.name!r} has labels for only some of its values ({described}), so it may be a factor or a "
            f"number. If a labelled code means missing, pass {setting('missing', _label(max(labelled)))}. For a "
            f"factor, pass {setting('value_labels', 'text')}. For numbers, pass {setting('value_labels', 'codes')}."
        )
    if has_repeats:
        raise DataError(
            f"Column {column.name!r} gives the label {shown(max(names, key=names.count))} to several codes. "
            f"Label them apart, or pass {setting('value_labels', 'codes')}."
        )
    factor = cells.Cells(codes, pa.array(names, pa.large_string())).categorical()
    factor = factor if is_text else factor.cat.as_ordered()  # by its codes
    if is_indicator:
        return [series, factor]
    return [factor] if misleads or options.value_labels == "text" else [factor, series]


def _misleads(code: float, label: str) -> bool:
    """Whether the label says another number than its code, as when pandas saves "case" as 0 and "control" as 1."""
    if code in (0, 1) and any(label.casefold() == pair[1 - int(code)] for pair in CODINGS):
        return True
    return bool(numbers.NUMBER["."].fullmatch(label)) and float(numbers.plain(label, ".")) != code
