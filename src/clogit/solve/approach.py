"""Nearing the maximum of a large study by passes that find only the score, which cost a third as much.

This only chooses where Newton's method starts. That still decides, from the whole information, that it has arrived.
"""

import math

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


def approach(likelihood: PackedLikelihood, theta: Floats, at: Evaluation) -> tuple[Floats, Evaluation]:
    """A point no lower than `theta`, and the likelihood there."""
    for goal in _GOALS if likelihood.packed.sparse is None else _SPARSE_GOALS:
        point = _climb(likelihood, theta, at, goal)
        if point is not theta and _is_no_lower((trial := likelihood(point)).loglik, at.loglik):
            theta, at = point, trial
    return theta, at


def _is_no_lower(new: float, old: float) -> bool:
    return new >= old - LOGLIK_ROUNDING * (1 + abs(old))


def _climb(likelihood: PackedLikelihood, theta: Floats, at: Evaluation, goal: float) -> Floats:
    """Limited-memory BFGS from the information `at`, until the error is expected to be under `goal`."""
    factor, failure = lapack.dpotrf(at.information.T, clean=False)
    loglik, score, radius = at.loglik, at.score, FIRST_RADIUS
    last_change, last_decrement = 1.0, math.inf  # so that the first step's error is its square, as Newton's is
    history: list[tuple[Floats, Floats]] = []
    while not failure and len(history) < _MOST_STEPS:
        step = _quasi_newton_step(factor, history, score)
        change, decrement = float(likelihood.max_predictor_change(step).max()), float(score @ step)
        if not (max(goal, SETTLED_CHANGE) < change < math.inf or history) or not decrement < _SLOW * last_decrement:
            break
        if change * min(1.0, change / last_change) < goal:
            return theta + step
        if change > radius:
            step, radius, decrement = step * (radius / change), radius * RADIUS_GROWTH, math.inf
        new_loglik, new_score = likelihood.slope(theta + step)
        if not (_is_no_lower(new_loglik, loglik) and (score - new_score) @ step > 0):
            break
        history.append((step, score - new_score))
        theta, loglik, score, last_change, last_decrement = theta + step, new_loglik, new_score, change, decrement
    return theta


def _quasi_newton_step(factor: Floats, history: list[tuple[Floats, Floats]], score: Floats) -> Floats:
    """The two-loop recursion, on each earlier step and the fall in the score along it.

    The information is scaled to the last step's curvature: away from zero it shrinks in all directions alike.
    """
    shares = []
    for step, fall in reversed(history):
        shares.append(step @ score / (step @ fall))
        score = score - shares[-1] * fall
    latest = history[-1][1] if history else score
    result, solved = lapack.dpotrs(factor, np.column_stack([score, latest]))[0].T
    if history:
        result = result * (history[-1][0] @ latest) / (solved @ latest)
    for (step, fall), share in zip(history, reversed(shares), strict=True):
        result = result + (share - fall @ result / (step @ fall)) * step
    return np.asarray(result)
