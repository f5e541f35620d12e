"""Minimising the penalised objective for a falling sequence of penalties, each from the last solution."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.errors import ConvergenceError
from clogit.inference.held_out import stratum_copies
from clogit.penalized.scaling import ElasticNet, null_curvature
from clogit.penalized.wide import WideLikelihood
from clogit.penalized.working_set import Iterate, Penalty, WorkingSet, combine, correlate

NEWTON_COLUMNS = 1_000  # the side of the largest matrix that is ever formed
MAX_STEPS = 10_000  # for one penalty. Ordinary ones take 3 to 30.
_MAX_ROUNDS = 100
_ROUGH_CELLS = 500_000  # a smaller design is in cache at full precision
_ROUGH_ROUNDS = 3
_SETTLED_MOVE = 1e-4  # under separation the gradient vanishes early, but each step still moves a predictor by about 1
_FAST_FALL = 0.1  # a Hessian is kept while each step cuts the violation to this share


class Descent:
    """Steps on a working set, then a check of every column's optimality condition at full precision.

    Attributes:
        point: The latest solution, for all columns.
    """

    def __init__(self, likelihood: WideLikelihood, start: Floats, curvature: float) -> None:
        """`curvature` is the information of a column at zero."""
        self._likelihood, self._curvature = likelihood, curvature
        self._all = np.arange(len(start))
        self._secant_steps = 8  # what the last penalty needed, or would have
        self.point = self._evaluate(start)

    def solve(self, penalty: Penalty, expected_score: Floats, guess: Floats) -> bool:
        """Move to the minimum, and say whether it was reached.

        Args:
            penalty: Of all columns.
            expected_score: The size that each column's score may reach. Columns under their threshold are screened out.
            guess: A step that may lead most of the way.
        """
        is_working = (self.point.theta != 0) | (expected_score >= penalty.lasso)
        for attempt in range(_MAX_ROUNDS):
            columns, theta = is_working.nonzero()[0], self.point.theta.copy()
            found = self._descend(columns, penalty.of(columns), guess[columns] * (attempt == 0), attempt)
            if found is None:
                return False
            theta[columns] = found
            self.point = self._evaluate(theta)
            if penalty.violation(penalty.steepest(theta, self.point.score)) <= 1:
                return True
            is_working |= np.abs(self.point.score) > penalty.lasso
        return False

    def _evaluate(self, theta: Floats) -> Iterate:
        columns, threads = self._likelihood.columns, self._likelihood.threads
        predictor = columns.offset + combine(columns.exact, self._all, theta, threads)
        at = self._likelihood.along(predictor, predictor, 0.0)
        return Iterate(theta, correlate(columns.exact, self._all, at.residuals, threads), predictor, at)

    def _descend(self, columns: Ints, penalty: Penalty, guess: Floats, attempt: int) -> Floats | None:
        """Quasi-Newton steps until they have cost what Newton's method would, and Newton's from then on."""
        design, below_tolerance = self._likelihood.columns, penalty.below_tolerance
        cells = len(columns) * design.offset.size
        patience = _newton_cost(len(columns), cells)
        if patience < np.inf and (below_tolerance or self._secant_steps > patience):
            patience = 0
        is_rough = patience and cells > _ROUGH_CELLS and attempt < _ROUGH_ROUNDS
        x: NDArray[Any] = design.rough if is_rough else design.exact
        working = WorkingSet(self._likelihood, x, columns, penalty, self._curvature)
        point = self.point._replace(theta=self.point.theta[columns], score=self.point.score[columns])
        if guess.any():
            point = working.projected_step(point, guess, False) or point
        hessian, previous, is_settled = None, np.inf, not below_tolerance
        for steps in range(MAX_STEPS):
            steepest = penalty.steepest(point.theta, point.score)
            violation = penalty.violation(steepest)
            if violation <= 0.9 and is_settled:  # the margin is for the rough columns' error
                if patience and not attempt:
                    self._secant_steps = steps if steps <= patience else 2 * steps
                return point.theta
            if steps < patience:
                moved = working.secant_step(point, steepest)
            else:
                if hessian is None or violation > _FAST_FALL * previous:
                    hessian = working.hessian(point)
                moved = working.newton_step(point, hessian)
            if moved is None:  # rounding error hides any further gain, so the check has the last word
                return point.theta
            is_settled = not below_tolerance or bool(np.abs(moved.predictor - point.predictor).max() < _SETTLED_MOVE)
            point, previous = moved, violation
        return None


def _newton_cost(columns: int, cells: int) -> float:
    """Of Newton's method for one penalty, in quasi-Newton steps. Counted, not timed, so that runs are repeatable."""
    if columns > NEWTON_COLUMNS:
        return np.inf
    return 3 + (cells * (columns / 3 + 30) + columns**3) / (cells + 1_500_000)


# Each optimality condition holds to this share of its column's penalty. The bounds are shares of the curvature at
# zero: the upper keeps large penalties accurate, and the lower stays above rounding error.
TOLERANCE = 1e-6
_TIGHTEST, _LOOSEST = 1e-12, 4e-7
_WAYPOINT_SLACK = 1e3  # a solution that is only a start for the next needs no accuracy
_LONGEST_STRIDE = 0.6  # from one penalty to the next: further, and screening lets in columns by the thousand
_MOST_WAYPOINTS = 30
_LEAST_L1_RATIO = 1e-3  # no penalty makes ridge coefficients 0, so its path starts where this mixture's would


class Step(NamedTuple):
    """The solution for one penalty, in the columns' own units, and its log-likelihood."""

    alpha: float
    beta: Floats
    loglik: float


class PathSolver:
    """Minimises -loglik / n + alpha * sum(l1_ratio * |s beta| + (1 - l1_ratio) * (s beta)^2 / 2).

    Attributes:
        null_loglik: With the confounders and the offset alone.
        lasso_alpha: The least penalty at which the lasso leaves every penalised coefficient 0.
    """

    def __init__(self, net: ElasticNet, l1_ratio: float, threads: int, slack: float = 1.0) -> None:
        """`slack` multiplies the tolerance."""
        self._net, self._l1_ratio, self._slack, self._penalty_factors = (
            net,
            l1_ratio,
            slack,
            net.penalty_factors,
        )
        self._curvature = null_curvature(net.problem)
        likelihood = WideLikelihood(net.columns, stratum_copies(net.problem) / net.individuals, threads)
        self._descent = Descent(likelihood, net.start, self._curvature)
        penalised, start = self._penalty_factors > 0, self._descent.point
        scores = np.abs(start.score[penalised])
        scores[scores < 100 * _TIGHTEST * self._curvature] = 0.0
        self.lasso_alpha = float((scores / self._penalty_factors[penalised]).max(initial=0.0))
        self.null_loglik = start.at.loglik * net.individuals
        self._alpha = self.largest_alpha
        self._tangent = np.zeros(len(self._penalty_factors))  # theta's change for a unit of log(alpha)

    @property
    def largest_alpha(self) -> float:
        return self.lasso_alpha / max(self._l1_ratio, _LEAST_L1_RATIO)

    def follow(self, alphas: Floats) -> Iterator[Step]:
        """Solve for positive penalties, which must fall."""
        for alpha in alphas.tolist():
            if alpha < _LONGEST_STRIDE * self._alpha:
                count = min(math.ceil(math.log(alpha / self._alpha, _LONGEST_STRIDE)), _MOST_WAYPOINTS)
                for waypoint in np.geomspace(self._alpha, alpha, count + 1)[1:-1].tolist():
                    self._move_to(waypoint, _WAYPOINT_SLACK)
            self._move_to(alpha, self._slack)
            point = self._descent.point
            yield Step(alpha, self._net.beta(point.theta), point.at.loglik * self._net.individuals)

    def _penalty(self, alpha: float, slack: float) -> Penalty:
        lasso, ridge = (
            alpha * self._l1_ratio * self._penalty_factors,
            alpha * (1 - self._l1_ratio) * self._penalty_factors**2,
        )
        size = np.where(self._penalty_factors > 0, lasso + ridge, np.inf)
        size[self._penalty_factors == 0] = size.min()
        tolerance = np.clip(TOLERANCE * size, _TIGHTEST * self._curvature, _LOOSEST * self._curvature)
        return Penalty(lasso, ridge, slack * tolerance)

    def _move_to(self, alpha: float, slack: float) -> None:
        before, fall = self._descent.point, max(self._alpha - alpha, 0.0)
        stride = math.log(alpha / self._alpha) if fall else 0.0
        # The strong rule of Tibshirani and others (2012): a score seldom changes faster than its threshold.
        expected_score = np.abs(before.score) + fall * self._l1_ratio * self._penalty_factors
        guess = stride * self._tangent * (before.theta != 0)
        if not self._descent.solve(self._penalty(alpha, slack), expected_score, guess):
            raise ConvergenceError(
                f"The elastic net did not converge at alpha = {alpha:.4g}. Use larger penalties or a lower l1_ratio, "
                "and look for extreme values in the covariates or the offset."
            )
        if stride:
            self._tangent = (self._descent.point.theta - before.theta) / stride
            self._alpha = alpha
