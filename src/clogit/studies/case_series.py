"""A self-controlled case series: each case's observed days, cut into intervals by age and by time since exposure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from clogit.arguments import single_columns
from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.io.dates import DateOrder
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.io.labels import DAYS, EVENTS, FIRST_DAY, STRATUM, code_labels
from clogit.messages import counted, in_formula, listed
from clogit.studies.builder import BuildLog, Names, names_of, read_table, refuse_repeated_names, taken
from clogit.studies.case_records import CaseRecords, read_days
from clogit.studies.person_time import PersonTime
from clogit.studies.risk_windows import Windows, exposure_kinds

AgeUnit: TypeAlias = Literal["day", "week", "month", "year"]

_DAYS_IN = {"day": 1, "week": 7, "month": 365.25 / 12, "year": 365.25}


def case_series(
    records: Data,
    *,
    id: str = "id",
    start: str = "start",
    end: str = "end",
    event: str = "event",
    windows: Windows,
    until: Mapping[str, str] | None = None,
    washout: Windows | None = None,
    ages: Iterable[Any] | None = None,
    birth: str | None = None,
    age_unit: AgeUnit = "day",
    periods: Iterable[Any] | None = None,
    keep: Names | None = None,
    date_order: DateOrder | None = None,
    file_options: FileOptions | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Cut each case's observed time into intervals of age and risk, for a self-controlled case series.

    Times are dates or whole numbers of days. Both ends of the observation and of each window count. Where the windows
    of a person's exposures of one kind overlap, those of the later exposure apply.

    Args:
        records: Any frame, a dict of columns or a file's path. A person may have several rows, for several events or
            exposures. A person's events are the distinct days in `event`.
        id: The column that names the person.
        start: The column of first days of observation.
        end: The column of last days of observation.
        event: The column of the events' days.
        windows: By column of exposure days, the risk windows as (first day, last day). Day 0 is the day of exposure,
            negative days come before it, and a last day of None is the day in `until`.
        until: By exposure, the column of its last days. That day cuts the windows short.
        washout: By exposure, further windows, which count from the day in `until`, as in `[(1, 91)]`.
        ages: The ages at which a new band starts. Without `birth` they are on the scale of the times.
        birth: The column of days of birth, from which `ages` then count.
        age_unit: The unit of `ages`: "day", "week", "month" or "year". A year is 365.25 days.
        periods: The dates, or days on the scale of the times, on which a new calendar period starts.
        keep: Other columns to carry into the result. By default, all that have one value for each person.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2020 where the column leaves it in doubt.
        file_options: How to read a file, as for `clogit.fit`.
        quiet: Do not print the account and the suggested call on standard error. Losses still warn.

    Returns:
        A frame with a row for each interval: `stratum` (the person, from 1), `events`, `days`, `first_day`, the
        categoricals `age` and `period` if those were cut, a categorical for each exposure with "baseline" first, and
        the person's own columns. Its `attrs` hold the `report`, the events `lost` by reason, and the suggested `call`.

    Warns:
        StudyWarning: If events were lost. It gives the reasons and the rows.

    Examples:
        >>> records = {"id": [1], "start": [1], "end": [100], "event": [45], "vaccine": [40]}
        >>> clogit.case_series(records, windows={"vaccine": [(0, 13)]}, quiet=True)
           stratum  events  days  first_day       vaccine  id
        0        1       0    39          1      baseline   1
        1        1       1    14         40  days 0 to 13   1
        2        1       0    47         54      baseline   1

    References:
        Farrington (1995). Relative incidence estimation from case series for vaccine safety evaluation. Biometrics 51,
        228.
    """
    single_columns(id=id, start=start, end=end, event=event, birth=birth)
    kinds = exposure_kinds(windows, until, washout)
    if age_unit not in list(_DAYS_IN):
        raise DataError(f"age_unit must be one of {listed(_DAYS_IN)}, not {age_unit!r}.")
    if ages is None and (birth is not None or age_unit != "day"):
        raise DataError("birth= and age_unit= say how to count ages. Give ages= too, or leave them out.")
    exposures = [kind.column for kind in kinds]
    times = names_of([start, end, event, *exposures, *(kind.until for kind in kinds if kind.until), *names_of(birth)])
    rows, table = read_table(records, "records", names_of([*times, *names_of(keep)]), [id], keep is None, file_options)
    cases = CaseRecords(rows, code_labels((id,), [table.labels[id]]), times, date_order)
    log = BuildLog(cases.distinct_events(event).astype(np.int64), "event")
    if not (cases.people >= 0).any():
        raise DataError(f"Column {id!r} is empty. Name the column that tells the people apart as id=.")
    of_everybody = {name: cases.own_day(name) for name in names_of([start, end, *names_of(birth)])}
    is_case = _account_for_events(cases, of_everybody, id, start, end, event, log)

    person = np.append(np.where(is_case, is_case.cumsum() - 1, -1), -1)[cases.people]  # of each row, among the cases
    own_days = {name: days[is_case].astype(np.int64) for name, days in of_everybody.items()}
    line, no_origin = PersonTime(own_days[start], own_days[end]), np.zeros_like(own_days[start])
    bands: dict[str, Bands] = {}
    if ages is not None:
        bands["age"] = _ages(ages, None if birth is None else own_days[birth], age_unit, cases, date_order, no_origin)
    if periods is not None:
        bands["period"] = _on_own_scale("periods", periods, cases, date_order, no_origin)
    added = [STRATUM, EVENTS, DAYS, FIRST_DAY, *bands]
    carried = _carried(cases, [id] * (id != STRATUM), times, keep, log)
    sources = {"that is added": added, "of risk windows": exposures, "from the records": list(carried)}
    refuse_repeated_names(sources, "Rename the records' column, or choose the columns with keep=.")

    spans, cuts = [], {name: line.cuts(each.days, each.origins) for name, each in bands.items()}
    for kind in kinds:
        exposed, started, stopped = cases.exposures(kind, person >= 0, end)
        spans.append(kind.spans(line, person[exposed], started, stopped))
        if not len(spans[-1].starts):
            log.warn(f"No window of {kind.column!r} lies within any case's observation. Check its days.")
    for name in (name for name, places in cuts.items() if not len(places)):
        log.warn(f"No cut of {name}s= lies within any case's observation. Check their scale and unit.")
    intervals = line.intervals([*cuts.values(), *(ends for each in spans for ends in (each.starts, each.stops))])

    first_days = intervals.first_days
    columns: dict[str, Any] = {
        STRATUM: (np.flatnonzero(is_case) + 1)[intervals.people],
        EVENTS: intervals.counts(line.places(person[log.kept], cases.days[event][log.kept].astype(np.int64))),
        DAYS: np.diff(intervals.edges),
        FIRST_DAY: first_days.astype("datetime64[D]").astype("datetime64[s]") if cases.has_dates else first_days,
    }
    for name, each in bands.items():
        band = each.days.searchsorted(first_days - each.origins[intervals.people], "right")
        columns[name] = pd.Categorical.from_codes(band, pd.Index(each.levels))
    for kind, own in zip(kinds, spans, strict=True):
        level = intervals.top_ranks(own) % len(kind.levels)
        columns[kind.column] = pd.Categorical.from_codes(level, pd.Index(kind.levels))
    columns |= {name: taken(rows[name], source[is_case][intervals.people]) for name, source in carried.items()}
    frame = pd.DataFrame(columns, copy=False)
    if not bands:
        log.note("With no ages= or periods=, a fit takes each person's baseline rate to be constant.")
    terms = [*map(in_formula, exposures), *(name for name in bands if len(cuts[name]))]
    formula = f"{EVENTS} ~ {' + '.join(terms)} + offset(log({DAYS})) + strata({STRATUM})"
    log.publish(frame, formula, {"family": "poisson"}, quiet)
    return frame


def _account_for_events(
    cases: CaseRecords, own_days: Mapping[str, Floats], id: str, start: str, end: str, event: str, log: BuildLog
) -> Bools:
    """Leave only the events that count in `log.kept`, and return (people,) who has one."""
    of_row = {name: np.append(days, np.nan)[cases.people] for name, days in own_days.items()}
    cases.refuse_backwards(start, end, of_row[end] < of_row[start])
    days = cases.days[event]
    if set(np.unique(days[~np.isnan(days)])) <= {0, 1} and np.nanmax(days, initial=0) == 1 and (of_row[end] > 1).any():
        raise DataError(f"Column {event!r} holds only 0 and 1. It must hold each event's day, and be blank for none.")
    log.drop(cases.people < 0, f"{id} is missing")
    log.set_aside_empty_rows()
    for name, own in of_row.items():
        log.drop(np.isnan(own), f"{name} is missing")
    log.drop((days < of_row[start]) | (days > of_row[end]), f"{event} is not within {start} to {end}")
    log.require_cases(f"Check that column {event!r} holds each event's day, on the scale of {start!r} and {end!r}.")
    is_case = np.bincount(cases.people[log.kept], minlength=len(own_days[start])) > 0
    others = len(is_case) - (total := int(is_case.sum()))
    left_out = f" Left out: {counted(others, 'person', 'people')} with no event to count." if others > 0 else ""
    log.note(f"The series has {counted(total, 'person', 'people')}.{left_out}")
    return is_case


def _carried(
    cases: CaseRecords, always: list[str], times: list[str], keep: Names | None, log: BuildLog
) -> dict[str, Ints]:
    """Return the person's own columns, each with (people,) the rows that hold their values."""
    others = [name for name in cases.rows.columns if name not in (*times, *always)] if keep is None else names_of(keep)
    carried, varying = {}, []
    for name in names_of([*always, *(name for name in others if name != STRATUM or always)]):
        rows, differs = cases.by_person(cases.rows[name])
        if not differs.any():
            carried[name] = rows
        elif keep is None:
            varying.append(name)
        else:
            raise DataError(f"{cases.disagreement(name, rows, differs)} Correct one, or leave it out of keep=.")
    if varying:
        log.note(f"Not carried, as a person's rows differ in them: {listed(varying)}.")
    return carried


class Bands(NamedTuple):
    """Ages or calendar periods.

    Attributes:
        days: In order, the days after the origin on which a new band starts.
        origins: (people,) their days of birth, or 0.
        levels: The bands' names, which sort so that the first stays the reference in a text file.
    """

    days: Ints
    origins: Ints
    levels: list[str]


def _bands(argument: str, cuts: Any, order: DateOrder | None, origins: Ints, unit: AgeUnit) -> tuple[Bands, bool]:
    """Return the bands, and whether their cuts are dates."""
    if isinstance(cuts, str | Mapping) or not np.iterable(cuts) or not (given := list(cuts)):
        raise DataError(f"{argument}= takes a list of the values at which a new band starts, not {cuts!r}.")
    values, are_dates = read_days(pd.Series(given, name=f"{argument}="), order)
    days = np.ceil(values * _DAYS_IN[unit])
    if np.isnan(days).any() or (np.diff(days) <= 0).any():
        raise DataError(f"The values of {argument}= must rise, by a day or more each, but they are {listed(given)}.")
    names = days.astype("datetime64[D]") if are_dates else [f"{value:.10g}" for value in values]
    levels = [f"before {names[0]}", *(f"from {name}" for name in names)]
    return Bands(days.astype(np.int64), origins, levels), are_dates


def _on_own_scale(argument: str, cuts: Any, cases: CaseRecords, order: DateOrder | None, origins: Ints) -> Bands:
    bands, are_dates = _bands(argument, cuts, order, origins, "day")
    if are_dates != cases.has_dates:
        given, needed = ("dates", "numbers") if are_dates else ("numbers", "dates")
        raise DataError(f"The times are {needed}, but {argument}= has {given}. Give {needed} there too.")
    return bands


def _ages(
    cuts: Any, births: Ints | None, unit: AgeUnit, cases: CaseRecords, order: DateOrder | None, no_origin: Ints
) -> Bands:
    bands, are_dates = _bands("ages", cuts, order, no_origin if births is None else births, unit)
    if are_dates and (births is not None or unit != "day" or not cases.has_dates):
        raise DataError("ages= has dates, but here it takes numbers. To cut calendar time at dates, use periods=.")
    if not are_dates and cases.has_dates and births is None:
        raise DataError("The times are dates, so ages= needs the days of birth. Name that column as birth=.")
    return bands
