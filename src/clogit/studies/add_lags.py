"""A time series with its own earlier values beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import single_columns
from clogit.arrays import Ints
from clogit.errors import DataError
from clogit.io.dates import UNITS, DateOrder, Dates, Unit, in_unit, periods
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.messages import at_row, listed
from clogit.studies.builder import Fill, fills_by_name, names_of, read_table, refuse_repeated_names
from clogit.studies.daily_series import (
    OTHER_PLACES,
    Averages,
    DailySeries,
    Lags,
    Window,
    first_repeat,
    named_columns,
    windows,
)
from clogit.studies.site_days import find, place, site_of

_STRAY_SHARE = 0.1  # a few rows may be off the spacing, as where weeks are counted afresh from each 1 January
_SHOWS_SPACING = 4  # rows; beside daily sites, a site with fewer has gaps and no spacing of its own


def add_lags(
    data: Data,
    lags: Mapping[str, Lags] | None = None,
    *,
    date: str = "date",
    site: str | None = None,
    averages: Mapping[str, Averages] | None = None,
    unit: Unit = "day",
    fill: Fill | None = None,
    date_order: DateOrder | None = None,
    file_options: FileOptions | None = None,
) -> pd.DataFrame:
    """Add each column's values on earlier days, for `crossbasis()` or any other term to use.

    Lags count calendar days, or another `unit`, at the same site. They never count rows, so a value is missing where
    the table lacks that day. A site whose rows lie too far apart, such as weekly rows for daily lags, is refused.

    Args:
        data: A time series in any order, as any frame, a dict of columns or a file's path. A site's day may have
            several rows, such as age groups, if they agree in the lagged columns.
        lags: By column, the last lag or a list of lags: `{"temp": 21, "pm10": [1, -1]}` gives `temp_lag1` to
            `temp_lag21`, `pm10_lag1` and `pm10_lead1`.
        date: The column of dates. A time of day is ignored, unless the unit is "hour". Months, quarters and years may
            also be written as 2020-01, 2020Q1 and 2020.
        site: The column that tells the series apart. Leave it out if there is only one.
        averages: By column, moving averages as (first lag, last lag): `{"pm10": [(0, 2)]}` gives `pm10_lag0_2`.
        unit: What a lag counts: "hour", "day", "week", "month", "quarter" or "year". A row belongs to the calendar
            period in which its date lies, and weeks start on Monday.
        fill: The value before a site's first row, such as 0 for a dose; or a dict by column, which may hold text.
            Gaps inside a series, and leads past its end, stay missing.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2020 where the column leaves it in doubt.
        file_options: How to read a file, as for `clogit.fit`.

    Returns:
        A new pandas frame with the same rows in the same order, and the new columns last.

    Examples:
        >>> days = {"date": ["2020-06-01", "2020-06-02", "2020-06-04"], "temp": [20, 25, 30]}
        >>> clogit.add_lags(days, {"temp": 2})[["temp_lag1", "temp_lag2"]].to_numpy().tolist()
        [[nan, nan], [20.0, nan], [nan, 25.0]]

    References:
        Gasparrini, Armstrong and Kenward (2010). Distributed lag non-linear models. Statistics in Medicine 29, 2224.
    """
    single_columns(date=date, site=site)
    if unit not in list(UNITS):
        raise DataError(f"unit must be one of {listed(UNITS)}, not {unit!r}.")
    columns = named_columns(lags, averages)
    if not columns or not all(isinstance(each, Mapping | None) for each in (lags, averages)):
        raise DataError('Give the lags, or the averages, column by column, as in lags={"temp": 21}.')
    wanted = [window for window in windows(columns, lags, averages) if window.name != window.column]
    fills = fills_by_name(fill, columns, "lagged columns")
    is_pandas = isinstance(data, pd.DataFrame)
    rows, table = read_table(data, "data", names_of([date, *columns]), names_of(site), not is_pandas, file_options)
    given = data if isinstance(data, pd.DataFrame) else rows
    names = {"in the data": names_of(list(given.columns)), "that is added": [window.name for window in wanted]}
    refuse_repeated_names(names, "Drop the first, or leave that lag out.")
    times = periods(rows[date], unit, date_order)
    placed = place(table, "data", site, times)
    is_placed = ~placed.undated & ~placed.unsited
    if not len(distinct := np.flatnonzero(is_placed)):
        raise DataError(f"No row has a date in column {date!r}{'' if site is None else ' and a site'}.")
    if not pd.Index(keys := placed.keys[distinct]).is_unique:  # rows that only repeat a day's values are no conflict
        distinct = distinct[
            ~rows[columns].iloc[distinct].set_index(keys).reset_index(allow_duplicates=True).duplicated()
        ]
    if repeated := first_repeat(distinct, placed.keys[distinct]):
        raise _two_rows(rows[date], repeated, unit, has_sites=site is not None)
    series = DailySeries(rows, distinct, placed.keys[distinct])
    in_order = distinct[np.argsort(placed.keys[distinct])]
    _refuse_wide_spacing(series.keys, times[in_order], placed.sites, wanted, unit)
    added: dict[str, Any] = {}
    for column in columns:
        own, source = [window for window in wanted if window.column == column], series
        if column in fills and (reach := max((window.far for window in own), default=0)) > 0:
            _check_fill(table.columns[column].is_numeric, column, fills[column])
            source = series.with_run_in(column, fills[column], reach)
        added |= source.with_gaps(own, placed.keys, is_placed)
    return pd.concat([given, pd.DataFrame(added, given.index, copy=False)], axis=1)


def _two_rows(dates: pd.Series, rows: list[int], unit: Unit, has_sites: bool) -> DataError:
    first, second = dates.iloc[rows]
    where = f"{at_row(rows[0])} and {at_row(rows[1])}"
    if first != second and unit != "hour":
        shorter = 'unit="hour"' if unit == "day" else "a shorter unit="
        return DataError(
            f"The data has two rows in one {unit}, {first} and {second} ({where}). Give {shorter}, or keep one row for "
            f"each {unit}, such as the mean."
        )
    return DataError(
        f"The data has two rows for {first}{' at one site' if has_sites else ''}: {where}. "
        f"{'Keep' if has_sites else f'{OTHER_PLACES} If not, keep'} one row for each {unit}, such as the mean."
    )


def _check_fill(is_numeric: bool, column: str, fill: object) -> None:
    if is_numeric == isinstance(fill, str):
        kind = "a number" if is_numeric else "text"
        raise DataError(f"fill= has {fill!r} for {column!r}, which needs {kind}. Give fill= as a dict by column.")


def _refuse_wide_spacing(keys: Ints, times: Dates, sites: pd.Index | None, wanted: list[Window], unit: Unit) -> None:
    """Refuse lags that fall between a site's rows, as daily lags of weekly rows do. `keys` are sorted, with `times`."""
    site = site_of(keys)
    steps, rows = _usual_steps(keys, site), np.bincount(site)
    is_judged = (steps > 1) & ((rows >= _SHOWS_SPACING) | (steps != 1).all())
    if not is_judged.any():
        return
    for window in wanted:
        for lag in range(window.near, window.far + 1)[:2]:
            found = np.bincount(site, find(keys, keys - lag)[1])
            if not (is_missed := is_judged & (lag % steps.clip(min=1) > 0) & (found < _STRAY_SHARE * rows)).any():
                continue
            step = steps[first := is_missed.argmax()]
            remedy = (
                f"Ask for multiples of {step}, as in lags={{{window.column!r}: [{step}]}}, give a longer unit=, or "
                f"add a row for each absent {unit}."
            )
            for longer in list(UNITS)[list(UNITS).index(unit) + 1 :]:
                counts = in_unit(times, longer).astype(np.int64)
                if np.diff(counts)[np.diff(site) == 0].min() > 0 and _usual_steps(counts, site)[first] == 1:
                    remedy = f'To count lags in {longer}s, give unit="{longer}".'
                    break
            where = ""
            if sites is not None and (steps == 1).any():
                where, remedy = f" of site {sites[first]}", f"Leave that site out, or add its absent {unit}s as rows."
            raise DataError(
                f"Lags count {unit}s, but the rows{where} are mostly {step} {unit}s apart, so {window.name} would be "
                f"missing. {remedy}"
            )


def _usual_steps(times: Ints, site: Ints) -> Ints:
    """Return the median step between each site's sorted `times`, or 0 for a site with fewer than two rows."""
    follows = np.diff(site) == 0
    medians = pd.Series(np.diff(times)[follows]).groupby(site[1:][follows]).quantile(0.5, interpolation="lower")
    return medians.reindex(range(site[-1] + 1), fill_value=0).to_numpy(np.int64)
