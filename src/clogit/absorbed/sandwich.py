"""CR2 for columns that are freed of the levels, with an allowance for the levels' own leverage.

The exact correction needs the inverse of the levels' information. Its diagonal stands in for that, except in the few
clusters that inform most of some contrast, whose share of the information is found by leaving them out.
"""

from __future__ import annotations

from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from clogit.absorbed.kernels import NESTED, PRODUCTS, RESIDUAL, VARIANCE, PlacedLevels, adjust_for_levels
from clogit.absorbed.levels import cells_of
from clogit.absorbed.solution import Maximum
from clogit.absorbed.study import reciprocal
from clogit.arrays import Codes, Floats, Ints
from clogit.engine.blocks import Block
from clogit.engine.by_cluster import grouped, matrices, run_of, scores_and_information
from clogit.engine.kernels.cluster_terms import Terms, lay_out_runs
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sweeps import add_to_groups
from clogit.inference.clustered import with_sandwich
from clogit.inference.freedom import Freedom, standardised
from clogit.inference.sandwich import sandwich_of
from clogit.inference.variance import Variance
from clogit.sample.weights import Clusters

_HEAVY = 0.5  # the leverage from which a cluster is left out in earnest. About 2 p clusters at most have it
_LEFT_OUT_TOLERANCE = 1e-7  # its square, times the levels' condition number, must stay under 1 - `ALONE`
_SPENT = 1e-10  # a level that keeps a smaller share of its information has only rounding error
_ABSENT = -1000.0  # a predictor that leaves a row no chance


class _Sums(NamedTuple):
    """The clusters' scores and informations, and the effects whose leverage they do not yet allow for.

    Attributes:
        scores: (clusters, rank).
        information: By cluster.
        levels: (places, factors).
        inverse: (levels + 1,) what stands for the inverse of those levels' information.
        totals: (levels + 1,) their sums of `VARIANCE`.
    """

    scores: Floats
    information: Terms
    levels: PlacedLevels
    inverse: Floats
    totals: Floats


class _Overlapping(NamedTuple):
    """The `Freedom` of clusters whose shares add up to more than the whole, as each takes some of the others' with it.

    Attributes:
        shares: Their own, which takes the sum of P_cc to be the model's `covariance`.
        total: (rank, rank) that sum.
    """

    shares: Freedom
    total: Floats
    covariance: Floats

    def moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        return ((contrasts @ self.total) * contrasts).sum(axis=1), self.shares.moments(contrasts)[1]

    def joint_df(self, contrasts: Floats) -> float:
        if len(contrasts) == 1:
            total, squares = self.moments(contrasts)
            return (total**2 / squares).item()
        white = standardised(contrasts, contrasts @ self.covariance @ contrasts.T)
        return self.shares.joint_df(contrasts) * float(np.vdot(white @ self.total, white) / len(white)) ** 2

    def condensed(self) -> Freedom:
        return self._replace(shares=self.shares.condensed())


def absorbed_variance(maximum: Maximum, clusters: Clusters, threads: int) -> Variance:
    solution, study, sizes = maximum.solution, maximum.study, np.bincount(clusters.design_stratum)
    if not study.columns:
        return with_sandwich(solution, None, sizes)
    covariance, count, row = solution.inverse_information(), len(clusters.design_stratum), study.layout.row
    of_row = clusters.of_row
    if of_row is None:
        of_row = clusters.of_stratum.take(maximum.last.problem.strata.of_row)
    cluster = np.append(of_row.astype(np.int32, copy=False), np.int32(count)).take(row)  # padding goes after the last
    terms, root = maximum.last.top.point.terms(), cholesky(covariance, lower=True)
    if clusters.of_row is None:
        sums = _of_whole_strata(maximum, clusters, threads)
    else:
        sums = _across_strata(maximum, terms, cluster, count)
    terms[:, PRODUCTS:] = root.T @ terms[:, PRODUCTS:]
    white = sums.information._replace(x=sums.information.x @ root)
    traces = matrices(white, diagonal=True).sum(axis=(1, 2))
    found = _adjustments(sums, terms, cluster, traces)
    rho, bounds, extra = found[:, 0], found[:, 1], found[:, PRODUCTS:]
    heavy = [
        c
        for c in np.flatnonzero(traces + bounds > _HEAVY).tolist()
        if np.linalg.eigvalsh(matrices(run_of(white, slice(c, c + 1)))[0])[-1] + bounds[c] > _HEAVY
    ]
    information = sums.information
    information.weight[:] /= (1 - rho).repeat(np.diff(information.start))
    unwhiten = solve_triangular(root, np.eye(len(root)), lower=True)
    if heavy:
        lost = [np.linalg.eigh(root.T @ _lost_without(maximum, clusters, c) @ root) for c in heavy]
        x, weight = np.vstack([axes.T @ unwhiten for _, axes in lost]), np.ravel([values for values, _ in lost])
        information = _with_replaced(information, np.array(heavy), x, weight.clip(0, 1))
    scores = sums.scores + extra @ unwhiten
    total = covariance @ (information.x.T * information.weight) @ information.x @ covariance
    sandwich = sandwich_of(scores, information, None, sizes, covariance, threads)
    sandwich.freedom = _Overlapping(sandwich.freedom, total, covariance)
    return with_sandwich(solution, sandwich, sizes)


def _of_whole_strata(maximum: Maximum, clusters: Clusters, threads: int) -> _Sums:
    study, point = maximum.study, maximum.last.top.point
    beta, columns = study.coefficients(maximum.last.top.theta), np.arange(study.columns)
    own = scores_and_information(
        study.packed.blocks, beta, columns, clusters.of_stratum, len(clusters.design_stratum), threads
    )
    inverse = maximum.free_shares() * reciprocal(point.diagonal)
    return _Sums(*own, study.layout.levels, inverse, point.sums[:, VARIANCE])


def _across_strata(maximum: Maximum, terms: Floats, cluster: Codes, count: int) -> _Sums:
    """For counts, whose strata are one more factor of a Poisson regression. Puts its variances in `terms`."""
    layout, problem, is_row = maximum.study.layout, maximum.last.problem, cluster < count
    expected = _expected(maximum)[layout.row] * is_row
    if problem.stratum_weights is not None:
        expected *= problem.stratum_weights[problem.strata.of_row[layout.row]]
    terms[:, VARIANCE] = expected.reshape(-1, LANES)
    x = terms[:, PRODUCTS:].transpose(0, 2, 1).reshape(len(cluster), -1)[is_row] * reciprocal(expected[is_row])[:, None]
    scores = np.zeros((count, x.shape[1]))
    add_to_groups(cluster[is_row], terms[:, RESIDUAL].ravel()[is_row], x, scores)

    stratum = np.where(is_row, layout.size + problem.strata.of_row[layout.row], layout.size - 1)
    levels = np.column_stack([layout.levels, stratum.astype(np.uint32)])
    shares = np.append(maximum.free_shares(), np.ones(len(problem.strata.sizes)))
    totals = np.asarray(np.bincount(levels.ravel(), expected.repeat(levels.shape[1]), len(shares)), float)

    def share_of(level: Ints, other: Codes | Ints) -> Floats:
        """(places,) the part of each row's level that has its value of `other` too."""
        cell = cells_of(level, other)[0]
        return np.asarray(np.bincount(cell, expected)[cell] * reciprocal(totals)[level])

    # Where a level lies within one cluster, the other factors have only what that level leaves of its rows.
    left = np.repeat(expected[:, None], levels.shape[1], axis=1)
    for a, b in permutations(range(levels.shape[1]), 2):
        is_nested = (share_of(levels[:, b], cluster) > NESTED) & (shares[levels[:, b]] > 0)
        if is_nested.any():
            left[:, a] *= 1 - is_nested * share_of(levels[:, b], levels[:, a])
    diagonal = np.bincount(levels.ravel(), left.ravel(), len(shares))
    inverse = shares * reciprocal(np.where(diagonal > _SPENT * totals, diagonal, 0.0))
    return _Sums(scores, grouped(x, expected[is_row], cluster[is_row], count), levels, inverse, totals)


def _expected(maximum: Maximum) -> Floats:
    """(rows,) the fitted counts, and 0 in the rows that are left out."""
    problem = maximum.last.problem
    return np.nan_to_num(problem.response.expected(maximum.solution.residuals(problem.rows)))


def _adjustments(sums: _Sums, terms: Floats, cluster: Codes, traces: Floats) -> Floats:
    """What `adjust_for_levels` gives."""
    start, places = lay_out_runs(cluster, np.ones(len(cluster), np.int64), len(traces) + 1)
    order, size = np.empty(len(places), np.int64), len(sums.inverse)
    order[places] = np.arange(len(places))
    cells = min(size, int(np.diff(start[:-1]).max()) * sums.levels.shape[1])
    memory = np.full((2, size), -1), np.empty((cells, terms.shape[1]))
    by_level, found = np.stack([sums.inverse, sums.totals]), np.zeros((len(traces), terms.shape[1]))
    by_level[1, sums.inverse == 0] = np.nan
    adjust_for_levels(start[:-1], order, sums.levels, terms, by_level, traces, *memory, found)
    return found


def _lost_without(maximum: Maximum, clusters: Clusters, cluster: int) -> Floats:
    """(rank, rank) the information that would go with a cluster, when the levels are estimated without it too."""
    study, whole = maximum.study, maximum.last.top.point
    if clusters.of_row is None:
        others = 1.0 * (clusters.of_stratum != cluster)
        blocks = [block.reweighted(others) for block in study.blocks]
    else:
        is_own, expected = clusters.of_row == cluster, _expected(maximum)

        def without_rows(block: Block) -> Block:
            is_row = block.tiles.sign != 0
            is_gone = is_row & is_own.take(block.rows, mode="clip")
            counts = expected.take(block.rows, mode="clip") * (is_row & ~is_gone)
            return block.with_tiles(counts=counts, shift=block.tiles.shift + _ABSENT * is_gone)

        blocks = list(map(without_rows, study.blocks))
    point, information = study.at(study.coefficients(maximum.last.top.theta), blocks), whole.evaluation.information
    diagonal = np.where(point.diagonal > _SPENT * whole.diagonal, point.diagonal, 0.0)
    rest = point.regress(_LEFT_OUT_TOLERANCE, diagonal, has_step=False, sizes=information.diagonal())
    return information - rest.profiled.information


def _with_replaced(terms: Terms, chosen: Ints, x: Floats, weight: Floats) -> Terms:
    """With the `chosen` clusters' terms replaced by these, of which each has as many."""
    cluster = np.arange(len(terms.start) - 1).repeat(np.diff(terms.start))
    is_kept = ~np.isin(cluster, chosen)
    owner = np.append(cluster[is_kept], chosen.repeat(len(x) // len(chosen))).astype(np.int32)
    x, weight = np.vstack([terms.x[is_kept], x]), np.append(terms.weight[is_kept], weight)
    return grouped(x, weight, owner, len(terms.start) - 1)
