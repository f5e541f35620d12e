"""A row's chance, averaged over its group's posterior or, for a new group, over the population."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from clogit.arrays import Codes, Floats
from clogit.engine.columns import Columns
from clogit.engine.problem import Problem
from clogit.inference.prediction import POPULATION_DRAWS, expected_outcomes
from clogit.mixed.random import RandomCoefficients
from clogit.sample.options import Options
from clogit.solve.solution import Coefficients


def _shift(random: RandomCoefficients, columns: Columns, deviations: Iterable[Floats]) -> Floats:
    """What the random coefficients' `deviations` from the population's means add to each row's predictor."""
    with np.errstate(invalid="ignore"):  # rows left out may hold anything
        return np.asarray(
            sum(columns[j] * each for j, each in zip(random.population.columns, deviations, strict=False))
        )


def _means(random: RandomCoefficients) -> Floats:
    return random.population.means(random.population.parameters)[: len(random.terms)]


def group_shift(random: RandomCoefficients, columns: Columns, group: Codes) -> Floats:
    """The posterior mean of `_shift`, which is 0 where `group` is -1."""
    deviations = np.vstack([random.posteriors.mean - _means(random), np.zeros(len(random.terms))])
    return _shift(random, columns, (each[group] for each in deviations.T))


def average_outcomes(
    random: RandomCoefficients, coefficients: Coefficients, problem: Problem, options: Options, group: Codes
) -> Floats:
    """`group` is each row's place among the fitted groups, or -1."""
    posteriors, offset = random.posteriors, 0.0 if problem.offset is None else problem.offset

    def of_known() -> Iterator[tuple[Floats, float]]:
        centre = group_shift(random, problem.columns, group)
        for point in posteriors.deviations(random.population).T:
            yield centre + _shift(random, problem.columns, (each[group] for each in point)), 1 / posteriors.points

    def of_new() -> Iterator[tuple[Floats, float]]:
        draws = random.population.draws(POPULATION_DRAWS, random.population.parameters)[:, : len(random.terms)]
        for deviations in draws - _means(random):
            yield _shift(random, problem.columns, deviations), 1 / POPULATION_DRAWS

    result = np.full(problem.rows, np.nan)
    for rows, shifts in ((group >= 0, of_known), (group < 0, of_new)):
        if (rows & (problem.strata.of_row >= 0)).any():
            total = np.zeros(problem.rows)
            for shift, weight in shifts():
                total += weight * expected_outcomes(coefficients, replace(problem, offset=offset + shift), options)
            result[rows] = total[rows]
    return result
