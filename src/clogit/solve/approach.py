"""Nearing the maximum of a large study by passes that find only the score, which cost a third as much.

This only chooses where Newton's method starts. That still decides, from the whole information, that it has arrived.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from clogit.arrays import Floats
from clogit.engine.objective import Evaluation, PackedLikelihood
from clogit.solve.newton import FIRST_RADIUS, LOGLIK_ROUNDING, RADIUS_GROWTH, SETTLED_CHANGE

# The errors in a predictor that two climbs aim for. The information is taken afresh after each.
_GOALS = (0.03, SETTLED_CHANGE / 2)
# With sparse columns it costs so much more than the score that each climb goes all the way, and a step beyond.
_SPARSE_GOALS = (SETTLED_CHANGE / 50,) * 2
_SLOW = 0.5  # a step that leaves this share of the decrement shows that the information is out of date
_MOST_STEPS = 24


class Secant(NamedTuple):
    """A step, the fall in the score along it, and that fall times the inverse of the first information."""

    step: Floats
    fall: Floats
    solved: Floats


def approach(likelihood: PackedLikelihood, theta: Floats, at: Evaluation) -> tuple[Floats, Evaluation]:
    """A point no lower than `theta`, and the likelihood there."""
    for goal in _GOALS if likelihood.packed.sparse is None else _SPARSE_GOALS:
        point = _climb(likelihood, theta, at, goal)
        if point is not theta and is_no_lower((trial := likelihood(point)).loglik, at.loglik):
            theta, at = point, trial
    return theta, at


def is_no_lower(new: float, old: float) -> bool:
    return new >= old - LOGLIK_ROUNDING * (1 + abs(old))


def _climb(likelihood: PackedLikelihood, theta: Floats, at: Evaluation, goal: float) -> Floats:
    """Limited-memory BFGS from the information `at`, until the error is expected to be under `goal`."""
    factor, failure = lapack.dpotrf(at.information.T, clean=False)
    loglik, score, radius = at.loglik, at.score, FIRST_RADIUS
    last_change, last_decrement = 1.0, math.inf  # so that the first step's error is its square, as Newton's is
    history: list[Secant] = []
    solved = score if failure else lapack.dpotrs(factor, score)[0]
    while not failure and len(history) < _MOST_STEPS:
        # The information is scaled to the last step's curvature: away from zero it shrinks in all directions alike.
        scale = float(history[-1].step @ history[-1].fall / (history[-1].solved @ history[-1].fall)) if history else 1.0
        step = quasi_newton_step(history, score, solved, scale)
        change, decrement = float(likelihood.max_predictor_change(step).max()), float(score @ step)
        if not (max(goal, SETTLED_CHANGE) < change < math.inf or history) or not decrement < _SLOW * last_decrement:
            break
        if change * min(1.0, change / last_change) < goal:
            return theta + step
        if change > radius:
            step, radius, decrement = step * (radius / change), radius * RADIUS_GROWTH, math.inf
        new_loglik, new_score = likelihood.slope(theta + step)
        if not (is_no_lower(new_loglik, loglik) and (score - new_score) @ step > 0):
            break
        old_solved, solved = solved, lapack.dpotrs(factor, new_score)[0]
        at_end = _curvature_at_end(step, new_loglik - loglik, score, new_score)
        history.append(Secant(step, at_end * (score - new_score), at_end * (old_solved - solved)))
        theta, loglik, score, last_change, last_decrement = theta + step, new_loglik, new_score, change, decrement
    return theta


def _curvature_at_end(step: Floats, gain: float, score: Floats, new_score: Floats) -> float:
    """As a multiple of the step's mean curvature, by the cubic through the heights and slopes at its two ends."""
    mean = float((score - new_score) @ step)
    if mean < 1:  # so near the top the two are alike, and the gain is mostly rounding
        return 1.0
    return float(np.clip(1 + (6 * gain - 3 * (score + new_score) @ step) / mean, 0.25, 4.0))


def quasi_newton_step(history: list[Secant], score: Floats, solved: Floats, scale: float = 1.0) -> Floats:
    """The two-loop recursion. `solved` is the score times the inverse of the first information."""
    shares = []
    for step, fall, solved_fall in reversed(history):
        shares.append(step.dot(score) / step.dot(fall))
        score, solved = score - shares[-1] * fall, solved - shares[-1] * solved_fall
    result = scale * solved
    for (step, fall, _), share in zip(history, reversed(shares), strict=True):
        result += (share - fall.dot(result) / step.dot(fall)) * step
    return result
