"""Daily exposure series, with lags and moving averages taken by calendar date."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pandas.api.extensions import take

from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.studies.builder import names_of, numbers, repeated_like, stacked
from clogit.studies.site_days import find, site_of

LONGEST_LAG = 3660  # ten years
OTHER_PLACES = "If they are different places, name that column in site=."

Lags: TypeAlias = int | Iterable[int]
Averages: TypeAlias = Iterable[Sequence[int]]


@dataclass(frozen=True)
class Window:
    """The mean of `column` from `near` to `far` days earlier, both included. Negative days are later ones."""

    column: str
    near: int = 0
    far: int = 0

    @property
    def name(self) -> str:
        if self.near == self.far == 0:
            return self.column
        word, ends = ("lead", (-self.far, -self.near)) if self.near < 0 else ("lag", (self.near, self.far))
        return f"{self.column}_{word}{'_'.join(map(str, dict.fromkeys(ends)))}"


def named_columns(*arguments: object) -> list[str]:
    """Return the columns that `lags` and `averages` name, where they are given column by column."""
    return names_of([name for each in arguments if isinstance(each, Mapping) for name in each])


def windows(
    columns: Sequence[str], lags: Lags | Mapping[str, Lags] | None, averages: Averages | Mapping[str, Averages] | None
) -> list[Window]:
    """Return the windows that the user's `lags` and `averages` ask for. A column with neither gets the same day."""
    if isinstance(lags, Mapping):
        lags_of = {str(name): _up_to(each) for name, each in lags.items()}
    else:
        lags_of = dict.fromkeys(columns, _as_list(lags))
    if isinstance(averages, Mapping):
        averages_of = {str(name): _as_list(each) for name, each in averages.items()}
    else:
        averages_of = dict.fromkeys(columns, _as_list(averages))
    return [Window(name, *ends) for name in columns for ends in _ranges(lags_of.get(name), averages_of.get(name))]


def _up_to(lags: object) -> list[object]:
    """One number for a column is its last lag, as in `crossbasis`."""
    if isinstance(lags, Iterable) and not isinstance(lags, str):
        return list(lags)
    step = -1 if (last := _lag(lags)) < 0 else 1
    return list(range(0, last + step, step))


def _ranges(lags: list[object] | None, averages: list[object] | None) -> list[tuple[int, int]]:
    ranges = [(lag, lag) for lag in map(_lag, _as_list(lags))]
    for pair in _as_list(averages):
        ends = sorted(map(_lag, _as_list(pair)))
        if len(ends) != 2 or not isinstance(pair, Iterable) or ends[0] < 0 < ends[1]:
            raise DataError(
                f"averages must list (first lag, last lag) pairs on one side of the day, such as [(0, 2)], "
                f"not {averages!r}."
            )
        ranges.append((ends[0], ends[1]))
    return list(dict.fromkeys(ranges or [(0, 0)]))


def first_repeat(rows: Ints, keys: Ints) -> list[int]:
    """Return two of the `rows` that have the same key, or none."""
    if (index := pd.Index(keys)).is_unique:
        return []
    return list(rows[keys == keys[index.duplicated().argmax()]][:2])


class DailySeries:
    """The rows of an exposure table in order of site and day. For `add_lags`, a day may stand for any unit of time."""

    def __init__(self, table: pd.DataFrame, rows: Ints, keys: Ints) -> None:
        """Take the `rows` of `table`, of which there is at least one, and their distinct site-day `keys`."""
        order = np.argsort(keys, kind="stable")
        self._table, self._rows, self.keys = table, rows[order], keys[order]
        self._ordered: dict[str, Any] = {}

    def with_run_in(self, column: str, fill: float | str, days: int) -> "DailySeries":
        """Return the series of one column, with `fill` on so many `days` before each site's first."""
        firsts = self.keys[np.unique(site_of(self.keys), return_index=True)[1]]
        earlier = (firsts[:, None] - np.arange(1, days + 1)).ravel()
        values = self._table[column]
        table = stacked([values, repeated_like(values, fill, len(earlier))]).to_frame(column)
        return DailySeries(table, np.r_[self._rows, len(values) : len(table)], np.r_[self.keys, earlier])

    def at(self, window: Window, keys: Ints) -> tuple[pd.Series, Bools]:
        """Return the window's value on each site-day, and whether it is known. A mean needs every one of its days."""
        positions, known = find(self.keys, keys - window.near)
        values = pd.Series(self._values(window).take(positions), copy=False)
        return values, known & values.notna().to_numpy()

    def with_gaps(self, wanted: Sequence[Window], keys: Ints, is_placed: Bools) -> dict[str, Any]:
        """Return the values of `at` by name, as arrays. They are missing where unknown, or the row has no site-day."""
        own, found = find(self.keys, keys)[0], {}
        for window in wanted:
            # Where no day is absent the value is that many rows back, so only the others need a search.
            positions, days = own - window.near, keys - window.near
            [others] = ((self.keys.take(positions, mode="clip") != days) | (positions < 0) | ~is_placed).nonzero()
            places, known = find(self.keys, days[others])
            positions[others] = np.where(known & is_placed[others], places, -1)
            values = self._values(window)
            values = pd.array(values, "boolean") if values.dtype == np.bool_ else values
            found[window.name] = take(values, np.minimum(positions, len(self.keys) - 1), allow_fill=True)
        return found

    def _values(self, window: Window) -> Any:
        """For each of `keys`, the window that has its nearest end there."""
        if window.near != window.far:
            return self._trailing_means(window.column, window.far - window.near)
        if window.column not in self._ordered:
            column = self._table[window.column]
            is_numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            self._ordered[window.column] = (column.to_numpy() if is_numpy else column.array).take(self._rows)
        return self._ordered[window.column]

    def _trailing_means(self, column: str, reach: int) -> Floats:
        means = np.full(len(self.keys), np.nan)
        rule = "Only finite numbers can be averaged. Correct it, or give averages= as a dict of the other columns."
        values = numbers(self._table[column], rule)[self._rows]
        if reach < len(values):
            unbroken = self.keys[reach:] - self.keys[:-reach] == reach
            means[reach:] = np.where(unbroken, sliding_window_view(values, reach + 1).mean(axis=1), np.nan)
        return means


def _as_list(value: object) -> list[object]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _lag(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or abs(int(value)) > LONGEST_LAG:
        raise DataError(f"A lag must be a whole number, at most {LONGEST_LAG:,}, not {value!r}.")
    return int(value)
