"""How much each stratum matters, and how well the fit ranks cases above controls."""

from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.engine.columns import chosen_rows, weighted_sum
from clogit.engine.problem import Problem
from clogit.inference.held_out import limiting_outcomes
from clogit.inference.model import Model
from clogit.inference.prediction import expected_outcomes
from clogit.inference.ranking import Ranking, rank_cases
from clogit.sample.new_data import NewData, observed_sample
from clogit.threads import map_in_order

_CACHED_ROWS = 2**15  # whose predictor stays in the cache while the columns are added to it


def influence(model: Model) -> tuple[pd.Series, pd.Series, pd.DataFrame]:
    """By stratum: leverage, Cook's distance and dfbeta."""
    sample, solution = model.solved("influence", are_read=False)
    scores, leverage = solution.unit_scores(len(sample.problem.strata.sizes))
    if sample.options.survey is not None and (weights := sample.problem.stratum_weights) is not None:
        scores, leverage = scores * weights[:, None], leverage * weights
    changes = scores @ solution.inverse_information()
    distance = np.einsum("sj,sj->s", scores, changes) / (
        max(scores.shape[1], 1) * model.estimates.likelihood_scale.scale
    )
    dfbeta = changes if solution.basis is None else changes @ solution.basis.T
    dfbeta[:, ~np.isfinite(solution.coefficients.params)] = np.nan
    labels = sample.stratum_labels()
    return (
        pd.Series(leverage, labels, name="leverage"),
        pd.Series(distance, labels, name="cooks_distance"),
        pd.DataFrame(dfbeta, labels, list(sample.design.names), copy=False),
    )


def concordance(model: Model, new: NewData) -> float:
    """Of the case-control pairs within strata, the share whose case has the higher predictor. A tie counts a half."""
    options, coefficients = model.options, model.estimates.coefficients
    options.require("concordance")
    signs: Floats | None
    if new.data is None:
        new.refuse_without_data()
        sample, solution = model.solved("concordance() without new data")
        problem = sample.problem
        perfect = solution.perfect
        signs = None if perfect is None else np.where(perfect, np.where(problem.response.is_case, 1.0, -1.0), 0.0)
    else:
        problem = observed_sample(model.design, options, model.estimates.facts.account, new).problem
        if coefficients.aliases.size:  # refuses a term that varies here, and did not in the fit
            expected_outcomes(coefficients, problem, options)
        signs = limiting_outcomes(coefficients, problem, options)
    return ranking_of(problem, coefficients.beta, signs, options.thread_count).concordance


def ranking_of(problem: Problem, beta: Floats, signs: Floats | None, threads: int) -> Ranking:
    """Rows with `signs` from `limiting_outcomes` go above or below the rest. A stratum that is left open is tied."""

    def part(rows: Any) -> None:
        offset = None if problem.offset is None else problem.offset[rows]
        predictor[rows] = weighted_sum(chosen_rows(problem.columns, rows), beta, offset, len(predictor[rows]))

    predictor = np.empty(problem.rows)
    map_in_order(part, [slice(i, i + _CACHED_ROWS) for i in range(0, problem.rows, _CACHED_ROWS)], threads)
    if signs is not None:
        beyond = 1 + 2 * np.abs(predictor[problem.strata.informative_rows()]).max()
        predictor = np.where(signs == 0, predictor, beyond * np.nan_to_num(signs))
    return rank_cases(problem, predictor)
