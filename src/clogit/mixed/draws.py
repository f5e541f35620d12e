"""Draws of a mixed fit's coefficients, for means over its population."""

from __future__ import annotations

from typing import Any

import numpy as np

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.inference.delta import Quantity
from clogit.inference.draws import Draws
from clogit.inference.estimates import Estimates
from clogit.inference.prediction import POPULATION_DRAWS
from clogit.mixed.population import Population

# Errors of integration cancel between choice sets, so a large study deals its draws out among lots of sets.
_SETS_IN_A_LOT, _FEWEST_DRAWS, _MOST_LOTS = 256, 64, 1024
_MEDIAN_DRAWS, _NEAR_MEDIAN = 2**16, 2**10  # the second, on each side, are within 0.04 SD of a normal's median


class PopulationDraws(Draws):
    """The parameters are the population's means and the factor of its covariance."""

    is_one = False

    def __init__(self, estimates: Estimates, population: Population) -> None:
        super().__init__(estimates)
        self.variance = population.variance
        self._population, self._names, self._normals = population, estimates.names, dict[int, Floats]()

    def lots(self, sets: int) -> int:
        return min(1 << max(sets // _SETS_IN_A_LOT, 1).bit_length() - 1, _MOST_LOTS)

    def normals(self, lots: int) -> Floats:
        if lots not in self._normals:
            count = max(POPULATION_DRAWS, lots * _FEWEST_DRAWS)
            self._normals[lots] = self._population.normals(count).reshape(lots, count // lots, -1)
        return self._normals[lots]

    def values(self, lots: int) -> Floats:
        population, (_, each, _) = self._population, self.normals(lots).shape
        draws = np.zeros((lots * each, len(self.coefficients.beta)))
        draws[:, population.columns] = population.draws(lots * each, population.parameters)
        return draws.reshape(lots, each, -1)

    def in_parameters(self, gradients: Floats, lots: int, lot: int, draws: slice) -> Floats:
        return self._population.in_parameters(gradients[..., self._population.columns], self.normals(lots)[lot, draws])

    def require_one_sign(self, slopes: Any, price: str) -> None:
        names, is_used = self._names, (slopes != 0).astype(np.int64)
        for j, sign in zip(self._population.columns, self._population.signs, strict=False):
            has_it = is_used[:, [j]].sum(axis=1) > 0
            if has_it.any() and not sign:
                raise DataError(
                    f"The coefficient of {names[j]} is normal, so some choosers have one near 0, and an amount in "
                    f"money has no mean. Make {price} a fixed term, or give its coefficient one sign with "
                    f'lognormal={{"{names[j]}": "negative"}}.'
                )
            if (has_it & (is_used.sum(axis=1) > 1)).any():
                raise DataError(
                    f"The effect of {price} is the lognormal coefficient of {names[j]} plus that of another term, so "
                    f"it may be 0 for some choosers, and an amount in money has no mean. Keep {price} in one term."
                )

    def mean_ratios(self, numerators: Floats, denominator: Floats) -> Quantity:
        population, own = self._population, [*self._population.columns, -1]
        random_price = np.flatnonzero(denominator[population.columns[: len(population.signs)]])

        def ratios(parameters: Any) -> Any:
            if len(random_price):
                price = random_price[0]
                return numerators[:, own] @ population.mean_ratios(parameters, price) / denominator[own[price]]
            means = np.append(population.means(parameters), 1.0)
            return numerators[:, own] @ means / (denominator[own] @ means)

        return population.quantity(ratios)

    def spread_of_ratios(self, numerators: Floats, denominator: Floats) -> tuple[Quantity, Quantity]:
        population, own = self._population, [*self._population.columns, -1]
        above, below, q = numerators[:, own], denominator[own], len(population.signs)
        random_price = np.flatnonzero(below[:q])

        def variances(parameters: Any) -> Any:
            if not len(random_price):
                spreads = (above[:, :q] @ population.spread(parameters) * above[:, :q]).sum(axis=1)
                return spreads / (below @ np.append(population.means(parameters), 1.0)) ** 2
            factor, tilted = population.tilted(parameters, price := random_price[0], 2)
            squares = (above[:, :q] @ population.spread(tilted) * above[:, :q]).sum(axis=1)
            squares = squares + (above @ np.append(population.means(tilted), 1.0)) ** 2
            return (factor * squares - (above @ population.mean_ratios(parameters, price)) ** 2) / below[price] ** 2

        values, gradients = population.quantity(variances)
        sds = np.sqrt(values.clip(0))
        return self._medians(above, below), Quantity(sds, gradients / np.where(sds > 0, 2 * sds, np.inf)[:, None])

    def _medians(self, above: Floats, below: Floats) -> Quantity:
        """A median's gradient is the mean gradient of the ratios near it.

        Each draw has its mirror image, so the median of any rising function of one normal variable is exact.
        """
        population, normals = self._population, self._population.normals(_MEDIAN_DRAWS // 2).astype(np.float64)
        normals, half = np.vstack([normals, -normals]), _MEDIAN_DRAWS // 2
        draws = np.insert(population.at(normals, population.parameters), len(below) - 1, 1.0, axis=1)
        prices, medians, gradients = draws @ below, [], []
        for row in above:
            ratios = draws[:, row != 0] @ row[row != 0] / prices
            order = np.argpartition(ratios, [half - _NEAR_MEDIAN, half - 1, half, half + _NEAR_MEDIAN])
            near = order[half - _NEAR_MEDIAN : half + _NEAR_MEDIAN]
            slopes = (row - ratios[near, None] * below)[:, :-1] / prices[near, None]
            medians.append(ratios[order[half - 1 : half + 1]].mean())
            gradients.append(population.in_parameters(slopes[:, None], normals[near])[0] / len(near))
        return Quantity(np.array(medians), np.array(gradients))
