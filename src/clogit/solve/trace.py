"""Profile limits and tests of a large study, by passes that find only the score.

Each step both climbs and moves the constrained value (Venzon and Moolgavkar, 1988). It is a BFGS step from the fit's
own covariance, so no information is taken and nothing is factorised. A search that does not settle gives NaN, and is
left to Newton's method in `profile.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from clogit.arrays import Floats
from clogit.errors import ConvergenceError
from clogit.solve.approach import Secant, is_no_lower, quasi_newton_step
from clogit.solve.firth import Penalised, PenaltyModel, is_steady
from clogit.solve.linalg import in_beta
from clogit.solve.newton import FIRST_RADIUS, SHORT
from clogit.solve.profile import ENOUGH, ROUNDING
from clogit.solve.separation import rates
from clogit.solve.solution import Solution
from clogit.threads import map_in_order

Result = TypeVar("Result")
# It yields each vector that it needs multiplied by the covariance. A wide one is then read once for many searches.
Search: TypeAlias = Generator[Floats, Floats, Result]

_TOGETHER, _ROWS_IN_SHARE = 64, 512  # searches in step, and the rows of the covariance that a thread takes at once
_MOST_STEPS = 60  # most searches take 3 to 6
_ON_THE_RIDGE = 0.5  # with a larger decrement the profile's height is too rough to steer by
_NEARLY = 1e-2  # a squared step from which the next lands closer than the model of Firth's penalty can tell
_FAR = 80.0  # a lead in log odds that leaves a row certain, whatever the finite terms take from it
_LEVEL = 1e-11  # a slope that gains under `ENOUGH` over twice that distance


class Point(NamedTuple):
    """The objective at `theta`. `solved` is the covariance times the score."""

    theta: Floats
    height: float
    score: Floats
    solved: Floats


class Goal(NamedTuple):
    """Where a search ends: at the `value` of the constraint, or else where the deviance's signed root is `root`."""

    value: float = math.nan
    root: float = math.nan


def can_trace(solution: Solution) -> bool:
    """Whether it is worth trying: the information is costly, and the objective has one peak."""
    if not solution.packed.is_large:
        return False
    if solution.recession is not None:
        return solution.whole.whitening is None
    assert solution.optimum is not None
    return solution.objective.has_exact_curvature or is_steady(solution.objective, solution.optimum)


class Tracer:
    """For `searches` combinations of the coefficients. `covariance` is the solution's inverse information."""

    def __init__(self, solution: Solution, covariance: Floats, searches: int, threads: int) -> None:
        whole, finite, recession = solution.whole, solution.finite, solution.recession
        self._solution, self._threads, self._covariance = solution, threads, covariance
        self._shared = threads if searches >= threads else 1  # else the threads share each pass
        self._likelihood = whole.likelihood.on_one_thread() if self._shared > 1 else whole.likelihood
        self._penalty: PenaltyModel | None = None
        if recession is None:
            assert solution.optimum is not None
            self._top, self._finite = solution.optimum.theta, np.arange(len(covariance))
            if isinstance(solution.objective, Penalised):
                objective = solution.objective.of(self._likelihood)
                self._penalty = PenaltyModel.around(objective, solution.optimum, covariance)
        else:
            self._top, self._axes = solution.coefficients.beta[whole.kept], recession.axes[whole.kept]
            self._on_axes = self._axes.T.tocsr()
            self._finite = np.searchsorted(whole.kept, [] if finite is None else finite.kept)
            self._covariance = in_beta(covariance, None if finite is None else finite.whitening)
            self._inside = recession.inside[recession.free]
            self._faces: dict[bytes, Floats] = {}

    def limits(self, weights: Floats, estimates: Floats, root: float, advance: Callable[[], None]) -> Floats:
        """(m, 2) where the root of the deviance of each row of weights @ beta reaches `root`."""

        def both(row: Floats, estimate: float) -> Search[list[float]]:
            limits, penalty = [], self._penalty
            for side in (-1, 1):
                if side * estimate == math.inf:
                    limits.append(estimate)
                    continue
                limit, _, learnt = yield from self._search(row, estimate, Goal(root=side * root), penalty)
                limits.append(limit)
                penalty = penalty and learnt and penalty._replace(curvature=learnt.curvature, doubt=learnt.doubt)
            return limits

        return np.array(self._run(list(map(both, weights, estimates.tolist())), advance))

    def deviances(self, weights: Floats, estimates: Floats, values: Floats) -> Floats:
        """(m,) twice the fall from the fit's maximum where each row of weights @ beta has its value."""

        def one(row: Floats, estimate: float, value: float) -> Search[float]:
            return (yield from self._search(row, estimate, Goal(value), self._penalty))[1]

        return np.array(self._run(list(map(one, weights, estimates.tolist(), values.tolist())), lambda: None))

    def _run(self, searches: Sequence[Search[Result]], advance: Callable[[], None]) -> list[Result]:
        """Take the searches' steps side by side. Which go together does not depend on the number of threads."""
        results: dict[int, Result] = {}

        def resume(item: tuple[int, Floats | None]) -> Floats | None:
            try:
                return next(searches[item[0]]) if item[1] is None else searches[item[0]].send(item[1])
            except StopIteration as end:
                results[item[0]] = end.value
                return None

        waiting: list[tuple[int, Floats | None]] = []
        for begun in range(len(searches) + 1):
            waiting += [(begun, None)] * (begun < len(searches))
            while len(waiting) > (_TOGETHER - 1 if begun < len(searches) else 0):
                asked = zip(waiting, map_in_order(resume, waiting, self._shared), strict=True)
                vectors = {k: vector for (k, _), vector in asked if vector is not None}
                for _ in range(len(waiting) - len(vectors)):
                    advance()
                waiting = list(zip(vectors, self._solve(np.array([*vectors.values()])), strict=True)) if vectors else []
        return [results[k] for k in range(len(searches))]

    def _solve(self, vectors: Floats) -> Floats:
        """Each row times the covariance. A diverging direction gets a variance of 1, as one individual would give."""
        solved, finite = np.zeros(vectors.shape), vectors.take(self._finite, axis=1)

        def fill(first: int) -> None:
            rows = slice(first, first + _ROWS_IN_SHARE)
            solved[:, self._finite[rows]] = finite @ self._covariance[rows].T

        map_in_order(fill, range(0, len(self._finite), _ROWS_IN_SHARE) or [0], self._threads)
        if self._solution.recession is not None:
            solved += (self._axes @ (self._on_axes @ vectors.T)).T
        return solved

    def _point(self, theta: Floats, penalty: PenaltyModel | None) -> Search[Point]:
        height, score = self._likelihood.slope(theta) if penalty is None else penalty.slope(theta)
        return Point(theta, height, score, (yield score))

    def _is_level(self, at: Point, aim: Floats) -> bool:
        """Whether nothing is left to gain along the diverging directions that keep the constraint.

        Their curvature can vanish, so that a short step proves nothing. Concavity bounds the gain by the slope.
        """
        if self._solution.recession is None:
            return True
        slopes, pivot = self._on_axes @ at.score, np.abs(aim).argmax()
        if aim[pivot]:
            slopes -= aim * (slopes[pivot] / aim[pivot])
        return bool(np.abs(slopes).sum() < _LEVEL / np.abs(self._inside).max() + ROUNDING * abs(at.height))

    def _far_start(self, row: Floats, aim: Floats, goal: Goal) -> Search[Point]:
        """A point near the goal of a diverging constraint, where every row that can still be certain is."""
        recession = self._solution.recession
        assert recession is not None
        pivot, gap = np.abs(aim).argmax(), goal.value - float(row @ self._top) if math.isnan(goal.root) else 0.0

        def placed(direction: Floats, gap: float) -> Search[Point]:
            place = _FAR * direction
            place[pivot] += (gap - aim @ place) / aim[pivot]
            return self._point(self._top + self._axes @ place, None)

        if not self._is_level(at := (yield from placed(direction := self._inside, gap)), aim):
            if (key := aim.tobytes()) not in self._faces:  # holding this direction back holds others back too
                self._faces[key] = recession.inside_face(aim)
            at = yield from placed(direction := self._faces[key], gap)
        if math.isnan(goal.root):
            return at
        slope = float((self._on_axes @ at.score)[pivot] / aim[pivot])
        move, most = _move(2 * (self._solution.loglik - at.height), -2 * slope, goal.root, True), abs(aim[pivot])
        return (yield from placed(direction, float(np.clip(move, -FIRST_RADIUS * most, FIRST_RADIUS * most))))

    def _search(
        self, weights: Floats, estimate: float, goal: Goal, penalty: PenaltyModel | None
    ) -> Search[tuple[float, float, PenaltyModel | None]]:
        """The constraint's value and the deviance at the goal, and what was learnt of the penalty."""
        solution, recession, failed = self._solution, self._solution.recession, (math.nan, math.nan, None)
        row = solution.whole.on_theta(weights)
        aim = np.empty(0) if recession is None else rates(weights, recession.axes)
        response = yield row
        history: list[Secant] = []
        if math.isfinite(estimate) and row @ response > 0:
            gap = goal.value - estimate if math.isnan(goal.root) else goal.root * math.sqrt(row @ response)
            step = response * (gap / (row @ response))
            top = self._top if recession is None else self._top + self._axes @ (_FAR * self._inside)
            at = yield from self._point(top + step, penalty)
            history += _secant(Point(top, solution.loglik, 0 * step, 0 * step), at)
        elif aim.any():
            try:
                at = yield from self._far_start(row, aim, goal)
            except ConvergenceError:
                return failed
        else:
            return failed

        for _ in range(_MOST_STEPS):
            tangent, climb = quasi_newton_step(history, row, response), quasi_newton_step(history, at.score, at.solved)
            if not (math.isfinite(at.height) and (variance := float(row @ tangent)) > 0):
                break
            slope = float(row @ climb) / variance
            climb = climb - slope * tangent
            decrement = abs(float(at.score @ climb))
            deviance = max(2 * (solution.loglik - at.height) - decrement, 0.0)
            move, miss = 0.0, 0.0
            if not math.isnan(goal.root):
                miss = math.sqrt(deviance) - abs(goal.root)
                if decrement < _ON_THE_RIDGE:
                    move = _move(deviance, -2 * slope, goal.root, math.isinf(estimate))
            step = climb + tangent * (move / variance)
            change, error = float(self._likelihood.max_predictor_change(step).max()), decrement + miss**2
            if not math.isfinite(change):
                break

            theta = at.theta + step * min(1.0, FIRST_RADIUS / change if change else 1.0)
            if penalty is not None and error < _NEARLY and not penalty.holds_at(theta):
                if (penalty := penalty.moved_to(theta)) is None:
                    break
                at = yield from self._point(theta, penalty)
            elif error < ENOUGH / 2 + ROUNDING * abs(at.height) and change < SHORT and self._is_level(at, aim):
                return float(row @ theta), deviance, penalty
            else:
                trial = yield from self._point(theta, penalty)
                history += _secant(at, trial)
                if move or is_no_lower(trial.height, at.height):
                    at = trial
        return failed


def _secant(old: Point, new: Point) -> list[Secant]:
    step, fall = new.theta - old.theta, old.score - new.score
    return [Secant(step, fall, old.solved - new.solved)] if step @ fall > 0 else []


def _move(deviance: float, slope: float, root: float, is_infinite: bool) -> float:
    """Newton's step to a limit, on the scale that is straight: the deviance's root, or on an infinite tail its log."""
    if not (deviance > 0 and slope * root > 0):
        return math.copysign(FIRST_RADIUS / 2, root) if is_infinite else math.nan
    if is_infinite:
        return deviance * math.log(root**2 / deviance) / slope
    return 2 * (math.sqrt(deviance) * abs(root) - deviance) / slope
