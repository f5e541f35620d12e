"""The fitted distribution of the coefficients, and each group's posterior within it, as numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.inference.delta import Quantity
from clogit.inference.variance import Variance
from clogit.mixed.maximum import Maximum
from clogit.mixed.quadrature import (
    Quadrature,
    coefficients_at,
    digital_shifts,
    normal_quantiles,
    sobol_digits,
    times,
    transposed,
)
from clogit.mixed.shapes import Shapes
from clogit.mixed.variance import variance_of_means

_COMPLEX_STEP = 1e-100
_MOMENT_NODES = (64, 1024)  # that measure each posterior's moments: the fewest, and the most
_PREDICTION_POINTS = (64, 512)  # of each posterior, likewise


class Population(NamedTuple):
    """Coefficients loadings @ (1, u), with u ~ N(0, I), or for a lognormal one the sign times its exponential.

    Attributes:
        columns: (p,) the design's column for each row of the loadings. The q random ones come first.
        signs: (q,) 0 for a normal coefficient.
        free: (parameters, 2) the entries of the loadings that are estimated. The others are 0.
        parameters: Their values.
        variance: That of the parameters, which may be a sandwich.
    """

    columns: Ints
    signs: Floats
    free: Ints
    parameters: Floats
    variance: Variance

    def loadings(self, parameters: NDArray[Any]) -> NDArray[Any]:
        loadings = np.zeros((len(self.columns), 1 + len(self.signs)), parameters.dtype)
        loadings[self.free[:, 0], self.free[:, 1]] = parameters
        return loadings

    def normal_covariance(self, parameters: NDArray[Any]) -> NDArray[Any]:
        """(q, q) with the logarithm in place of a lognormal coefficient."""
        factor = self.loadings(parameters)[: len(self.signs), 1:]
        return np.asarray(factor @ factor.T)

    def means(self, parameters: NDArray[Any]) -> NDArray[Any]:
        """(p,) of the coefficients themselves."""
        means, logs = parameters[: len(self.columns)].copy(), np.flatnonzero(self.signs)
        means[logs] = self.signs[logs] * np.exp(means[logs] + self.normal_covariance(parameters)[logs, logs] / 2)
        return means

    def spread(self, parameters: NDArray[Any]) -> NDArray[Any]:
        """(q, q) the covariance of the coefficients themselves."""
        covariance, is_log = self.normal_covariance(parameters), self.signs != 0
        covariance[np.ix_(is_log, is_log)] = np.expm1(covariance[np.ix_(is_log, is_log)])
        slopes = np.where(is_log, self.means(parameters)[: len(is_log)], 1.0)
        return np.asarray(covariance * np.outer(slopes, slopes))

    def tilted(self, parameters: NDArray[Any], lognormal: int, power: int) -> tuple[Any, NDArray[Any]]:
        """The mean of a lognormal coefficient to minus that power, and the population that it tilts as a weight."""
        covariance, tilted = self.normal_covariance(parameters)[lognormal], parameters.copy()
        # To weight a normal population by exp(-z) is to move its means down by their covariances with z.
        tilted[: len(covariance)] -= power * covariance
        size = np.exp(power**2 * covariance[lognormal] / 2 - power * parameters[lognormal])
        return self.signs[lognormal] ** power * size, tilted

    def mean_ratios(self, parameters: NDArray[Any], lognormal: int) -> NDArray[Any]:
        """(p + 1,) the mean of each coefficient over a lognormal one, and last that of 1 over it."""
        reciprocal, tilted = self.tilted(parameters, lognormal, 1)
        return np.asarray(reciprocal * np.append(self.means(tilted), 1.0))

    def quantity(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> Quantity:
        """An analytic function of the parameters, with its derivatives by a complex step."""
        steps = 1j * _COMPLEX_STEP * np.eye(len(self.parameters))
        with np.errstate(divide="ignore", invalid="ignore"):  # a variance of 0 has no correlations
            slopes = [function(self.parameters + step).imag / _COMPLEX_STEP for step in steps]
            return Quantity(function(self.parameters), np.array(slopes).T)

    def estimate(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> tuple[Floats, Floats]:
        """Such a function's values and standard errors."""
        values, gradients = self.quantity(function)
        return values, self.variance.errors(gradients)

    def variance_of_means(self, width: int) -> Variance:
        """Of the coefficients of a design with that many columns."""
        return variance_of_means(self.variance, self.quantity(self.means).gradients, self.columns, width)

    def normals(self, count: int) -> Floats:
        """(count, q) values of u at Sobol's points, which are the same on every call."""
        q = len(self.signs)
        digits = sobol_digits(q, 1 << (count - 1).bit_length())[:, :count] ^ digital_shifts(1, q).T
        return np.asarray(normal_quantiles()[digits].T)

    def at(self, normals: Floats, parameters: Floats) -> Floats:
        loadings = self.loadings(parameters)
        return coefficients_at(loadings[:, 0] + normals @ loadings[:, 1:].T, self.signs)

    def draws(self, count: int, parameters: Floats) -> Floats:
        """(count, p) the coefficients at `normals`."""
        return self.at(self.normals(count), parameters)

    def in_parameters(self, gradients: Floats, normals: Floats) -> Floats:
        """The chain rule, from (draws, values, p) gradients in the coefficients at `normals` to that of their sum."""
        is_log = np.isin(np.arange(len(self.columns)), np.flatnonzero(self.signs))
        on_normal_scale = gradients * np.where(is_log, self.at(normals, self.parameters), 1.0)[:, None]
        in_loadings = np.einsum("dvp,dq->vpq", on_normal_scale, np.insert(normals, 0, 1.0, axis=1))
        return np.asarray(in_loadings[:, self.free[:, 0], self.free[:, 1]])


class Posteriors(NamedTuple):
    """Each group's random coefficients, given its data and the fitted population.

    Attributes:
        mean: (groups, q).
        sd: (groups, q).
        shapes: The posteriors of u.
        points: How many points of each posterior a prediction averages over.
    """

    mean: Floats
    sd: Floats
    shapes: Shapes
    points: int

    def deviations(self, population: Population) -> Floats:
        """(groups, q, points) from `mean`, of equal weight."""
        loadings = population.loadings(population.parameters)[: len(population.signs)]
        u = self.shapes.points(population.normals(self.points).T.astype(np.float64))
        b = coefficients_at(loadings[:, :1] + loadings[:, 1:] @ u, population.signs)
        return np.asarray(b - b.mean(axis=2, keepdims=True))


def posteriors_at(maximum: Maximum, quadrature: Quadrature, population: Population) -> Posteriors:
    """The last pass's moments are corrected by Stein's identity, so they are better than the bare nodes'."""
    loadings, modes, signs = maximum.loadings, maximum.modes, quadrature.signs
    nodes = int(np.clip(maximum.loglik_nodes, *_MOMENT_NODES))
    u, weights = quadrature.posterior_nodes(loadings, modes, maximum.placement, nodes)
    root, factor = np.linalg.cholesky(modes.variance), loadings[: len(signs), 1:]
    if nodes <= 2 * maximum.nodes or maximum.loglik_nodes < nodes:
        u += (modes.u + times(root, maximum.posterior.mean) - times(u, weights))[..., None]
    b = coefficients_at(loadings[: len(signs), :1] + factor @ u, signs)
    mean = times(b, weights)
    b -= mean[..., None]
    variance = times(b * b, weights)
    if maximum.loglik_nodes < nodes:
        corrected = factor @ root @ maximum.posterior.variance @ transposed(factor @ root)
        variance = np.where(signs == 0, np.diagonal(corrected, axis1=1, axis2=2).clip(0), variance)
    points = int(np.clip(2 * maximum.loglik_nodes, *_PREDICTION_POINTS))
    shapes = Shapes.matching(u, weights, population.normals(points).T.astype(np.float64))
    return Posteriors(mean, np.sqrt(variance), shapes, points)
