"""New outcomes from a fit, given each stratum's total."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import Seed, generator, is_number, whole_number
from clogit.arrays import Ints
from clogit.engine.columns import weighted_sum
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.formula.names import column_of
from clogit.inference.model import Model
from clogit.inference.prediction import at_limit
from clogit.messages import shown
from clogit.sample.family import EqualStrata
from clogit.sample.new_data import NewData, new_sample, with_totals
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients

MOST_OUTCOMES = 200_000_000  # 1.6 GB
_AT_ONCE = 2**21  # outcomes, so that the temporary arrays stay small


def simulate(model: Model, new: NewData, draws: int, seed: Seed, params: Any) -> pd.DataFrame:
    model.options.require("simulation")
    draws, rng, coefficients = whole_number("draws", draws, least=1), generator(seed), _coefficients(model, params)
    sample, problem = _rows(model, new)
    if draws * problem.rows > MOST_OUTCOMES:
        raise DataError(
            f"{draws:,} draws of {problem.rows:,} rows exceed the limit of {MOST_OUTCOMES:,} outcomes. Take fewer "
            "draws at a time, each time with another seed."
        )
    (problem, is_open), family = at_limit(coefficients, problem), model.options.family
    predictor = np.where(
        is_open, np.nan, weighted_sum(problem.columns, coefficients.beta, problem.offset, problem.rows)
    )
    dispersion = model.dispersion if family.is_quasi else 1.0
    observed = None if sample.screened.source.outcome is None else sample.screened.y
    counts, rectangles = np.broadcast_to(problem.response.counts, problem.rows), list(_by_size(problem))
    outcomes, done = np.full((draws, problem.rows), np.nan), 0
    for shift, times in model.own_effects(sample, draws, rng):
        shifted = predictor + shift
        for strata, rows in rectangles:
            is_known = ~np.isnan(shifted[rows]).any(axis=1)
            rows, totals = rows[is_known], problem.strata.cases[strata[is_known]]
            block = EqualStrata(shifted[rows], totals, counts[rows], None if observed is None else observed[rows])
            for start in range(done, done + times if rows.size else 0, step := max(_AT_ONCE // max(rows.size, 1), 1)):
                stop = min(start + step, done + times)
                outcomes[start:stop, rows] = family.draw(rng, block, stop - start, dispersion)
        done += times
    table = outcomes.astype(np.int64) if (outcomes == np.floor(outcomes)).all() else outcomes
    return pd.DataFrame(table.T, sample.row_index, pd.RangeIndex(draws, name="draw"), copy=False)


def _rows(model: Model, new: NewData) -> tuple[Sample, Problem]:
    """The rows, and their problem with each stratum's total."""
    if new.data is None:
        new.refuse_without_data()
        sample = model.rows("simulate() without data")
        return sample, sample.problem
    account = model.estimates.facts.account
    sample = new_sample(model.design, model.options, account, new, reads_outcome=True)
    if model.options.family.expands:
        new.refuse(["cases"], "a ranking has no total")
        return sample, sample.problem
    return sample, with_totals(sample, new.cases, account)


def _coefficients(model: Model, params: Any) -> Coefficients:
    coefficients = model.draws().coefficients
    if params is None:
        return coefficients
    if not isinstance(params, Mapping | pd.Series):
        raise DataError(f'params= takes a dict of coefficients by name, such as {{"dose": 0.4}}, not {shown(params)}.')
    if not model.draws().is_one:
        raise DataError("params= is for coefficients that every stratum shares. Leave it out, or fit a plain model.")
    if coefficients.limits is not None:
        raise DataError('Under separation the coefficients cannot change one at a time. Refit with method="firth".')
    beta = coefficients.beta.copy()
    for name, value in params.items():
        if not is_number(value):
            raise DataError(f"The coefficient of {name} must be a finite number, not {shown(value)}.")
        if (column := column_of(model.design, str(name))) in coefficients.aliased:
            raise DataError(f"{name} is aliased in the fit, so its coefficient cannot be set. Leave it out.")
        beta[column] = value
    return coefficients._replace(beta=beta)


def _by_size(problem: Problem) -> Iterator[tuple[Ints, Ints]]:
    """For each size: (strata,) those that have it, and (strata, size) their rows."""
    of_row, sizes = problem.strata.of_row, problem.strata.sizes
    order, starts = np.argsort(of_row, kind="stable")[len(of_row) - int(sizes.sum()) :], sizes.cumsum() - sizes
    for size, strata in pd.Series(sizes).groupby(sizes).indices.items():
        if size:
            yield np.asarray(strata), order[starts[strata, None] + np.arange(sizes[strata[0]])]
