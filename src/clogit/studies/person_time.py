"""People's observed days laid end to end on one line, so that cutting them all into intervals is one sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clogit.arrays import Ints
from clogit.studies.builder import check_size, places_within

FEWER_CUTS = "Use fewer ages, periods or windows."


class Spans(NamedTuple):
    """Stretches of the line, none of them empty.

    Attributes:
        starts: The first place of each.
        stops: The place after its last.
        ranks: Where several cover a day, the greatest counts. They are above 0.
    """

    starts: Ints
    stops: Ints
    ranks: Ints


class PersonTime:
    """The line. A place on it is one day of one person."""

    def __init__(self, first: Ints, last: Ints) -> None:
        """Take each person's first and last day, both of which are observed."""
        self._first, self._last = first, last
        self._edges = np.append(0, np.cumsum(last - first + 1))
        self._shifts = self._edges[:-1] - first

    def places(self, people: Ints, days: Ints) -> Ints:
        return np.asarray(self._shifts[people] + days)

    def cuts(self, days: Ints, origins: Ints) -> Ints:
        """Return the places inside people's observation that lie the sorted `days` after their `origins`."""
        low, high = (days.searchsorted(ends - origins, "right") for ends in (self._first, self._last))
        check_size(int((counts := high - low).sum()), FEWER_CUTS)
        return np.asarray((self._shifts + origins).repeat(counts) + days[low.repeat(counts) + places_within(counts)])

    def spans(self, people: Ints, first: Ints, last: Ints, ranks: Ints) -> Spans:
        """Return the observed part of each stretch of days."""
        first, last = np.maximum(first, self._first[people]), np.minimum(last, self._last[people])
        seen = first <= last
        return Spans(self.places(people[seen], first[seen]), self.places(people[seen], last[seen]) + 1, ranks[seen])

    def intervals(self, cuts: Sequence[Ints]) -> Intervals:
        """Start an interval at each person's first day, and at each of the `cuts`."""
        edges = np.concatenate([self._edges, *cuts])
        edges.sort()
        edges = edges[np.append(True, edges[1:] != edges[:-1])]
        check_size(len(edges) - 1, FEWER_CUTS)
        people = np.arange(len(self._first)).repeat(np.diff(edges.searchsorted(self._edges)))
        return Intervals(edges, people, edges[:-1] - self._shifts[people])


class Intervals(NamedTuple):
    """The line, cut up.

    Attributes:
        edges: (intervals + 1,) the places at which they start, and the end of the line.
        people: (intervals,) whose each is.
        first_days: (intervals,) on the records' own scale.
    """

    edges: Ints
    people: Ints
    first_days: Ints

    def counts(self, places: Ints) -> Ints:
        """Return how many of the `places` each interval holds."""
        return np.bincount(self.edges.searchsorted(np.sort(places), "right") - 1, minlength=len(self.people))

    def top_ranks(self, spans: Spans) -> Ints:
        """Return the greatest rank of the spans that cover each interval, or 0.

        This is a sparse table run backwards. Two runs of 2^k intervals cover a span, and each run hands its rank down
        to its halves. So the time does not grow with the number of spans that overlap.
        """
        starts, stops = self.edges.searchsorted(spans.starts), self.edges.searchsorted(spans.stops)
        powers, top = np.log2(stops - starts).astype(np.int8), np.zeros(len(self.people), np.int64)
        for power in range(powers.max(initial=0), -1, -1):
            own, run = np.flatnonzero(powers == power), 2**power
            np.maximum.at(top, starts[own], spans.ranks[own])
            np.maximum.at(top, stops[own] - run, spans.ranks[own])
            if half := run // 2:
                top[half:] = np.maximum(top[half:], top[:-half])
        return top
