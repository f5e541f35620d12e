"""The first-order bias of the estimates, which matters where there are many coefficients for the cases."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from clogit.arrays import Floats
from clogit.engine.blocks import Block
from clogit.engine.kernels.tiles import SCORE_ONLY
from clogit.engine.objective import PackedLikelihood
from clogit.engine.sparse_skewness import sparse_cumulant
from clogit.solve.firth import cumulant_and_trace
from clogit.solve.linalg import is_positive_definite, solve
from clogit.solve.solution import Solution
from clogit.threads import serial_blas

_STEP = 2.0**-10  # in the predictor. A second difference then keeps about seven digits


def bias_shift(solution: Solution, covariance: Floats) -> Floats:
    """(p,) what to add to beta to remove its first-order bias: C kappa[V] / 2.

    C is the inverse information, kappa the score's third cumulant, and V the `covariance` of the estimates, in the
    coordinates of `solution.finite`. The result is 0 if a bound keeps every contrast's shift under half its standard
    error, which spares a pass over the rows.
    """
    model, optimum, zeros = solution.finite, solution.optimum, np.zeros(len(solution.coefficients.beta))
    if model is None or optimum is None or not len(model.kept):
        return zeros
    likelihood, information = model.likelihood, optimum.evaluation.information
    with serial_blas(len(zeros)):
        ranges = 2 * likelihood.max_predictor_change(np.ones(len(covariance)))
        if _is_surely_small(solution, information, covariance, ranges):
            return zeros
        shift = solve(information, third_cumulant(likelihood, optimum.theta, covariance) / 2)
    assert shift is not None  # or the estimates would have had no covariance
    return model.beta(shift)


def _is_surely_small(solution: Solution, information: Floats, covariance: Floats, ranges: Floats) -> bool:
    """Whether no contrast's shift can reach half its standard error.

    No two rows of a stratum are further apart under V than h = d'|V|d, where d are the columns' `ranges`. So by
    Cauchy-Schwarz the square of twice a contrast's shift is at most h tr(V I) times its variance under C.
    """
    if len(ranges) * (ranges**2 @ covariance.diagonal()) >= 1:  # the test would fail, and it is slow in a wide model
        return False
    factor = (ranges @ np.abs(covariance) @ ranges) * np.vdot(covariance, information)
    return is_positive_definite(covariance - factor * solution.inverse_information())


def third_cumulant(likelihood: PackedLikelihood, theta: Floats, matrix: Floats) -> Floats:
    """The gradient of tr(matrix @ information) at `theta`."""
    packed, beta, matrix = likelihood.packed, likelihood.coefficients(theta), likelihood.embed(matrix)
    if packed.sparse is not None:
        return sparse_cumulant(packed.sparse, beta, matrix)[likelihood.free]
    sums: Floats = packed.blocks.reduce(partial(_of_block, beta, matrix), operator.add)
    return sums[likelihood.free]


def _of_block(beta: Floats, matrix: Floats, block: Block) -> Floats:
    """A kernel whose outcomes have no covariance has no cumulants, so its score is differenced along principal axes."""
    if block.kernel.rank:
        return cumulant_and_trace(beta, matrix, block)[:-1]
    reach = np.abs(block.tiles.x).max(axis=(0, 2))
    variances, axes = np.linalg.eigh(matrix * np.outer(reach, reach))
    steps = _STEP * axes.T / np.where(reach > 0, reach, np.inf)
    scores = block.kernel.run_each(block, np.vstack([beta, beta + steps, beta - steps]), SCORE_ONLY)[:, 1:]
    return np.asarray(np.tile(variances, 2) @ (scores[0] - scores[1:]) / _STEP**2)
