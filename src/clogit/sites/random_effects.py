"""Multivariate meta-regression by REML: t_i ~ N(G' z_i, S_i + Psi), with Psi unstructured. It sees only numbers.

There are n sites, k coefficients in a curve and m columns of moderators. G is (m, k), and is flattened by rows.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from clogit.arrays import Floats
from clogit.errors import ConvergenceError
from clogit.inference.variance import Test, chi_square_test

NOISY_WEIGHTS = "The p-value of Q, and I-squared, allow for the noise in the sites' sandwich variances."
TOO_FEW_CLUSTERS = (
    "Some site has too few clusters for a test of heterogeneity or I-squared. Use a curve with fewer knots, or longer "
    "series."
)

_ROUNDING = 1e-7  # a slope of the deviance, for each site, below which a step's gain is lost in rounding
_FLAT = 1e-4  # Newton's decrement of the deviance, which leaves Psi within a hundredth of a standard error
_STARTS = (1.0, 0.1)  # between-site SDs, in those units. The likelihood can have a second peak near Psi = 0


class Sites(NamedTuple):
    """The first stage's results.

    Attributes:
        estimates: (n, k) t.
        within: (n, k, k) S.
        moderators: (n, m) z, with a first column of ones.
    """

    estimates: Floats
    within: Floats
    moderators: Floats


class Weighted:
    """Generalised least squares at one Psi.

    Attributes:
        between: (k, k) Psi.
        weights: (n, k, k) the inverses of S + Psi.
        covariance: (mk, mk) that of G, if Psi were known.
        coefficients: (m, k) G.
        residuals: (n, k).
        pulls: (n, k) the residuals times their weights.
    """

    def __init__(self, sites: Sites, between: Floats) -> None:
        t, within, z = sites
        self.sites, self.between = sites, between
        self.weights: Floats = np.linalg.inv(within + between).astype(np.float64, copy=False)
        self.covariance: Floats = np.linalg.inv(self.summed(self.weights)).astype(np.float64, copy=False)
        scores = z.T @ _times(self.weights, t)
        self.coefficients: Floats = (self.covariance @ scores.ravel()).reshape(scores.shape)
        self.residuals = t - z @ self.coefficients
        self.pulls = _times(self.weights, self.residuals)

    @cached_property
    def _products(self) -> Floats:
        """(n, m * m) each site's z z'."""
        z = self.sites.moderators
        return np.asarray((z[:, :, None] * z[:, None]).reshape(len(z), -1))

    def summed(self, blocks: Floats) -> Floats:
        """(mk, mk) the sum of X' block X over the sites, where X G is a site's mean."""
        (n, m), k = self.sites.moderators.shape, len(self.between)
        return np.asarray(
            (self._products.T @ blocks.reshape(n, -1)).reshape(m, m, k, k).swapaxes(1, 2).reshape(m * k, -1)
        )

    @property
    def squares(self) -> float:
        """The weighted sum of squares. At Psi = 0 it is Cochran's Q."""
        return float((self.residuals * self.pulls).sum())

    @property
    def deviance(self) -> float:
        """-2 times the restricted log-likelihood, less a constant."""
        return self.squares - float(np.linalg.slogdet(self.weights)[1].sum() + np.linalg.slogdet(self.covariance)[1])

    @property
    def fitted_weights(self) -> Floats:
        """(n, k, k) W X covariance X' W: the part of each site's weight that goes to estimate G."""
        m, k = self.coefficients.shape
        of_means = self._products @ self.covariance.reshape(m, k, m, k).swapaxes(1, 2).reshape(m * m, -1)
        return np.asarray(self.weights @ of_means.reshape(-1, k, k) @ self.weights)

    @property
    def slope(self) -> Floats:
        """(k, k) the derivative of `deviance` in Psi."""
        return np.asarray((self.weights - self.fitted_weights).sum(axis=0) - self.pulls.T @ self.pulls)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[:, :, None])[:, :, 0])


def _reml(sites: Sites) -> Floats:
    """Psi, searched through its Cholesky factor so that it stays positive semi-definite."""
    n, k = sites.estimates.shape
    lower = np.tril_indices(k)

    def factor(entries: Floats) -> Floats:
        matrix = np.zeros((k, k))
        matrix[lower] = entries
        return matrix

    def objective(entries: Floats) -> tuple[float, Floats]:
        root = factor(entries)
        fit = Weighted(sites, root @ root.T)
        return fit.deviance / n, (2 * fit.slope @ root)[lower] / n

    starts = (sd * np.eye(k)[lower] for sd in _STARTS)
    peaks = [minimize(objective, start, jac=True, method="BFGS", options={"gtol": _ROUNDING}) for start in starts]
    best = min(peaks, key=lambda peak: peak.fun)
    if not n * best.jac @ best.hess_inv @ best.jac < _FLAT:
        raise ConvergenceError("The variance between the sites did not converge. Use a curve with fewer knots.")
    return np.asarray(factor(best.x) @ factor(best.x).T)


class RandomEffects:
    """The fit. Its arrays are in standard units, in which the sites' estimates have about unit covariance.

    Attributes:
        unit: (k, k) takes a curve's coefficients from standard units to those that were given.
        fixed: The fit at Psi = 0.
        fit: That at the REML estimate of Psi.
        df: The sites less the columns of moderators.
    """

    def __init__(self, given: Sites) -> None:
        t, within, z = given
        self.df = len(z) - z.shape[1]
        # The mean is harmonic, so that a site with next to no information does not set the units.
        fixed = Weighted(given, np.zeros(within.shape[1:]))
        shares = np.linalg.det(fixed.weights @ np.linalg.inv(fixed.weights.mean(axis=0))) ** (1 / t.shape[1])
        spread = (fixed.residuals.T * shares) @ fixed.residuals / shares.sum()
        self.unit = np.linalg.cholesky(np.linalg.inv(fixed.weights.mean(axis=0)) + spread)
        inverse = solve_triangular(self.unit, np.eye(len(self.unit)), lower=True)
        self.sites = Sites(t @ inverse.T, inverse @ within @ inverse.T, z)
        self.fixed, self.fit = Weighted(self.sites, 0 * spread), Weighted(self.sites, _reml(self.sites))

    def heterogeneity(self, within_df: Floats) -> tuple[Test, float]:
        """Cochran's Q, and its mean if the sites agree. `within_df` (n,) is finite where S is a sandwich.

        The noise in a sandwich raises Q. A site's term is then like Hotelling's T-squared, so Q is referred to the
        multiple of chi-square that has the mean and variance of such terms.
        """
        n, k = self.sites.estimates.shape
        statistic, df = self.fixed.squares, self.df * k
        if np.isinf(within_df).all():
            return chi_square_test(statistic, df), df
        if (within_df <= k + 3).any():  # T-squared then has no variance
            return Test(statistic, df, math.nan, note=TOO_FEW_CLUSTERS), math.nan
        means = 1 / (1 - (k + 1) / within_df)
        variances = means**2 * (1 - 1 / within_df) / (1 - (k + 3) / within_df)
        scale, mean = variances.sum() / means.sum(), df * means.sum() / n
        return Test(statistic, df, float(special.chdtrc(mean / scale, statistic / scale)), note=NOISY_WEIGHTS), mean

    @cached_property
    def predictions(self) -> Floats:
        """(n, k) each site's best linear unbiased prediction."""
        return np.asarray(self.sites.estimates - _times(self.sites.within, self.fit.pulls))

    @cached_property
    def slopes_in_mean(self) -> Floats:
        """(n, k, mk) the derivative of each prediction in G."""
        shrinkage, z = self.sites.within @ self.fit.weights, self.sites.moderators
        return np.asarray((z[:, None, :, None] * shrinkage[:, :, None]).reshape(*shrinkage.shape[:2], -1))

    @cached_property
    def own_errors(self) -> Floats:
        """(n, k, k) each prediction's mean squared error, apart from that through G.

        The second term allows for the estimation of Psi (Prasad and Rao, 1990; Datta and Lahiri, 2000).
        """
        weights, directions = self.fit.weights, _directions(len(self.unit))
        moments = np.einsum("ab,ajk,blm->kljm", self._covariance_of_between(), directions, directions, optimize=True)
        shrinkage = self.sites.within @ weights
        noise = shrinkage @ np.tensordot(weights, moments) @ shrinkage.swapaxes(1, 2)
        return np.asarray(shrinkage @ self.fit.between + 2 * noise)

    def _covariance_of_between(self) -> Floats:
        """(q, q) for Psi's distinct entries: the inverse of their expected information."""
        fit, directions = self.fit, _directions(len(self.unit))
        pairs = np.tensordot(fit.weights - 2 * fit.fitted_weights, fit.weights, (0, 0))
        own = np.einsum("ajk,blm,mjkl->ab", directions, directions, pairs, optimize=True)
        shared = fit.covariance @ np.array([fit.summed(fit.weights @ each @ fit.weights) for each in directions])
        sizes, axes = np.linalg.eigh((own + np.einsum("ajk,bkj->ab", shared, shared)) / 2)
        return np.asarray(axes / np.abs(sizes) @ axes.T)  # one that rounding has made negative is still tiny


def _directions(k: int) -> Floats:
    """(q, k, k) the derivative of Psi in each of its distinct entries."""
    rows, columns = np.tril_indices(k)
    directions = np.zeros((len(rows), k, k))
    directions[range(len(rows)), rows, columns] = directions[range(len(rows)), columns, rows] = 1.0
    return directions
