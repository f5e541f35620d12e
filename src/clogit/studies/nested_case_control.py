"""Nested case-control strata, by sampling each case's controls from those still at risk."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from clogit.arguments import Seed, generator, is_number, single_columns, whole_number
from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.io.columns import Column
from clogit.io.dates import DateOrder, moments
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.io.labels import COHORT_ROW, code_labels, label_texts
from clogit.io.outcome import read_outcome
from clogit.messages import at_row, counted, listed, shown
from clogit.studies.builder import (
    BuildLog,
    Names,
    check_size,
    holds_numbers,
    names_of,
    numbers,
    read_table,
    refuse_repeated_names,
    suggested_formula,
    taken,
)
from clogit.studies.risk_sets import RiskSets, group_sets, timeline_of

_ADDED = ("stratum", "case", COHORT_ROW, "set_time", "at_risk")
_DAY = pd.Timedelta(days=1)
_TICK = pd.Timedelta(microseconds=1)  # floats hold every microsecond for centuries around 1970


class Caliper(NamedTuple):
    """A column's values, with NaN where missing, and how far a control's may be from each."""

    values: Floats
    widths: Floats
    has_dates: bool


def nested_case_control(
    cohort: Data,
    *,
    time: str = "time",
    event: str = "event",
    entry: str | None = None,
    controls: int | Literal["all"] = 4,
    match: Names | None = None,
    caliper: Mapping[str, float | timedelta] | None = None,
    keep: Names | None = None,
    from_case: Names | None = None,
    event_value: object = None,
    seed: Seed = 0,
    date_order: DateOrder | None = None,
    file_options: FileOptions | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Build one stratum for each case, with controls drawn from those at risk when the case occurred.

    A row is at risk at t if entry < t <= time. A control may be a case later, and may serve several cases. The odds
    ratios that `clogit.fit` then gives estimate the cohort's hazard ratios. Cases with tied times are put in order by
    lot, ahead of the rows censored at that time, since tied cases as each other's controls attenuate the estimate.

    Args:
        cohort: One row for each person, or for each of a person's separate spells, as any frame, a dict of columns
            or a file's path.
        time: The column of times at which follow-up ended: numbers, such as ages, or dates.
        event: The column that says whether it ended in the event.
        entry: The column of times at which follow-up began, on the same scale. By default all begin together.
        controls: Controls for each case, drawn without replacement; all who are at risk, where they are fewer.
            "all" takes whole risk sets, which gives Cox regression with Breslow's rule for ties.
        match: Columns on which a control must equal the case.
        caliper: The most by which a control may differ from the case, by column, such as `{"age": 2}`. For a column
            of dates it is a number of days, or a timedelta.
        keep: Columns to carry into the result. By default, all but `event`, which is not a stratum's outcome.
        from_case: Columns in which every row of a set gets its case's value, such as the subtype of the disease.
        event_value: The value of `event` that means the event, or a list of them, where it is not 0/1 or the like.
            Others are censored.
        seed: An integer, a NumPy generator, or None for fresh randomness.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2020 where the column leaves it in doubt.
        file_options: How to read a file, as for `clogit.fit`.
        quiet: Do not print the account and the suggested call on standard error. Losses still warn.

    Returns:
        A frame with `stratum` (from 1, in order of time), `case`, `cohort_row` (from 1), `set_time` (the case's
        time), `at_risk` (the size of the risk set, with the case) and the kept columns. Its `attrs` hold the
        `report`, the cases `lost` by reason, and the suggested `call` with its `formula` and `fit_options`.

    Warns:
        StudyWarning: If rows of the cohort were lost. It gives the reasons and the rows.

    Examples:
        >>> cohort = {"time": [2, 3, 5, 8], "event": [1, 0, 1, 0]}
        >>> sets = clogit.nested_case_control(cohort, controls=1, quiet=True)
        >>> sets["at_risk"].tolist()
        [4, 4, 2, 2]

    References:
        Goldstein and Langholz (1992). Asymptotic theory for nested case-control sampling in the Cox regression model.
        Annals of Statistics 20, 1903.
    """
    single_columns(time=time, event=event, entry=entry)
    _check_matching(match, caliper, from_case)
    rng, matched, copied = generator(seed), names_of(match), names_of(from_case)
    widths = {str(name): width for name, width in (caliper or {}).items()}
    if event in (*matched, *widths):
        argument = "match=" if event in matched else "caliper="
        raise DataError(f"Matching on {event!r} would take controls only from other cases. Leave it out of {argument}.")
    if both := [name for name in matched if name in widths]:
        raise DataError(f"{both[0]!r} is in match=, so it must be equal, and also in caliper=. Keep one of the two.")
    needed = names_of([time, event, *names_of(entry), *names_of(keep), *widths, *copied])
    rows, table = read_table(cohort, "cohort", needed, matched, keep is None, file_options)
    wanted = None if controls == "all" else min(whole_number("controls", controls, least=1), len(rows))
    kept = [str(name) for name in rows if name != event] if keep is None else [*matched, *widths, *names_of(keep)]
    kept = names_of([*kept, *copied])
    remedy = "Rename it, or choose the columns with keep=."
    refuse_repeated_names({"that is added": _ADDED, "from the cohort": kept}, remedy)

    is_case = _cases(table.columns[event], event, event_value)
    times = follow_up(rows[time], None if entry is None else rows[entry], date_order)
    calipers = {name: _caliper(rows[name], width, date_order) for name, width in widths.items()}
    if date_order is not None and times.ends.dtype.kind != "M" and not any(c.has_dates for c in calipers.values()):
        raise DataError(f"date_order was given, but column {time!r} holds no dates.")
    account = BuildLog(is_case.astype(np.int64), "case")
    if entry is None and "entry" in rows and "entry" not in (time, *matched, *widths):
        account.warn(
            'Everybody counts as at risk from the start. If column "entry" holds late entry, give entry="entry".'
        )
    for name, gaps in (
        (event, table.columns[event].missing()),
        (time, np.isnan(times.exit)),
        (entry, np.isnan(times.entry)),
        *((name, table.labels[name].missing()) for name in matched),
        *((name, np.isnan(each.values)) for name, each in calipers.items()),
    ):
        if gaps is not None:
            account.drop(gaps, f"{name} is missing")
    account.drop(times.entry == times.exit, f"never at risk, as {entry} equals {time}")
    account.require_cases(f"Check that column {event!r} marks the cases.")

    labels = [table.labels[name] for name in matched]
    groups = code_labels(tuple(matched), labels).codes.astype(np.int64) if matched else np.zeros(len(rows), np.int64)
    cases, sizes, sets, members = _sample(times, groups, list(calipers.values()), is_case, wanted, rng, account)
    if controls != "all" and (short := int((sizes <= controls).sum())):
        account.note(f"{counted(short, 'case')} had fewer than {controls} controls at risk, and got all there were.")

    added = (
        sets + 1,
        (members == cases[sets]).astype(np.int64),
        members + 1,
        taken(times.ends, cases[sets]),
        sizes[sets],
    )
    columns = dict(zip(_ADDED, added, strict=True))
    columns |= {name: taken(rows[name], cases[sets] if name in copied else members) for name in kept}
    frame = pd.DataFrame(columns, copy=False)
    account.publish(frame, suggested_formula([]), {}, quiet)
    return frame


def _sample(
    times: FollowUp,
    groups: Ints,
    calipers: list[Caliper],
    is_case: Bools,
    wanted: int | None,
    rng: np.random.Generator,
    account: BuildLog,
) -> tuple[Ints, Ints, Ints, Ints]:
    """Return each set's case and the size of its risk set, then each result row's set and cohort row.

    If `wanted` is None the sets are whole, and tied cases share theirs, which is Breslow's rule.
    """
    rows = np.flatnonzero(account.kept)
    wanted, lot = (len(is_case), None) if wanted is None else (wanted, rng)
    timeline = timeline_of(times.entry[rows], times.exit[rows], np.flatnonzero(is_case[rows]), lot)
    if calipers:
        from clogit.studies.calipers import caliper_sets  # it loads Numba

        values, widths = [each.values[rows] for each in calipers], [each.widths[rows] for each in calipers]
        risk: RiskSets = caliper_sets(timeline, groups[rows], values, widths)
    else:
        risk = group_sets(timeline, groups[rows])
    alone = np.zeros(len(is_case), dtype=bool)
    alone[rows[risk.cases]] = risk.size == 1
    account.drop(alone, "nobody else was at risk" + (" within the caliper" if calipers else ""))
    account.require_cases("Match on fewer or coarser columns" + (", or widen the caliper." if calipers else "."))
    risk = risk.only(risk.size > 1)
    check_size(int(np.minimum(risk.size, wanted + 1).sum()), "Ask for fewer controls.")
    sets, drawn = risk.sample(rng, wanted)
    sets, members = np.r_[np.arange(len(risk.cases)), sets], np.r_[risk.cases, drawn]
    order = np.argsort(sets, kind="stable")
    return rows[risk.cases], risk.size, sets[order], rows[members[order]]


def _cases(column: Column, name: str, event_value: object) -> Bools:
    if event_value is None:
        try:
            is_case, gaps = read_outcome(column, name, formula=False)
        except DataError as error:
            seen = listed(code_labels((name,), [column]).index())
            raise DataError(
                f"Column {name!r} holds {seen}. Say which value is the event with event_value=, or code it as 0/1."
            ) from error
        return is_case if gaps is None else is_case & ~gaps
    labels = code_labels((name,), [column])
    texts = label_texts(labels.index())
    chosen = np.zeros(len(texts), dtype=bool)
    for value in event_value if isinstance(event_value, list | tuple | set) else [event_value]:
        # True equals 1, and the command line gives every value as text.
        found = (texts == label_texts(pd.Index([value], dtype=object))[0]) | np.array(
            [value == each for each in labels.index().tolist()], dtype=bool
        )
        if not found.any():
            raise DataError(f"event_value is {value!r}, but column {name!r} holds {listed(labels.index())}.")
        chosen |= found
    return np.asarray(np.append(chosen, False)[labels.codes])


def _check_matching(match: object, caliper: object, from_case: object) -> None:
    if isinstance(match, Mapping):
        raise DataError(
            "match= takes the names of columns that must be equal, not a dict. For columns that must be near, write "
            'caliper={"age": 2}.'
        )
    if isinstance(from_case, Mapping):
        raise DataError('from_case= takes the names of columns, such as ["subtype"], not a dict.')
    if not isinstance(caliper, Mapping | None):
        raise DataError(f'caliper= takes a dict of columns and their widths, such as {{"age": 2}}, not {caliper!r}.')


def _caliper(values: pd.Series, width: object, order: DateOrder | None) -> Caliper:
    rule = "A caliper's column must hold finite numbers or dates."
    try:
        typed = _typed(values, order, rule)
    except DataError as error:
        raise DataError(f"{str(error).removesuffix(' ' + rule)} {rule} For a category use match=.") from None
    is_time = typed.dtype.kind in _KINDS
    amount = pd.Timedelta(width) / _DAY if is_time and isinstance(width, timedelta | np.timedelta64) else width
    if not isinstance(amount, Real) or isinstance(amount, np.timedelta64) or not is_number(amount) or amount < 0:
        unit = "a number of days, or a timedelta" if is_time else "a number"
        raise DataError(f"The caliper of {values.name!r} must be {unit}, 0 or more, not {shown(width)}.")
    scaled, reach = _on_scale(typed), float(amount) * (_DAY / _TICK if is_time else 1)
    stored = np.asarray(values.dropna().iloc[:1]).dtype  # NumPy's own type, whichever library holds the column
    # 50.1 and 48.1 are 2 apart, though as floats they may be a rounding more.
    rounding = np.finfo(np.float32 if stored == np.float32 else np.float64).eps
    return Caliper(scaled, reach + 2 * float(rounding) * (np.abs(scaled) + reach), typed.dtype.kind == "M")


_KINDS = {"M": "dates", "m": "durations"}


@dataclass(frozen=True)
class FollowUp:
    """When each row was at risk, with NaN where that is missing.

    Attributes:
        entry: The start, or minus infinity if everybody starts together.
        exit: The end.
        ends: The end again, in the user's own unit.
    """

    entry: Floats
    exit: Floats
    ends: pd.Series


def follow_up(exits: pd.Series, entries: pd.Series | None, order: DateOrder | None) -> FollowUp:
    """Read the two columns, refusing scales that differ and follow-up that ends before it starts."""
    ends = _typed(exits, order)
    exit = _on_scale(ends)
    if entries is None:
        return FollowUp(np.full(len(exit), -np.inf), exit, ends)
    starts = _typed(entries, order)
    start_kind, end_kind = (_kind(times) for times in (starts, ends))
    if start_kind != end_kind:
        raise DataError(
            f"Column {entries.name!r} holds {start_kind} and {exits.name!r} holds {end_kind}. Put both on one scale."
        )
    entry = _on_scale(starts)
    if (backwards := np.flatnonzero(entry > exit)).size:
        row = backwards[0]
        raise DataError(
            f"Follow-up ends before it starts at {at_row(row)}: {entries.name} is {shown(entries.iloc[row])} and "
            f"{exits.name} is {shown(exits.iloc[row])}. {exits.name!r} must be the time of exit on the scale of "
            f"{entries.name!r}, not the length of follow-up."
        )
    return FollowUp(entry, exit, ends)


def _typed(
    values: pd.Series, order: DateOrder | None, rule: str = "Times must be finite numbers or dates."
) -> pd.Series:
    if values.dtype.kind == "m":
        return values
    return pd.Series(numbers(values, rule)) if holds_numbers(values) else moments(values, order)


def _kind(times: pd.Series) -> str:
    zoned = isinstance(times.dtype, pd.DatetimeTZDtype)
    return "times with a zone" if zoned else _KINDS.get(times.dtype.kind, "numbers")


def _on_scale(times: pd.Series) -> Floats:
    if times.dtype.kind not in _KINDS:
        return times.to_numpy(dtype=np.float64)
    unit = _TICK.to_timedelta64()
    if times.dtype.kind == "m":
        return np.asarray(times.to_numpy("timedelta64[us]") / unit)
    return np.asarray((times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / unit)
