"""Each row's linear predictor, its expected outcome given its stratum's total, and its residual."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats
from clogit.engine.columns import Columns, magnitudes, weighted_sum
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.inference.combinations import CANCELS, direction_limits
from clogit.sample.account import Account
from clogit.sample.new_data import NewRows, with_totals
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients, Solution

_DECISIVE_LOG_ODDS = 800.0  # a gap in log-odds beyond which a chance rounds to 0
POPULATION_DRAWS = 4096  # how many draws of the random coefficients a prediction averages


def along_direction(columns: Columns, direction: Floats, rows: int) -> tuple[Floats, Floats]:
    """X @ direction, and the differences in it that can be mere rounding error.

    A sum that cancels is exactly 0, so that it equals a row of zeros, which has no slack.
    """
    weights = CANCELS * np.abs(direction) * (np.count_nonzero(direction) > 1)
    slack = weighted_sum(magnitudes(columns, weights), weights, None, rows)
    values = weighted_sum(columns, direction, None, rows)
    return np.where(np.abs(values) < slack, 0.0, values), slack


def predict_linear(coefficients: Coefficients, rows: NewRows) -> Floats:
    """x'beta + offset for new rows."""
    return np.where(rows.missing, np.nan, linear_predictor(coefficients, rows.columns, rows.offset, len(rows.missing)))


def predict_expected(coefficients: Coefficients, sample: Sample, cases: Any, account: Account) -> Floats:
    """The expected outcomes of a `new_sample`. Every result predicts through this."""
    return expected_outcomes(coefficients, with_totals(sample, cases, account), sample.options)


def expected_outcomes(coefficients: Coefficients, problem: Problem, options: Options) -> Floats:
    """The expected outcomes of new strata. They are NaN where separation leaves them undetermined."""
    problem, is_open = at_limit(coefficients, problem)
    return np.where(is_open, np.nan, options.family.expected(problem, coefficients.beta, options.thread_count))


def at_limit(coefficients: Coefficients, problem: Problem) -> tuple[Problem, Bools | bool]:
    """New strata with a large offset in place of the infinite terms, and the rows that are undetermined."""
    _require_known_effects(coefficients, problem)
    if coefficients.divergent is None:
        return problem, False
    offset, is_open = _limit_as_offset(coefficients, coefficients.divergent, problem)
    return replace(problem, offset=offset), is_open


def possible_cases(coefficients: Coefficients, problem: Problem) -> tuple[Bools, Bools]:
    """In new strata of one case, the rows that can be the case under separation, and the undetermined rows."""
    _require_known_effects(coefficients, problem)
    if coefficients.divergent is None:
        return np.ones(problem.rows, np.bool_), np.zeros(problem.rows, np.bool_)
    offset, is_open = _limit_as_offset(coefficients, coefficients.divergent, problem)
    with np.errstate(invalid="ignore"):  # rows left out may hold anything
        lift = pd.Series(offset - (0.0 if problem.offset is None else problem.offset))
    return (lift > lift.groupby(problem.strata.of_row).transform("max") - _DECISIVE_LOG_ODDS / 2).to_numpy(), is_open


def _require_known_effects(coefficients: Coefficients, problem: Problem) -> None:
    for column, direction in zip(coefficients.aliased, coefficients.aliases.T, strict=True):
        if _ranks_within_strata(problem, direction).any():
            raise unknown_effect(problem.names[column])


def unknown_effect(name: str) -> DataError:
    return DataError(
        f"In the new strata '{name}' varies as it did not in the fitted ones, so its effect is unknown. Refit without "
        "that term."
    )


def fitted_predictor(sample: Sample, coefficients: Coefficients) -> Floats:
    problem = sample.problem
    predictor = linear_predictor(coefficients, problem.columns, problem.offset, problem.rows)
    predictor[problem.strata.of_row < 0] = np.nan
    return predictor


def fitted_outcomes(sample: Sample, solution: Solution) -> Floats:
    problem, options = sample.problem, sample.options
    if options.family.expands:
        problem.verify_unchanged()
        return expected_outcomes(solution.coefficients, sample.first_choices(), options)
    if "pairwise" not in options.features:
        return problem.response.expected(solution.residuals(problem.rows))
    problem.verify_unchanged()  # those rows were packed as pairs, so they are read again
    rest = problem if solution.perfect is None else problem.without_rows(solution.perfect)
    expected = options.family.expected(rest, solution.coefficients.beta, options.thread_count)
    return np.where((rest.strata.of_row < 0) & (problem.strata.of_row >= 0), problem.response.y, expected)


def weighted_residuals(sample: Sample, solution: Solution) -> Floats:
    """Observed less expected outcomes, with every weight applied, so that X' residuals is the score."""
    problem = sample.problem
    values = solution.residuals(problem.rows)
    if problem.stratum_weights is not None:
        values *= problem.stratum_weights[problem.strata.of_row]
    if sample.screened.missing is not None:
        values[sample.screened.missing] = np.nan
    return values


def linear_predictor(
    coefficients: Coefficients, columns: Columns, offset: Floats | None, rows: int, own: slice | list[int] = slice(None)
) -> Floats:
    """x'beta + offset, with aliased terms at 0. Infinite or NaN in the rows that a diverging term reaches.

    In a multinomial model, `own` holds the coefficients of one outcome.
    """
    predictor = weighted_sum(columns, coefficients.beta[own], offset, rows)
    if coefficients.divergent is not None:
        for direction, limit in zip(coefficients.divergent[own].T, direction_limits(coefficients), strict=True):
            z = along_direction(columns, direction, rows)[0]
            moved = np.flatnonzero(abs(z) > 0)
            with np.errstate(invalid="ignore"):
                predictor[moved] += z[moved] * limit
    return predictor


def _ranks_within_strata(problem: Problem, direction: Floats) -> Floats:
    """0, 1, ... for the distinct values of X @ direction in each informative stratum, and 0 elsewhere."""
    (values, slack), stratum = along_direction(problem.columns, direction, problem.rows), problem.strata.of_row
    rows, ranks = np.flatnonzero(problem.strata.informative_rows()), np.zeros(len(values))
    some_value = np.zeros(len(problem.strata.sizes))
    some_value[stratum[rows]] = values[rows]
    if (np.abs(values[rows] - some_value[stratum[rows]]) > slack[rows]).any():
        rows = rows[np.lexsort((values[rows], stratum[rows]))]
        rises = np.cumsum(np.diff(values[rows], prepend=values[rows[0]]) > slack[rows])
        ranks[rows] = rises - pd.Series(rises).groupby(stratum[rows]).transform("first").to_numpy()
    return ranks


def _limit_as_offset(coefficients: Coefficients, divergent: Floats, problem: Problem) -> tuple[Floats, Bools]:
    """An offset that orders rows as the diverging terms do, and the rows of strata where that order is unknown."""
    stratum, count = problem.strata.of_row + 1, len(problem.strata.sizes) + 1
    offset = np.zeros(len(stratum)) if problem.offset is None else problem.offset.copy()
    finite = weighted_sum(problem.columns, coefficients.beta, problem.offset, len(stratum))
    gap = _DECISIVE_LOG_ODDS + 2 * np.abs(finite[stratum > 0]).max(initial=0.0)
    # A stratum is undetermined if a separating direction has an unknown sign. With several directions it is also
    # undetermined, unless the rows that rank first along all of them can hold the stratum's total.
    directions, is_unsigned, is_leading = np.zeros(count), np.zeros(count, np.bool_), np.ones(len(stratum), np.bool_)
    for direction, limit in zip(divergent.T, direction_limits(coefficients), strict=True):
        ranks = _ranks_within_strata(problem, direction)
        highest = np.zeros(count)
        np.maximum.at(highest, stratum, ranks)
        directions += highest > 0
        if np.isnan(limit):
            is_unsigned |= highest > 0
        else:
            offset += np.sign(limit) * gap * ranks
            is_leading &= ranks == (highest[stratum] if limit > 0 else 0)
    is_held = np.append(True, problem.without_rows(~is_leading).response.most_cases >= problem.strata.cases)
    return offset, (is_unsigned | ((directions > 1) & ~is_held))[stratum]
