"""The variance of a clustered fit or a survey: the CR2 sandwich, with each contrast's degrees of freedom."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.blocks import Block
from clogit.engine.by_cluster import scores_and_information
from clogit.engine.count_rows import by_cell, rows_at
from clogit.inference.freedom import chunks, df_in_planes
from clogit.inference.sandwich import Sandwich, sandwich_of
from clogit.inference.variance import Test, Variance, f_test, model_variance
from clogit.sample.weights import Clusters
from clogit.solve.linalg import in_beta
from clogit.solve.solution import Solution

# A sandwich variance this far below the model's is rounding error about 0, as when all clusters have the same score.
_DEGENERATE = 1e-12
_ALONG = 1e-6  # the cosine from which a contrast has a part along a direction, well above the error of that direction
_SPARE_DF = 1e-6  # Hotelling's test needs more than m - 1, which is just what m clusters give, apart from rounding


class Lone(NamedTuple):
    """What one cluster alone informs, in the solver's coordinates. No sandwich can tell the variance of such a part.

    Attributes:
        directions: (directions, rank) each of unit length under the information.
        scales: (rank,) the model's standard errors.
    """

    directions: Floats
    scales: Floats

    def is_part_of(self, rows: Floats) -> Bools:
        """For each row of weights @ basis."""
        used = np.flatnonzero(rows.any(axis=0) if len(self.directions) else [])
        rows = rows[:, used]
        parts = np.abs(rows @ self.directions[:, used].T).max(axis=1, initial=0.0)
        return np.asarray(parts > _ALONG * np.linalg.norm(rows * self.scales[used], axis=1))


class ClusterVariance(Variance):
    """`df` is the number of clusters less that of design strata. Each contrast has fewer.

    A wide fit forms `identified` and `covariance` only if they are read.
    """

    scale = 1.0

    def __init__(self, sandwich: Sandwich, basis: Floats | None, sizes: Ints) -> None:
        """`sizes` are the design strata's numbers of clusters."""
        self.sandwich, self.basis, self.clusters = sandwich, basis, int(sizes.sum())
        self.df, self._sizes = self.clusters - len(sizes), sizes
        self.lone = Lone(sandwich.lone, np.sqrt(sandwich.model_covariance.diagonal()))
        self._df_of_coefficients: dict[int, float] = {}

    @cached_property
    def identified(self) -> Floats:  # type: ignore[override]
        return self.sandwich.covariance

    @cached_property
    def covariance(self) -> Floats:
        covariance = in_beta(self.identified, self.basis).copy()
        errors = self.coefficient_errors(np.arange(len(covariance)))
        np.fill_diagonal(covariance, errors**2)
        covariance[np.isnan(errors)] = covariance[:, np.isnan(errors)] = np.nan
        return covariance

    def coefficient_errors(self, columns: Ints) -> Floats:
        errors, rank = np.empty(len(columns)), len(self.lone.scales)
        for run in chunks(len(columns), rank):
            errors[run] = self._errors(self._coefficient_rows(columns[run]))
        return errors

    def _coefficient_rows(self, columns: Ints) -> Floats:
        if self.basis is not None:
            return self.basis[columns]
        return np.equal.outer(columns, np.arange(len(self.lone.scales))).astype(np.float64)

    def errors(self, weights: Floats) -> Floats:
        return self._errors(self._on_theta(weights))

    def _errors(self, rows: Floats) -> Floats:
        variances, of_model = self.sandwich.variances(rows)
        is_lost = (variances < _DEGENERATE * of_model) | self.lone.is_part_of(rows)
        return np.asarray(np.sqrt(np.where(is_lost, np.nan, variances.clip(0))))

    def rests_on_one_cluster(self, weights: Floats) -> Bools:
        return self.lone.is_part_of(self._on_theta(weights))

    def lone_coefficients(self) -> Bools:
        rank = len(self.lone.scales)
        columns = np.arange(rank if self.basis is None else len(self.basis))
        if not len(self.lone.directions):
            return np.zeros(len(columns), np.bool_)
        runs = chunks(len(columns), rank)
        return np.concatenate([self.lone.is_part_of(self._coefficient_rows(columns[run])) for run in runs])

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        """Those of single coefficients are remembered, as every table asks for them."""
        known, df = self._df_of_coefficients, np.full(len(weights), np.nan)
        columns = np.where(np.count_nonzero(weights, axis=1) == 1, (weights != 0).argmax(axis=1), -1)
        is_known = np.isin(columns, list(known))
        df[is_known] = [known[j] for j in columns[is_known].tolist()]
        rows = self._on_theta(weights[~is_known] if is_known.any() else weights)
        has_df = rows.any(axis=1) & np.isfinite(rows).all(axis=1) & ~self.lone.is_part_of(rows)
        total, squares = self.sandwich.freedom.moments(rows if has_df.all() else rows[has_df])
        df[np.flatnonzero(~is_known)[has_df]] = total**2 / squares
        known.update(zip(columns[columns >= 0].tolist(), df[columns >= 0].tolist(), strict=True))
        return df

    def df_in_planes(self, firsts: Floats, second: Floats) -> Callable[[Floats, Floats], Floats]:
        sandwich = self.sandwich
        return df_in_planes(sandwich.freedom, sandwich.model_covariance, self._on_theta(firsts), self._on_theta(second))

    def in_terms_of(self, gradients: Floats) -> ClusterVariance:
        """The sandwich of functions of the solver's coordinates, from their `gradients`."""
        return ClusterVariance(self.sandwich, gradients, self._sizes)

    def _theta_scales(self) -> Floats:
        return self.lone.scales

    def test_of_theta(self, rows: Floats, gaps: Floats) -> Test:
        if len(rows) > self.df or self.lone.is_part_of(rows).any():
            return self.no_test(len(rows))
        return super().test_of_theta(rows, gaps)

    def refer(self, statistic: float, rows: Floats) -> Test:
        """Hotelling's approximation."""
        m = len(rows)
        df = math.nan if self.lone.is_part_of(rows).any() else self.sandwich.freedom.joint_df(rows)
        if not df > m - 1 + _SPARE_DF:
            return self.no_test(m)
        return f_test(statistic, m, statistic * (df - m + 1) / (df * m), df - m + 1)

    def __getstate__(self) -> dict[str, Any]:
        sandwich = copy.copy(self.sandwich)
        sandwich.freedom = sandwich.freedom.condensed()
        return {**self.__dict__, "sandwich": sandwich}


def bread(solution: Solution) -> Floats:
    """The inverse of the information at the estimate itself.

    The solver's is from one step earlier. Its error of 1e-8 would blur a leverage of 1, which marks a lone cluster.
    """
    if solution.finite is not None and (optimum := solution.optimum) is not None and len(optimum.theta):
        solution = solution._replace(optimum=optimum._replace(evaluation=solution.finite.likelihood(optimum.theta)))
    return solution.inverse_information()


def cluster_variance(solution: Solution, clusters: Clusters, threads: int) -> Variance:
    """The sandwich."""
    inverse, sizes = bread(solution), clusters.sizes
    if solution.finite is None or (point := solution.at_optimum()) is None or not len(inverse):
        return with_sandwich(solution, None, sizes)
    (packed, beta), columns, count = point, solution.finite.likelihood.columns, len(clusters.design_stratum)
    of_stratum = solution.packed.by_packed_stratum(clusters.of_stratum)
    if clusters.of_row is not None or (packed.sparse is not None and not clusters.is_sampled):
        from clogit.inference.count_sandwich import CountSandwich  # most fits never need SciPy's sparse matrices

        rows = rows_at(packed, beta)
        cluster = of_stratum[rows.stratum] if clusters.of_row is None else clusters.of_row[rows.row]
        cells = by_cell(rows, columns, cluster.astype(np.int32), count)
        return with_sandwich(solution, CountSandwich(*cells, inverse, clusters.copies, threads), sizes)
    layout, working = (beta, columns, of_stratum, count, threads), None
    if clusters.is_sampled:
        _, working = scores_and_information(packed.blocks.changed(Block.with_squared_weights), *layout)
    scores, information = scores_and_information(packed.blocks, *layout)
    sandwich = sandwich_of(scores, information, working, sizes, inverse, threads, clusters.copies)
    return with_sandwich(solution, sandwich, sizes)


def with_sandwich(solution: Solution, sandwich: Sandwich | None, sizes: Ints) -> Variance:
    """`sandwich` is None if separation leaves nothing to estimate."""
    if sandwich is not None:
        return ClusterVariance(sandwich, solution.basis, sizes)
    empty = Variance(model_variance(solution).identified, solution.basis, int(sizes.sum()) - len(sizes))
    empty.clusters = int(sizes.sum())
    return empty
