"""The covariance of the estimates, and the reference distributions of their tests."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import qr, solve_triangular

from clogit.arguments import check_alpha
from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.sample.family import Dispersion
from clogit.solve.linalg import in_beta, is_positive_definite, solve
from clogit.solve.solution import Solution

# The least eigenvalue of a correlation matrix that can be told from 0.
_SINGULAR = 1e-13


@dataclass(frozen=True)
class Test(Sequence[float]):
    """A test of a null hypothesis. It unpacks as `statistic, df, p_value = test`.

    Attributes:
        statistic: On the chi-square scale.
        df: The number of restrictions.
        p_value: The upper tail.
        note: What the test assumes, where the fit's default tests do not assume it. Usually empty.
    """

    statistic: float
    df: int
    p_value: float
    note: str = field(default="", kw_only=True, repr=False)

    def __str__(self) -> str:
        return f"{self!r}\n{self.note}".rstrip()

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def __getitem__(self, index: Any) -> Any:
        return (self.statistic, self.df, self.p_value)[index]

    def __len__(self) -> int:
        return 3


@dataclass(frozen=True)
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
    return FTest(statistic, df, float(tail), f_statistic, df_denominator)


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
    return t_quantiles(alpha, df)


def t_quantiles(alpha: float, df: Floats) -> Floats:
    """Those that leave `alpha` in the two tails together."""
    return np.asarray(-np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2)))


class Variance:
    """The model's own covariance of beta. Subclasses give those of clustered, mixed and pooled fits.

    Attributes:
        identified: (rank, rank) the covariance in the solver's coordinates theta, where it is well conditioned.
        basis: (p, rank) such that beta = basis @ theta, or None if theta is beta.
        df: The degrees of freedom of the variance as a whole: infinite unless it is estimated.
        scale: The dispersion by which the inverse information was multiplied.
        clusters: The number of independent units of a sandwich, else 0.
        lognormal: The coefficients that have one sign.
    """

    clusters = 0
    lognormal: Sequence[int] = ()

    def __init__(self, identified: Floats, basis: Floats | None = None, df: float = math.inf, scale: float = 1.0):
        self.identified, self.basis, self.df, self.scale = identified, basis, df, scale

    @property
    def is_estimated(self) -> bool:
        """Whether tests refer to t and F, and not to the normal and chi-square distributions."""
        return math.isfinite(self.df)

    @cached_property
    def covariance(self) -> Floats:
        """(p, p), with NaN for a coefficient that has no standard error."""
        return in_beta(self.identified, self.basis)

    def coefficient_errors(self, columns: Ints) -> Floats:
        """`errors` for single coefficients, without a matrix of their weights."""
        return np.asarray(np.sqrt(self.covariance.diagonal()[columns]))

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
        """The standard error of each row of weights @ beta."""
        rows = self._on_theta(weights)
        return np.asarray(np.sqrt(np.maximum(((rows @ self.identified) * rows).sum(axis=1), 0.0)))

    def rests_on_one_cluster(self, weights: Floats) -> Bools:
        """For each row, whether one cluster alone informs a part of it, so that it has no standard error."""
        return np.zeros(len(weights), np.bool_)

    def lone_coefficients(self) -> Bools:
        """(p,) `rests_on_one_cluster` for each coefficient, without a matrix of their weights."""
        return np.zeros(len(self.covariance), np.bool_)

    def is_lognormal(self, weights: Floats) -> Bools:
        """For each row, whether it is the mean of a coefficient with one sign, whose limits are on the log scale."""
        is_used = weights[:, list(self.lognormal)].any(axis=1)
        return np.asarray(is_used & (np.count_nonzero(weights, axis=1) == 1) if is_used.any() else is_used)

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        """Those of t, for each row of weights @ beta."""
        return np.full(len(weights), self.df)

    def df_in_planes(self, firsts: Floats, second: Floats) -> Callable[[Floats, Floats], Floats] | None:
        """The degrees of freedom of a firsts[j] + b second, as a function of a and b. None if a and b do not matter."""
        return None

    def wald_test(self, weights: Floats, gaps: Floats) -> Test:
        """That `gaps`, the values of independent rows of weights @ beta less a constant, are all 0."""
        if not len(weights) or np.isnan(self.errors(weights)).any():
            return self.no_test(len(weights))
        # The coefficients of nearly collinear columns are correlated to within rounding, so take orthogonal rows.
        scales = self._theta_scales()
        rows, triangle = qr((self._on_theta(weights) * scales).T, mode="economic")
        return self.test_of_theta(rows.T / scales, solve_triangular(triangle, gaps, trans="T"))

    def _theta_scales(self) -> Floats:
        """A positive unit for each of the solver's coordinates."""
        return np.asarray(np.sqrt(np.where(self.identified.diagonal() > 0, self.identified.diagonal(), 1.0)))

    def test_of_theta(self, rows: Floats, gaps: Floats) -> Test:
        """`wald_test` in the solver's coordinates."""
        m, covariance = len(rows), rows @ self.identified @ rows.T
        is_regular = m > 0 and is_positive_definite(covariance - _SINGULAR * np.diag(covariance.diagonal()))
        solution = solve(covariance, gaps) if is_regular else None
        if solution is None:
            return self.no_test(m)
        return self.refer(float(gaps @ solution), rows)

    def refer(self, statistic: float, rows: Floats) -> Test:
        """Wald's statistic for these rows of theta, against its reference distribution."""
        return self.test(statistic, len(rows))

    def test(self, statistic: float, restrictions: int) -> Test:
        """For a statistic on the chi-square scale that is already divided by `scale`."""
        test = chi_square_test(statistic, restrictions)
        if not self.is_estimated:
            return test
        return f_test(test.statistic, restrictions, test.statistic / max(restrictions, 1), self.df)

    def hotelling_test(self, statistic: float, restrictions: int, df: float) -> Test:
        """For Wald's statistic from a covariance that is like a Wishart matrix with these degrees of freedom."""
        if not (rest := df - restrictions + 1) > 0:
            return self.no_test(restrictions)
        return f_test(statistic, restrictions, statistic * rest / (df * restrictions), rest)

    def no_test(self, restrictions: int) -> Test:
        return (FTest if self.is_estimated else Test)(math.nan, restrictions, math.nan)


def model_variance(solution: Solution, dispersion: Dispersion | None = None) -> Variance:
    """The inverse information, times the `dispersion` of a quasi-likelihood."""
    if dispersion is not None and not (dispersion.df > 0 and dispersion.value > 0):
        raise DataError(
            "The model fits every row exactly, so no spread is left from which to estimate the dispersion. Use fewer "
            'terms, or leave the dispersion at 1, as family="poisson" does.'
        )
    identified = solution.inverse_information()
    if dispersion is None:
        variance = Variance(identified, solution.basis)
    else:
        variance = Variance(dispersion.value * identified, solution.basis, dispersion.df, dispersion.value)
    if solution.finite is not None:  # the model knows which columns it merely dropped, which saves two products
        variance.covariance = solution.finite.beta_covariance(variance.identified)
    return variance
