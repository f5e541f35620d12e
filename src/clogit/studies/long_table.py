"""From a row for each set to a row for each of its members: what `from_wide` and `from_pairs` share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools
from clogit.errors import DataError
from clogit.io.columns import as_column
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data, Table
from clogit.io.labels import STRATUM
from clogit.messages import at_row, shown
from clogit.studies.builder import check_size, read_table, refuse_repeated_names, repeated_like, stacked, taken
from clogit.studies.readings import Layout, columns_in
from clogit.threads import THREADED_ROWS, map_in_order, thread_count

_CACHED_ROWS = 4096  # turned at a time, so that they stay in the processor's cache


def read_wide(data: Data, file_options: FileOptions | None) -> tuple[pd.DataFrame, Table]:
    if isinstance(data, pd.DataFrame):  # an id is often the index
        data = data.reset_index([name for name in data.index.names if name is not None and name not in data.columns])
    return read_table(data, "data", [], [], True, file_options)


@dataclass(frozen=True)
class WideTable:
    """A table with a row for each set, and what its columns hold.

    Attributes:
        rows: The table.
        members: The names of a set's alternatives or people, in the order of their rows.
        layout: The members' own columns.
        columns: Those, and the columns that a whole set shares.
    """

    rows: pd.DataFrame
    members: list[str]
    layout: Layout
    columns: Sequence[str]

    def to_long(
        self, is_present: Bools, added: Mapping[str, Callable[..., Any]], fills: Mapping[str, Any]
    ) -> pd.DataFrame:
        """Give a row to each member that `is_present`, which is (sets, members).

        Each column in `added` is made from the new rows' places among the members, and the sets' sizes.
        """
        in_layout = columns_in(self.layout)
        shared = [name for name in self.columns if name not in in_layout]
        sources = {"that is added": [STRATUM, *added], "that joins several": list(self.layout), "in the data": shared}
        refuse_repeated_names(sources, "Rename or drop the data's.")
        check_size(is_present.size, "Take fewer rows at a time.")
        sets, width = is_present.shape
        is_full = is_present.all()
        cells, sizes = (slice(None), width) if is_full else (is_present.ravel(), is_present.sum(axis=1))
        places = np.tile(np.arange(width, dtype=np.min_scalar_type(-width)), sets)[cells]

        def attribute(name: str) -> Any:
            return _row_by_row(self.rows, name, self.layout[name], self.members, fills.get(name))[cells]

        makers: dict[str, Callable[[], Any]] = {STRATUM: lambda: np.arange(1, sets + 1).repeat(sizes)}
        makers |= {name: partial(make, places, sizes) for name, make in added.items()}
        makers |= {name: partial(attribute, name) for name in self.layout}
        makers |= {name: partial(self.rows[name].array.repeat, sizes) for name in shared}
        threads = thread_count(None) if len(places) >= THREADED_ROWS else 1
        made = map_in_order(call, list(makers.values()), threads)
        return pd.DataFrame(dict(zip(makers, made, strict=True)), copy=False)


def _row_by_row(wide: pd.DataFrame, attribute: str, columns: Mapping[str, str], names: list[str], fill: Any) -> Any:
    """An attribute's values for every member of the first set, then of the second, and so on."""
    parts = {name: _typed(wide[column]) for name, column in columns.items()}
    is_number = {name: pd.api.types.is_numeric_dtype(part) for name, part in parts.items()}
    if not all(is_number.values()):  # an empty column is of either kind
        is_number = {name: kind for name, kind in is_number.items() if parts[name].notna().any()}
    if len(set(is_number.values())) > 1 or (isinstance(fill, Real) and not all(is_number.values())):
        text = min(is_number, key=is_number.__getitem__)
        strays = parts[text][pd.to_numeric(parts[text].astype(object), errors="coerce").isna()].dropna()
        example = f", such as {shown(strays.iloc[0])} in {at_row(strays.index[0])}" if len(strays) else ""
        other = repr(columns[max(is_number, key=is_number.__getitem__)]) if any(is_number.values()) else "fill="
        raise DataError(
            f"{columns[text]!r} holds text{example}, but {other} is numeric. Make all the columns of {attribute!r} "
            "the same kind"
            + (f", or make fill= a dict by attribute, with text for {attribute!r}." if other == "fill=" else ".")
        )
    if isinstance(fill, str) and any(is_number.values()):
        raise DataError(f"{attribute!r} is numeric, but fill= has the text {fill!r} for it. Give a number.")
    if isinstance(fill, str) or not all(is_number.values()):
        like = parts[next(iter(is_number or parts))]
        texts = stacked([parts[name] if name in parts else repeated_like(like, fill, len(wide)) for name in names])
        return taken(texts, np.arange(len(wide) * len(names)).reshape(len(names), -1).T.ravel())
    numbers = {
        name: part.to_numpy() if _is_plain(part) else part.to_numpy(np.float64, na_value=np.nan)
        for name, part in parts.items()
    }
    each = [numbers[name] if name in numbers else np.full(len(wide), fill) for name in names]
    values = np.empty((len(wide), len(names)), np.result_type(*{part.dtype for part in each}))
    for first in range(0, len(wide), _CACHED_ROWS):
        block = slice(first, first + _CACHED_ROWS)
        values[block] = np.array([part[block] for part in each]).T
    return values.ravel()


def _typed(values: pd.Series) -> pd.Series:
    """pandas holds true and false as objects once a value is missing."""
    if values.dtype == object and (column := as_column(values, str(values.name))).is_numeric:
        return pd.Series(column.to_pandas())
    return values


def _is_plain(numbers: pd.Series) -> bool:
    """Whether NumPy holds them as they are."""
    return numbers.dtype == np.float64 or not numbers.hasnans
