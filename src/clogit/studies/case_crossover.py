"""Time-stratified case-crossover strata from a list of events and a daily exposure series."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import single_columns, whole_number
from clogit.arrays import Ints
from clogit.errors import DataError
from clogit.io.dates import DateOrder, calendar_days
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data, Table
from clogit.io.labels import SITE_MONTH, STRATUM_COUNT
from clogit.messages import at_row, listed
from clogit.studies.builder import (
    BuildLog,
    Names,
    names_of,
    numbers,
    read_table,
    refuse_repeated_names,
    suggested_formula,
    taken,
)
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
from clogit.studies.site_days import (
    Period,
    Placed,
    UsableDays,
    day_of,
    day_sets,
    place,
    recorded_days,
    site_months,
    site_of,
)

_LONGEST_STEP = 14  # past this, some day of February would have no referent


def case_crossover(
    events: Data,
    exposures: Data | None = None,
    *,
    date: str = "date",
    site: str | None = None,
    exposure: Names | None = None,
    lags: Lags | Mapping[str, Lags] | None = None,
    averages: Averages | Mapping[str, Averages] | None = None,
    same_day: Names | None = None,
    period: Period | None = None,
    every: int = 7,
    count: str | None = None,
    keep: Names | None = None,
    date_order: DateOrder | None = None,
    exposure_date: str | None = None,
    exposure_site: str | None = None,
    exposure_date_order: DateOrder | None = None,
    file_options: FileOptions | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Build one stratum for each event: its day, and the same weekday in the other weeks of its month.

    Events that share an exposure series are not independent, so a model of the result with `strata(stratum)` is
    clustered on its column `site_month`, and counts each stratum `stratum_count` times, without being asked.

    Args:
        events: One row for each event, as any frame, a dict of columns or a file's path.
        exposures: One row for each site and day. Leave it out if `events` is itself a daily series, with `count`.
        date: The column of dates. A time of day is ignored.
        site: The column that says which exposure series applies. Leave it out if there is only one.
        exposure: The columns of `exposures` to take. By default, all that have no other role.
        lags: Days before each row's date at which to take each exposure: 1 gives `x_lag1`, and -1 `x_lead1`.
            The default is the day itself, unless there are `averages`. A dict gives each exposure its own, as a
            list or as the last lag from 0: `{"temp": 21, "pm10": [0, 1]}`.
        averages: Moving averages as (first lag, last lag): `[(0, 2)]` gives `x_lag0_2`, a mean of three days. A
            dict gives each exposure its own.
        same_day: Columns of `exposures`, such as holidays, to take with no lag or average.
        period: When events were being recorded, as (first day, last day), a list of such pairs, or a dict of
            either by site. Referents stay inside it. It is required, unless a table with `count` lists its days:
            each site has a day with a count of zero, or lacks no day within its seasons. Those days are then the
            period.
        every: Days between the days of a stratum. 7 keeps the weekday, and 1 takes the whole month.
        count: A column of `events` that holds the number of events that each row stands for.
        keep: Columns of `events`, such as age, to repeat on every row of the stratum. By default, all.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2020 where the column leaves it in doubt.
        exposure_date: `date` for the exposures, if it differs.
        exposure_site: `site` for the exposures, if it differs.
        exposure_date_order: `date_order` for the exposures, if it differs.
        file_options: How to read the files, as for `clogit.fit`.
        quiet: Do not print the account and the suggested call on standard error. Losses still warn.

    Returns:
        A frame with `stratum` (the event's row, from 1), `case`, the date, the site, `site_month`, the exposures and
        the kept columns. With `count`, it has that column and a copy named `stratum_count`. Its `attrs` hold the
        `report`, the events `lost` by reason, the suggested `call` and `formula`, and the `fit_options` that apply.

    Warns:
        StudyWarning: If events were lost. It gives the reasons and the rows.

    Examples:
        >>> events = {"date": ["2020-06-10"]}
        >>> weather = {"date": pd.date_range("2020-06-01", "2020-06-30"), "temp": range(30)}
        >>> strata = clogit.case_crossover(events, weather, period=("2020-06-01", "2020-06-30"), quiet=True)
        >>> strata.sort_values("date")[["case", "temp"]].to_numpy().tolist()
        [[0, 2], [1, 9], [0, 16], [0, 23]]

    References:
        Janes, Sheppard and Lumley (2005). Case-crossover analyses of air pollution exposure data: referent selection
        strategies and their implications for bias. Epidemiology 16, 717.
    """
    single_columns(date=date, site=site, count=count, exposure_date=exposure_date, exposure_site=exposure_site)
    if whole_number("every", every, least=1) > _LONGEST_STEP:
        raise DataError(
            f"every must be at most {_LONGEST_STEP} days, so that each month holds a referent, not {every}."
        )
    if site is None and exposure_site is not None:
        raise DataError("exposure_site needs site=, the events' column of sites.")
    exposures = None if exposures is events else exposures
    if exposures is None and count is None:
        raise DataError("Give a table of exposures, or name the column of daily event counts in count=.")
    layout = TableLayout(date, date_order, site, None if keep is None else names_of(keep), names_of(count))
    named = names_of([*names_of(exposure), *named_columns(lags, averages)])
    daily_layout = TableLayout(
        exposure_date or date,
        exposure_date_order or date_order,
        exposure_site or site,
        None if exposure is None else named,
        names_of(same_day),
        named,
    )
    inputs = read_inputs(events, exposures, layout, daily_layout, file_options)
    rows, placed = inputs.events, inputs.placed
    wanted = list(dict.fromkeys([*windows(inputs.lagged, lags, averages), *map(Window, daily_layout.others)]))
    roles = [*names_of(site), *names_of(count)]
    _check_names([date, *roles], inputs.kept, wanted, count)

    counts = np.ones(len(rows)) if count is None else numbers(rows[count], "Counts are whole numbers.", counts=True)
    account = BuildLog(np.nan_to_num(counts).astype(np.int64), "event")
    _drop_unplaced(account, placed, inputs.series)
    keys, counts_given = placed.keys[account.kept], None if count is None else counts[account.kept]
    recorded = recorded_days(period, date_order, keys, counts_given, placed.sites)
    sets = day_sets(np.where(account.kept, placed.keys, keys[0]), every)
    account.drop(np.isnan(counts), "the count is missing")
    account.set_aside_empty_rows()
    usable = UsableDays(sets, account)
    usable.require(recorded.cover(sets.days), "outside the period")
    usable.require(~np.isin(sets.days, placed.keys[np.isnan(counts)]), "a count is missing on the day")
    values = _exposures(inputs.series, wanted, sets.days, usable)
    events_at, days_at = usable.rows()

    columns: dict[str, Any] = {
        "stratum": events_at + 1,
        "case": (days_at == sets.event_days[events_at]).astype(np.int64),
        date: day_of(sets.days).astype("datetime64[s]")[days_at],
        **{name: taken(rows[name], events_at) for name in roles},
        **({} if count is None else {STRATUM_COUNT: counts[events_at].astype(np.int64)}),
        SITE_MONTH: _clusters(placed, account)[events_at],
        **{name: taken(column, days_at) for name, column in values.items()},
        **{name: taken(rows[name], events_at) for name in inputs.kept},
    }
    frame = pd.DataFrame(columns, copy=False)
    # A column that was taken only because it was there may be anything, even another count of the outcome.
    meant = inputs.lagged if len(inputs.lagged) == 1 else named
    terms = _suggested_terms([w for w in wanted if meant and w.column in (*meant, *daily_layout.others)])
    account.publish(frame, suggested_formula(terms), _fit_options(frame, count, account), quiet)
    return frame


def _exposures(series: DailySeries, wanted: list[Window], days: Ints, usable: UsableDays) -> dict[str, pd.Series]:
    """Return each window's values on the site-`days`, and leave out the days that lack any."""
    values, known = {}, {}
    for window in wanted:
        values[window.name], known[window.name] = series.at(window, days)
    is_lagged = {window.name: window.near == window.far > 0 for window in wanted}
    for near, far in dict.fromkeys((window.near, window.far) for window in wanted if not is_lagged[window.name]):
        alike = [known[window.name] for window in wanted if (window.near, window.far) == (near, far)]
        if len(alike) > 1:  # a day that is absent is no fault of the first exposure
            when = Window("", near, far).name.replace("_", " at ", 1)
            usable.require(np.logical_or.reduce(alike), f"no value of any exposure{when}")
    by_reason: dict[str, list[str]] = {}  # an exposure's lags are one reason, or a series' start would be many
    for window in wanted:
        by_reason.setdefault(f"{window.column}_lag" if is_lagged[window.name] else window.name, []).append(window.name)
    for names in by_reason.values():
        which = names[0] if len(names) == 1 else f"one of {names[0]} to {names[-1]}"
        usable.require(np.logical_and.reduce([known[name] for name in names]), f"no value of {which}")
    return values


def _check_names(roles: list[str], kept: list[str], wanted: list[Window], count: str | None) -> None:
    remedy = "Rename one, or choose the columns with keep= and exposure=. If it names the place, pass it as site=."
    if count is None and STRATUM_COUNT in [*roles, *kept, *(window.name for window in wanted)]:
        raise DataError(
            f"A fit would read column {STRATUM_COUNT!r} as the number of events in each stratum. If it is that, give "
            f'count="{STRATUM_COUNT}". If not, rename it.'
        )
    added = ["stratum", "case", SITE_MONTH, *([] if count == STRATUM_COUNT else [STRATUM_COUNT])]
    sources = {"that is added": added, "from the events": [*roles, *kept]}
    refuse_repeated_names({**sources, "from the exposures": [window.name for window in wanted]}, remedy)
    # A column in both tables may be a site that the user forgot to name, even where lags rename it.
    refuse_repeated_names({"from the events": kept, "from the exposures": names_of([w.column for w in wanted])}, remedy)


def _drop_unplaced(account: BuildLog, placed: Placed, series: DailySeries) -> None:
    account.drop(placed.undated, "the date is missing")
    account.drop(placed.unsited, "the site is missing")
    if placed.sites is not None:
        unmeasured = np.bincount(site_of(series.keys), minlength=len(placed.sites)) == 0
        account.drop(unmeasured[site_of(placed.keys)], f"no exposures at site {listed(placed.sites[unmeasured])}")
    account.require_cases("Each event needs a date and, with site=, a site that the exposures have.")


def _clusters(placed: Placed, account: BuildLog) -> pd.Categorical:
    """Return each event's site and month, labelling only those that remain."""
    labels = site_months(placed.keys[account.kept], placed.sites)
    return labels.take(np.maximum(np.cumsum(account.kept) - 1, 0))


def _suggested_terms(wanted: list[Window]) -> list[str]:
    """Each exposure's first moving average if it has one, as an average is collinear with its own lags."""
    averaged = {window.column: window for window in reversed(wanted) if window.near != window.far}
    return [window.name for window in wanted if averaged.get(window.column, window) == window]


def _fit_options(frame: pd.DataFrame, count: str | None, account: BuildLog) -> dict[str, str | bool]:
    options = {} if count is None else {"stratum_counts": count}
    if len(frame[SITE_MONTH].cat.categories) > 1:
        account.note(f"Keep the column {SITE_MONTH}: fits cluster on it, or standard errors would be too small.")
        return {**options, "cluster": SITE_MONTH}
    account.note("All events are in one site and month, so standard errors cannot allow for their shared exposure.")
    return {**options, "cluster": False}


@dataclass(frozen=True)
class TableLayout:
    """What the user said about one table.

    Attributes:
        date: Its column of dates.
        order: How they are written.
        site: Its column of sites.
        chosen: The columns to take, or None for all that have no other role.
        others: Columns with another role.
        named: Columns that must be among those taken.
    """

    date: str
    order: DateOrder | None
    site: str | None
    chosen: list[str] | None
    others: list[str]
    named: Sequence[str] = ()

    @property
    def needed(self) -> list[str]:
        return names_of([self.date, *self.others, *self.named, *(self.chosen or ())])


@dataclass(frozen=True)
class EventTables:
    """Both tables, read.

    Attributes:
        events: The events' columns.
        placed: Their sites and days.
        kept: Their columns that are carried along.
        series: The exposures.
        lagged: Their columns to which lags apply.
    """

    events: pd.DataFrame
    placed: Placed
    kept: list[str]
    series: DailySeries
    lagged: list[str]


def read_inputs(
    events: Any, exposures: Any, layout: TableLayout, daily_layout: TableLayout, file_options: Any
) -> EventTables:
    """Read the tables. If `exposures` is None, `events` holds both and is read once."""
    sites, daily_sites = names_of(layout.site), names_of(daily_layout.site)
    all_exposures = daily_layout.chosen is None
    if exposures is None:
        needed, labels = names_of(layout.needed + daily_layout.needed), names_of(sites + daily_sites)
        rows, table = daily, daily_table = read_table(events, "events", needed, labels, all_exposures, file_options)
    else:
        rows, table = read_table(events, "events", layout.needed, sites, layout.chosen is None, file_options)
        daily, daily_table = read_table(
            exposures, "exposures", daily_layout.needed, daily_sites, all_exposures, file_options
        )
    offered = layout.chosen if layout.chosen is not None else [] if exposures is None else list(rows.columns)
    kept = [name for name in offered if name not in (layout.date, *sites, *layout.others)]
    spoken_for = {*daily_layout.needed, *daily_sites, *layout.others, *(kept if exposures is None else ())}
    lagged = daily_layout.chosen or [
        name for name in daily.columns if name in daily_layout.named or (all_exposures and name not in spoken_for)
    ]
    if not lagged:
        raise DataError("There is no exposure to take. Name a column of the exposures in exposure=.")
    placed = place(table, "events", layout.site, calendar_days(rows[layout.date], layout.order))
    option = "date_order" if exposures is None else "exposure_date_order"
    return EventTables(rows, placed, kept, _series(daily, daily_table, daily_layout, option, placed.sites), lagged)


def _series(daily: pd.DataFrame, table: Table, layout: TableLayout, option: str, sites: pd.Index | None) -> DailySeries:
    placed = place(table, "exposures", layout.site, calendar_days(daily[layout.date], layout.order, option), sites)
    if sites is not None and placed.unsited.all():
        raise DataError(
            f"The events' sites ({listed(sites)}) are not among the exposures' ({listed(daily[layout.site].unique())})."
            " Spell them the same way in both."
        )
    rows = np.flatnonzero(~placed.undated & ~placed.unsited)
    if not rows.size:
        raise DataError(f"The exposures have no dates in column {layout.date!r} for the events' sites.")
    if repeated := first_repeat(rows, placed.keys[rows]):
        first, second = repeated
        raise DataError(
            f"The exposures have two rows for {day_of(placed.keys[[first]])[0]}"
            f"{'' if sites is None else ' at one site'}: {at_row(first)} and {at_row(second)}. "
            f"{f'{OTHER_PLACES} If not, keep' if sites is None else 'Keep'} one row a day, such as the daily mean."
        )
    return DailySeries(daily, rows, placed.keys[rows])
