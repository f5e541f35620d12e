"""The penalty's conditions for a minimum, and steps towards it that move only the columns that passed screening.

Each sum is made by one thread in one order, so the number of threads changes no result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.jit import kernel
from clogit.engine.kernels.gram import add_multiple
from clogit.engine.kernels.lanes import LANES, multiply_add, splat, sum_of_lanes
from clogit.engine.kernels.memory import grid
from clogit.penalized.active_set import minimise_quadratic
from clogit.penalized.wide import Along, WideLikelihood
from clogit.solve.newton import FIRST_RADIUS, LOGLIK_ROUNDING, MAX_HALVINGS, SUFFICIENT_GAIN
from clogit.threads import map_in_order


class Penalty(NamedTuple):
    """sum(lasso * |theta| + ridge * theta^2 / 2), and how far each optimality condition may be from holding."""

    lasso: Floats
    ridge: Floats
    tolerance: Floats

    @property
    def below_tolerance(self) -> bool:
        """Whether some column's penalty is too near rounding error for the gradient alone to locate the minimum."""
        size = self.lasso + self.ridge
        return bool(((size > 0) & (size < 100 * self.tolerance)).any())

    def of(self, columns: Ints) -> Penalty:
        return Penalty(self.lasso[columns], self.ridge[columns], self.tolerance[columns])

    def steepest(self, theta: Floats, score: Floats) -> Floats:
        """The objective's smallest subgradient, which is 0 at the minimum."""
        smooth = self.ridge * theta - score
        at_zero = np.minimum(np.maximum(-smooth, -self.lasso), self.lasso)
        return smooth + np.where(theta == 0, at_zero, np.copysign(self.lasso, theta))

    def violation(self, steepest: Floats) -> float:
        """In tolerances."""
        return float((np.abs(steepest) / self.tolerance).max(initial=0.0))

    def rise(self, old: Floats, new: Floats) -> float:
        return float((self.lasso * (np.abs(new) - np.abs(old)) + self.ridge * (new - old) * (new + old) / 2).sum())

    def slope(self, theta: Floats, step: Floats, side: float) -> float:
        """The derivative along `step`, just after `theta` (side 1) or just before it (side -1)."""
        return float(
            ((np.copysign(self.lasso, np.where(theta == 0, side * step, theta)) + self.ridge * theta) * step).sum()
        )


_CELLS_FOR_A_THREAD = 2_500_000  # fewer take less time than starting one
_SLABS_AT_ONCE = 2048  # the running sums then stay in cache


def combine(x: NDArray[Any], columns: Ints, multiples: Floats, threads: int) -> Floats:
    """(slabs, 8) the sum of multiples[k] * x[columns[k]]."""
    total, used = np.zeros(x.shape[1:]), multiples.nonzero()[0]
    columns, multiples = columns[used], multiples[used]
    _share(lambda a, b: _combine(x, columns, multiples, a, b, total), len(total), len(used) * total.size, threads)
    return total


def correlate(x: NDArray[Any], columns: Ints, by_row: Floats, threads: int) -> Floats:
    """The inner product of each of x[columns] with `by_row` (slabs, 8)."""
    sums = np.empty(len(columns))
    _share(lambda a, b: _correlate(x, columns[a:b], by_row, sums[a:b]), len(sums), len(sums) * by_row.size, threads)
    return sums


def _share(work: Callable[[int, int], None], items: int, cells: int, threads: int) -> None:
    shares = max(1, min(threads, cells // _CELLS_FOR_A_THREAD))
    map_in_order(lambda k: work(items * k // shares, items * (k + 1) // shares), range(shares), shares)


@kernel
def _combine(x: NDArray[Any], columns: Ints, multiples: Floats, begin: int, end: int, total: Floats) -> None:
    values, sums, whole = grid(x, 0, x.shape[1]), grid(total, 0, 1), len(columns) - len(columns) % 4
    for first in range(begin, end, _SLABS_AT_ONCE):
        last = min(first + _SLABS_AT_ONCE, end)
        for k in range(0, whole, 4):
            a, b, c, d = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
            of_a, of_b, of_c, of_d = multiples[k], multiples[k + 1], multiples[k + 2], multiples[k + 3]
            for i in range(first, last):
                halfway = multiply_add(values[b, i], of_b, multiply_add(values[a, i], of_a, sums[i]))
                sums[i] = multiply_add(values[d, i], of_d, multiply_add(values[c, i], of_c, halfway))
        for k in range(whole, len(columns)):
            for i in range(first, last):
                sums[i] = multiply_add(values[columns[k], i], multiples[k], sums[i])


@kernel
def _correlate(x: NDArray[Any], columns: Ints, by_row: Floats, result: Floats) -> None:
    values, weights, last, zero = grid(x, 0, x.shape[1]), grid(by_row, 0, 1), len(columns) - 1, splat(0.0)
    for k in range(0, len(columns), 4):
        a, b, c, d = columns[k], columns[min(k + 1, last)], columns[min(k + 2, last)], columns[min(k + 3, last)]
        sums = (zero, zero, zero, zero)
        for i in range(by_row.size // LANES):
            sums = add_multiple(sums, weights[i], (values[a, i], values[b, i], values[c, i], values[d, i]))
        for place in range(min(4, len(columns) - k)):
            result[k + place] = sum_of_lanes(sums[place])


_FLAT = 1e-12  # of the curvature at zero: less, along a step, is rounding error
_LEAST_CURVATURE = 1e-30  # of that at zero, for a column that has none left


class Iterate(NamedTuple):
    """Coefficients and the score of some columns, with the predictor and the likelihood there."""

    theta: Floats
    score: Floats
    predictor: Floats
    at: Along


class WorkingSet:
    """The objective of x[columns] under one penalty. A step gives None if it finds no lower point."""

    def __init__(
        self, likelihood: WideLikelihood, x: NDArray[Any], columns: Ints, penalty: Penalty, curvature: float
    ) -> None:
        self._likelihood, self._x, self._columns = likelihood, x, columns
        self._penalty, self._curvature, self._secants = penalty, curvature, Secants(len(columns))

    def _combine(self, step: Floats) -> Floats:
        return combine(self._x, self._columns, step, self._likelihood.threads)

    def hessian(self, point: Iterate) -> Floats:
        hessian = self._likelihood.information(point.predictor, self._columns)
        diagonal = np.maximum(hessian.diagonal(), _LEAST_CURVATURE * self._curvature)
        np.fill_diagonal(hessian, diagonal + self._penalty.ridge)
        return hessian

    def newton_step(self, point: Iterate, hessian: Floats) -> Iterate | None:
        """To the minimum of the quadratic with this Hessian, which includes the ridge."""
        penalty = self._penalty
        target, gradient = point.theta.copy(), penalty.ridge * point.theta - point.score
        minimise_quadratic(hessian, gradient, penalty.lasso, penalty.tolerance / 2, target)
        step = target - point.theta
        return self._search(point, step, self._combine(step))

    def secant_step(self, point: Iterate, steepest: Floats) -> Iterate | None:
        """A quasi-Newton step that keeps each sign. Columns about to reach zero go straight there."""
        theta, penalty = point.theta, self._penalty
        plain = -steepest / (self._curvature + penalty.ridge)
        is_leaving = (penalty.lasso > 0) & (theta != 0) & (theta * (theta + plain) <= 0)
        free = (~is_leaving & ((theta != 0) | (steepest != 0))).nonzero()[0]
        step = np.zeros(len(theta))
        step[free] = -self._secants.solve(free, steepest[free], penalty.ridge[free], self._curvature)
        step[(theta == 0) & (penalty.lasso > 0) & (step * steepest > 0)] = 0.0
        moved = self.projected_step(point, step, is_leaving)
        if moved is None:
            self._secants.forget()
            moved = self.projected_step(point, plain * ~is_leaving, is_leaving)
        return moved

    def projected_step(self, point: Iterate, step: Floats, is_leaving: Bools | bool) -> Iterate | None:
        """Aim at the quadratic's minimum along `step`, which makes steps conjugate, but stop each column at zero."""
        theta, penalty, likelihood = point.theta, self._penalty, self._likelihood
        direction = self._combine(step)
        curvature = likelihood.along(point.predictor, direction, 0.0).curvature + float((penalty.ridge * step**2).sum())
        distance = _fall(penalty, point, step) / max(curvature, _FLAT * self._curvature * (step**2).sum(), 1e-300)
        step = distance * step
        stopped = np.where(is_leaving | (penalty.lasso > 0) & (theta * (theta + step) < 0), -theta, step)
        direction = distance * direction + self._combine(stopped - step)
        return self._search(point, stopped, direction)

    def _search(self, point: Iterate, step: Floats, direction: Floats) -> Iterate | None:
        """Go along `step`, which moves the predictor by `direction`, to a lower point if there is one."""
        theta, penalty, likelihood = point.theta, self._penalty, self._likelihood
        fall = _fall(penalty, point, step)
        if not fall > 0:
            return None
        longest = max(FIRST_RADIUS, float(np.abs(point.predictor).max()))
        distance = longest / max(longest, float(np.abs(direction).max()))
        for _ in range(MAX_HALVINGS):
            trial, at = theta + distance * step, likelihood.along(point.predictor, direction, distance)
            gain = at.loglik - point.at.loglik - penalty.rise(theta, trial)
            if gain >= SUFFICIENT_GAIN * distance * fall or (
                gain >= -LOGLIK_ROUNDING * (self._curvature + abs(at.loglik))
                and at.slope - penalty.slope(trial, step, -1.0) >= -0.8 * fall
            ):
                change = correlate(self._x, self._columns, at.residuals - point.at.residuals, likelihood.threads)
                self._secants.add(trial - theta, -change)
                return Iterate(trial, point.score + change, point.predictor + distance * direction, at)
            distance /= 2
        return None


def _fall(penalty: Penalty, point: Iterate, step: Floats) -> float:
    """How fast the objective falls at the start of `step`."""
    return float((point.score * step).sum()) - penalty.slope(point.theta, step, 1.0)


_REMEMBERED = 20


class Secants:
    """The last few steps and the changes of the likelihood's gradient.

    They serve one penalty only: on another set of columns they mislead more than they help.
    """

    def __init__(self, columns: int) -> None:
        self._steps, self._changes = np.empty((2, _REMEMBERED, columns))
        self._count = 0

    def add(self, step: Floats, change: Floats) -> None:
        row = self._count % _REMEMBERED
        self._steps[row], self._changes[row] = step, change
        self._count += 1

    def forget(self) -> None:
        self._count = 0

    def solve(self, columns: Ints, gradient: Floats, ridge: Floats, curvature: float) -> Floats:
        """About (information + diag(ridge))^-1 @ gradient for `columns`, whose information is near `curvature`."""
        return _two_loops(self._steps, self._changes, self._count, columns, gradient, ridge, curvature)


@kernel
def _two_loops(
    steps: Floats, changes: Floats, count: int, columns: Ints, gradient: Floats, ridge: Floats, curvature: float
) -> Floats:
    pairs, p = min(count, len(steps)), len(columns)
    s, y, result = np.empty((pairs, p)), np.empty((pairs, p)), gradient.copy()
    inverse, weight = np.zeros(pairs), np.zeros(pairs)
    for age in range(pairs):
        row, sy, ss, along = (count - 1 - age) % len(steps), 0.0, 0.0, 0.0
        for j in range(p):
            s[age, j] = steps[row, columns[j]]
            y[age, j] = changes[row, columns[j]] + ridge[j] * s[age, j]
            sy, ss, along = sy + s[age, j] * y[age, j], ss + s[age, j] * s[age, j], along + s[age, j] * result[j]
        if sy > 1e-10 * curvature * ss:  # without the columns that have left, a pair may show no curvature
            inverse[age], weight[age] = 1 / sy, along / sy
        for j in range(p):
            result[j] -= weight[age] * y[age, j]
    for j in range(p):
        result[j] /= curvature + ridge[j]
    for age in range(pairs - 1, -1, -1):
        along = 0.0
        for j in range(p):
            along += y[age, j] * result[j]
        for j in range(p):
            result[j] += (weight[age] - inverse[age] * along) * s[age, j]
    return result
