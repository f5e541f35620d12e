"""Proving that a maximum is finite, or finding the rows that are predicted perfectly and the limit without them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from clogit.arrays import Bools, Floats, Ints
from clogit.engine import by_row
from clogit.engine.problem import Problem
from clogit.solve.approach import approach
from clogit.solve.cone import TIE, Cone
from clogit.solve.linalg import is_positive_definite
from clogit.solve.newton import FLAT, Optimum, Outcome, maximise
from clogit.solve.rank import IdentifiedModel, rebased

# Newton leaves most perfectly predicted rows a residual under 1e-8. This choice affects only speed: see `_find_core`.
_IN_DOUBT = 1e-6


class PartialFit(NamedTuple):
    """Some of the rows, their model, and its maximum."""

    problem: Problem
    model: IdentifiedModel
    optimum: Optimum


class Separation(NamedTuple):
    """The limit of a likelihood that has no finite maximum.

    Attributes:
        perfect: (rows,) the rows that are predicted perfectly.
        rest: The fit to the other rows, or None if no informative stratum is left.
        null_space: (p, q) the directions that the other rows say nothing about.
        limits: (p,) +inf or -inf, NaN where either can happen, and 0 for a term with a finite limit.
    """

    perfect: Bools
    rest: PartialFit | None
    null_space: Floats
    limits: Floats


def is_certified(model: IdentifiedModel, optimum: Optimum) -> bool:
    """Whether the last Newton step proves that the maximum is finite: equation (19).

    The proof needs the step to move no difference of predictors by 1. Half of that is asked, and that no direction has
    lost its curvature, because there the score is mere rounding error and could fake a short step.
    """
    return (
        optimum.outcome is Outcome.CONVERGED
        and 2 * sum(model.likelihood.max_predictor_change(optimum.step).tolist()) < 0.5
        and is_positive_definite(optimum.evaluation.information - FLAT * model.null_information)
    )


def fit_model(
    problem: Problem, model: IdentifiedModel, start: Floats | None = None, *, stop_if_flat: bool = True
) -> PartialFit:
    """Maximise from beta = `start`, or from zero."""
    theta, at = (np.zeros(len(model.kept)), model.at_zero) if start is None else (model.theta(start), None)
    if model.likelihood.packed.is_large and len(theta):
        theta, at = approach(model.likelihood, theta, model.likelihood(theta) if at is None else at)
    optimum = maximise(
        model.likelihood, theta, model.null_information, at, stop_if_flat=stop_if_flat, flat_gain=math.inf
    )
    return PartialFit(problem, model, optimum)


def settle(whole: PartialFit, model_of: Callable[[Problem], IdentifiedModel]) -> PartialFit | Separation:
    """Settle a fit that has no certificate: return its finite maximum, or its limit."""
    core = _find_core(whole, model_of)
    directions = _free_directions(core, whole.model)
    beta = whole.model.beta(whole.optimum.theta)
    start = beta if core is None else core.model.beta(core.optimum.theta)
    in_doubt = whole.problem.strata.informative_rows()
    if core is not None:
        in_doubt &= ~core.problem.strata.informative_rows()
    perfect = np.zeros(len(in_doubt), bool)
    if directions.shape[1]:
        rows, cone, directions = _cone(whole.problem, in_doubt, directions, beta)
        if cone is not None:
            perfect[rows[(rows >= 0) & cone.perfectly_predicted()]] = True
    if not perfect.any():
        return _finite_fit(whole.problem, whole.model, core, beta if directions.shape[1] else start)

    rest = core
    if (perfect != in_doubt).any():
        others = whole.problem.without_rows(perfect)
        rest = _finite_fit(others, model_of(others), core, start) if others.strata.informative.any() else None
    null_space = _free_directions(rest, whole.model)
    diverges, limits = null_space.any(axis=1), np.zeros(len(beta))
    assert cone is not None
    limits[diverges] = np.inf * cone.signs(directions[diverges])
    return Separation(perfect, rest, null_space, limits)


def _finite_fit(problem: Problem, model: IdentifiedModel, core: PartialFit | None, start: Floats) -> PartialFit:
    """Maximise a likelihood whose maximum is known to be finite, so without stopping where it flattens.

    Only well predicted rows inform the directions that the core leaves free. Each gets an axis of its own, or its
    curvature would be lost in the rounding of the others'.
    """
    if core is not None:
        axes = np.empty((len(start), len(start)))
        axes[:, core.model.kept], axes[:, core.model.dropped] = core.model.basis, core.model.null_space
        axes = axes[np.ix_(model.kept, model.kept)]
        if np.triu(axes, 1).any():
            model = rebased(model, solve_triangular(axes, np.eye(len(axes))))
    finite = fit_model(problem, model, start, stop_if_flat=False)
    finite.optimum.checked("The fit")
    return finite


def _find_core(whole: PartialFit, model_of: Callable[[Problem], IdentifiedModel]) -> PartialFit | None:
    """Drop the best predicted rows until those left have a certified maximum.

    No direction can separate the whole study unless it leaves these rows unchanged, so the linear programme needs only
    their null space and the dropped rows.
    """
    current = whole
    while True:
        likelihood = current.model.likelihood
        residuals = by_row.residuals(
            likelihood.packed, likelihood.coefficients(current.optimum.theta), whole.problem.rows
        )
        doubtful = current.problem.strata.informative_rows() & (np.abs(residuals) < _IN_DOUBT)
        others = current.problem.without_rows(doubtful)
        if not doubtful.any() or not others.strata.informative.any():
            return None
        current = fit_model(others, model_of(others))
        if is_certified(current.model, current.optimum):
            return current


def _free_directions(part: PartialFit | None, whole: IdentifiedModel) -> Floats:
    """(p, q) the null space of part of the rows, among the columns that the whole study identifies."""
    p = len(whole.null_space)
    if part is None:
        return np.eye(p)[:, whole.kept]
    return part.model.null_space[:, np.isin(part.model.dropped, whole.kept)]


def _cone(problem: Problem, in_doubt: Bools, directions: Floats, beta: Floats) -> tuple[Ints, Cone | None, Floats]:
    """The cone within `directions`, the input row of each of its rows, and the directions as it has scaled them.

    A stratum's core rows all project to one point. It enters twice, as a case and a control, with input row -1.
    So does any row that is both, with its own number.
    """
    strata, response = problem.strata, problem.response
    doubted_cases = np.flatnonzero(in_doubt & response.is_case)
    doubted = np.concatenate([doubted_cases, np.flatnonzero(in_doubt & response.is_control)])
    origin = np.empty(len(strata.sizes), np.int64)
    origin[strata.of_row[doubted]] = doubted
    is_involved = np.bincount(strata.of_row[doubted], minlength=len(origin)) > 0
    settled = np.flatnonzero(np.append(is_involved, False)[strata.of_row] & ~in_doubt)
    origin[strata.of_row[settled]] = settled
    anchored = np.unique(strata.of_row[settled])

    stratum = np.concatenate([strata.of_row[doubted], anchored, anchored]).astype(np.int64)
    order = np.argsort(stratum, kind="stable")
    stratum, rows = stratum[order], np.concatenate([doubted, np.full(2 * len(anchored), -1)])[order]
    is_case = np.concatenate([np.arange(len(doubted)) < len(doubted_cases), np.repeat([True, False], len(anchored))])[
        order
    ]
    origins = origin[stratum]
    sources = np.where(rows >= 0, rows, origins)

    z = np.zeros((directions.shape[1], len(rows)))
    for k, direction in enumerate(directions.T):
        size = np.zeros(len(rows))
        for j in np.flatnonzero(direction).tolist():
            column = problem.columns[j]
            term = direction[j] * np.subtract(column[sources], column[origins], dtype=np.float64)
            z[k] += term
            size += np.abs(term)
        z[k, np.abs(z[k]) <= TIE * size] = 0.0
    if not z.any():
        return rows, None, directions
    # The median, so that one outlier cannot make ties of all the other rows.
    scales = np.array([np.median(np.abs(values[values != 0][:1000])) if values.any() else 1.0 for values in z])
    z /= scales[:, None]
    directions = directions / scales
    hint = np.linalg.lstsq(directions, beta, rcond=None)[0]
    return rows, Cone(z.T, is_case, stratum, hint), directions
