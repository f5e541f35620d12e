"""Newton's method with a bounded step and a line search: the one solver behind every fit."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats
from clogit.engine.objective import Evaluation, Objective
from clogit.errors import ConvergenceError
from clogit.solve.linalg import is_positive_definite, solve

MAX_STEPS = 300  # ordinary fits take 5; complete separation by a margin of 1e-9 about 70
MAX_HALVINGS = 60

# Stop when the next step would move no predictor by this much. The information then has that relative accuracy, and
# the estimate, which takes that last step, has its square.
SETTLED_CHANGE = 1e-8
# A far outlier can keep the stretch large for ever. The decrement is the squared step in standard errors.
_SETTLED_DECREMENT = 1e-20
_ROUNDING_DECREMENT = 1e-14  # below this, a decrement that has stopped falling is rounding error

# Where the likelihood has lost this share of its curvature, Newton is crawling towards infinity.
FLAT = 1e-8
_FLAT_DECREMENT = 1e-9  # about what the log-likelihood can still gain

# A first step may change odds by exp(10). Unbounded, a rare exposure jumps to where the information underflows.
FIRST_RADIUS, RADIUS_GROWTH = 10.0, 4.0
# On the likelihood's exponential tail Newton repeats one step, gaining a factor e each time. Then take several at once.
_SAME_STEP, _STRIDE = 0.05, 6.0
SUFFICIENT_GAIN = 1e-4  # Armijo's usual constant
LOGLIK_ROUNDING = 1e-9  # far above the true rounding error, since the slope has the last word
SHORT = 1e-2  # over so short a stretch the objective is quadratic, whatever huge weights do to its rounding
_STALLED = 1e-13  # a step cut back to this change in the predictors is lost in their rounding
_RIDGE = 1e-12  # of the information at zero: enough to outweigh rounding in a matrix that should be definite


class Outcome(Enum):
    CONVERGED = "converged"
    FLAT = "flat"  # the log-likelihood has levelled out, but theta has not settled
    FAILED = "failed"


class Optimum(NamedTuple):
    """Where Newton stopped.

    Attributes:
        theta: The estimate.
        evaluation: The objective at theta - step.
        step: The last Newton step, too small to be worth another evaluation.
        outcome: Why it stopped.
    """

    theta: Floats
    evaluation: Evaluation
    step: Floats
    outcome: Outcome

    def checked(self, what: str) -> "Optimum":
        if self.outcome is Outcome.FAILED:
            raise ConvergenceError(
                f"{what} did not converge. Look for extreme values in the covariates or the offset, and for terms "
                "that are nearly collinear."
            )
        return self


def maximise(
    objective: Objective,
    start: Floats,
    null_information: Floats,
    at: Evaluation | None = None,
    *,
    stop_if_flat: bool = True,
    enough: float = _SETTLED_DECREMENT,
    flat_gain: float = _FLAT_DECREMENT,
) -> Optimum:
    """Maximise from `start`, where the objective is `at` if that is known.

    `null_information`, the information at zero, sets the scale of curvature. A caller that needs only the maximum's
    height may stop at a larger decrement, `enough`: the height is then `at.loglik` plus half of `at.score @ step`.
    One that does not need the height of a plateau may stop on reaching it, with up to `flat_gain` still to climb.
    """
    theta, at = start, objective(start) if at is None else at
    radius, previous, taken = FIRST_RADIUS, math.inf, start
    correction: Floats | None = None
    for _ in range(MAX_STEPS):
        step = _newton_step(at, correction, null_information)
        decrement = float(at.score.dot(step))
        change = max(objective.max_predictor_change(step).tolist() or [0.0])
        if not math.isfinite(decrement + at.loglik):
            break
        is_rounding = 0.9 * previous < decrement < _ROUNDING_DECREMENT
        if change < SETTLED_CHANGE or decrement < enough or is_rounding:
            return _stop(theta, at, step, change, Outcome.CONVERGED)
        if stop_if_flat and decrement < flat_gain and decrement < FLAT * (step @ null_information @ step):
            return _stop(theta, at, step, change, Outcome.FLAT)

        is_crawling = decrement > 0.2 * previous and _is_repeat(objective, step, taken, change)
        allowed = min(_STRIDE if is_crawling else 1.0, radius / change)
        fraction, trial = _line_search(objective, theta, at, step, allowed, decrement, change)
        if trial is None or (fraction < allowed and fraction * change < _STALLED):
            break
        if fraction < 1:
            radius = fraction * change * (RADIUS_GROWTH if fraction == allowed else 1.0)
        taken = step if fraction == 1 else fraction * step
        if not objective.has_exact_curvature:
            correction = _secant_correction(correction, taken, at, trial)
        theta, at, previous = theta + taken, trial, decrement
    return Optimum(theta, at, np.zeros_like(theta), Outcome.FAILED)


def _stop(theta: Floats, at: Evaluation, step: Floats, change: float, outcome: Outcome) -> Optimum:
    """The last step is taken unchecked, so it is bounded: along a flat direction it can be mere rounding error."""
    step = step if change <= 1 else step / change
    return Optimum(theta + step, at, step, outcome)


def _is_repeat(objective: Objective, step: Floats, taken: Floats, change: float) -> bool:
    return objective.has_exact_curvature and objective.max_predictor_change(step - taken).max() < _SAME_STEP * change


def _newton_step(at: Evaluation, correction: Floats | None, null_information: Floats) -> Floats:
    step = solve(at.information if correction is None else at.information + correction, at.score)
    if step is None:
        step = solve(at.information + _RIDGE * np.diag(null_information.diagonal()), at.score)
    return np.full_like(at.score, np.nan) if step is None else step


def _line_search(
    objective: Objective, theta: Floats, at: Evaluation, step: Floats, fraction: float, decrement: float, change: float
) -> tuple[float, Evaluation | None]:
    for _ in range(MAX_HALVINGS):
        trial = objective(theta + (step if fraction == 1 else fraction * step))
        gain = trial.loglik - at.loglik
        if gain >= SUFFICIENT_GAIN * fraction * decrement:
            return fraction, trial
        # Near the top the gain drowns in rounding, but the slope still says whether the step overshot.
        is_close = gain >= -LOGLIK_ROUNDING * (1 + abs(at.loglik)) or (change < SHORT and math.isfinite(gain))
        if is_close and trial.score @ step >= -0.8 * decrement:
            return fraction, trial
        fraction /= 2
    return fraction, None


def _secant_correction(correction: Floats | None, step: Floats, old: Evaluation, new: Evaluation) -> Floats | None:
    """What to add to an approximate information so that it explains the last change of the score (BFGS).

    The information's own change along the step is averaged out, so that only the missing curvature is learnt.
    """
    curvature = new.information if correction is None else new.information + correction
    observed = old.score - new.score + 0.5 * (new.information - old.information).dot(step)
    expected = curvature.dot(step)
    observed_along, expected_along = float(observed.dot(step)), float(expected.dot(step))
    if min(observed_along, expected_along) <= 0:
        return None
    updated = curvature + observed[:, None] * (observed / observed_along)
    updated -= expected[:, None] * (expected / expected_along)
    return updated - new.information if is_positive_definite(updated) else None
