"""Groups of a fitted sample's rows, by a column that the model need not use."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Codes
from clogit.errors import DataError
from clogit.io.columns import Column, as_column
from clogit.io.frames import common_index, is_file_source, open_table
from clogit.io.labels import Labels
from clogit.messages import at_row, listed
from clogit.sample.sample import Sample


def column_by(sample: Sample, by: Any, *, as_labels: bool = False) -> Column:
    """The argument `by`: a value for each row, or a column's name. `as_labels` reads a file's column as text."""
    source, rows = sample.screened.source, sample.problem.rows
    if not isinstance(by, str):
        if isinstance(by, list | tuple) and len(by) < rows and all(isinstance(x, str) for x in by):
            raise DataError(f"by= takes one column's name, or a label for each row, not the list {listed(by)}.")
        common_index({"by": by}, source.index)
        if len(column := as_column(by, "by", labels=as_labels)) != rows:
            raise DataError(f"by= has {len(column):,} values, but the data has {rows:,} rows. Give one for each row.")
        return column
    if as_labels and source.table is not None and by in source.table.labels:
        return source.table.labels[by]
    if by in source.variables:
        return source.variables[by]
    if (table := source.table) is None:
        raise DataError(f"by= is the name {by!r}, but arrays have no named columns. Pass the values themselves.")
    if is_file_source(table.origin) and (hasattr(table.origin, "read") or table.origin == "-"):
        raise DataError(f"The fit read a stream, which cannot be read again for {by!r}. Pass the values as by=.")
    known = [name for name in source.model.value_columns if name not in table.other_readings]
    read = [name for name in table.labels if name != source.model.group or name in source.model.group_columns]
    values, labels = (known, [*read, by]) if as_labels else (list(dict.fromkeys([by, *known])), read)
    again = open_table(table.origin, values, list(labels), source.options.file_options)
    pairs = [(table.columns[name], again.columns[name]) for name in known]
    pairs += [(table.labels[name], again.labels[name]) for name in read]
    if not all(pd.Series(old.to_pandas()).equals(pd.Series(new.to_pandas())) for old, new in pairs):
        raise DataError(f"The data has changed since the fit, so the rows of {by!r} may not correspond. Fit again.")
    return again.labels[by] if as_labels else again.columns[by]


def groups_of_strata(sample: Sample, groups: Labels, rows: Bools | None = None) -> Codes:
    """(strata,) codes of `groups`, or -1. Refuses a stratum that straddles two, among `rows` or all that are kept."""
    strata = sample.problem.strata
    of_stratum = np.full(len(strata.sizes) + 1, -1, np.int32)
    of_stratum[strata.of_row] = groups.codes
    rows = strata.of_row >= 0 if rows is None else rows
    if (straddles := (of_stratum[strata.of_row] != groups.codes) & rows).any():
        row = int(straddles.argmax())
        other = np.argmax((strata.of_row == strata.of_row[row]) & (groups.codes != groups.codes[row]))
        raise DataError(
            f"The stratum with {sample.screened.labels.describe(row)} straddles more than one group: {at_row(row)} has "
            f"{groups.describe(row)} and {at_row(other)} has {groups.describe(other)}. Each stratum must lie within "
            f"one group. If stratum labels are reused from one group to the next, add {groups.names[0]} to strata(), "
            "which crosses its columns."
        )
    return of_stratum[:-1]
