"""How much each stratum matters, and how well the fit ranks cases above controls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clogit.engine.columns import weighted_sum
from clogit.inference.fitted import FittedModel


@dataclass(frozen=True)
class Influence:
    """One row for each stratum, by label. Under `stratum_counts` the figures are for one copy of the stratum.

    Attributes:
        leverage: tr(I^-1 I_s), the stratum's share of the information. The shares sum to the number of coefficients.
        cooks_distance: U_s' I^-1 U_s over the number of coefficients, and over a quasi-likelihood's dispersion.
        dfbeta: I^-1 U_s: to first order, the estimate less the estimate without the stratum.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> influence = clogit.fit(formula, "examples/data/infert.csv").influence()
    """

    leverage: pd.Series
    cooks_distance: pd.Series
    dfbeta: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """All three in one table.

        Returns:
            A row for each stratum.

        Examples:
            >>> influence.to_frame().columns.tolist()
            ['leverage', 'cooks_distance', 'dfbeta spontaneous', 'dfbeta induced']
        """
        return pd.concat([self.leverage, self.cooks_distance, self.dfbeta.add_prefix("dfbeta ")], axis=1)


def influence(fit: FittedModel) -> Influence:
    fit.estimates.options.require("influence")
    sample, solution = fit.need_rows("influence()")
    scores, leverage = solution.unit_scores(len(sample.problem.strata.sizes))
    if sample.options.survey is not None and (weights := sample.problem.stratum_weights) is not None:
        scores, leverage = scores * weights[:, None], leverage * weights
    changes = scores @ solution.inverse_information()
    distance = np.einsum("sj,sj->s", scores, changes) / (max(scores.shape[1], 1) * fit.estimates.variance.scale)
    dfbeta = changes if solution.basis is None else changes @ solution.basis.T
    dfbeta[:, ~np.isfinite(solution.coefficients.params)] = np.nan
    labels = sample.stratum_labels()
    return Influence(
        pd.Series(leverage, labels, name="leverage"),
        pd.Series(distance, labels, name="cooks_distance"),
        pd.DataFrame(dfbeta, labels, list(sample.design.names), copy=False),
    )


def concordance(fit: FittedModel) -> float:
    """Of the case-control pairs within strata, the share whose case has the higher predictor. A tie counts a half."""
    fit.estimates.options.require("concordance")
    sample, solution = fit.need_rows("concordance()")
    problem, y = sample.problem, sample.problem.response.is_case
    problem.verify_unchanged()
    predictor = weighted_sum(problem.columns, solution.coefficients.beta, problem.offset, problem.rows)
    if solution.perfect is not None:
        predictor[solution.perfect] = np.where(y[solution.perfect], np.inf, -np.inf)
    rows = np.flatnonzero(problem.strata.informative_rows())
    rows = rows[np.argsort(predictor[rows])]
    rows = rows[np.argsort(problem.strata.of_row[rows], kind="stable")]
    stratum, predictor, is_case = problem.strata.of_row[rows], predictor[rows], y[rows]
    counts = np.broadcast_to(np.asarray(problem.response.counts, np.float64), problem.rows)[rows]

    ties = np.flatnonzero(np.r_[True, (stratum[1:] != stratum[:-1]) | (predictor[1:] != predictor[:-1])])
    cases, controls = np.add.reduceat(counts * is_case, ties), np.add.reduceat(counts * ~is_case, ties)
    strata = problem.strata
    in_play = strata.controls * strata.informative
    controls_below = np.cumsum(controls) - controls / 2 - (np.cumsum(in_play) - in_play)[stratum[ties]]
    weights = np.ones(len(in_play)) if problem.stratum_weights is None else problem.stratum_weights
    return float((weights[stratum[ties]] * cases) @ controls_below / (weights @ (strata.cases * strata.controls)))
