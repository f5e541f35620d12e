"""Sites and calendar days packed into one integer, their time-stratified strata, and the days that were observed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.io.dates import DateOrder, Dates, calendar_days
from clogit.io.frames import Table
from clogit.io.labels import code_labels, label_texts
from clogit.messages import counted, listed, shown
from clogit.studies.builder import BuildLog, check_size, places_within

_DAY_BITS = 32
_EPOCH = 1 << (_DAY_BITS - 1)  # so that days before 1970 borrow nothing from the site


def site_days(sites: Ints | int, days: Dates) -> Ints:
    return np.asarray((np.int64(sites) << _DAY_BITS) + _EPOCH + days.astype("datetime64[D]").astype(np.int64))


def site_of(keys: Ints) -> Ints:
    return keys >> _DAY_BITS


def day_of(keys: Ints) -> Dates:
    return (without_site(keys) - _EPOCH).astype("datetime64[D]")


def without_site(keys: Ints) -> Ints:
    """Return the same days at site 0."""
    return keys & ((1 << _DAY_BITS) - 1)


def month_starts(keys: Ints) -> Ints:
    """Return the first day of each site-day's month."""
    return site_days(site_of(keys), day_of(keys).astype("datetime64[M]"))


def next_month_starts(keys: Ints) -> Ints:
    return site_days(site_of(keys), day_of(keys).astype("datetime64[M]") + np.timedelta64(1, "M"))


def find(sorted_keys: Ints, keys: Ints) -> tuple[Ints, Bools]:
    """Return where each key stands in `sorted_keys`, which is not empty, and whether it is there at all."""
    positions = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return positions, sorted_keys[positions] == keys


@dataclass(frozen=True)
class Placed:
    """Where and when a table's rows are.

    Attributes:
        keys: Each row's site-day, which means nothing where the row is `undated` or `unsited`.
        undated: Rows with no date.
        unsited: Rows with no site, or with one that is not among `sites`.
        sites: The label of each site code, as text; None in a study without sites.
    """

    keys: Ints
    undated: Bools
    unsited: Bools
    sites: pd.Index | None


def place(table: Table, what: str, site: str | None, days: Dates, known_sites: pd.Index | None = None) -> Placed:
    """Code the `site` column, by `known_sites` if given and otherwise afresh, and pack it with the `days`.

    The keys count in the unit of `days`, which may also be hours, weeks or months.
    """
    codes, sites = np.zeros(len(days), dtype=np.int64), known_sites
    if site is not None:
        labels = code_labels((site,), [table.labels[site]])
        if not labels.count:
            raise DataError(f"In the {what}: column {site!r} is empty. Fill it in, or drop it and leave out site=.")
        texts = label_texts(labels.index())
        sites = texts.unique() if sites is None else sites
        codes = np.append(sites.get_indexer(texts), -1)[labels.codes]
    undated = np.isnat(days)
    keys = site_days(codes, np.zeros(1, "datetime64[D]")) + np.where(undated, 0, days.astype(np.int64))
    return Placed(keys, undated, codes < 0, sites)


def site_months(keys: Ints, sites: pd.Index | None) -> pd.Categorical:
    """Label each site-day with its site and month, as in "Leeds 2020-07"."""
    codes, distinct = pd.factorize(month_starts(keys))
    month_codes, months = pd.factorize(without_site(distinct))
    labels = np.datetime_as_string(day_of(months), unit="M").astype(object)[month_codes]
    if sites is not None:
        labels = sites.to_numpy()[site_of(distinct)] + " " + labels
    return pd.Categorical.from_codes(codes, pd.Index(labels))


@dataclass(frozen=True)
class DaySets:
    """The sets of days that hold an event. No day is in two sets.

    Attributes:
        days: The site-days of every set, set after set.
        owners: The set of each of those days.
        event_days: For each event, the position of its day in `days`.
    """

    days: Ints
    owners: Ints
    event_days: Ints

    def sizes(self, usable: Bools) -> Ints:
        """Return, for each event, how many days of its set are usable."""
        return np.bincount(self.owners, weights=usable).astype(np.int64)[self.owners[self.event_days]]

    def rows(self, usable: Bools, events: Ints) -> tuple[Ints, Ints]:
        """List the usable days of each of the `events`. Returns each row's event, and its position in `days`."""
        sizes = self.sizes(usable)[events]
        positions = np.flatnonzero(usable)
        by_set = np.bincount(self.owners[positions])
        starts = (np.cumsum(by_set) - by_set)[self.owners[self.event_days[events]]]
        return np.repeat(events, sizes), positions[np.repeat(starts, sizes) + places_within(sizes)]


class UsableDays:
    """Narrows the days that may stand in a stratum. One rule serves events and referents alike, or it would bias.

    Attributes:
        days: Which of the sets' days are still usable.
    """

    def __init__(self, sets: DaySets, account: BuildLog) -> None:
        self._sets, self._account = sets, account
        self.days: Bools = np.ones(len(sets.days), dtype=bool)
        self._narrowed: dict[str, Ints] = {}

    def require(self, condition: Bools, reason: str) -> None:
        if (failing := np.flatnonzero(self.days & ~condition)).size:
            self._account.drop(~condition[self._sets.event_days], reason)
            self.days[failing] = False
            self._narrowed[reason] = failing

    def rows(self) -> tuple[Ints, Ints]:
        """Close the account, and return each row's event and day."""
        sets, account = self._sets, self._account
        sizes = sets.sizes(self.days)
        account.drop(sizes < 2, "no referent day remains")
        account.require_cases(
            "Check that period= and the exposures cover the events' days and the rest of their months, or choose some "
            "exposures with exposure=."
        )
        check_size(int(sizes[account.kept].sum()), "Count the events by site and day, and name that column in count=.")
        events = np.flatnonzero(account.kept)
        strata_in_set = np.bincount(sets.owners[sets.event_days[events]], minlength=sets.owners[-1] + 1)
        for reason, days in self._narrowed.items():
            if referents := int(strata_in_set[sets.owners[days]].sum()):
                account.note(f"Left out {counted(referents, 'referent row')}: {reason}.")
        return sets.rows(self.days, events)


def day_sets(keys: Ints, every: int) -> DaySets:
    """Put each event's site-day with the days of its month that lie a multiple of `every` days from it."""
    steps = (keys - month_starts(keys)) // every
    firsts, event_sets = np.unique(keys - steps * every, return_inverse=True)
    sizes = (next_month_starts(firsts) - firsts - 1) // every + 1
    owners = np.repeat(np.arange(len(firsts)), sizes)
    starts = np.cumsum(sizes) - sizes
    return DaySets(firsts[owners] + every * places_within(sizes), owners, starts[event_sets] + steps)


Day: TypeAlias = str | date | np.datetime64
Ranges: TypeAlias = Sequence[Day] | Sequence[Sequence[Day]]
Period: TypeAlias = Ranges | Mapping[Any, Ranges]

_HOW_TO_STATE = (
    "period=(first day, last day) of the study's recording, or a list of such pairs for seasons "
    "(--period FIRST LAST on the command line)"
)


@dataclass(frozen=True)
class Spans:
    """Ranges of site-days with both ends included, which may overlap. If `shared`, site 0 stands for every site."""

    firsts: Ints
    lasts: Ints
    shared: bool = False

    def cover(self, keys: Ints) -> Bools:
        keys = without_site(keys) if self.shared else keys
        return np.searchsorted(np.sort(self.firsts), keys, side="right") > np.searchsorted(np.sort(self.lasts), keys)


def recorded_days(
    period: Period | None, order: DateOrder | None, keys: Ints, counts: Floats | None, sites: pd.Index | None
) -> Spans:
    """Return the user's `period`, or else the site-days `keys` of a table of `counts` that lists its days.

    A period is never inferred from events, as that biases the fit under any seasonal exposure.
    """
    if period is not None:
        return _stated_spans(period, sites, order)
    if counts is None:
        raise DataError(
            'A list of events cannot tell "none happened" from "none was recorded", and a referent must be a day on '
            f"which an event would have been recorded. Give {_HOW_TO_STATE}. Take the dates from the study's design: "
            "dates chosen from the events bias the fit."
        )
    days, positions = np.unique(keys, return_inverse=True)
    # A zero for one age group, on a day when another had events, does not show that empty days are listed.
    lists_zeros = np.isin(site_of(days), site_of(days[np.bincount(positions, weights=counts) == 0]))
    if (absent := days[_precedes_gap(days) & ~lists_zeros] + 1).size:
        place = "" if sites is None else f" at site {shown(sites[site_of(absent)[0]])}"
        raise DataError(
            f"The counts{place} have no row for {day_of(absent)[0]} and no day with a count of zero, so they cannot "
            'tell "none happened" from "none was recorded". Add the absent days, with a count of 0 or, if none was '
            "recorded, a missing count. Or, if the exposures cover the days without events, give "
            f"{_HOW_TO_STATE}."
        )
    return Spans(days, days)


def _precedes_gap(days: Ints) -> Bools:
    """Mark the sorted site-`days` after which some are absent. A whole month off, as between summers, is no gap."""
    this, following = days[:-1], days[1:]
    same_season = month_starts(following) <= next_month_starts(this)
    return np.append((following - this > 1) & same_season, False)


def _stated_spans(period: Period, sites: pd.Index | None, order: DateOrder | None) -> Spans:
    """Read the user's `period`. `sites` holds the events' site labels, as text."""
    if not isinstance(period, Mapping):
        days = _read_days(_pairs(period), order)
        return Spans(site_days(0, days[:, 0]), site_days(0, days[:, 1]), shared=True)
    if sites is None:
        raise DataError("period gives dates by site, so site= must name the column of sites.")
    labels = label_texts(pd.Index(list(period), dtype=object))
    if len(lacking := sites.difference(labels)):
        raise DataError(f"period has no dates for the sites {listed(lacking)}. Give every site with events a period.")
    pairs = [_pairs(ranges) for ranges in period.values()]
    days = _read_days([pair for site_pairs in pairs for pair in site_pairs], order)
    codes = np.repeat(sites.get_indexer(labels), [len(site_pairs) for site_pairs in pairs])
    return Spans(site_days(codes, days[:, 0]), site_days(codes, days[:, 1]))


def _pairs(ranges: Ranges) -> list[list[Day]]:
    pairs = np.atleast_2d(np.array(ranges, dtype=object))
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pd.isna(pairs).any():
        raise DataError(f"period must be (first day, last day) or a list of such pairs, not {shown(ranges)}.")
    return list(pairs.tolist())


def _read_days(pairs: list[list[Day]], order: DateOrder | None) -> Dates:
    values = pd.Series([str(day) for pair in pairs for day in pair], name="period")
    days = calendar_days(values, order).reshape(-1, 2)
    for first, last in days[~(days[:, 0] <= days[:, 1])]:
        raise DataError(f"period runs from {first} to {last}. Give its first day and then its last.")
    return days
