"""Coordinates for the loadings in which one SD, or one correlation, is a coordinate that a profile can hold fixed.

The rows concerned must be the first pivots of their block of L. No coordinate has a unit.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from clogit.arrays import Floats

_WIDEST_RATIO = 1000.0  # of an SD's upper limit to the spread of the groups' own estimates. Past it the limit is inf
_DIFFERENCE = 1e-4  # leaves errors of about 1e-8 in second differences, from rounding and from truncation alike


class Chart(ABC):
    """New coordinates for a few entries of the loadings. The first coordinate is the profiled one.

    Attributes:
        entries: Their rows and columns in the loadings.
        estimate: The coordinates at the fit's maximum.
        edges: The range of the first coordinate.
        least_error: On the scale of `link`, the standard error that balanced groups would give, times sqrt(groups).
    """

    entries: list[tuple[int, int]]
    estimate: Floats
    edges: tuple[float, float]
    least_error: float

    @abstractmethod
    def loadings(self, coordinates: Floats) -> Floats:
        """The `entries`. Both they and the coordinates lie along the first axis."""

    @abstractmethod
    def link(self, coordinate: float) -> float:
        """The variance-stabilising scale, on which the profile is nearly quadratic."""

    @abstractmethod
    def inverse_link(self, linked: float) -> float: ...

    @abstractmethod
    def value(self, coordinate: float) -> float:
        """The SD or the correlation."""

    def link_slope(self, coordinate: float) -> float:
        return (self.link(coordinate + _DIFFERENCE) - self.link(coordinate - _DIFFERENCE)) / (2 * _DIFFERENCE)

    def derivatives(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Of `loadings`: (entries, coordinates) and (entries, coordinates, coordinates)."""
        steps, centre = _DIFFERENCE * np.eye(len(coordinates)), coordinates[:, None]
        first = (self.loadings(centre + steps) - self.loadings(centre - steps)) / (2 * _DIFFERENCE)
        corners = [
            i * j * self.loadings(centre[..., None] + i * steps[..., None] + j * steps[:, None])
            for i in (1, -1)
            for j in (1, -1)
        ]
        return first, np.sum(corners, axis=0) / (2 * _DIFFERENCE) ** 2


class SdChart(Chart):
    """The SD as a multiple of `noise`, which is the standard error of a typical group's own coefficient."""

    least_error = math.sqrt(0.5)

    def __init__(self, loadings: Floats, row: int, column: int, noise: float, is_lognormal: bool) -> None:
        self.entries, self.is_lognormal = [(row, column)], is_lognormal
        mean, sd = loadings[row, 0], loadings[row, column]
        self.noise, self.estimate = noise, np.array([sd / noise])
        if is_lognormal:  # `noise` is that of the logarithm, whose mean is the second coordinate
            self.entries.append((row, 0))
            self.noise = noise * math.exp(mean)
            self.estimate = np.array([math.sqrt(math.exp(sd**2) * math.expm1(sd**2)) / noise, mean])
        self.edges = 0.0, _WIDEST_RATIO * math.hypot(1, self.estimate[0])

    def loadings(self, coordinates: Floats) -> Floats:
        sd = self.noise * coordinates[0]
        if not self.is_lognormal:
            return np.array([sd])
        square = (sd / np.exp(coordinates[1])) ** 2  # w (w - 1), where w is exp(the variance of the logarithm)
        log_sd = np.sqrt(np.log1p(square / (0.5 + np.sqrt(0.25 + square))))
        return np.array([np.copysign(log_sd, sd), coordinates[1]])

    def link(self, coordinate: float) -> float:
        return math.log1p(coordinate**2) / 2

    def inverse_link(self, linked: float) -> float:
        return math.sqrt(math.expm1(2 * linked))

    def value(self, coordinate: float) -> float:
        return self.noise * coordinate if coordinate < self.edges[1] else math.inf


class CorrelationChart(Chart):
    """The correlation's arcsine, and the logarithms of the two SDs on the normal scale. Neither SD may be 0."""

    least_error, edges = 1.0, (-math.pi / 2, math.pi / 2)

    def __init__(self, loadings: Floats, rows: list[int], columns: list[int], noise: Floats, signs: Floats) -> None:
        self.entries = [(rows[1], columns[0]), (rows[0], columns[0]), (rows[1], columns[1])]
        self.is_lognormal = (signs != 0).tolist()
        self.sign = float(np.prod(signs[signs != 0]))
        sd, covariance = np.linalg.norm(loadings[rows, 1:], axis=1), loadings[rows[0], 1:] @ loadings[rows[1], 1:]
        correlation = (math.expm1(covariance) if all(self.is_lognormal) else covariance) / self._product(sd)
        self.estimate = np.array([np.arcsin(np.clip(self.sign * correlation, -1, 1)), *np.log(sd)])
        self.attenuation = float(np.prod(sd / np.hypot(sd, noise)))  # of the correlation of the groups' own estimates

    def _product(self, sd: Floats) -> Floats:
        """Of the two SDs, with the coefficient of variation in place of a lognormal's."""
        first, second = (np.sqrt(np.expm1(s**2)) if log else s for s, log in zip(sd, self.is_lognormal, strict=True))
        return np.asarray(first * second)

    def loadings(self, coordinates: Floats) -> Floats:
        sd = np.exp(coordinates[1:])
        covariance = self.sign * np.sin(coordinates[0]) * self._product(sd)
        if all(self.is_lognormal):
            covariance = np.log1p(np.maximum(covariance, -1))
        # Lognormals cannot have every correlation. Taking the nearest that they can have only widens the interval.
        normal = np.clip(covariance / (sd[0] * sd[1]), -1, 1)
        return np.array([sd[1] * normal, sd[0], sd[1] * np.sqrt(1 - normal**2)])

    def link(self, coordinate: float) -> float:
        return math.atanh(self.attenuation * math.sin(coordinate))

    def inverse_link(self, linked: float) -> float:
        return math.asin(np.clip(math.tanh(linked) / self.attenuation, -1, 1))

    def value(self, coordinate: float) -> float:
        return math.sin(coordinate)
