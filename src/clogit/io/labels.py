"""From labels of any type to codes 0, 1, 2, ..., hashing only where there is no cheaper way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes
from clogit.errors import DataError
from clogit.io.columns import Column, either
from clogit.io.distinct import distinct_numbers, row_of_each
from clogit.messages import as_typed, at_row, shown

DENSE_RANGE = 4  # integers are looked up in a table when it has at most this many entries a row


@dataclass(slots=True)
class Labels:
    """The groups that one or several columns form.

    Attributes:
        names: The columns' names.
        columns: The columns.
        codes: (rows,) each row's group, or -1 where a label is missing.
        count: Groups, each of which has a row.
        gaps: (rows,) where a label is missing, if any is.
        sizes: (groups,) rows in each, where coding found that out for free.
    """

    names: tuple[str, ...]
    columns: Sequence[Column]
    codes: Codes
    count: int
    gaps: Bools | None
    sizes: Codes | None

    def index(self) -> "pd.Index[Any]":
        """The label of each code."""
        rows = row_of_each(self.codes, self.count)
        arrays = [column.take(rows).to_pandas() for column in self.columns]
        arrays = [np.asarray(array) if isinstance(array, pd.Categorical) else array for array in arrays]
        if len(arrays) == 1:
            index: pd.Index[Any] = pd.Index(arrays[0], name=self.names[0], tupleize_cols=False)
            return index
        return pd.MultiIndex.from_arrays(arrays, names=self.names)

    def by_first_appearance(self) -> tuple[Codes, NDArray[Any]]:
        """The codes in the order in which their groups start, and the row at which each does."""
        if self.sizes is not None:
            return self.codes, np.cumsum(self.sizes) - self.sizes
        rows = len(self.codes)
        firsts = np.full(self.count + 1, rows, dtype=np.int32)  # the last is for the code -1
        np.minimum.at(firsts, self.codes, np.arange(rows, dtype=np.int32))
        order = np.argsort(firsts[:-1])
        places = np.full(self.count + 1, -1, dtype=np.int32)
        places[order] = np.arange(self.count, dtype=np.int32)
        return places.take(self.codes), firsts[order]

    def describe(self, row: int | np.integer) -> str:
        """One row's label, for a message."""
        pairs = zip(self.names, self.columns, strict=True)
        return ", ".join(f"{name} = {shown(column.value(row))}" for name, column in pairs)


def code_labels(names: tuple[str, ...], columns: Sequence[Column]) -> Labels:
    """Number the distinct combinations of the columns. If each one's rows are adjacent, codes rise with the rows."""
    gaps = either(*(column.missing() for column in columns))
    if len(columns) == 1 and columns[0].compact:
        codes, count = columns[0].values, len(columns[0].levels)
        return Labels(names, columns, codes, count, gaps, _run_sizes(codes, count) if gaps is None else None)
    keys = [_key(name, column) for name, column in zip(names, columns, strict=True)]
    if gaps is None:
        codes, count, sizes = _code_runs(keys)
        return Labels(names, columns, codes, count, None, sizes)
    present = ~gaps
    codes = np.full(len(gaps), -1, dtype=np.int32)
    codes[present], count, _ = _code_runs([key[present] for key in keys])
    return Labels(names, columns, codes, count, gaps, None)


def _run_sizes(codes: Codes, count: int) -> Codes | None:
    """The sizes of groups that are numbered by first appearance, if each one's rows are adjacent."""
    is_edge = np.ones(len(codes) + 1, dtype=np.bool_)
    np.not_equal(codes[1:], codes[:-1], out=is_edge[1:-1])
    return np.diff(is_edge.nonzero()[0]).astype(np.int32) if np.count_nonzero(is_edge) == count + 1 > 1 else None


def _key(name: str, column: Column) -> NDArray[Any]:
    refuse_inexact(name, column.values)
    return column.values.view(np.int64) if column.values.dtype.kind in "mM" else column.values


def refuse_inexact(name: str, values: NDArray[Any]) -> None:
    """Refuse floating-point labels so large that neighbouring whole numbers are the same."""
    if values.dtype.kind != "f":
        return
    exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    if np.fmax.reduce(values, initial=0) >= exact or np.fmin.reduce(values, initial=0) <= -exact:
        row = np.argmax(abs(values) >= exact)
        raise DataError(
            f"The labels in {name!r} are floating-point numbers too large to be exact ({values[row]} in "
            f"{at_row(row)}), so different labels may have merged. Take them from their source as text or as integers."
        )


def _code_runs(keys: list[NDArray[Any]]) -> tuple[Codes, int, Codes | None]:
    """Code each run of equal labels once. Gives the codes, their number and, if every run is a group, the sizes."""
    rows = len(keys[0])
    if rows == 0:
        return np.empty(0, dtype=np.int32), 0, None
    is_edge = np.empty(rows + 1, dtype=np.bool_)
    is_edge[0] = is_edge[rows] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=is_edge[1:rows])
    for key in keys[1:]:
        is_edge[1:rows] |= key[1:] != key[:-1]
    runs = int(np.count_nonzero(is_edge)) - 1
    if runs > 0.75 * rows:
        return *_code_scattered(keys), None
    size = rows // runs
    equal_runs = size * runs == rows and np.count_nonzero(is_edge[::size]) == runs + 1
    if equal_runs:
        heads, sizes = [key[::size] for key in keys], np.full(runs, size, dtype=np.int32)
    else:
        edges = is_edge.nonzero()[0]
        heads, sizes = [key[edges[:-1]] for key in keys], np.subtract(edges[1:], edges[:-1], dtype=np.int32)
    if len(keys) > 1 or np.count_nonzero(heads[0][1:] <= heads[0][:-1]):
        head_codes, count = _code_scattered(heads)
        if count < runs:
            return head_codes.repeat(sizes), count, None
    if equal_runs:
        codes = np.arange(rows, dtype=np.int32)
        codes //= size
        return codes, runs, sizes
    return np.arange(runs, dtype=np.int32).repeat(sizes), runs, sizes


def _code_scattered(keys: list[NDArray[Any]]) -> tuple[Codes, int]:
    codes, count = code_values(keys[0])
    for key in keys[1:]:
        more, more_count = code_values(key)
        codes, count = code_values(codes * np.int64(more_count) + more)
    return codes, count


def code_values(values: NDArray[Any]) -> tuple[Codes, int]:
    """Codes of numbers with none missing, and how many there are."""
    if values.dtype.kind in "iu" and len(values):
        low = values.min()
        span = int(values.max()) - int(low) + 1
        if span <= DENSE_RANGE * len(values):
            places = np.subtract(values, low, dtype=np.intp, casting="unsafe")
            occurs = np.zeros(span, dtype=np.bool_)
            occurs[places] = True
            count = int(np.count_nonzero(occurs))
            if count == span:
                return places.astype(np.int32), count
            return (occurs.cumsum(dtype=np.int32) - 1).take(places), count
    return distinct_numbers(values)


def label_texts(labels: pd.Index) -> pd.Index:
    """Spell labels so that they match across tables: site 7 is 7 in a frame, 7.0 beside a gap and "7" in a file."""
    whole = (as_typed(label) for label in labels.tolist())
    return pd.Index([str(label).strip() for label in whole], dtype=object)


def crossed_labels(columns: Sequence[Column]) -> Column:
    """One column that labels the combinations of several, as in `7:2020`. A colon inside a label is escaped."""
    if len(columns) == 1:
        return columns[0]
    labels = code_labels(tuple(f"label {j}" for j, _ in enumerate(columns, 1)), columns)
    index = labels.index()
    parts = [label_texts(index.get_level_values(j)).str.replace(":", r"\:") for j in range(len(columns))]
    return Column(labels.codes, labels.gaps, pd.Index(list(map(":".join, zip(*parts, strict=True))), dtype=object))


# The columns through which a table from `case_crossover` keeps its meaning in any file.
STRATUM, SITE_MONTH, STRATUM_COUNT = "stratum", "site_month", "stratum_count"
COHORT_ROW = "cohort_row"  # likewise of `nested_case_control`
ALTERNATIVE = "alternative"  # and of `from_wide`
EVENTS, DAYS, FIRST_DAY = "events", "days", "first_day"  # and of `case_series`
