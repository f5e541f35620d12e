"""How well a predictor ranks each stratum's cases above its controls: the concordance and the hit rate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats
from clogit.engine.problem import Problem


class Ranking(NamedTuple):
    """Sums over informative strata, with their weights and counts.

    Attributes:
        concordant: Case-control pairs whose case has the higher predictor. A tie counts a half.
        pairs: All case-control pairs.
        hits: Cases among their stratum's top m, where it has m. Those tied at the edge share the places left.
        cases: All cases.
    """

    concordant: float
    pairs: float
    hits: float
    cases: float

    @property
    def concordance(self) -> float:
        return self.concordant / self.pairs

    @property
    def hit_rate(self) -> float:
        return self.hits / self.cases


def rank_cases(problem: Problem, predictor: Floats) -> Ranking:
    """For a binary response. The `predictor` (rows,) must be finite in informative strata."""
    strata, response = problem.strata, problem.response
    rows = np.flatnonzero(strata.informative_rows())
    rows = rows[np.lexsort((predictor[rows], strata.of_row[rows]))]
    stratum, value = strata.of_row[rows], predictor[rows]
    counts = np.broadcast_to(response.counts, predictor.shape)[rows].astype(np.int64)

    # From here on an entry is a group of tied rows, in rising order within each stratum.
    starts = np.flatnonzero((np.diff(stratum, prepend=-1) != 0) | (value != np.roll(value, 1)))
    stratum = stratum[starts]
    tied, cases = np.add.reduceat(counts, starts), np.add.reduceat(counts * response.is_case[rows], starts)
    controls, lowest = tied - cases, np.searchsorted(stratum, stratum)
    controls_below, rows_below = (before - before[lowest] for before in (n.cumsum() - n for n in (controls, tied)))
    # A stratum's top m places are those above as many rows as it has controls.
    share_in_top = np.clip((rows_below + tied - strata.controls[stratum]) / tied, 0, 1)

    weights = strata.informative * (1.0 if problem.stratum_weights is None else problem.stratum_weights)
    weighted_cases = weights[stratum] * cases
    return Ranking(
        concordant=float(np.sum(weighted_cases * (controls_below + controls / 2))),
        pairs=float(np.sum(weights * strata.cases * strata.controls)),
        hits=float(np.sum(weighted_cases * share_in_top)),
        cases=float(np.sum(weights * strata.cases)),
    )
