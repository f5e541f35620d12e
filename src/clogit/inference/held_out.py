"""Folds of whole strata, and the likelihood of strata that were not fitted. Every cross-validation uses these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.kernels.tiles import SCORE_ONLY
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.inference.prediction import expected_outcomes
from clogit.io.labels import code_values
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients

_ZERO_PROBABILITY = 1e-13  # below the chance of one individual among 1e12, and above rounding error
_MOST_DEALT = 10**9  # the limit of NumPy's hypergeometric draws


def stratum_copies(problem: Problem) -> Floats:
    """(strata,) how often each stratum occurred, or its sampling weight. 0 if it is not informative."""
    return np.where(
        problem.strata.informative, 1.0 if problem.stratum_weights is None else problem.stratum_weights, 0.0
    )


class Fold(NamedTuple):
    """The strata that are held out, and how many copies of each."""

    strata: Ints
    copies: Floats

    def split(self, problem: Problem) -> tuple[Problem, Problem]:
        """The part to fit, and the part to score."""
        held, bare = np.zeros(len(problem.strata.sizes)), replace(problem, stratum_weights=None)
        held[self.strata] = self.copies
        return bare.reweighted(stratum_copies(problem) - held), bare.reweighted(held)


def deal_folds(
    sample: Sample, count: int, rng: np.random.Generator, argument: str, groups: Codes | None = None
) -> list[Fold]:
    """Make folds of equal size from whole `groups` (strata,) if given, else from whole clusters, else from strata.

    `argument` is the name by which the user gave the `count`.
    """
    strata = sample.problem.strata.informative.nonzero()[0]
    copies, what = stratum_copies(sample.problem)[strata], "groups"
    if groups is None and sample.clusters is not None and sample.clusters.of_row is None:
        groups, what = sample.clusters.of_stratum, "clusters"
    if groups is not None:
        unit, units = code_values(groups[strata])
    else:
        unit, units, what = np.arange(len(strata), dtype=np.int32), int(copies.sum()), "informative strata"
    if count > units:
        remedy = f"Use {units:,} or fewer." if units > 1 else "Cross-validation needs at least 2."
        raise DataError(f"{argument}={count} asks for more folds than the {units:,} {what}. {remedy}")
    if groups is None and units > len(strata):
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


def folds_table(folds: list[Fold], labels: pd.Index[Any], names: Sequence[Any] | None = None) -> pd.DataFrame:
    """By label, the fold from 1 in which each informative stratum was held out, and its copies there."""
    strata, copies = (np.concatenate(parts) for parts in zip(*folds, strict=True))
    number = pd.Index(names or range(1, len(folds) + 1)).repeat([len(fold.strata) for fold in folds])
    table = pd.DataFrame({"fold": number, "copies": copies.astype(np.int64)}, labels[strata])
    return table.iloc[np.argsort(strata, kind="stable")]


def limiting_outcomes(coefficients: Coefficients, problem: Problem, options: Options) -> Floats | None:
    """(rows,) under separation, 1 for a certain case, -1 for a certain control, NaN if unknown, and otherwise 0.

    None if no term diverges.
    """
    if coefficients.divergent is None:
        return None
    bare = coefficients._replace(beta=np.zeros(len(coefficients.beta)), aliases=np.empty((0, 0)))
    expected = expected_outcomes(bare, replace(problem, offset=None), options)
    is_sure = (expected > 1 - _ZERO_PROBABILITY) & (not options.family.is_count)  # a count has no upper limit
    signs = np.where(np.isnan(expected), np.nan, 1.0 * is_sure - (expected < _ZERO_PROBABILITY))
    return np.where(problem.strata.informative_rows(), signs, 0.0)


def uncertain_part(problem: Problem, signs: Floats | None) -> tuple[Problem, Bools]:
    """The rows that separation does not decide, and the strata whose outcome has a probability of 0 or NaN."""
    strata, lost = problem.strata, np.zeros(len(problem.strata.sizes), np.bool_)
    if signs is None:
        return problem, lost
    lost[strata.of_row[np.isnan(signs) | (signs == np.where(problem.response.is_case, -1, 1))]] = True
    return problem.without_rows((signs != 0) | lost[strata.of_row]), lost


def logliks(problem: Problem, betas: Floats, threads: int) -> Floats:
    """The log-likelihood at each row of `betas`, without the family's constant."""
    if not problem.strata.informative.any():
        return np.zeros(len(betas))
    used = np.flatnonzero(betas.any(axis=0)).tolist()
    packed = pack(problem.only(used), threads)
    padded = np.column_stack([betas[:, used], np.ones((len(betas), int(packed.has_offset)))]).copy()
    return np.array([packed.totals(beta, SCORE_ONLY).loglik for beta in padded])
