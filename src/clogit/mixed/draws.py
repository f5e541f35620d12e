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
