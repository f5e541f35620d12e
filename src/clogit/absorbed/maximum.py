"""Newton's method for the coefficients and the levels together, and the likelihood with the levels profiled out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clogit.absorbed.study import POORLY_CONNECTED, Point, Study
from clogit.arrays import Bools, Floats
from clogit.engine.objective import Evaluation
from clogit.errors import ConvergenceError
from clogit.solve.linalg import solve
from clogit.solve.newton import LOGLIK_ROUNDING, MAX_HALVINGS, RADIUS_GROWTH, SETTLED_CHANGE, SUFFICIENT_GAIN

_MOST_STEPS = 100  # ordinary fits take 6, and separation shows within 25
_FIRST_RADIUS = 4.0  # a level that overshoots comes back by only 1 in each step
_LOOSEST, _TIGHTEST = 0.03, 1e-8  # the relative accuracy of a step, far from the maximum and at it
_MOVED = 0.2  # after a larger change in the predictors, the preconditioner is found again
_SLOW_STEPS = 10  # a fit that still takes long steps after these may be on its way to infinity
# A level whose rows are all nearly certain has a flat maximum, on which its steps are rounding error. So once
# separation would have shown, it is enough that theta has settled and the gain is this share of a level's information.
_FLAT_STEPS, _FLAT_CHANGE, _FLAT_GAIN = 28, 1e-6, 1e-8


class Step(NamedTuple):
    """A move of theta, and of the effects that go with the columns as they were given."""

    theta: Floats
    effects: Floats


class Escape(NamedTuple):
    """A direction of separation: its move of theta, and the rows that it predicts perfectly."""

    theta: Floats
    perfect: Bools


class Top(NamedTuple):
    """Where Newton's method stopped: at the maximum, unless it found a direction of separation to `escape` along."""

    theta: Floats
    point: Point
    escape: Escape | None = None


def absorb_offset(study: Study) -> None:
    """Start from effects that cancel the levels' part of the offset, if that fits better than effects of 0."""
    zero, beta = np.zeros(study.columns + 1), study.coefficients(np.zeros(study.columns))
    point, height = Point(study, study.blocks, zero, len(zero)), study.at(beta).evaluation.loglik
    study.move_to(-point.regress(_LOOSEST**2, point.diagonal, has_step=False).loadings[:, -1])
    if not study.at(beta).evaluation.loglik > height:
        study.move_to(np.zeros(study.layout.size))


def climb(
    study: Study, theta: Floats, *, holds_theta: bool = False, leaders: Callable[[Step], Bools] | None = None
) -> Top:
    """Maximise from `theta` and the study's effects. It leaves the study's columns orthogonal to the levels there.

    `leaders` gives the rows that a step would separate.
    """
    point, reach = study.at(study.coefficients(theta)), study.packed.max_abs_centred
    tolerance, radius, moved = _LOOSEST, _FIRST_RADIUS, math.inf
    for steps in range(_MOST_STEPS):
        if moved > _MOVED:
            diagonal, moved = point.diagonal, 0.0
        of_levels, decrement, loadings, profiled = point.regress(tolerance, diagonal)
        step = np.zeros(len(theta)) if holds_theta else solve(profiled.information, profiled.score)
        if step is None or not math.isfinite(decrement := decrement + float(profiled.score @ step)):
            break
        study.take_out(loadings)
        effects = study.effects + loadings @ theta
        change = study.layout.factors * float(np.abs(of_levels).max()) + float(reach @ np.abs(step))
        if leaders is not None and steps >= _SLOW_STEPS and change > _MOVED:
            direction = Step(step, of_levels - study.loadings @ step)
            if (perfect := leaders(direction)).any():
                return Top(theta, point, Escape(step, perfect))
        has_settled = reach @ np.abs(step) < _FLAT_CHANGE and decrement < _FLAT_GAIN * diagonal.mean()
        if steps >= _FLAT_STEPS and has_settled:
            study.move_to(effects)
            return _on_plateau(study, theta)
        fraction = allowed = min(1.0, radius / change) if change else 1.0
        height = profiled.loglik
        for _ in range(MAX_HALVINGS):
            study.move_to(effects + fraction * of_levels)
            point = study.at(study.coefficients(theta + fraction * step))
            # Curvature changes by at most exp(2 change), so a short step gains even where rounding hides it.
            wanted = SUFFICIENT_GAIN * fraction * decrement - LOGLIK_ROUNDING * abs(height)
            if point.evaluation.loglik - height >= wanted or fraction * change < _MOVED:
                break
            fraction /= 2
        theta, moved = theta + fraction * step, moved + fraction * change
        if change < SETTLED_CHANGE and tolerance == _TIGHTEST:
            return Top(theta, point)
        if fraction < 1:
            radius = fraction * change * (RADIUS_GROWTH if fraction == allowed else 1.0)
        usual_change = math.sqrt(abs(decrement) / diagonal.sum()) if diagonal.any() else 0.0
        tolerance = min(max(min(change**2, usual_change), _TIGHTEST), _LOOSEST)
    raise ConvergenceError(f"{POORLY_CONNECTED} Also look for extreme values in the covariates or the offset.")


def _on_plateau(study: Study, theta: Floats) -> Top:
    point = study.at(study.coefficients(theta))
    loadings = point.regress(_TIGHTEST, point.diagonal, has_step=False).loadings
    study.take_out(loadings)
    study.move_to(study.effects + loadings @ theta)
    return Top(theta, study.at(study.coefficients(theta)))


class ProfiledLikelihood:
    """An `Objective` in theta alone, at whose every point the levels are at their best."""

    has_exact_curvature = True

    def __init__(self, study: Study) -> None:
        self._study = study

    def __call__(self, theta: Floats) -> Evaluation:
        """Each call starts afresh, so its result does not depend on the calls before it."""
        return climb(self._study.copy(), theta, holds_theta=True).point.evaluation

    def max_predictor_change(self, step: Floats) -> Floats:
        return self._study.packed.max_abs_centred * np.abs(step)
