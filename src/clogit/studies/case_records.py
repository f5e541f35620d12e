"""The records of a case series as whole days, and what a person's several rows say of that person."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.io.dates import DateOrder, calendar_days
from clogit.io.labels import Labels
from clogit.messages import at_row, shown
from clogit.studies.builder import holds_numbers, numbers
from clogit.studies.risk_windows import LONGEST_TIME, ExposureKind

_RULE = "Times must be dates, or whole numbers of days."


def read_days(values: pd.Series, order: DateOrder | None) -> tuple[Floats, bool]:
    """Return numbers of days, with NaN where missing, and whether they were dates. Dates count from 1970."""
    if values.dtype.kind == "m":
        values = pd.Series(values.to_numpy("timedelta64[s]") / np.timedelta64(1, "D"), name=values.name)
    if holds_numbers(values) and not (np.abs(days := numbers(values, _RULE)) >= LONGEST_TIME).any():
        return days, False
    return (calendar_days(values, order) - np.datetime64(0, "D")) / np.timedelta64(1, "D"), True


class CaseRecords:
    """A table with a row or several for each person.

    Attributes:
        rows: The table.
        people: (rows,) each row's person, in order of first appearance, or -1.
        days: By column of times, (rows,) whole days, or NaN.
        has_dates: Whether those columns hold dates.
    """

    def __init__(self, rows: pd.DataFrame, ids: Labels, times: Sequence[str], order: DateOrder | None) -> None:
        self.rows, self._ids, self.people = rows, ids, ids.by_first_appearance()[0].astype(np.int64)
        self.days: dict[str, Floats] = {}
        of_kind: dict[bool, str] = {}
        for name in times:
            self.days[name], are_dates = days, _ = read_days(rows[name], order)
            if (is_fraction := days > np.floor(days)).any():
                raise DataError(f"Column {name!r} has {self._cell(name, is_fraction.argmax())}. {_RULE}")
            if not np.isnan(days).all():
                of_kind.setdefault(are_dates, name)
        if len(of_kind) > 1:
            raise DataError(
                f"Column {of_kind[True]!r} holds dates and {of_kind[False]!r} holds numbers. Make all the times dates, "
                "or all numbers of days. An event or an exposure is given by its day, and is blank if there was none."
            )
        self.has_dates = True in of_kind
        if order is not None and not self.has_dates:
            raise DataError(f"date_order was given, but column {times[0]!r} holds no dates.")

    def _cell(self, name: str, row: int | np.integer) -> str:
        return f"{shown(self.rows[name].iloc[int(row)])} in {at_row(row)}"

    def by_person(self, values: Floats | pd.Series) -> tuple[Ints, Bools]:
        """Return a row for each person, with a value if any has one, and (rows,) which rows have another value."""
        is_known, rows = self.people >= 0, np.zeros(self._ids.count, np.int64)
        rows[self.people[is_known]] = np.flatnonzero(is_known)
        if np.count_nonzero(is_known) == len(rows):
            return rows, np.zeros(len(is_known), np.bool_)
        codes = pd.factorize(values)[0]
        is_known &= codes >= 0
        rows[self.people[is_known]] = np.flatnonzero(is_known)
        return rows, is_known & (codes != codes[rows][self.people])

    def disagreement(self, name: str, rows: Ints, differs: Bools) -> str:
        """Say where a person's rows differ, given the result of `by_person`."""
        first, second = sorted((row := int(differs.argmax()), rows[self.people[row]]))
        return (
            f"The person with {self._ids.describe(row)} has two values of {name!r}: {self._cell(name, first)} and "
            f"{self._cell(name, second)}."
        )

    def own_day(self, name: str) -> Floats:
        """Return (people,) a day that each has only once, such as the start of observation."""
        rows, differs = self.by_person(self.days[name])
        if differs.any():
            raise DataError(
                f"{self.disagreement(name, rows, differs)} Correct one. A person has one period of observation, so "
                "give separate periods their own ids."
            )
        return self.days[name][rows]

    def refuse_backwards(self, earlier: str, later: str, is_backwards: Bools) -> None:
        if is_backwards.any():
            row = is_backwards.argmax()
            raise DataError(
                f"{later!r} is {self._cell(later, row)}, which is before {earlier!r}, "
                f"{shown(self.rows[earlier].iloc[row])}. {later!r} must be the last day on the scale of {earlier!r}, "
                "not a length of time."
            )

    def distinct_events(self, event: str) -> Bools:
        """Return (rows,) the first row of each day on which a person had an event."""
        days = self.days[event]
        is_event = ~np.isnan(days)
        keys = (self.people * 2 * LONGEST_TIME + np.nan_to_num(days).astype(np.int64))[is_event]
        is_event[is_event] = ~pd.Index(keys).duplicated() | (self.people[is_event] < 0)
        return is_event

    def exposures(self, kind: ExposureKind, among: Bools, end: str) -> tuple[Ints, Ints, Ints | None]:
        """Return the rows `among` these that have the exposure, with the days on which it started and stopped."""
        started = self.days[kind.column]
        rows = np.flatnonzero(among & ~np.isnan(started))
        if kind.until is None:
            return rows, started[rows].astype(np.int64), None
        if kind.until == end:  # which an unexposed person has too, and an exposure may come after
            return rows, started[rows].astype(np.int64), self.own_day(end)[self.people[rows]].astype(np.int64)
        stopped = self.days[kind.until]
        if (is_half := among & (np.isnan(started) != np.isnan(stopped))).any():
            row = is_half.argmax()
            given, blank = (kind.until, kind.column) if np.isnan(started[row]) else (kind.column, kind.until)
            raise DataError(
                f"{given!r} is {self._cell(given, row)}, but {blank!r} is missing. Fill it in. For an exposure that "
                "went on past the end of observation, any day from that end on will do as its last."
            )
        self.refuse_backwards(kind.column, kind.until, among & (stopped < started))
        return rows, started[rows].astype(np.int64), stopped[rows].astype(np.int64)
