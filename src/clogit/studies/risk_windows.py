"""The risk windows of a case series: how the user gives them, and which days of each exposure they cover."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clogit.arrays import Ints
from clogit.errors import DataError
from clogit.messages import listed
from clogit.studies.person_time import PersonTime, Spans

Windows: TypeAlias = Mapping[str, Sequence[tuple[int, int | None]]]

BASELINE = "baseline"  # it sorts before the windows' names, and so stays the reference in a text file
LONGEST_TIME = 10**7  # days. A larger number is a date such as 20200131, or is in another unit


class RiskWindow(NamedTuple):
    """The days from `first` to `last`, both included, after an exposure starts or, for a washout, stops."""

    first: int
    last: int | None
    is_washout: bool

    @property
    def name(self) -> str:
        last = "stop" if self.last is None else self.last
        days = f"days {self.first} to {last}" if last != self.first else f"day {last}"
        return f"washout {days}" if self.is_washout else days


class ExposureKind(NamedTuple):
    """One key of `windows`.

    Attributes:
        column: The days on which it started.
        until: The days on which it stopped, if it is a course.
        windows: In order of time, the washout last.
    """

    column: str
    until: str | None
    windows: list[RiskWindow]

    @property
    def levels(self) -> list[str]:
        return [BASELINE, *(window.name for window in self.windows)]

    def spans(self, line: PersonTime, people: Ints, started: Ints, stopped: Ints | None) -> Spans:
        """Return every exposure's windows. A later one ranks higher, and a rank modulo the `levels` is the level."""
        stopped = np.full(len(people), 2 * LONGEST_TIME) if stopped is None else stopped
        order = np.lexsort((stopped, started, people))
        people, started, stopped = people[order], started[order], stopped[order]
        ranks, parts = np.arange(len(people)) * len(self.levels), []
        for level, (first, last, is_washout) in enumerate(self.windows, 1):
            origin = stopped if is_washout else started
            ends = stopped if last is None else origin + last if is_washout else np.minimum(origin + last, stopped)
            parts.append(line.spans(people, origin + first, ends, ranks + level))
        return Spans(*map(np.concatenate, zip(*parts, strict=True)))


def exposure_kinds(windows: Windows, until: Mapping[str, str] | None, washout: Windows | None) -> list[ExposureKind]:
    """Check the three arguments, and gather them by exposure."""
    if not isinstance(windows, Mapping) or not windows:
        raise DataError(
            'windows= takes the risk windows by column of exposure days, as in {"mmr": [(0, 14), (15, 42)]}.'
        )
    for argument, given, example in (("until", until, '"stopped"'), ("washout", washout, "[(1, 91)]")):
        if not isinstance(given, Mapping | None):
            raise DataError(f'{argument}= takes a dict by exposure, as in {{"drug": {example}}}, not {given!r}.')
        if unknown := [name for name in given or () if name not in windows]:
            raise DataError(f"{argument}= has {unknown[0]!r}, which is not among the exposures: {listed(windows)}.")
    kinds = []
    for name, pairs in windows.items():
        own, stop = _windows(name, pairs, is_washout=False), (until or {}).get(name)
        if washout and name in washout:
            own += _windows(name, washout[name], is_washout=True)
        if not isinstance(stop, str | None):
            raise DataError(f"until= takes the name of the column of days on which {name!r} stopped, not {stop!r}.")
        if stop is None and (open_ended := [each for each in own if each.is_washout or each.last is None]):
            raise DataError(
                f"The window {open_ended[0].name!r} of {name!r} needs the day on which the exposure stopped. Name that "
                "column in until=. If the risk lasts for good, name the column of the end of observation."
            )
        kinds.append(ExposureKind(str(name), stop, own))
    return kinds


def _windows(name: str, pairs: Any, *, is_washout: bool) -> list[RiskWindow]:
    argument, example = ("washout=", "[(1, 91)]") if is_washout else ("windows=", "[(0, 14), (15, 42)]")

    def is_day(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and abs(int(value)) < LONGEST_TIME

    def is_window(pair: Any) -> bool:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2 or not is_day(pair[0]):
            return False
        return not is_washout if pair[1] is None else is_day(pair[1]) and pair[0] <= pair[1]

    if not np.iterable(pairs) or not (given := list(pairs)) or not all(map(is_window, given)):
        raise DataError(
            f"{argument} takes a list of (first day, last day) in whole days for {name!r}, such as {example}, not "
            f"{pairs!r}."
        )
    found = [RiskWindow(int(first), last and int(last), is_washout) for first, last in given]
    found.sort(key=lambda window: window.first)
    if is_washout and found[0].first < 1:
        raise DataError(f"The day on which {name!r} stopped is still exposed, so start washout= on day 1 or later.")
    for earlier, later in pairwise(found):
        if earlier.last is None or earlier.last >= later.first:
            raise DataError(
                f"The windows {earlier.name!r} and {later.name!r} of {name!r} overlap. Both ends of a window count, so "
                "start each on a day after the one before it ends."
            )
    return found
