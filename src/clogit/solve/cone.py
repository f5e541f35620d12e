"""The cone of directions along which no case falls below a control of its stratum.

It has a constraint for every case-control pair, but few of them bind. So each linear programme starts with a few,
and gains the worst violated pair of each stratum until none is left.

A matrix here may be SciPy's compressed rows, which are slow to import. Most fits never need them.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.errors import ConvergenceError

# A difference below this share of the rows' size is a tie: above the solver's tolerance and the null space's error.
TIE = 1e-9
_SOLVER_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}  # HiGHS's tightest
_CUTS_PER_DIMENSION = 20
_MAX_ROUNDS = 500
ROWS_IN_CACHE = 16_384


def compressed(*matrices: Any) -> Any:
    """One below another, as compressed rows."""
    from scipy import sparse

    first, *others = parts = [sparse.csr_array(matrix) for matrix in matrices]
    return sparse.csr_array(sparse.vstack(parts, format="csr")) if others else first


def without_ties(values: Any, sizes: Any) -> Any:
    """With 0 where the values are only the rounding error of terms of these sizes."""
    return values * (abs(values) > TIE * sizes)


def _at_unit_size(rows: Any) -> Any:
    """The compressed rows, each divided by its largest entry."""
    rows = compressed(rows).copy()
    rows.eliminate_zeros()
    lengths = np.diff(rows.indptr)
    if rows.nnz:
        rows.data /= np.maximum.reduceat(np.abs(rows.data), rows.indptr[:-1][lengths > 0]).repeat(lengths[lengths > 0])
    return rows


class Side(NamedTuple):
    """The cases, or the controls, of strata that all have both.

    Attributes:
        z: (rows, q) sorted by stratum. A control's is negated, so that higher is better predicted on both sides.
        sizes: (strata,) their rows.
        slack: (rows,) the difference in height that is still a tie.
        total: (q,) the sum of the strata's means of z.
        magnitude: (q,) the same of its absolute values.
    """

    z: Any
    sizes: Ints
    slack: Floats
    total: Floats
    magnitude: Floats

    @classmethod
    def of(cls, z: Any, sizes: Ints) -> Side:
        shares, ties = (1 / sizes).repeat(sizes), np.full(z.shape[1], TIE)
        slack, magnitude = np.empty(len(shares)), np.zeros(len(ties))
        for first in range(0, len(shares), ROWS_IN_CACHE):
            rows = slice(first, first + ROWS_IN_CACHE)
            slack[rows] = (absolute := abs(z[rows])) @ ties
            magnitude += shares[rows] @ absolute
        return cls(z, sizes, slack, shares @ z, magnitude)

    def by_stratum(self, reduction: np.ufunc, values: Any, dtype: type | None = None) -> Any:
        return reduction.reduceat(values, self.sizes.cumsum() - self.sizes, dtype=dtype)

    def lowest_rows(self, heights: Floats, lowest: Floats, strata: Ints) -> Ints:
        """In each of these strata, a row whose height is its `lowest`."""
        sizes = self.sizes[strata]
        starts = sizes.cumsum() - sizes
        rows = ((self.sizes.cumsum() - self.sizes)[strata] - starts).repeat(sizes) + np.arange(sizes.sum())
        return np.maximum.reduceat(np.where(heights[rows] == lowest[strata].repeat(sizes), rows, 0), starts)

    def only(self, is_kept: Bools) -> Side:
        rows, sizes = np.flatnonzero(is_kept), self.by_stratum(np.add, is_kept, np.int64)
        return Side.of(self.z[rows], sizes[sizes > 0])


class Cone:
    """Directions have |d| <= 1. A cone gains constraints as it is used, so a thread must work on a copy."""

    def __init__(self, sides: Sequence[Side], hint: Floats, given: Any = None) -> None:
        """`sides` are the cases and the controls. Also `given` @ d >= 0.

        `hint` is a direction near the cone, whose closest pairs are the first constraints.
        """
        self._sides, self._hint = sides, hint
        self._given = compressed(np.empty((0, len(hint))) if given is None else given)
        self._cuts = compressed(self._given, self._closest_pairs([side.z @ hint for side in self._sides], np.inf))

    def _lowest(self, heights: list[Floats]) -> list[Floats]:
        return [side.by_stratum(np.minimum, each) for side, each in zip(self._sides, heights, strict=True)]

    def _closest_pairs(self, heights: list[Floats], below: float) -> Any:
        """Case less control, at unit size, for the strata with the smallest margins under `below`."""
        lowest = self._lowest(heights)
        if not len(chosen := self._worst(lowest[0] + lowest[1], below)):
            return np.empty((0, len(self._hint)))
        case, control = (
            side.z[side.lowest_rows(each, low, chosen)]
            for side, each, low in zip(self._sides, heights, lowest, strict=True)
        )
        return self._as_cuts(case + control, abs(case) + abs(control))

    def _worst(self, margins: Floats, below: float) -> Ints:
        chosen, most = np.flatnonzero(margins < below), _CUTS_PER_DIMENSION * (len(self._hint) + 1)
        return chosen if len(chosen) <= most else chosen[np.argpartition(margins[chosen], most)[:most]]

    def _as_cuts(self, sums: Any, magnitudes: Any) -> Any:
        """At unit size and without repeats. Ties go first, or their rounding error would become a constraint."""
        cuts = _at_unit_size(without_ties(sums, magnitudes))
        return cuts[np.unique(cuts @ np.sin(np.arange(1, len(self._hint) + 1) ** 2), return_index=True)[1]]

    def furthest(self, aim: Floats) -> Floats | None:
        """The direction in the cone that goes furthest along `aim`, or None if none goes along it at all."""
        from scipy.optimize import linprog

        if not aim.any():
            return None
        aim = aim / np.abs(aim).max()
        for _ in range(_MAX_ROUNDS):
            answer = linprog(-aim, -self._cuts, np.zeros(self._cuts.shape[0]), bounds=(-1, 1), options=_SOLVER_OPTIONS)
            if not answer.success:
                break
            direction: Floats = answer.x
            if aim @ direction <= TIE:
                return None
            violated = self._closest_pairs([side.z @ direction + side.slack for side in self._sides], 0.0)
            if not violated.shape[0]:
                return direction
            self._cuts = compressed(self._cuts, violated)
        raise ConvergenceError(
            'It could not be decided whether the outcome is predicted perfectly. Try method="firth", or fewer terms.'
        )

    def _mean_difference(self) -> Floats:
        """The sum over strata of the mean case less the mean control: positive along every direction that separates."""
        cases, controls = self._sides
        return np.asarray(without_ties(cases.total + controls.total, cases.magnitude + controls.magnitude))

    def perfectly_predicted(self) -> tuple[list[Bools], Floats]:
        """The cases and the controls that some direction puts strictly beyond every row of the other outcome.

        Also returns one direction that puts them all beyond by 1 or more.
        """
        sides, direction = self._sides, self.furthest(self._mean_difference())
        if direction is None:
            return [np.zeros(len(side.slack), bool) for side in sides], np.zeros(len(self._hint))
        heights = [side.z @ direction - side.slack for side in sides]
        opposed = zip(sides, heights, reversed(self._lowest(heights)), strict=True)
        margins = [own + other.repeat(side.sizes) for side, own, other in opposed]
        least = min(each.min(where=each > 0, initial=np.inf) for each in margins)
        # A long enough step along this direction keeps those rows apart, whatever is added to it. So they can go.
        perfect = [each > 0 for each in margins]
        is_done = sides[0].by_stratum(np.logical_and, perfect[0]) | sides[1].by_stratum(np.logical_and, perfect[1])
        perfect = [each | is_done.repeat(side.sizes) for side, each in zip(sides, perfect, strict=True)]
        if is_done.all() or least == np.inf:
            return perfect, direction / least
        cases, controls = (side.only(~each) for side, each in zip(sides, perfect, strict=True))
        more, added = Cone((cases, controls), self._hint, self._given).perfectly_predicted()
        for each, found in zip(perfect, more, strict=True):
            each[~each] = found
        setback = -sum(min((side.z @ added).min(), 0.0) for side in sides) if added.any() else 0.0
        return perfect, direction * ((1 + setback) / least) + added

    def face(self, aim: Floats) -> Cone:
        """The directions that leave aim @ d at 0."""
        face = copy(self)
        face._given = _at_unit_size(np.array([aim, -aim]))
        face._cuts = compressed(self._cuts, face._given)
        return face

    def _axis_signs(self) -> Floats:
        """+1 or -1 where the constraints so far plainly give a coordinate that sign, else 0.

        If all terms of a constraint but one cannot be positive, that one cannot be negative.
        """
        cuts, signs = self._cuts.tocoo(), np.zeros(len(self._hint))
        while True:
            can_rise = cuts.data * signs[cuts.col] >= 0
            is_alone = can_rise & (np.bincount(cuts.row, can_rise)[cuts.row] == 1) & (signs[cuts.col] == 0)
            if not is_alone.any():
                return signs
            signs[cuts.col[is_alone]] = np.sign(cuts.data[is_alone])

    def signs(self, aims: Any, inside: Floats) -> Floats:
        """For each row of `aims`: +1 or -1 if aim @ d takes only that sign in the cone, else NaN.

        `inside` is a direction in the cone. Each that is found answers for all the aims, and so does each constraint.
        """
        aims = _at_unit_size(aims)
        count, aims = aims.shape[0], compressed(aims, -aims)
        is_seen, is_barred = aims @ inside > TIE * np.abs(inside).max(), np.zeros(2 * count, bool)
        is_stuck = False  # else a sum of aims is tried, which often finds a direction for many
        while True:
            is_barred |= abs(aims).sign() @ np.ones(len(inside)) + aims.sign() @ self._axis_signs() == 0
            if not len(tried := np.flatnonzero(~is_seen & ~is_barred)):
                break
            tried = tried[np.unique(tried % count, return_index=True)[1]]
            total = np.ones(len(tried)) @ aims[tried]
            if is_stuck:  # the aim that most weighs on the sum is the likeliest to be barred
                tried = tried[[np.argmax(aims[tried] @ total)]]
                total = np.ones(1) @ aims[tried]
            if (direction := self.furthest(total)) is not None:
                is_seen |= aims @ direction > TIE
            is_stuck = len(tried) > 1 and not is_seen[tried].any()
            if len(tried) == 1 and not is_seen[tried[0]]:
                is_barred[tried], self._cuts = True, compressed(self._cuts, -aims[tried])
        rises, falls = is_seen.reshape(2, -1)
        return np.where(rises == falls, np.nan, np.where(rises, 1.0, -1.0))
