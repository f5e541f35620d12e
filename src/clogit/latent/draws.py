"""The classes as draws of the coefficients, for means over the population."""

from __future__ import annotations

import warnings
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats, Ints
from clogit.errors import DataError, SeparationWarning
from clogit.formula.design import Design
from clogit.inference.delta import Quantity
from clogit.inference.draws import Draws
from clogit.inference.estimates import Estimates
from clogit.io.frames import Table
from clogit.io.labels import Labels
from clogit.latent.membership import traits_in
from clogit.latent.population import Population
from clogit.messages import joined
from clogit.sample.matching import places_among


class ClassDraws(Draws):
    """Each class is a draw, weighted by its chance. Choosers with the same traits make one lot.

    The last lot is of choosers whose traits are not known, for whom the chances are the population's shares.
    """

    is_one = False

    def __init__(self, estimates: Estimates, population: Population, design: Design, only: int | None = None) -> None:
        """With `only`, everyone is in that class."""
        super().__init__(estimates)
        self.variance, self._population, self._design, self._only = population.variance, population, design, only
        self._classes = slice(None) if only is None else slice(only, only + 1)
        self._beta = population.in_design(population.values.coefficients, len(design.names))[self._classes]
        self._sets: pd.Index[Any] | None = None
        self._traits, self._lot_of_set = np.empty((0, len(population.is_aliased))), np.empty(0, np.int64)

    def given(self, table: Table, labels: Labels) -> Draws:
        if self._population.parts(self._population.limits).coefficients[self._classes].any():
            warnings.warn(
                "Some coefficients of the classes have no finite estimate (see the summary). The standard errors take "
                "them as known, and a scenario that depends on an undetermined one has an arbitrary result.",
                SeparationWarning,
                stacklevel=4,
            )
        if self._only is not None or (traits := traits_in(self._design.membership, table, labels.codes)) is None:
            return self
        draws, is_known = copy(self), ~np.isnan(traits[:, 0])
        draws._traits, draws._lot_of_set = np.unique(traits[is_known], axis=0, return_inverse=True)
        draws._sets = labels.index()[np.flatnonzero(is_known)]
        return draws

    def deal(self, labels: Labels, sets: Ints) -> tuple[int, Ints]:
        places = np.full(len(sets), -1) if self._sets is None else places_among(labels.index(), self._sets)[sets]
        return len(self._traits) + 1, np.append(self._lot_of_set, len(self._traits))[places]

    def values(self, lots: int) -> Floats:
        return np.broadcast_to(self._beta, (lots, *self._beta.shape))

    def total(self, values: Floats, gradients: Floats, lots: int, lot: int, draws: slice) -> Quantity:
        population, gradients = self._population, gradients[..., self._population.columns]
        if self._only is not None:
            result = np.zeros((values.shape[1], len(population.parameters)))
            population.parts(result).coefficients[:, self._only] = gradients[0]
            return Quantity(values[0], result)
        mean = population.mean(values, gradients, draws, self._traits[lot] if lot < len(self._traits) else None)
        return Quantity(mean.values * len(self._beta), mean.gradients * len(self._beta))

    def require_one_sign(self, slopes: Any, price: str) -> None:
        effects = slopes @ np.column_stack([self._beta, np.ones(len(self._beta))]).T
        if (is_mixed := (effects.min(axis=1) <= 0) & (effects.max(axis=1) >= 0)).any():
            attracted = [str(k + 1) for k in np.flatnonzero(effects[is_mixed.argmax()] >= 0)]
            raise DataError(
                f"A higher {price!r} does not put off class {joined(attracted)}, as it does the others, so an amount "
                f"in money has no mean. Use willingness_to_pay(by_class=True), or move {price} out of the bracket."
            )

    def mean_ratios(self, numerators: Floats, denominator: Floats) -> Quantity:
        beta = np.column_stack([self._beta, np.ones(len(self._beta))])
        below = (beta @ denominator)[:, None]
        ratios = beta @ numerators.T / below
        gradients = (numerators - ratios[..., None] * denominator) / below[..., None]
        total = self.total(ratios, gradients[..., :-1], 1, len(self._traits), slice(None))
        return Quantity(total.values / len(beta), total.gradients / len(beta))
