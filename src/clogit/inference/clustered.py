"""The variance of a clustered fit or a survey: the CR2 sandwich, with each contrast's degrees of freedom."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.blocks import Block
from clogit.engine.by_cluster import scores_and_information
from clogit.inference.sandwich import Adjusted, Sandwich, adjust
from clogit.inference.variance import Test, Variance, f_test, model_variance
from clogit.sample.weights import Clusters
from clogit.solve.solution import Solution

# A sandwich variance this far below the model's is rounding error about 0, as when all clusters have the same score.
_DEGENERATE = 1e-12


class ClusterVariance(Variance):
    """`df` is the number of clusters less that of design strata. Each contrast has fewer."""

    def __init__(self, sandwich: Sandwich, basis: Floats | None, sizes: Ints) -> None:
        """`sizes` are the design strata's numbers of clusters."""
        self.sandwich, self.clusters = sandwich, int(sizes.sum())
        super().__init__(sandwich.covariance, basis, self.clusters - len(sizes))

    @cached_property
    def covariance(self) -> Floats:
        terms = np.eye(len(self.identified if self.basis is None else self.basis))
        covariance, is_lost = self.of(terms), np.isnan(self.errors(terms))
        covariance[is_lost] = covariance[:, is_lost] = np.nan
        return (covariance + covariance.T) / 2

    def errors(self, weights: Floats) -> Floats:
        rows, errors = self._on_theta(weights), super().errors(weights)
        is_degenerate = errors**2 < _DEGENERATE * ((rows @ self.sandwich.model_covariance) * rows).sum(axis=1)
        return np.where(is_degenerate | self.sandwich.rests_on_one_cluster(rows), np.nan, errors)

    def rests_on_one_cluster(self, weights: Floats) -> Bools:
        return self.sandwich.rests_on_one_cluster(self._on_theta(weights))

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        return self.sandwich.df(self._on_theta(weights))

    def df_in_planes(self, firsts: Floats, second: Floats) -> Callable[[Floats, Floats], Floats]:
        return self.sandwich.df_in_planes(self._on_theta(firsts), self._on_theta(second))

    def _theta_scales(self) -> Floats:
        return np.asarray(np.sqrt(self.sandwich.model_covariance.diagonal()))

    def refer(self, statistic: float, rows: Floats) -> Test:
        """Hotelling's approximation."""
        m, df = len(rows), self.sandwich.joint_df(rows)
        if not df > m - 1:
            return self.no_test(m)
        return f_test(statistic, m, statistic * (df - m + 1) / (df * m), df - m + 1)


def cluster_variance(solution: Solution, clusters: Clusters, threads: int) -> Variance:
    """The sandwich."""
    variance, sizes = model_variance(solution), np.bincount(clusters.design_stratum)
    if solution.finite is None or (point := solution.at_optimum()) is None or not len(variance.identified):
        return with_sandwich(variance, None, sizes, threads)
    blocks, beta, columns = point[0].blocks, point[1], solution.finite.likelihood.columns
    layout = solution.packed.by_packed_stratum(clusters.of_stratum), len(clusters.design_stratum), threads
    scores, information = scores_and_information(blocks, beta, columns, *layout)
    working = None
    if clusters.is_sampled:
        _, working = scores_and_information(blocks.changed(Block.with_squared_weights), beta, columns, *layout)
    scales = None
    if len(sizes) > 1:  # with one design stratum, the mean score is 0
        scores -= (np.add.reduceat(scores, sizes.cumsum() - sizes) / sizes[:, None]).repeat(sizes, axis=0)
        scales = (sizes / (sizes - 1)).repeat(sizes)
    adjusted = adjust(scores, information, working, variance.identified, scales, threads)
    return with_sandwich(variance, adjusted, sizes, threads)


def with_sandwich(variance: Variance, adjusted: Adjusted | None, sizes: Ints, threads: int) -> Variance:
    """The sandwich in place of the model's variance. `adjusted` is None if separation leaves nothing to estimate."""
    if adjusted is not None:
        return ClusterVariance(Sandwich(adjusted, variance.identified, sizes, threads), variance.basis, sizes)
    empty = Variance(variance.identified, variance.basis, int(sizes.sum()) - len(sizes))
    empty.clusters = int(sizes.sum())
    return empty
