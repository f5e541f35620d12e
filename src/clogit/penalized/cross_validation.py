"""The choice of a penalty, by the conditional log-likelihood of strata that were not fitted."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats
from clogit.engine.problem import Problem
from clogit.errors import ConvergenceError, DataError
from clogit.families.logit.family import LOGIT
from clogit.inference.held_out import Fold, limiting_outcomes, logliks, stratum_copies, uncertain_part
from clogit.penalized.scaling import ElasticNet, fit_confounders, individuals, scaled_net
from clogit.penalized.solver import PathSolver
from clogit.progress import Progress
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients
from clogit.threads import map_in_order

_FOLD_SLACK = 100.0  # the curve then still has about five digits, far more than its standard error leaves
_ONE_THREAD = Options(LOGIT, threads=1)  # for a fold, as threads share out the folds


class HeldOutScores(NamedTuple):
    """The result of cross-validation.

    Attributes:
        mean: (penalties,) the held-out log-likelihood for each informative stratum.
        error: (penalties,) its standard error, from the spread between folds.
        folds: The folds.
        unscored: Strata that a fold's diverging confounders leave with no finite score, at any penalty.
    """

    mean: Floats
    error: Floats
    folds: list[Fold]
    unscored: int

    @property
    def best(self) -> int:
        return int(self.mean.argmax())

    @property
    def within_one_error(self) -> int:
        """The largest penalty that scores within one standard error of the best."""
        return int((self.mean >= self.mean[self.best] - self.error[self.best]).argmax())


def cross_validate(
    problem: Problem, whole: ElasticNet, l1_ratio: float, alphas: Floats, folds: list[Fold], threads: int
) -> HeldOutScores:
    """Fit the path without each fold in turn, and score it on that fold."""
    with Progress("Cross-validating", "fits", len(folds) * len(alphas)) as progress:

        def score(fold: Fold) -> tuple[Floats, float]:
            training, held = fold.split(problem)
            try:
                net = _training_net(training, whole)
                betas = np.empty((len(alphas), len(problem.columns)))
                for k, step in enumerate(PathSolver(net, l1_ratio, 1, _FOLD_SLACK).follow(alphas)):
                    betas[k] = step.beta
                    progress.advance()
            except (DataError, ConvergenceError) as error:
                raise type(error)(f"With one fold of the cross-validation held out: {error}") from error
            rest, lost = uncertain_part(
                held, limiting_outcomes(net.confounders.coefficients(betas[0]), held, _ONE_THREAD)
            )
            return logliks(rest, betas, 1), float(fold.copies[~lost[fold.strata]].sum())

        totals, sizes = map(np.array, zip(*map_in_order(score, folds, threads), strict=True))
    totals, sizes, unscored = totals[sizes > 0], sizes[sizes > 0], stratum_copies(problem).sum() - sizes.sum()
    if len(sizes) < 2:
        raise DataError("The unpenalised terms separate in the folds, so too few strata can be scored. Penalise them.")
    mean = totals.sum(axis=0) / sizes.sum()
    variance = np.average((totals / sizes[:, None] - mean) ** 2, axis=0, weights=sizes) / (len(sizes) - 1)
    return HeldOutScores(mean, np.sqrt(variance), folds, int(unscored))


def mean_loglik(coefficients: Coefficients, sample: Sample) -> float:
    """For each informative stratum. Minus infinity if a diverging term rules out an outcome, or leaves it open."""
    rest, lost = uncertain_part(sample.problem, limiting_outcomes(coefficients, sample.problem, sample.options))
    total = -np.inf if lost.any() else logliks(rest, coefficients.beta[None], sample.options.thread_count).item()
    return total / sample.account.informative_strata


def _training_net(training: Problem, whole: ElasticNet) -> ElasticNet:
    """A fold shares the whole sample's copy of the design, unless it changes which confounders have an estimate."""
    confounders = fit_confounders(training, whole.confounders.columns, 1)
    if confounders.perfect is None and whole.confounders.perfect is None and confounders.rank == whole.confounders.rank:
        return replace(whole, problem=training, individuals=individuals(training))
    return scaled_net(training, confounders, whole.scales, 1)
