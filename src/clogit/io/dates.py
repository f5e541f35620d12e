"""Calendar dates in their ordinary spellings. What could be read in two ways is refused, never guessed."""

import re
from datetime import date
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.errors import DataError
from clogit.io.labels import label_texts
from clogit.messages import at_row, shown

Dates: TypeAlias = NDArray[np.datetime64]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]

Unit: TypeAlias = Literal["hour", "day", "week", "month", "quarter", "year"]

UNITS: dict[Unit, str] = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "3M", "year": "Y"}  # NumPy's
ORDERS = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for end in range(3, len(name) + 1)}
_CLOCK = r"[T\s:,]+\d\d?:\d\d.*"
_DECORATION = re.compile(r"^\s*(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:\.0)?")
_PARTS = re.compile(r"\d+|[^\W\d_]+")
_FIRST_TWO_DIGIT_YEAR = 1969  # as in POSIX and R
_MONDAY_TO_THURSDAY = np.timedelta64(3, "D")  # NumPy's weeks start on a Thursday, and ISO's on a Monday
# How a date is written that names no day.
_WHOLE_PERIODS: dict[Unit, str] = {
    "month": r"(?P<year>\d{4})[-/m]?(?P<part>0[1-9]|1[0-2]|(?<=\D)[1-9])",
    "quarter": r"(?P<year>\d{4})[- ]?q(?P<part>[1-4])",
    "year": r"(?P<year>\d{4})(?P<part>)",
}
_HALF_A_CENTURY = np.timedelta64(50 * 365, "D")


def calendar_days(values: pd.Series, order: DateOrder | None, option: str = "date_order") -> Dates:
    """Return the day of each value as it is written, in its own time zone, and NaT where it is missing.

    Args:
        values: Dates, times, text or numbers such as 20200131. Messages use the series' name.
        order: How to read a date such as 03/04/2020.
        option: The name under which the user gives `order`.
    """
    if order is not None and order not in ORDERS:
        raise DataError(f"{option} must be 'dmy', 'mdy' or 'ymd', not {order!r}.")
    if values.dtype.kind == "M":
        return np.asarray(_timestamps(values).dt.tz_localize(None)).astype("datetime64[D]")
    codes, distinct = pd.factorize(values)
    day_codes, texts = pd.factorize(pd.Index(distinct).astype(str).str.replace(_CLOCK, "", regex=True).str.strip())
    codes = np.append(day_codes, -1)[codes]
    days = _read_column(_Column(values, codes, texts.tolist()), order, option)
    return np.append(days, np.datetime64("NaT", "D"))[codes]


def moments(values: pd.Series, order: DateOrder | None) -> pd.Series:
    """Return dates with any time of day that they have. Times with an offset are converted to UTC."""
    if values.dtype.kind == "M":
        return _timestamps(values)
    distinct = pd.Series(values.dropna().unique()).astype(str)
    if not distinct.str.contains(r"[T\s:,]\d\d?:\d\d").any() or distinct.str.contains(r" 0?0:00(?::00)?$").all():
        return pd.Series(calendar_days(values, order).astype("datetime64[s]"), name=values.name)
    times = pd.to_datetime(values.astype(object), format="ISO8601", utc=True, errors="coerce")
    if (unread := np.flatnonzero(times.isna() & values.notna())).size:
        raise DataError(
            f"Column {values.name!r} has times of day, but cannot be read at {shown(values.iloc[unread[0]])} "
            f"({at_row(unread[0])}). Write them as 2020-01-31 14:30, or leave the time of day out."
        )
    return times.dt.tz_localize(None)


def periods(values: pd.Series, unit: Unit, order: DateOrder | None) -> Dates:
    """Return the hour, day, week, month, quarter or year in which each value lies, and NaT where it is missing."""
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    if values.dtype.kind != "M" and (whole := _whole_periods(values)):
        written, starts = whole
        if list(UNITS).index(unit) < list(UNITS).index(written):
            raise DataError(
                f"Column {values.name!r} has {written}s, such as {shown(values.dropna().iloc[0])}, but lags count "
                f'{unit}s. Give unit="{written}".'
            )
        return in_unit(starts, unit)
    if unit == "hour":  # in UTC where the zone is known, so that a change of the clocks is no gap
        return in_unit(moments(values, order).to_numpy("datetime64[us]"), unit)
    return in_unit(calendar_days(values, order), unit)


def in_unit(times: Dates, unit: Unit) -> Dates:
    """Return the period of each time, as a value whose integer rises by 1 from one period to the next."""
    return (times + _MONDAY_TO_THURSDAY if unit == "week" else times).astype(f"datetime64[{UNITS[unit]}]")


def _whole_periods(values: pd.Series) -> tuple[Unit, Dates] | None:
    """If all are written as 2020-01, as 2020Q1 or as 2020, return that unit and each value's first day."""
    codes, distinct = pd.factorize(values)
    texts = label_texts(pd.Index(distinct)).str.lower()
    for unit, pattern in _WHOLE_PERIODS.items():
        if len(texts) and texts.str.fullmatch(pattern).all():
            found = texts.str.extract(f"^{pattern}$")
            earlier = (found["part"].replace("", "1").to_numpy(np.int64) - 1).astype(f"timedelta64[{UNITS[unit]}]")
            starts = (found["year"].to_numpy(str).astype("datetime64[Y]") + earlier).astype("datetime64[D]")
            return unit, np.append(starts, np.datetime64("NaT", "D"))[codes]
    return None


def _timestamps(values: pd.Series) -> pd.Series:
    """Move Arrow's dates and times to pandas' own type."""
    return pd.Series(pd.DatetimeIndex(values), name=values.name)


class _Column:
    """A column's distinct spellings, with the means to point at one."""

    def __init__(self, values: pd.Series, codes: NDArray[np.intp], texts: list[str]) -> None:
        self.name, self.texts, self._values, self._codes = repr(values.name), texts, values, codes

    def example(self, among: NDArray[np.bool_]) -> str:
        row = int(np.argmax(self._codes == among.argmax()))
        return f"{shown(self._values.iloc[row])} ({at_row(row)})"


def _read_column(column: _Column, order: str | None, option: str) -> Dates:
    """Read every spelling in the one order that suits them all."""
    parts = [_split(text) for text in column.texts]
    blank = np.array([not text for text in column.texts], dtype=bool)
    orders = [order] if order else list(ORDERS)
    readings = {name: np.array([_day(part, name, bool(order)) for part in parts], "datetime64[D]") for name in orders}
    unread = {name: np.isnat(days) & ~blank for name, days in readings.items()}
    if (hopeless := np.logical_and.reduce(list(unread.values()))).any():
        kind = f"a {ORDERS[order]} date" if order else "a date"
        raise DataError(
            f"Column {column.name} has {column.example(hopeless)}, which is not {kind}. "
            "Write dates as 2020-01-31, 31/01/2020, 01/31/2020, 31 Jan 2020 or 20200131."
        )
    possible = [name for name in orders if not unread[name].any()]
    if not possible:
        conflicts = "; ".join(f"{column.example(unread[name])} is not {ORDERS[name]}" for name in ("dmy", "mdy"))
        raise DataError(
            f"Column {column.name} mixes orders of day and month: {conflicts}. Write all its dates one way."
        )
    first, *rivals = possible
    for rival in rivals:
        if (differ := (readings[first] != readings[rival]) & ~blank).any():
            choices = " or ".join(f'{option}="{name}"' for name in possible)
            raise DataError(
                f"Dates in column {column.name} could be {' or '.join(ORDERS[name] for name in possible)}: "
                f"{column.example(differ)} is {readings[first][differ][0]} or {readings[rival][differ][0]}. "
                f"Say which with {choices}."
            )
    _refuse_lost_century(column, readings[first], parts)
    return readings[first]


def _refuse_lost_century(column: _Column, days: Dates, parts: list[list[str]]) -> None:
    """Two-digit years such as 65 and 75 would be read 90 years apart, and in the wrong order."""
    short = np.array([bool(part) and max(map(len, filter(str.isdecimal, part))) <= 2 for part in parts], dtype=bool)
    if short.any() and np.ptp(days[short]) > _HALF_A_CENTURY:
        raise DataError(
            f"Column {column.name} has two-digit years whose century is in doubt, such as "
            f"{column.example(days == days[short].max())}. Write years with four digits."
        )


def _split(text: str) -> list[str]:
    compact = _COMPACT.fullmatch(text)
    return list(compact.groups()) if compact else _PARTS.findall(_DECORATION.sub("", text.lower()))


def _day(parts: list[str], order: str, chosen_by_user: bool) -> date | None:
    """Read three parts as a date. A leading four-digit year or a month's name overrules `order`."""
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4 and parts[0].isdecimal():
        order = "ymd"
    elif parts[0] in _MONTHS:
        order = "mdy"
    elif parts[1] in _MONTHS and not (chosen_by_user and order == "ymd" and len(parts[2]) <= 2):
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        in_full = int(year) if len(year) == 4 else _FIRST_TWO_DIGIT_YEAR + (int(year) - _FIRST_TWO_DIGIT_YEAR) % 100
        return date(in_full, _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return None
