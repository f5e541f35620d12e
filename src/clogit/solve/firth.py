"""Firth's penalised likelihood, l + log det(I) / 2, and the search among its peaks: it need not be concave."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from clogit.arrays import Floats
from clogit.engine.blocks import Block
from clogit.engine.objective import Evaluation, Objective, PackedLikelihood
from clogit.solve.linalg import inverse, inverse_and_log_root
from clogit.solve.newton import Optimum, Outcome, maximise
from clogit.solve.rank import IdentifiedModel

# The strata's tr(I^-1 I_s) sum to the rank. Where every stratum is predicted almost perfectly I is mere rounding error,
# its logarithm is a false plateau, and that identity fails. The true objective is far below its maximum there.
_TRACE_ERROR = 1e-7
_HEIGHT_ERROR = 1e-9  # as for a refit by Newton's method


def cumulant_and_trace(beta: Floats, matrix: Floats, block: Block) -> Floats:
    """A block's weighted sums of `Kernel.skewness`: the third cumulant for each packed column, and then the trace."""
    cumulant, traces = block.kernel.skewness(block, beta, matrix)
    return np.append(cumulant, block.by_stratum(traces).dot(block.by_stratum(block.tiles.weight)))


class Penalised:
    """The objective, in two passes. Its information leaves out the penalty's curvature."""

    has_exact_curvature = False

    def __init__(self, model: IdentifiedModel) -> None:
        self.likelihood = model.likelihood
        # The penalty is stated for the user's columns, whatever coordinates the solver works in.
        self._constant = 0.0 if model.whitening is None else -float(np.log(np.abs(model.whitening.diagonal())).sum())

    def of(self, likelihood: PackedLikelihood) -> Penalised:
        """With the same likelihood, reached in another way."""
        other = copy(self)
        other.likelihood = likelihood
        return other

    def penalty(self, information: Floats) -> float:
        return inverse_and_log_root(information)[1] + self._constant

    def parts(self, theta: Floats) -> tuple[Evaluation, float, Floats]:
        """The likelihood, the penalty and its gradient."""
        likelihood = self.likelihood
        at = likelihood(theta)
        covariance, penalty = inverse_and_log_root(at.information)
        if covariance is not None:
            task = partial(cumulant_and_trace, likelihood.coefficients(theta), likelihood.embed(covariance))
            sums = likelihood.packed.blocks.reduce(task, operator.add)
            if abs(sums[-1] - len(theta)) < _TRACE_ERROR:
                return at, penalty + self._constant, 0.5 * sums[likelihood.columns]
        return at, -math.inf, np.zeros(len(theta))

    def __call__(self, theta: Floats) -> Evaluation:
        at, penalty, gradient = self.parts(theta)
        return Evaluation(at.loglik + penalty, at.score + gradient, at.information)

    def max_predictor_change(self, step: Floats) -> Floats:
        return self.likelihood.max_predictor_change(step)


class PenaltyModel(NamedTuple):
    """A quadratic that stands for the penalty between evaluations of it, in a study with one peak.

    Attributes:
        objective: What it stands in for.
        information: At the maximum. It measures steps in standard errors.
        covariance: Its inverse.
        theta: Where the penalty was last evaluated.
        height: The penalty there.
        gradient: Its gradient.
        curvature: An estimate of its Hessian.
        doubt: The largest error seen in that estimate, as a share of the information.
        likelihood: The log-likelihood and the score at `theta`.
        drift: How far `gradient` may be wrong, in standard errors.
    """

    objective: Penalised
    information: Floats
    covariance: Floats
    theta: Floats
    height: float
    gradient: Floats
    curvature: Floats
    doubt: float
    likelihood: tuple[float, Floats]
    drift: float = 0.0

    @classmethod
    def around(cls, objective: Penalised, top: Optimum, covariance: Floats) -> PenaltyModel:
        """The Hessian is nearly a multiple of the information. One probe finds that, and a second its worst error."""
        theta, (height, score, information) = top.theta - top.step, top.evaluation
        loglik, own = at = objective.likelihood.slope(theta)
        gradient = score - own
        step = np.linalg.cholesky(covariance) @ np.sign(np.sin(np.arange(1, len(theta) + 1) ** 2)) / len(theta) ** 0.5
        change = objective.parts(theta + step)[2] - gradient
        curvature = (change @ step) * information
        model = cls(objective, information, covariance, theta, height - loglik, gradient, curvature, 0.0, at)
        worst = covariance @ (change - curvature @ step)
        length = math.sqrt(model._squared(worst))
        probed = model._evaluated(theta + worst / length) if length > 0 else model
        return model._replace(doubt=math.inf if probed is None else max(length, probed.doubt))

    def _squared(self, step: Floats) -> float:
        return abs(float(step @ self.information @ step))

    def _penalty(self, theta: Floats) -> tuple[float, Floats]:
        step = theta - self.theta
        change = self.curvature @ step
        return self.height + float(step @ (self.gradient + change / 2)), self.gradient + change

    def slope(self, theta: Floats) -> tuple[float, Floats]:
        """The objective and its gradient, with the model for the penalty."""
        loglik, score = self.likelihood if theta is self.theta else self.objective.likelihood.slope(theta)
        height, gradient = self._penalty(theta)
        return loglik + height, score + gradient

    def _errors(self, theta: Floats) -> tuple[float, float]:
        """The height that may be misjudged at `theta`, and the error of the gradient there."""
        distance = math.sqrt(self._squared(theta - self.theta))
        return (self.drift + self.doubt * distance / 2) * distance, self.drift + self.doubt * distance

    def holds_at(self, theta: Floats) -> bool:
        height, gradient = self._errors(theta)
        return height + gradient**2 / 2 < _HEIGHT_ERROR

    def moved_to(self, theta: Floats) -> PenaltyModel | None:
        """Made to hold at `theta`. While the gradient is good enough, the penalty's height takes one pass, not two."""
        if not (drift := self._errors(theta)[1]) ** 2 < _HEIGHT_ERROR:
            return self._evaluated(theta)
        loglik, score, information = self.objective.likelihood(theta)
        height, gradient = self.objective.penalty(information), self._penalty(theta)[1]
        return self._replace(theta=theta, height=height, gradient=gradient, drift=drift, likelihood=(loglik, score))

    def _evaluated(self, theta: Floats) -> PenaltyModel | None:
        """With the least change of curvature that explains the new gradient (Powell's update)."""
        at, height, gradient = self.objective.parts(theta)
        step, error = theta - self.theta, gradient - self._penalty(theta)[1]
        if not (math.isfinite(height) and (squared := self._squared(step)) > 0):
            return None
        along = self.information @ step / squared
        update = np.outer(error - along * (error @ step / 2), along)
        return self._replace(
            theta=theta,
            height=height,
            gradient=gradient,
            curvature=self.curvature + update + update.T,
            doubt=max(self.doubt, math.sqrt(abs(error @ self.covariance @ error) / squared)),
            likelihood=(at.loglik, at.score),
            drift=0.0,
        )


# The penalty bends only as the rows' probabilities change. Where one standard error of every coefficient moves each
# predictor by less than this, the likelihood's own curvature prevails.
_STEADY = 1.0
_DIRECTIONS = 4  # bounds the cost in a wide model
_DISTANCES = (3.0, 9.0, 27.0)  # in standard errors, which one outlying row can make far too small a measure
_ROUGH = 1e-4  # a decrement that tells one peak from another
_HIGHER = 1e-7  # above the error of a height
_SAME = 0.1  # standard errors between two climbs to one peak: ten times the root of _ROUGH
_DEEP = 4.0  # a peak so far below the highest, twice the fall to a 95% limit, is not searched around
_MAX_SEARCHES = 10


def is_steady(objective: Objective, top: Optimum) -> bool:
    """Whether the study is so informative that no other peak need be looked for."""
    covariance = inverse(top.evaluation.information)
    return (
        covariance is not None
        and objective.max_predictor_change(np.sqrt(covariance.diagonal())).max(initial=0.0) < _STEADY
    )


def peaks(objective: Objective, top: Optimum, null_information: Floats) -> list[Optimum]:
    """`top`, then the other maxima, found roughly by climbing again from points around each one in turn."""
    found = [top]
    for peak in islice(found, _MAX_SEARCHES):  # the list grows meanwhile
        if peak.evaluation.loglik < max(each.evaluation.loglik for each in found) - _DEEP:
            continue
        for start in _starts(objective, peak, null_information):
            if math.isfinite((at := objective(start)).loglik):
                other = maximise(objective, start, null_information, at, stop_if_flat=False, enough=_ROUGH)
                if other.outcome is Outcome.CONVERGED and not any(_is_same(other, each) for each in found):
                    found.append(other)
    return found


def highest(objective: Objective, top: Optimum, null_information: Floats) -> tuple[Optimum, list[Optimum]]:
    """The highest of the `peaks`, to full precision, and the others."""
    found = peaks(objective, top, null_information)
    rough = max(found, key=lambda peak: peak.evaluation.loglik)
    if rough.evaluation.loglik > top.evaluation.loglik + _HIGHER:
        best = maximise(objective, rough.theta, null_information, stop_if_flat=False)
        if best.outcome is Outcome.CONVERGED:
            return best, [peak for peak in found if peak is not rough]
    return top, found[1:]


def _is_same(one: Optimum, other: Optimum) -> bool:
    gap = one.theta - other.theta
    return bool(gap @ one.evaluation.information @ gap < _SAME**2)


def _starts(objective: Objective, top: Optimum, null_information: Floats) -> Iterator[Floats]:
    """Both ways along the directions that have lost most information. Other peaks are where more rows are certain."""
    if is_steady(objective, top):
        return
    shares, directions = eigh(top.evaluation.information, null_information)
    errors = (direction / math.sqrt(share) for share, direction in zip(shares, directions.T, strict=True) if share > 0)
    for error in islice(
        (error for error in errors if objective.max_predictor_change(error).sum() >= _STEADY), _DIRECTIONS
    ):
        for distance in _DISTANCES:
            yield top.theta + distance * error
            yield top.theta - distance * error
