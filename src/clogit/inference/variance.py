"""The covariance of the estimates, from the model or by sandwich, and the reference distributions that go with it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import qr, solve_triangular

from clogit.arguments import check_alpha
from clogit.arrays import Bools, Floats, Ints
from clogit.engine.blocks import Block
from clogit.engine.by_cluster import scores_and_information
from clogit.errors import DataError
from clogit.inference.sandwich import Adjusted, Sandwich, adjust
from clogit.sample.family import Dispersion
from clogit.sample.weights import Clusters
from clogit.solve.linalg import in_beta, is_positive_definite, solve
from clogit.solve.solution import Solution

# A sandwich variance this far below the model's is rounding error about 0, as when all clusters have the same score.
_DEGENERATE = 1e-12
# The least eigenvalue of a correlation matrix that can be told from 0.
_SINGULAR = 1e-13


class Test(NamedTuple):
    """A test of a null hypothesis.

    Attributes:
        statistic: On the chi-square scale.
        df: The number of restrictions.
        p_value: The upper tail.
    """

    statistic: float
    df: int
    p_value: float


class FTest(Test):
    """A `Test` whose p-value comes from the F distribution, because the variance is estimated.

    Attributes:
        f_statistic: The statistic that is referred to F.
        df_denominator: The second degrees of freedom of F. NaN where the clusters are too few for a test.
    """

    f_statistic: float = math.nan
    df_denominator: float = math.nan


def f_test(statistic: float, df: int, f_statistic: float, df_denominator: float) -> FTest:
    is_known = math.isinf(df_denominator)
    tail = special.chdtrc(df, statistic) if is_known else special.fdtrc(df, df_denominator, f_statistic)
    test = FTest(statistic, df, float(tail))
    test.f_statistic, test.df_denominator = f_statistic, df_denominator
    return test


def chi_square_test(statistic: float, df: int) -> Test:
    if df == 0:
        return Test(math.nan, 0, math.nan)
    statistic = max(float(statistic), 0.0)  # rounding can leave a true 0 just below
    return Test(statistic, df, float(special.chdtrc(df, statistic)))


def t_p_values(statistics: Floats, df: Floats) -> Floats:
    """Two-sided. Infinite `df` give the normal distribution."""
    size = -np.abs(statistics)
    return np.asarray(2 * np.where(np.isinf(df), special.ndtr(size), special.stdtr(df, size)))


def critical_values(alpha: float, df: Floats) -> Floats:
    check_alpha(alpha)
    return np.asarray(-np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2)))


class Variance(NamedTuple):
    """A covariance of beta and its reference distribution.

    Attributes:
        covariance: (p, p), with NaN for a term that has no standard error.
        identified: (rank, rank) the same in the solver's coordinates, where it is well conditioned.
        basis: (p, rank) such that beta = basis @ theta, or None if theta is beta.
        clusters: The independent units of a sandwich, else 0.
        df: Those of a dispersion, or the clusters less the design strata. Infinite if the variance is the model's own.
        sandwich: None without clusters, or if separation leaves nothing to estimate.
        scale: The dispersion by which the model's variance is multiplied.
    """

    covariance: Floats
    identified: Floats
    basis: Floats | None = None
    clusters: int = 0
    df: float = math.inf
    sandwich: Sandwich | None = None
    scale: float = 1.0

    @property
    def is_estimated(self) -> bool:
        """Whether tests refer to t and F, and not to the normal and chi-square distributions."""
        return math.isfinite(self.df)

    def _on_theta(self, weights: Floats) -> Floats:
        """Sums in beta's coordinates would cancel to rounding error where columns are nearly collinear."""
        return weights if self.basis is None else weights @ self.basis

    def of(self, weights: Floats) -> Floats:
        """The covariance of weights @ beta."""
        rows = self._on_theta(weights)
        return rows @ self.identified @ rows.T

    def between(self, weights: Floats, other: Floats) -> Floats:
        """The covariance of each row of weights @ beta with other @ beta."""
        return self._on_theta(weights) @ (self.identified @ self._on_theta(other))

    def errors(self, weights: Floats) -> Floats:
        """The standard error of each row of weights @ beta. NaN where the clusters cannot tell it."""
        rows = self._on_theta(weights)
        squares = ((rows @ self.identified) * rows).sum(axis=1)
        if self.sandwich is not None:
            is_degenerate = squares < _DEGENERATE * ((rows @ self.sandwich.model_covariance) * rows).sum(axis=1)
            squares[is_degenerate | self.sandwich.rests_on_one_cluster(rows)] = np.nan
        return np.asarray(np.sqrt(np.maximum(squares, 0.0)))

    def rests_on_one_cluster(self, weights: Floats) -> Bools:
        if self.sandwich is None:
            return np.zeros(len(weights), np.bool_)
        return self.sandwich.rests_on_one_cluster(self._on_theta(weights))

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        """Of t, for each row of weights @ beta."""
        return np.full(len(weights), self.df) if self.sandwich is None else self.sandwich.df(self._on_theta(weights))

    def df_in_planes(self, firsts: Floats, second: Floats) -> Callable[[Floats, Floats], Floats] | None:
        """As the sandwich's. None if there is none, and the degrees of freedom depend only on which terms are used."""
        if self.sandwich is None:
            return None
        return self.sandwich.df_in_planes(self._on_theta(firsts), self._on_theta(second))

    def wald_test(self, weights: Floats, gaps: Floats) -> Test:
        """That `gaps`, the values of independent rows of weights @ beta less a constant, are all 0."""
        if not len(weights) or np.isnan(self.errors(weights)).any():
            return self.no_test(len(weights))
        # The coefficients of nearly collinear columns are correlated to within rounding, so take orthogonal rows.
        scales = np.sqrt((self.identified if self.sandwich is None else self.sandwich.model_covariance).diagonal())
        rows, triangle = qr((self._on_theta(weights) * scales).T, mode="economic")
        return self.test_of_theta(rows.T / scales, solve_triangular(triangle, gaps, trans="T"))

    def test_of_theta(self, rows: Floats, gaps: Floats) -> Test:
        """`wald_test` in the solver's coordinates: by chi-square, or by Hotelling's approximation for a sandwich."""
        m, covariance = len(rows), rows @ self.identified @ rows.T
        is_regular = m > 0 and is_positive_definite(covariance - _SINGULAR * np.diag(covariance.diagonal()))
        solution = solve(covariance, gaps) if is_regular else None
        if solution is None:
            return self.no_test(m)
        return self.refer(float(gaps @ solution), rows)

    def refer(self, statistic: float, rows: Floats) -> Test:
        """Wald's statistic for these rows of theta, against its reference distribution."""
        m = len(rows)
        if self.sandwich is None:
            return self.test(statistic, m)
        df = self.sandwich.joint_df(rows)
        if not df > m - 1:
            return self.no_test(m)
        return f_test(statistic, m, statistic * (df - m + 1) / (df * m), df - m + 1)

    def test(self, statistic: float, restrictions: int) -> Test:
        """For a statistic on the chi-square scale that is already divided by `scale`."""
        test = chi_square_test(statistic, restrictions)
        if not self.is_estimated:
            return test
        return f_test(test.statistic, restrictions, test.statistic / max(restrictions, 1), self.df)

    def no_test(self, restrictions: int) -> Test:
        return (FTest if self.is_estimated else Test)(math.nan, restrictions, math.nan)


def model_variance(solution: Solution, dispersion: Dispersion | None = None) -> Variance:
    """The inverse information, times the `dispersion` of a quasi-likelihood."""
    identified, basis = solution.inverse_information(), solution.basis
    covariance = in_beta(identified, basis) if solution.finite is None else solution.finite.beta_covariance(identified)
    if dispersion is None:
        return Variance(covariance, identified, basis)
    if not (dispersion.df > 0 and dispersion.value > 0):
        raise DataError(
            "The model fits every row exactly, so no spread is left from which to estimate the dispersion. Use fewer "
            'terms, or leave the dispersion at 1, as family="poisson" does.'
        )
    scale = dispersion.value
    return Variance(scale * covariance, scale * identified, basis, df=dispersion.df, scale=scale)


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
    """The sandwich in place of the model's variance. `sizes` are the design strata's numbers of clusters."""
    variance = variance._replace(clusters=int(sizes.sum()), df=int(sizes.sum()) - len(sizes))
    if adjusted is None:
        return variance
    sandwich = Sandwich(adjusted, variance.identified, sizes, threads)
    variance = variance._replace(identified=sandwich.covariance, sandwich=sandwich)
    terms = np.eye(len(variance.covariance))
    covariance, is_lost = variance.of(terms), np.isnan(variance.errors(terms))
    covariance[is_lost] = covariance[:, is_lost] = np.nan
    return variance._replace(covariance=(covariance + covariance.T) / 2)
