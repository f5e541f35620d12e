"""Proving that a maximum is finite, or finding the rows that are predicted perfectly and the limit without them."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from clogit.arrays import Bools, Floats, Ints
from clogit.engine import by_row
from clogit.engine.columns import Columns, SparseColumns, dense_columns
from clogit.engine.moves import edges_of
from clogit.engine.objective import PackedLikelihood
from clogit.engine.problem import Problem
from clogit.solve.approach import approach
from clogit.solve.cone import ROWS_IN_CACHE, Cone, Side, compressed, without_ties
from clogit.solve.cycles import CycleCone
from clogit.solve.linalg import is_positive_definite
from clogit.solve.newton import FLAT, Optimum, Outcome, maximise
from clogit.solve.rank import IdentifiedModel, is_well_conditioned, rebased, unit_columns
from clogit.threads import map_in_order

# Newton leaves most perfectly predicted rows a residual under 1e-8. This choice affects only speed: see `_find_core`.
_IN_DOUBT = 1e-6
_CANCELLED = 1e-10  # a difference that is this share of its terms keeps six digits
_SAMPLED = 500  # cases, and controls, from which a direction's usual size is taken


class PartialFit(NamedTuple):
    """Some of the rows, their model, and its maximum."""

    problem: Problem
    model: IdentifiedModel
    optimum: Optimum


class Recession(NamedTuple):
    """The directions in beta along which the likelihood never falls.

    Attributes:
        cone: They are `span` @ d, for each d in this.
        span: (p, k) as compressed rows.
        inside: (k,) a d that puts every perfectly predicted row ahead by 1 or more.
        free: (q,) the coordinates of d that fix the others, throughout the cone.
        axes: (p, q) such that `span` @ d is `axes` @ d[free] there. They change none of the other rows.
    """

    cone: Cone
    span: Any
    inside: Floats
    free: Ints
    axes: Any

    def limits(self, weights: Floats) -> Floats:
        """+inf, -inf or NaN for each row of weights @ beta, which must diverge."""
        return np.inf * copy(self.cone).signs(rates(weights, self.span), self.inside)

    def inside_face(self, aim: Floats) -> Floats:
        """(q,) as `inside`, for the rows that can still be predicted perfectly while aim @ d[free] stays at 0."""
        whole = np.zeros(len(self.inside))
        whole[self.free] = aim
        return self.cone.face(whole).perfectly_predicted()[1][self.free]


def rates(weights: Floats, directions: Any) -> Floats:
    """weights @ directions, with what merely fails to cancel set to 0."""
    return np.asarray(without_ties(weights @ directions, np.abs(weights) @ abs(directions)))


class Separation(NamedTuple):
    """The limit of a likelihood that has no finite maximum.

    Attributes:
        perfect: (rows,) the rows that are predicted perfectly.
        rest: The fit to the other rows, or None if no informative stratum is left.
        null_space: (p, q) the directions that the other rows say nothing about.
        limits: (p,) +inf or -inf, NaN where either can happen, and 0 for a term with a finite limit.
        recession: The directions that lead there.
    """

    perfect: Bools
    rest: PartialFit | None
    null_space: Floats
    limits: Floats
    recession: Recession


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


def settle(whole: PartialFit, model_of: Callable[[Problem], IdentifiedModel], threads: int) -> PartialFit | Separation:
    """Settle a fit that has no certificate: return its finite maximum, or its limit."""
    core = _find_core(whole, model_of)
    directions, axes = _free_directions(core, whole.model)
    beta = whole.model.beta(whole.optimum.theta)
    start = beta if core is None else core.model.beta(core.optimum.theta)
    in_doubt = whole.problem.strata.informative_rows()
    if core is not None:
        in_doubt &= ~core.problem.strata.informative_rows()
    perfect = np.zeros(len(in_doubt), bool)
    cone_of = _cycle_cone if whole.problem.response.outcomes else _cone
    if len(axes) and (found := cone_of(whole.problem, in_doubt, directions, beta[axes], threads)) is not None:
        rows, cone, scaled = found
        sides, inside = cone.perfectly_predicted()
        for members, is_perfect in zip(rows, sides, strict=True):
            perfect[members[is_perfect]] = True
        perfect &= in_doubt
    if not perfect.any():
        return _finite_fit(whole.problem, whole.model, core, beta if len(axes) else start)

    rest = core
    if (perfect != in_doubt).any():
        others = whole.problem.without_rows(perfect)
        if (others.strata.informative_rows() & in_doubt).any():
            rest = _finite_fit(others, model_of(others), core, start)
    null_space, dropped = _free_directions(rest, whole.model)
    diverges, limits = np.flatnonzero(null_space.any(axis=1)), np.zeros(len(beta))
    limits[diverges] = np.inf * cone.signs(scaled[diverges], inside)
    free, own = np.flatnonzero(np.isin(axes, dropped)), compressed(null_space[:, np.isin(dropped, axes)])
    own.data *= scaled[axes].diagonal()[free][own.indices]
    return Separation(perfect, rest, null_space, limits, Recession(cone, scaled, inside, free, own))


def _finite_fit(problem: Problem, model: IdentifiedModel, core: PartialFit | None, start: Floats) -> PartialFit:
    """Maximise a likelihood whose maximum is known to be finite, so without stopping where it flattens.

    Only well predicted rows inform the directions that the core leaves free. Each gets an axis of its own, or its
    curvature could be lost in the rounding of the others'. Sparse columns are written out for that only if it was.
    They are not centred, so they are also written out if a well predicted outlier has cancelled a column's digits.
    """
    packed, finite = model.likelihood.packed, None
    if packed.sparse is not None:
        finite = fit_model(problem, model, start, stop_if_flat=False)
        information, has_room = finite.optimum.evaluation.information, packed.can_be_densified
        has_digits = (information.diagonal() > _CANCELLED * model.null_information.diagonal()).all()
        is_accurate = is_well_conditioned(information) and finite.optimum.outcome is Outcome.CONVERGED
        if has_digits and (is_accurate or not has_room):
            core = None
        else:
            old = model.likelihood
            densified = PackedLikelihood(packed._replace(sparse=None), old.columns, old.on_pass)
            model, finite = model._replace(likelihood=densified), None
    if core is not None:
        axes = np.empty((len(start), len(start)))
        axes[:, core.model.kept], axes[:, core.model.dropped] = core.model.basis, core.model.null_space
        axes = axes[np.ix_(model.kept, model.kept)]
        if np.triu(axes, 1).any():
            model, finite = rebased(model, solve_triangular(axes, np.eye(len(axes)))), None
    finite = finite or fit_model(problem, model, start, stop_if_flat=False)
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


def _free_directions(part: PartialFit | None, whole: IdentifiedModel) -> tuple[Floats, Ints]:
    """(p, q) the null space of part of the rows, among the columns that the whole study identifies.

    Also returns the column at which each direction is 1, and the others 0.
    """
    if part is None:
        return unit_columns(len(whole.null_space), whole.kept), whole.kept
    is_free = np.isin(part.model.dropped, whole.kept)
    return part.model.null_space[:, is_free], part.model.dropped[is_free]


def _cone(
    problem: Problem, in_doubt: Bools, directions: Floats, hint: Floats, threads: int
) -> tuple[list[Ints], Cone, Any] | None:
    """The input rows of its cases and of its controls, the cone within `directions`, and those as it has scaled them.

    A stratum's core rows all project to one point, so one of them stands for all, as a case and as a control. Any row
    that is both enters twice too.
    """
    strata, response = problem.strata, problem.response
    doubted, origin = np.flatnonzero(in_doubt), np.full(len(strata.sizes) + 1, -1)
    origin[strata.of_row[doubted]] = doubted
    is_involved = origin >= 0
    settled = np.flatnonzero(is_involved[strata.of_row] & ~in_doubt)
    origin[strata.of_row[settled]] = settled
    is_anchor, origin = np.zeros(len(in_doubt), bool), origin[is_involved]
    is_anchor[origin] = ~in_doubt[origin]

    rows, sizes = [], []
    for is_member in (response.is_case, response.is_control):
        members = np.flatnonzero(in_doubt & is_member | is_anchor)
        stratum = strata.of_row[members]
        rows.append(members[np.argsort(stratum, kind="stable")])
        sizes.append(np.bincount(stratum, minlength=len(is_involved))[is_involved])
    axes = compressed(directions)
    sides = [
        _differences(problem.columns, axes, rows[0], origin.repeat(sizes[0]), threads),
        _differences(problem.columns, axes, origin.repeat(sizes[1]), rows[1], threads),
    ]
    scales = _rescale(sides)
    if scales is None:
        return None
    axes.data /= scales[axes.indices]
    return rows, Cone(list(map(Side.of, sides, sizes)), hint * scales), axes


def _cycle_cone(
    problem: Problem, in_doubt: Bools, directions: Floats, hint: Floats, threads: int
) -> tuple[list[Ints], Cone, Any] | None:
    """`_cone` where the rows are moves. One of the core's moves along an edge stands for all of them."""
    strata, p = problem.strata, len(problem.columns)
    origin = np.full(len(strata.sizes) + 1, -1)
    origin[strata.of_row[in_doubt]] = np.flatnonzero(in_doubt)
    rows = np.flatnonzero(origin[strata.of_row] >= 0)
    edges, shape = edges_of(strata.of_row[rows], problem.response.moves(rows))
    is_kept = in_doubt[rows]
    is_kept[np.flatnonzero(~is_kept)[np.unique(edges[~is_kept], return_index=True)[1]]] = True
    rows = rows[is_kept][np.argsort(edges[is_kept], kind="stable")]
    (source, target, outcomes), axes = problem.response.moves(rows), compressed(directions)
    z, magnitudes = np.zeros((2, len(rows), len(hint)))
    for outcome in range(1, outcomes):
        own, signs = axes[(outcome - 1) * p : outcome * p], 1.0 * (source == outcome) - (target == outcome)
        moved = rows[signs != 0]
        part = _differences(problem.columns, own, moved, origin[strata.of_row[moved]], threads)
        part = part if isinstance(part, np.ndarray) else part.toarray()
        z[signs != 0] += signs[signs != 0, None] * part
        magnitudes[signs != 0] += np.abs(part)
    sides = [without_ties(z, magnitudes)]
    if (scales := _rescale(sides)) is None:
        return None
    axes.data /= scales[axes.indices]
    edges, sizes = np.unique(edges[is_kept], return_counts=True)
    return [rows], CycleCone(Side.of(sides[0], sizes), edges, shape, hint * scales), axes


def _differences(columns: Columns, directions: Any, rows: Ints, others: Ints, threads: int) -> Any:
    """(x[rows] - x[others]) @ directions, stored by column, and without its zeros if the columns are sparse."""
    dense = dense_columns(columns)
    used = [j for j in np.flatnonzero(np.diff(directions.indptr)).tolist() if j in dense]
    gaps = np.empty((len(used), len(rows)))

    def fill(first: int) -> None:
        part = slice(first, first + ROWS_IN_CACHE)
        for gap, j in zip(gaps[:, part], used, strict=True):
            np.subtract(dense[j][rows[part]], dense[j][others[part]], out=gap, dtype=np.float64)

    map_in_order(fill, range(0, len(rows), ROWS_IN_CACHE), threads)
    if isinstance(columns, SparseColumns):
        parts = [(compressed(gaps.T), directions[used]), (columns.matrix[rows] - columns.matrix[others], directions)]
        return without_ties(sum(x @ d for x, d in parts), sum(abs(x) @ abs(d) for x, d in parts)).tocsc()
    weights = directions[used].toarray().T
    if np.array_equal(weights, np.eye(len(used))):
        return gaps.T
    return without_ties(weights @ gaps, np.abs(weights) @ np.abs(gaps)).T


def _first_non_zeros(column: Floats) -> Floats:
    start = column[:ROWS_IN_CACHE]
    values = start if np.count_nonzero(start) >= _SAMPLED else column
    return values[np.flatnonzero(values != 0)[:_SAMPLED]]


def _rescale(sides: list[Any]) -> Floats | None:
    """Divide each column by its usual size, and return those, or None if all are 0.

    That is a median, so that one outlier cannot make ties of all the other rows.
    """
    scales = np.zeros(sides[0].shape[1])
    for k in range(len(scales)):
        columns = [z[:, k] if isinstance(z, np.ndarray) else z.data[z.indptr[k] : z.indptr[k + 1]] for z in sides]
        values = np.concatenate([_first_non_zeros(column) for column in columns])
        if len(values):
            scales[k] = np.median(np.abs(values))
            for column in columns:
                column /= scales[k]
    sides[:] = [z if isinstance(z, np.ndarray) else compressed(z) for z in sides]
    return np.where(scales > 0, scales, 1.0) if scales.any() else None
