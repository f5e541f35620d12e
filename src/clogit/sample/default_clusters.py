"""The clusters that counts get when the user names none: the strata, or the calendar months of a daily series."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Floats
from clogit.engine.problem import Strata
from clogit.errors import DataError, StudyWarning
from clogit.io.columns import Column
from clogit.io.dates import calendar_days
from clogit.messages import some
from clogit.sample.options import DATE, DefaultVariance, Options

Days = NDArray[np.datetime64]

ASSUMES_INDEPENDENCE = "assumes independent counts"


def read_days(column: Column) -> Days:
    """(rows,) each row's day in its own time zone. NaT where it is missing, and in all rows if any is no date."""
    values = pd.Series(column.to_pandas(), name=DATE)
    try:
        return calendar_days(values, None)
    except DataError:
        return np.full(len(column), np.datetime64("NaT", "D"))


def months_of(days: Days) -> NDArray[np.int64]:
    """Months since January 1970, which label the clusters alike in every part of a study."""
    return days.astype("datetime64[M]").view(np.int64)


@dataclass(frozen=True)
class Outline:
    """What the choice of clusters needs to know of the informative strata, of a study or of a part.

    Attributes:
        strata: Their number, with the copies that `stratum_counts` makes.
        rows: Their rows, likewise.
        most_events: The largest total of a stratum.
        days: Their distinct days, with NaT if a row has none. None if the table has no dates.
        within_months: Whether each lies within one calendar month.
    """

    strata: int
    rows: int
    most_events: float
    days: Days | None = None
    within_months: bool = False

    def __add__(self, other: Outline) -> Outline:
        """The outline of two parts that share no stratum."""
        return Outline(
            self.strata + other.strata,
            self.rows + other.rows,
            max(self.most_events, other.most_events),
            None if self.days is None or other.days is None else np.union1d(self.days, other.days),
            self.within_months and other.within_months,
        )

    @property
    def lacks_dates(self) -> bool:
        """Whether the table has a column of dates that leaves some of these rows without one."""
        return self.days is not None and bool(np.isnat(self.days).any())

    @property
    def is_daily_series(self) -> bool:
        if self.days is None or self.lacks_dates or len(np.unique(months_of(self.days))) < 2:
            return False
        return self.within_months or len(self.days) == self.rows or self.strata == 1


def outline_of(strata: Strata, days: Days | None, copies: Floats | None) -> Outline:
    """`days` (rows,) is what `read_days` gives, and `copies` (strata,) is `stratum_counts`."""
    informative = strata.informative
    times = informative if copies is None else informative * copies
    outline = Outline(
        strata=int(times.sum()),
        rows=int((strata.sizes * times).sum()),
        most_events=float(strata.cases.max(initial=0, where=informative)),
    )
    if days is None:
        return outline
    rows, anchors = strata.with_anchors()
    months = months_of(days)
    return replace(outline, days=np.unique(days[rows]), within_months=np.array_equal(months[rows], months[anchors]))


def default_variance(options: Options, outline: Outline) -> DefaultVariance:
    """For options that `clusters_by_default`."""
    if outline.most_events < 2 and not options.family.is_quasi:  # a single event cannot be overdispersed
        return "model"
    if outline.is_daily_series:
        return "months"
    return "strata" if outline.strata > 1 else "dispersion"


def default_notes(options: Options, outline: Outline | None) -> list[str]:
    """What a reader must know of counts that lack their usual clusters. `outline` is None if none were to be chosen."""
    if options.family.is_count and options.method == "firth":
        return [f"Firth's method takes no clusters, so it {ASSUMES_INDEPENDENCE}."]
    if outline is None or options.default_variance == "model":
        return []
    notes = []
    if outline.lacks_dates:
        notes.append(unread_dates("Some of its values are missing, ambiguous or not dates. Write 2020-01-31."))
    if options.default_variance == "dispersion":
        notes.append(
            f"A single stratum cannot be clustered, so the variance uses Pearson's dispersion and "
            f"{ASSUMES_INDEPENDENCE}. For a time series, add a column {DATE}, or pass blocks of time as cluster=."
        )
    return notes


def warn_of_lone_clusters(terms: list[str], options: Options, stacklevel: int) -> list[str]:
    """Warn of finite estimates to which the default clusters give no standard error. Returns the text, for a note."""
    if not terms:
        return []
    note = (
        f"{some(terms)}: no interval or test. Counts are clustered by default, here on {options.described('cluster')}, "
        "and the clusters cannot tell the standard error of a term that one of them alone informs. If the counts are "
        "independent, pass cluster=False."
    )
    warnings.warn(note, StudyWarning, stacklevel=stacklevel)
    return [note]


def unread_dates(reason: str) -> str:
    return f"The column {DATE} was not used to cluster a daily series by calendar month. {reason}"
