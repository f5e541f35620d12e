"""Outcomes that put a stratum's rows in order, and whose likelihood is a sum of conditional logits."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.packed import Origins
from clogit.engine.problem import Expansion, Layout, Response, Strata
from clogit.errors import DataError
from clogit.families.logit.family import BinaryResponse

MOST_COPIES = 100_000_000  # of rows. Packed, they take 0.8 GB for each column and twice that besides


def grades_of(values: NDArray[Any], of_row: Codes) -> Codes:
    """0, 1, ... for the distinct values of the rows kept, from the least."""
    kept, grades = of_row >= 0, np.zeros(len(values), np.int32)
    grades[kept] = pd.factorize(values[kept], sort=True)[0]
    return grades


def are_above_lowest(y: NDArray[Any], of_row: Codes, strata: int) -> Bools:
    """(rows,) those that are kept, and higher than another of their stratum."""
    values, lowest = y.astype(np.float64), np.full(strata + 1, np.inf)
    np.minimum.at(lowest, of_row, values)
    lowest[-1] = np.inf
    return np.asarray(values > lowest[of_row])


def best_first(grades: Codes, of_row: Codes, rows: Bools) -> Codes:
    """These rows by stratum, and in each from the highest grade down."""
    chosen = np.flatnonzero(rows).astype(np.int32)
    keys = (of_row[chosen].astype(np.int64) << 32) - grades[chosen]
    return chosen[np.argsort(keys, kind="stable")]


class Cuts(NamedTuple):
    """The copies of strata. Each is a run of the rows in the order of `best_first`, whose leading rows are its cases.

    Attributes:
        begin: (copies,) the place of its first row.
        first_control: (copies,) that of its first control.
        end: (copies,) the place after its last row.
    """

    begin: Ints
    first_control: Ints
    end: Ints


@dataclass(frozen=True, slots=True)
class GradedResponse(Response):
    """`y` is a grade. A row above the lowest of its stratum counts as a case, and every row as a control."""

    @staticmethod
    def tally(y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None = None) -> Strata:
        found = BinaryResponse.tally(are_above_lowest(y, of_row, strata), counts, of_row, strata, runs)
        return Strata(of_row, found.sizes, found.members, found.cases, found.members, found.informative)

    @property
    def is_case(self) -> Bools:
        return are_above_lowest(self.y, self.strata.of_row, len(self.strata.sizes))

    @property
    def cases(self) -> Bools:
        return self.is_case

    @property
    def is_control(self) -> Bools:
        return np.ones(len(self.y), np.bool_)

    @property
    def most_cases(self) -> Floats:
        return self.strata.members

    def layout(self) -> Layout:
        raise NotImplementedError("Only the expansion is packed.")

    def given(self, totals: Floats) -> BinaryResponse:
        return BinaryResponse(self.is_case, self.counts, self.strata).given(totals)

    @staticmethod
    @abstractmethod
    def cuts(steps: Ints, drops: Ints, begin: Ints, end: Ints) -> Cuts:
        """The copies, given each place after which the grade `drops`, and the bounds of that place's stratum."""

    def expansion(self) -> Expansion:
        strata = self.strata
        has_cases = strata.cases > 0  # not `informative`, which a bootstrap changes
        order = best_first(self.y, strata.of_row, np.append(has_cases, False)[strata.of_row])
        stratum, drops = strata.of_row[order], -np.diff(self.y[order])
        steps = np.flatnonzero((drops > 0) & (stratum[1:] == stratum[:-1]))
        ends, within = np.cumsum(strata.sizes * has_cases, dtype=np.int64), stratum[steps]
        begin, first_control, end = self.cuts(steps, drops[steps], (ends - strata.sizes)[within], ends[within])
        if (total := int((end - begin).sum())) > MOST_COPIES:
            raise DataError(
                f"Written out for each choice or threshold, the strata have {total:,} rows, and the limit is "
                f"{MOST_COPIES:,}. Leave the lower items of long rankings unranked, or merge an outcome's levels."
            )
        sizes = (end - begin).astype(np.int32)
        places = np.arange(total, dtype=np.int32)
        places += (end - sizes.cumsum()).astype(np.int32).repeat(sizes)
        rows, of_row = order.take(places), np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        y = places < first_control.astype(np.int32).repeat(sizes)
        counts = self.counts[rows] if isinstance(self.counts, np.ndarray) else self.counts
        before = np.append(0, np.broadcast_to(self.counts, len(self.y))[order].cumsum(dtype=np.int64))
        cases, controls = np.diff(before[np.stack([begin, first_control, end])], axis=0).astype(np.float64)
        copies = Strata(of_row, sizes, cases + controls, cases, controls, strata.informative[stratum[begin]])
        return Expansion(BinaryResponse(y, counts, copies), Origins(rows, stratum[begin]))


_NO_CASES = 'It needs cases and controls. Make an outcome of 0 and 1, and fit it with family="logit".'
GRADED_REFUSALS = {
    "unconditional": "The model has no intercept for a stratum to estimate. Leave out method=.",
    "pairwise": "The pairwise likelihood is for cases and controls. Give each stratum one weight, in Survey(weights).",
    "score": "Leave out test=, for full fits.",
    "concordance": _NO_CASES,
    "attributable": _NO_CASES,
}
