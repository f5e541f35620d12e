"""A row's chance, averaged over its group's posterior or, for a new group, over the population."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.columns import Columns, weighted_sum
from clogit.engine.kernels.tiles import aligned_slabs
from clogit.engine.problem import Problem
from clogit.families.logit.family import LOGIT
from clogit.groups.likelihoods import rows_of
from clogit.inference.prediction import POPULATION_DRAWS, at_limit
from clogit.mixed.kernels import mean_chances
from clogit.mixed.population import Population
from clogit.mixed.random import RandomCoefficients
from clogit.sample.options import Options
from clogit.solve.solution import Coefficients
from clogit.threads import map_in_order

_PIECE = 2**22  # rows times points that a thread takes at once: a few milliseconds
_COPIED_ROWS = 2**18  # rows times points that go through the engine at once
_FEWEST_DRAWS, _CHEAP_ROWS = 512, 2**27  # the second is rows times draws that take a fifth of a second
_DRAWS_PER_SD = 800  # a chance's error is about twice the predictor's SD over the draws, so this leaves 0.0025


def draws_needed(population: Population, within: Floats, rows: int) -> int:
    """For a new group's chances. `within` is the random columns' covariance within the strata of the fitted `rows`."""
    sd = np.sqrt(np.trace(population.spread(population.parameters) @ within))
    draws = np.clip(max(_DRAWS_PER_SD * sd, _CHEAP_ROWS / rows), _FEWEST_DRAWS, POPULATION_DRAWS)
    return 1 << (int(draws) - 1).bit_length()


def _means(random: RandomCoefficients) -> Floats:
    return random.population.means(random.population.parameters)[: len(random.terms)]


def group_shift(random: RandomCoefficients, columns: Columns, group: Codes) -> Floats:
    """What a group's posterior mean adds to each row's predictor. It is 0 where `group` is -1."""
    deviations = np.vstack([random.posteriors.mean - _means(random), np.zeros(len(random.terms))])
    return _shift(random, columns, deviations, group)


def drawn_shifts(
    random: RandomCoefficients, columns: Columns, group: Codes, rng: np.random.Generator
) -> Iterator[Floats]:
    """The same, again and again, for groups that are drawn from the population."""
    members = random.population.draws(POPULATION_DRAWS, random.population.parameters)[:, : len(random.terms)]
    while True:
        yield _shift(random, columns, rng.choice(members, group.max() + 2) - _means(random), group)


def _shift(random: RandomCoefficients, columns: Columns, deviations: Floats, group: Codes) -> Floats:
    with np.errstate(invalid="ignore"):  # rows left out may hold anything
        return np.asarray(
            sum(columns[j] * each[group] for j, each in zip(random.population.columns, deviations.T, strict=False))
        )


class _Strata(NamedTuple):
    """Some strata, with their rows in order.

    Attributes:
        x: (rows, q) the random columns.
        predictor: (rows,) at the population's means.
        counts: (rows,).
        first_row: (strata + 1,).
        group: (strata,) whose points each takes.
    """

    x: Floats
    predictor: Floats
    counts: Floats
    first_row: Ints
    group: Ints


def average_outcomes(
    random: RandomCoefficients, coefficients: Coefficients, problem: Problem, options: Options, group: Codes
) -> Floats:
    """`group` is each row's place among the fitted groups, or -1."""
    (problem, is_open), population = at_limit(coefficients, problem), random.population
    strata, q, threads, is_count = problem.strata, len(random.terms), options.thread_count, options.family.is_count
    result = problem.response.expected(np.zeros(problem.rows))  # right where a stratum's total settles its outcomes
    predictor = weighted_sum(problem.columns, coefficients.beta, problem.offset, problem.rows)
    of_stratum = np.full(len(strata.sizes) + 1, -1)
    of_stratum[strata.of_row] = group
    is_known, is_lone = of_stratum[:-1] >= 0, (np.minimum(strata.cases, strata.controls) == 1) | is_count

    def gathered(chosen: Ints) -> tuple[Ints, _Strata]:
        rows, place = rows_of(strata, chosen)
        x = np.stack([problem.columns[j][rows] for j in population.columns[:q]], axis=1, dtype=np.float64)
        counts = np.broadcast_to(problem.response.counts, problem.rows)[rows].astype(np.float64)
        first_row = np.searchsorted(place, np.arange(len(chosen) + 1, dtype=np.int32))
        return rows, _Strata(x, predictor[rows], counts, first_row, of_stratum[chosen].clip(0))

    for known in np.unique(is_known[strata.informative]):
        if known:
            points = random.posteriors.deviations(population) + random.posteriors.mean[..., None]
        else:
            points = population.draws(random.estimation.draws, population.parameters)[:, :q].T[None]
        points = np.ascontiguousarray(points - _means(random)[:, None])
        is_own = strata.informative & (is_known == known)
        if len(chosen := np.flatnonzero(is_own & is_lone)):
            rows, some = gathered(chosen)
            totals = strata.cases[chosen].repeat(np.diff(some.first_row))
            # The one control of a stratum is its one case, with the predictors negated.
            sign = np.where((totals == 1) | is_count, 1.0, -1.0)
            chances = _one_case(
                some._replace(x=some.x * sign[:, None], predictor=some.predictor * sign), points, threads
            )
            result[rows] = np.where(sign > 0, totals * chances, 1 - chances)
        if len(chosen := np.flatnonzero(is_own & ~is_lone)):
            rows, some = gathered(chosen)
            result[rows] = _several_cases(some, strata.cases[chosen], points, threads)
    return np.where(is_open, np.nan, result)


def _one_case(strata: _Strata, points: Floats, threads: int) -> Floats:
    first_row, chances = strata.first_row, np.empty(len(strata.x))

    def fill(piece: Ints) -> None:
        own = first_row[piece[0] : piece[-1] + 2]
        memory = aligned_slabs(int(np.diff(own).max()), 2)
        mean_chances(*strata._replace(first_row=own, group=strata.group[piece]), points, memory, chances)

    cuts = np.flatnonzero(np.diff(first_row[:-1] * points.shape[2] // _PIECE)) + 1
    map_in_order(fill, np.split(np.arange(len(strata.group)), cuts), threads)
    return chances


def _several_cases(strata: _Strata, cases: Floats, points: Floats, threads: int) -> Floats:
    """Through the engine, with a copy of the strata for each of several points."""
    sizes, rows = np.diff(strata.first_row), len(strata.x)
    copies = min(points.shape[2], 1 << max(_COPIED_ROWS // rows, 1).bit_length() - 1)
    codes, group = (
        np.arange(copies * len(sizes), dtype=np.int32).repeat(np.tile(sizes, copies)),
        strata.group.repeat(sizes),
    )
    counts = np.tile(strata.counts, copies) if (strata.counts != 1).any() else 1
    response = LOGIT.response(np.zeros(len(codes), np.bool_), counts, codes, copies * len(sizes), None, "conditional")
    response, total = response.given(np.tile(cases, copies)), np.zeros(rows)
    for first in range(0, points.shape[2], copies):
        predictors = strata.predictor + np.einsum("rj,rjc->cr", strata.x, points[group, :, first : first + copies])
        problem = Problem(response, [predictors.ravel()], ("predictor",))
        total += LOGIT.expected(problem, np.ones(1), threads).reshape(copies, rows).sum(axis=0)
    return total / int(points.shape[2])
