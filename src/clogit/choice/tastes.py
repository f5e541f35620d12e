"""A fit as a model of choice: its choosers' coefficients, and the delta method for whatever depends on them.

A quantity travels as a row: its gradient in the fit's parameters, and then its value.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats, Ints
from clogit.engine.columns import chosen_rows
from clogit.errors import DataError
from clogit.formula.slopes import Slopes
from clogit.inference.fitted import FittedModel
from clogit.inference.prediction import POPULATION_DRAWS, along_direction
from clogit.inference.variance import critical_values
from clogit.messages import some

NO_SLOPE = "Compare the shares() of two scenarios, or refit with it as a number."
_BISECTIONS = 50  # leave an angle within a few units of rounding
# Errors of integration cancel between choice sets, so a large study deals its draws out among lots of sets.
_SETS_IN_A_LOT, _FEWEST_DRAWS, _MOST_LOTS = 256, 64, 1024


class Tastes:
    """Coefficients that all choosers share. The parameters are those coefficients."""

    def __init__(self, fit: FittedModel) -> None:
        self.fit, self.variance, self.coefficients = fit, fit.estimates.variance, fit.estimates.coefficients

    def lots(self, sets: int) -> int:
        """Into how many lots to deal that many choice sets, each with draws of its own."""
        return 1

    def draws(self, lots: int) -> Floats:
        """(lots, draws, columns) coefficients."""
        return self.coefficients.beta[None, None]

    def in_parameters(self, gradients: Floats, lots: int, lot: int, draws: slice) -> Floats:
        """From gradients in those draws' coefficients, (draws, quantities, columns), to that of their sum."""
        return np.asarray(gradients[0])

    def errors(self, gradients: Floats) -> Floats:
        return self.variance.errors(gradients)

    def covariances(self, gradients: Floats, other: Floats) -> Floats:
        return self.variance.between(gradients, other)

    def degrees_of_freedom(self, gradients: Floats) -> Floats:
        return self.variance.degrees_of_freedom(gradients)

    def require_one_sign(self, slopes: Any, price: str) -> None:
        """Refuse a price whose coefficient, sparse `slopes` @ (coefficients, 1), can be 0 for some choosers."""

    def mean_ratios(self, slope: Floats) -> Floats:
        """Rows for the means of each coefficient, and last of 1, over slope @ (coefficients, 1)."""
        beta = np.append(self.coefficients.beta, 1.0)
        ratios = beta / (slope @ beta)
        rows = np.outer(ratios, -slope / (slope @ beta))
        rows[np.diag_indices(len(beta))] += 1 / (slope @ beta)
        rows[:, -1] = ratios
        return rows

    def margins(self, gradients: Floats, alpha: float) -> tuple[Floats, Floats]:
        """Standard errors, and the half widths of Wald's intervals."""
        errors, margins, varies = np.zeros(len(gradients)), np.zeros(len(gradients)), gradients.any(axis=1)
        if varies.any():
            errors[varies] = self.errors(gradients[varies])
            margins[varies] = errors[varies] * critical_values(alpha, self.degrees_of_freedom(gradients[varies]))
        return errors, margins


class RandomTastes(Tastes):
    """Coefficients that vary over a population. The parameters are its means and the factor of its covariance."""

    def __init__(self, fit: FittedModel, random: Any) -> None:
        super().__init__(fit)
        self.population, self.groups = random.population, len(random.groups)
        self._normals: dict[int, Floats] = {}

    def lots(self, sets: int) -> int:
        return min(1 << max(sets // _SETS_IN_A_LOT, 1).bit_length() - 1, _MOST_LOTS)

    def normals(self, lots: int) -> Floats:
        if lots not in self._normals:
            count = max(POPULATION_DRAWS, lots * _FEWEST_DRAWS)
            self._normals[lots] = self.population.normals(count).reshape(lots, count // lots, -1)
        return self._normals[lots]

    def draws(self, lots: int) -> Floats:
        population, (_, each, _) = self.population, self.normals(lots).shape
        draws = np.zeros((lots * each, len(self.coefficients.beta)))
        draws[:, population.columns] = population.draws(lots * each, population.parameters)
        return draws.reshape(lots, each, -1)

    def in_parameters(self, gradients: Floats, lots: int, lot: int, draws: slice) -> Floats:
        population = self.population
        return np.asarray(population.in_parameters(gradients[..., population.columns], self.normals(lots)[lot, draws]))

    def errors(self, gradients: Floats) -> Floats:
        return np.asarray(np.sqrt(((gradients @ self.population.covariance) * gradients).sum(axis=1).clip(0)))

    def covariances(self, gradients: Floats, other: Floats) -> Floats:
        return np.asarray(gradients @ (self.population.covariance @ other))

    def degrees_of_freedom(self, gradients: Floats) -> Floats:
        """As for the means. The covariance is learnt by comparing groups, too."""
        columns = self.population.columns
        of_means = np.zeros((len(gradients), len(self.coefficients.beta)))
        of_means[:, columns] = gradients[:, : len(columns)]
        needs_spread = gradients[:, len(columns) :].any(axis=1)
        return np.where(needs_spread, self.groups - 1, self.variance.degrees_of_freedom(of_means))

    def require_one_sign(self, slopes: Any, price: str) -> None:
        names, signs, is_used = self.fit.design.names, self.population.signs, (slopes != 0).astype(np.int64)
        for j, sign in zip(self.population.columns, signs, strict=False):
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

    def mean_ratios(self, slope: Floats) -> Floats:
        population = self.population
        random_price = np.flatnonzero(slope[population.columns[: len(population.signs)]])

        def ratios(parameters: Any) -> Any:
            if len(random_price):
                return population.mean_ratios(parameters, random_price[0]) / slope[population.columns[random_price[0]]]
            means = np.append(population.means(parameters), 1.0)
            return means / (slope[[*population.columns, -1]] @ means)

        rows = np.zeros((len(slope), len(population.parameters) + 1))
        rows[[*population.columns, -1]] = np.column_stack([population.slopes(ratios).T, ratios(population.parameters)])
        return rows


def tastes_of(fit: FittedModel) -> Tastes:
    if not isinstance(fit, FittedModel):
        raise DataError(
            f"The first argument must be what clogit.fit returns, with standard errors, not a {type(fit).__name__}."
        )
    fit.estimates.options.require("choices")
    random = getattr(fit, "random", None)
    return Tastes(fit) if random is None else RandomTastes(fit, random)


def free_directions(fit: FittedModel) -> list[Floats]:
    """Those along which the data do not fix the coefficients: by collinearity, or by separation."""
    coefficients = fit.estimates.coefficients
    return [*coefficients.aliases.T, *(() if coefficients.divergent is None else coefficients.divergent.T)]


def require_known(fit: FittedModel, slopes: Slopes, rows: Ints, name: str) -> None:
    """Refuse an attribute whose effect in these rows the fit does not give."""
    for direction in free_directions(fit):
        if not (own := np.append(direction, 0.0)[slopes.positions]).any():
            continue
        moves, slack = along_direction(chosen_rows(slopes.columns, rows), own, len(rows))
        if (np.abs(moves) > slack).any():
            terms = [fit.design.names[j] for j in np.flatnonzero(direction)]
            raise DataError(
                f"This needs the effect of {name!r}, but the fit has no finite estimate of its own for {some(terms)} "
                "(see the summary). Refit without the terms that are aliased, or if one is infinite, with "
                'method="firth".'
            )


def fieller_limits(tastes: Tastes, ratios: Floats, errors: Floats, reciprocal: Floats, alpha: float) -> Floats:
    """(ratios, 2) for each N / D, the r at which N - r D is just significant by its own test.

    `errors` are those of the `ratios`, and `reciprocal` is the row of 1 / D.
    """
    # N - r D is D u, where u is the ratio less r, and its gradient is D (of_ratio + u of_denominator).
    of_denominator = -reciprocal[:-1] / reciprocal[-1]
    (relative_error,), (relative_margin,) = tastes.margins(of_denominator[None], alpha)
    limits: Floats = np.where(np.isnan(errors + relative_margin), np.nan, ratios[:, -1])[:, None].repeat(2, axis=1)
    varies = errors > 0
    if relative_margin >= 1:
        limits[varies] = -math.inf, math.inf
    if not (relative_margin < 1 and varies.any()):
        return limits
    firsts, second = ratios[varies, :-1] / errors[varies, None], of_denominator / (relative_error or 1)
    correlations, df = tastes.covariances(firsts, second), tastes.variance.df_in_planes(firsts, second)
    if df is None:
        fewer = np.minimum(tastes.degrees_of_freedom(firsts), tastes.degrees_of_freedom(second[None]))
        critical = critical_values(alpha, fewer)
    # Bisect the angle at which u = error tan(angle), which brings an infinite u within reach.
    inner, outer = np.zeros((2, len(firsts))), np.outer([1, -1], np.full(len(firsts), math.pi / 2))
    for _ in range(_BISECTIONS):
        angle = (inner + outer) / 2
        a, b = np.cos(angle), np.sin(angle) * relative_error
        if df is not None:
            critical = critical_values(alpha, df(a, b))
        is_beyond = np.sin(angle) ** 2 > critical**2 * (a * a + 2 * a * b * correlations + b * b)
        inner, outer = np.where(is_beyond, inner, angle), np.where(is_beyond, angle, outer)
    limits[varies] -= (errors[varies] * np.where(np.abs(outer) < math.pi / 2, np.tan(outer), outer * math.inf)).T
    return limits


def table(estimates: Floats, errors: Floats, low: Floats, high: Floats, index: pd.Index[Any]) -> pd.DataFrame:
    return pd.DataFrame({"estimate": estimates, "std_error": errors, "conf_low": low, "conf_high": high}, index)
