"""The lasso, ridge and elastic net, over a range of penalties."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from clogit.arguments import Seed, generator, is_number, whole_number
from clogit.arrays import Floats, Ints
from clogit.errors import DataError, SeparationWarning
from clogit.families.logit.family import LOGIT
from clogit.formula.design import Design
from clogit.formula.names import columns_shown
from clogit.inference.held_out import deal_folds
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.penalized.cross_validation import cross_validate
from clogit.penalized.result import SATURATED, PenalizedPath
from clogit.penalized.scaling import MAX_CANDIDATES, elastic_net
from clogit.penalized.solver import PathSolver, Step
from clogit.progress import Progress
from clogit.sample.options import Options, RowFilter, RowValues
from clogit.sample.sample import Sample, prepare
from clogit.sample.source import from_formula

MAX_ALPHAS = 10_000
_DEFAULT_ALPHAS = 100
# With more candidates than cases, small penalties only overfit, and are the slowest to solve.
_WIDE_RATIO, _TALL_RATIO = 0.05, 0.001


def penalized_path(
    formula: str,
    data: Data,
    *,
    l1_ratio: float = 1.0,
    unpenalized: str | Iterable[str] | None = None,
    standardize: bool = True,
    alphas: float | Iterable[float] | None = None,
    n_alphas: int | None = None,
    min_alpha_ratio: float | None = None,
    cv: int | None = None,
    seed: Seed = 0,
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: RowValues | None = None,
    threads: int | None = None,
    file_options: FileOptions | None = None,
) -> PenalizedPath:
    """Fit the elastic net on the exact conditional likelihood, from the largest useful penalty downwards.

    Each fit minimises `-loglik / n + alpha * sum(l1_ratio * |s * beta| + (1 - l1_ratio) / 2 * (s * beta)**2)`, where
    n counts the individuals in informative strata and s is a column's standard deviation within strata.

    Args:
        formula: As in `fit`. "case ~ . + strata(set)" takes every other column.
        data: As in `fit`.
        l1_ratio: 1 for the lasso, 0 for ridge, or between for a mixture.
        unpenalized: Confounders that are never shrunk: terms, design columns or variables of the formula.
        standardize: If false, s is 1. Coefficients are in the columns' own units either way.
        alphas: The penalties, in place of the automatic ones. They are fitted from the largest to the smallest.
        n_alphas: How many automatic penalties, evenly spaced in the logarithm. The default is 100.
        min_alpha_ratio: The smallest automatic penalty over the largest. By default the path ends at 0.001 of the
            lasso's largest penalty, or at 0.05 of it if columns outnumber the cases or the controls.
        cv: The number of folds, such as 10, to choose a penalty by cross-validation. The default is not to.
        seed: Decides the folds: an integer, a NumPy generator, or None for fresh randomness.
        subset: As in `fit`.
        counts: As in `fit`.
        stratum_counts: As in `fit`.
        cluster: A column's name or an array. The strata of a cluster share a fold. False opts out of a builder's
            clusters.
        threads: Threads to use. The default is all cores; the results are the same for any number.
        file_options: What settles an ambiguous file.

    Returns:
        The coefficients at each penalty, and with `cv` the penalties that cross-validation chooses.

    Raises:
        DataError: The data, formula or options cannot be used.
        ConvergenceError: Some penalty's minimum was not reached.

    Warns:
        SeparationWarning: Some unpenalised coefficients have no finite estimate.

    Examples:
        >>> study = clogit.simulate.matched_sets(200, beta=[1.0, 0.0, 0.0])
        >>> path = clogit.penalized_path("y ~ . + strata(stratum)", study, cv=5)
        >>> path.selected("one_se").index.tolist()
        ['x1']

    References:
        Reid and Tibshirani (2014). Regularization paths for conditional logistic regression: the clogitL1 package.
        Journal of Statistical Software 58(12).
    """
    check_penalty(l1_ratio, standardize)
    given, rng = _checked_alphas(alphas, n_alphas, min_alpha_ratio), generator(seed)
    if cv is not None:
        whole_number("cv, the number of folds,", cv, least=2)
    elif cluster is not None and cluster is not False:
        raise DataError("cluster= only keeps strata together in cross-validation. Add cv=10, or leave it out.")
    folded = cluster if cv is not None else False  # a builder's clusters have no part in the path itself
    options = Options(LOGIT, "conditional", counts, stratum_counts, folded, None, file_options, threads, subset=subset)
    sample, threads = prepare(from_formula(formula, data, options), max_columns=MAX_CANDIDATES), options.thread_count
    folds = None if cv is None else deal_folds(sample, cv, rng, "cv")
    free = unpenalised_columns(sample.design, unpenalized)
    if len(free) == len(sample.design.names):
        raise DataError("The model has no penalised term. Add candidates to the formula, or use clogit.fit.")
    net = elastic_net(sample.problem, free, standardize, threads)
    path = PathSolver(net, l1_ratio, threads)
    wanted = _automatic_alphas(sample, path, n_alphas, min_alpha_ratio) if given is None else given
    steps = _follow(path, wanted, may_stop=given is None)
    curve = (
        None if folds is None else cross_validate(sample.problem, net, l1_ratio, wanted[: len(steps)], folds, threads)
    )
    result = PenalizedPath(sample, net, l1_ratio, standardize, steps, path.null_loglik, curve, len(wanted))
    if net.confounders.perfect is not None:
        warnings.warn(result.notes[0], SeparationWarning, stacklevel=2)
    return result


def _checked_alphas(alphas: Any, n_alphas: int | None, min_alpha_ratio: float | None) -> Floats | None:
    if n_alphas is not None and whole_number("n_alphas", n_alphas, least=2) > MAX_ALPHAS:
        raise DataError(f"n_alphas is {n_alphas:,}, and the limit is {MAX_ALPHAS:,}. About 100 draw a smooth path.")
    if min_alpha_ratio is not None and not (is_number(min_alpha_ratio) and 0 < min_alpha_ratio < 1):
        raise DataError(f"min_alpha_ratio must lie strictly between 0 and 1, not {min_alpha_ratio!r}.")
    if alphas is None:
        return None
    if n_alphas is not None or min_alpha_ratio is not None:
        raise DataError("n_alphas and min_alpha_ratio shape the automatic penalties, so leave them out with alphas.")
    values = list(alphas) if isinstance(alphas, Iterable) and not isinstance(alphas, str) else [alphas]
    if not 0 < len(values) <= MAX_ALPHAS:
        raise DataError(f"alphas has {len(values):,} values. Give from 1 to {MAX_ALPHAS:,}.")
    for value in values:
        if not (is_number(value) and value > 0):
            raise DataError(f"alphas must be positive numbers, but one is {value!r}. For no penalty, use clogit.fit.")
    return np.unique(np.array(values, np.float64))[::-1].copy()


def _automatic_alphas(sample: Sample, path: PathSolver, count: int | None, ratio: float | None) -> Floats:
    if not path.lasso_alpha:
        raise DataError(
            "Every penalised coefficient is 0 at any penalty. The penalised columns are constant within strata, "
            "collinear with the unpenalised ones, or exactly balanced between cases and controls."
        )
    is_wide = len(sample.design.names) > min(sample.account.cases, sample.account.controls)
    default = path.lasso_alpha * (_WIDE_RATIO if is_wide else _TALL_RATIO)
    smallest = default if ratio is None else ratio * path.largest_alpha
    return np.geomspace(path.largest_alpha, smallest, count or _DEFAULT_ALPHAS, dtype=np.float64)


def _follow(path: PathSolver, alphas: Floats, may_stop: bool) -> list[Step]:
    steps = []
    with Progress("Fitting", "penalties", len(alphas)) as progress:
        for step in path.follow(alphas):
            steps.append(step)
            progress.advance()
            if may_stop and step.loglik > (1 - SATURATED) * path.null_loglik:
                break
    return steps


def check_penalty(l1_ratio: float, standardize: bool) -> None:
    if not (is_number(l1_ratio) and 0 <= l1_ratio <= 1):
        raise DataError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {l1_ratio!r}.")
    if not isinstance(standardize, bool | np.bool_):
        raise DataError(f"standardize must be True or False, not {standardize!r}.")


def unpenalised_columns(design: Design, wanted: Any) -> Ints:
    """The positions of what `columns_shown` finds. The columns of arrays may be given by position too."""
    found: list[int] = []
    for item in (
        () if wanted is None else [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
    ):
        is_position = isinstance(item, Integral) and not isinstance(item, bool) and design.formula is None
        try:
            found += (
                [int(item)] if is_position and 0 <= int(item) < len(design.names) else columns_shown(design, [item])
            )
        except DataError as error:
            raise DataError(f"unpenalized=: {error}") from None
    return np.unique(np.array(found, np.int64))
