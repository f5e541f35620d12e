"""The conditional log-likelihood of strata that were not fitted, and the choice of a penalty by it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.kernels.tiles import SCORE_ONLY
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.errors import ConvergenceError, DataError
from clogit.families.logit.family import LOGIT
from clogit.inference.prediction import expected_outcomes
from clogit.penalized.scaling import ElasticNet, fit_confounders, individuals, scaled_net
from clogit.penalized.solver import PathSolver
from clogit.penalized.wide import stratum_copies
from clogit.progress import Progress
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients
from clogit.threads import map_in_order

_FOLD_SLACK = 100.0  # the curve then still has about five digits, far more than its standard error leaves
_CERTAIN = 1e-13  # under the least chance of one among 1e12 individuals, and over rounding error
_ONE_THREAD = Options(LOGIT, threads=1)  # for a fold, as threads share out the folds
_MOST_DEALT = 10**9  # the limit of NumPy's hypergeometric draws


class Fold(NamedTuple):
    """The strata that are held out, and how many copies of each."""

    strata: Ints
    copies: Floats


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


def deal_folds(sample: Sample, count: int, rng: np.random.Generator) -> list[Fold]:
    """Share the informative strata, or their clusters, at random among folds of equal size."""
    strata = sample.problem.strata.informative.nonzero()[0]
    copies = stratum_copies(sample.problem)[strata]
    if sample.clusters is not None:
        unit, units, what = sample.clusters.of_stratum[strata], len(sample.clusters.design_stratum), "clusters"
    else:
        unit, units, what = np.arange(len(strata), dtype=np.int32), int(copies.sum()), "informative strata"
    if count > units:
        raise DataError(f"cv={count} asks for more folds than the {units:,} {what}. Use {units:,} or fewer.")
    if sample.clusters is None and units > len(strata):
        return _deal_copies(strata, copies.astype(np.int64), count, rng)
    fold = (rng.permutation(units) % count)[unit]
    return [Fold(strata[fold == k], copies[fold == k]) for k in range(count)]


def _deal_copies(strata: Ints, left: Ints, count: int, rng: np.random.Generator) -> list[Fold]:
    """The copies of `stratum_counts` are separate strata, so they go to separate folds."""
    if left.sum() >= _MOST_DEALT:
        raise DataError(f"stratum_counts= adds up to {left.sum():,}. Cross-validation needs under {_MOST_DEALT:,}.")
    folds = []
    for waiting in range(count, 0, -1):
        held = rng.multivariate_hypergeometric(left, int(left.sum()) // waiting)
        folds.append(Fold(strata[held > 0], held[held > 0].astype(np.float64)))
        left = left - held
    return folds


def cross_validate(
    problem: Problem, whole: ElasticNet, l1_ratio: float, alphas: Floats, folds: list[Fold], threads: int
) -> HeldOutScores:
    """Fit the path without each fold in turn, and score it on that fold."""
    with Progress("Cross-validating", "fits", len(folds) * len(alphas)) as progress:

        def score(fold: Fold) -> tuple[Floats, float]:
            held = np.zeros(len(problem.strata.sizes))
            held[fold.strata] = fold.copies
            try:
                net = _training_net(_with_copies(problem, stratum_copies(problem) - held), whole)
                betas = np.empty((len(alphas), len(problem.columns)))
                for k, step in enumerate(PathSolver(net, l1_ratio, 1, _FOLD_SLACK).follow(alphas)):
                    betas[k] = step.beta
                    progress.advance()
            except (DataError, ConvergenceError) as error:
                raise type(error)(f"With one fold of the cross-validation held out: {error}") from error
            rest, lost = _limit(net.confounders.coefficients(betas[0]), _with_copies(problem, held), _ONE_THREAD)
            return _logliks(rest, betas, 1), float(held[~lost].sum())

        totals, sizes = map(np.array, zip(*map_in_order(score, folds, threads), strict=True))
    totals, sizes, unscored = totals[sizes > 0], sizes[sizes > 0], stratum_copies(problem).sum() - sizes.sum()
    if len(sizes) < 2:
        raise DataError("The unpenalised terms separate in the folds, so too few strata can be scored. Penalise them.")
    mean = totals.sum(axis=0) / sizes.sum()
    variance = np.average((totals / sizes[:, None] - mean) ** 2, axis=0, weights=sizes) / (len(sizes) - 1)
    return HeldOutScores(mean, np.sqrt(variance), folds, int(unscored))


def mean_loglik(coefficients: Coefficients, sample: Sample) -> float:
    """For each informative stratum. Minus infinity if a diverging term rules out an outcome, or leaves it open."""
    rest, lost = _limit(coefficients, sample.problem, sample.options)
    total = -np.inf if lost.any() else _logliks(rest, coefficients.beta[None], sample.options.thread_count).item()
    return total / sample.account.informative_strata


def _with_copies(problem: Problem, copies: Floats) -> Problem:
    return replace(problem, stratum_weights=None).reweighted(copies)


def _training_net(training: Problem, whole: ElasticNet) -> ElasticNet:
    """A fold shares the whole sample's copy of the design, unless it changes which confounders have an estimate."""
    confounders = fit_confounders(training, whole.confounders.columns, 1)
    if confounders.perfect is None and whole.confounders.perfect is None and confounders.rank == whole.confounders.rank:
        return replace(whole, problem=training, individuals=individuals(training))
    return scaled_net(training, confounders, whole.scales, 1)


def _limit(coefficients: Coefficients, problem: Problem, options: Options) -> tuple[Problem, Bools]:
    """The rows that diverging terms leave uncertain, and (strata,) those whose outcome they rule out or leave open."""
    strata, lost = problem.strata, np.zeros(len(problem.strata.sizes), np.bool_)
    if coefficients.divergent is None:
        return problem, lost
    bare = coefficients._replace(beta=np.zeros(len(coefficients.beta)), aliases=np.empty((0, 0)))
    miss = np.abs(problem.response.y - expected_outcomes(bare, replace(problem, offset=None), options))
    lost[strata.of_row[strata.informative_rows() & ~(miss < 1 - _CERTAIN)]] = True
    return problem.without_rows((miss < _CERTAIN) | lost[strata.of_row]), lost


def _logliks(problem: Problem, betas: Floats, threads: int) -> Floats:
    """The log-likelihood at each row of `betas`."""
    if not problem.strata.informative.any():
        return np.zeros(len(betas))
    used = np.flatnonzero(betas.any(axis=0)).tolist()
    packed = pack(problem.only(used), threads)
    padded = np.column_stack([betas[:, used], np.ones((len(betas), int(packed.has_offset)))]).copy()
    return np.array([packed.totals(beta, SCORE_ONLY).loglik for beta in padded])
