"""The first-order bias that the levels give the coefficients, which matters where levels are thin."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from clogit.absorbed.kernels import VARIANCE
from clogit.absorbed.levels import cells_of
from clogit.absorbed.solution import Maximum
from clogit.absorbed.study import reciprocal
from clogit.arrays import Floats

_STEP = 1e-6  # in the predictor. A difference then keeps about six digits
_MOST_SHARE = 0.75  # a row that is all of its level has no part in the estimates, so a larger mean would mislead


def level_cumulant(maximum: Maximum) -> Floats:
    """(rank,) the gradient of log det A, the levels' information, as theta moves and the levels follow.

    The determinant is that of A's diagonal, and for several factors less what each pair of them has in common.
    The diagonal credits a stratum with all its rows, though a thin level uses up a share of each. So the gradient is
    divided by one less the usual share.
    """
    study, theta, shares = maximum.study, maximum.last.top.theta, maximum.free_shares()
    levels = study.layout.levels
    pairs = [(a, b, cells_of(a, b)[0]) for a, b in combinations(levels.T, 2)]

    def parts(point_at: Floats) -> tuple[Floats, float]:
        point = study.at(study.coefficients(point_at))
        weight, variances = reciprocal(point.diagonal) * shares, point.terms()[:, VARIANCE].ravel() if pairs else 0
        common = sum(
            float((variances * weight[a] * weight[b]) @ np.bincount(cell, variances)[cell]) for a, b, cell in pairs
        )
        return point.diagonal, common

    (diagonal, common), steps = parts(theta), _STEP / study.reach()
    weights, gradient = shares * reciprocal(diagonal), np.empty(len(theta))
    for j, step in enumerate(np.diag(steps)):
        moved, moved_common = parts(theta + step)
        gradient[j] = (weights @ (moved - diagonal) - (moved_common - common)) / steps[j]
    return gradient / (1 - min(_usual_share(maximum), _MOST_SHARE))


def _usual_share(maximum: Maximum) -> float:
    """The part of its level's variance that a row has, on average."""
    point, levels = maximum.last.top.point, maximum.study.layout.levels
    variances, totals = point.terms()[:, VARIANCE].ravel(), point.sums[:, VARIANCE]
    weights = maximum.free_shares() * reciprocal(totals)
    return float(variances**2 @ weights[levels].sum(axis=1) / (variances @ weights[levels].any(axis=1) or 1.0))
