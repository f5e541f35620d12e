"""The likelihood-ratio test of two fits, one a special case of the other on the same rows."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from clogit.engine.objective import Evaluation
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.inference.combinations import INDEPENDENT_COUNTS
from clogit.inference.fitted import FittedModel
from clogit.inference.variance import Test, chi_square_test
from clogit.solve.rank import identify, unit_columns

_SAME = 1e-9  # well above the rounding of a sum taken in another order, and below one row's share of a sum


_SAME_LOGLIK = 1e-12  # two sums of the same terms, in different orders
_ROUNDING = 1e-6  # of a statistic that is 0 because the new variances are


def lr_test(smaller: FittedModel, larger: FittedModel) -> Test:
    """The likelihood-ratio test of a model against a larger one that contains it.

    Where the larger adds a random term, the p-value allows for a variance of 0 being on the boundary.

    Args:
        smaller: The fit of the null model.
        larger: A fit to the same rows, with the same options.

    Returns:
        Its `statistic`, `df` and `p_value`.

    Raises:
        DataError: The fits used different rows, as when the added variable has missing values, or are not nested.

    Examples:
        >>> smaller = clogit.fit("case ~ spontaneous + strata(stratum)", "examples/data/infert.csv")
        >>> larger = clogit.fit("case ~ spontaneous + induced + strata(stratum)", "examples/data/infert.csv")
        >>> round(clogit.lr_test(smaller, larger).statistic, 2)
        19.39

    References:
        Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.

        Stram and Lee (1994). Variance components testing in the longitudinal mixed effects model. Biometrics 50, 1171.
    """
    for fit in (smaller, larger):
        if not isinstance(fit, FittedModel):
            raise DataError(f"lr_test compares two results of clogit.fit, not a {type(fit).__name__}.")
        fit.estimates.options.require("comparison")
    if smaller.estimates.options.family.name != larger.estimates.options.family.name:
        raise DataError("The two fits are of different families. Give both the same family=.")
    if smaller.design.outcomes != larger.design.outcomes:
        raise DataError("The two fits differ in their outcome's levels or reference level. Give both the same outcome.")
    if smaller.method != larger.method:
        raise DataError(f"One fit is {smaller.method} and the other {larger.method}. Fit both by the same method.")
    if len({frozenset(map(frozenset, fit.design.model.absorbed)) for fit in (smaller, larger)}) > 1:
        raise DataError(
            "The two fits absorb different factors, and with many levels the test would not hold its level. Give both "
            "the same absorb(). To test a factor, write it as a term, C(f)."
        )
    shared = [name for name in smaller.design.coefficient_names if name in larger.design.coefficient_names]
    if smaller.design.formula is None or larger.design.formula is None:
        shared = shared if _same_rows(smaller, larger, shared) else []  # x1 may name different columns of arrays
    if not _same_rows(smaller, larger, shared):
        raise DataError(
            f"The two fits used different rows or outcomes, so their likelihoods cannot be compared: {smaller.nobs:,} "
            f"and {larger.nobs:,} individuals, after leaving out {smaller.sample.rows_missing:,} and "
            f"{larger.sample.rows_missing:,} rows with missing values. Drop the rows that either model lacks and fit "
            "both again, or use term_tests() of the larger fit."
        )
    of_classes, added = _added_by_class(smaller, larger), _added_covariances(smaller, larger)
    if larger.df_model < smaller.df_model + (not added and not of_classes):
        raise DataError(
            f"The second fit has {larger.df_model} identified coefficients and the first {smaller.df_model}. "
            "Give the smaller model first, and then one that adds to it."
        )
    same_offset = math.isclose(smaller.llnull, larger.llnull, rel_tol=_SAME_LOGLIK)
    if len(shared) < len(smaller.design.coefficient_names) or not same_offset:
        _require_nested(smaller, larger)
    test = chi_square_test(2 * (larger.llf - smaller.llf), larger.df_model - smaller.df_model + len(added) + of_classes)
    is_new = ~larger.params.index.isin(shared) & (larger.term_status != "aliased")
    test = larger.inference.allowing_for_bias(test, unit_columns(len(is_new), np.flatnonzero(is_new)).T)
    test = _on_boundary(test) if any(len(pair) == 1 for pair in added) else test
    if larger.method == "unconditional":
        return replace(test, note="The unconditional test rejects too often in small strata. Use the conditional fits.")
    return replace(test, note=INDEPENDENT_COUNTS) if larger.estimates.variance.clusters else test


def _on_boundary(test: Test) -> Test:
    """An equal mixture of chi-squares with df and df - 1: exact for one new variance, and an upper bound for more."""
    if test.statistic < _ROUNDING:
        return Test(0.0, test.df, 1.0)
    fewer = chi_square_test(test.statistic, test.df - 1).p_value if test.df > 1 else 0.0
    return Test(test.statistic, test.df, (test.p_value + fewer) / 2)


def _added_by_class(smaller: FittedModel, larger: FittedModel) -> int:
    """The parameters that the larger fit adds to its latent classes."""
    small, large = smaller.model.variation, larger.model.variation
    if small.classes != large.classes:
        raise DataError(
            f"The fits have {small.classes} and {large.classes} latent classes. The likelihood ratio between numbers "
            "of classes is not chi-square, so compare the fits by bic or caic, as in clogit.table, or by "
            "cross_validate."
        )
    if small.classes > 1 and not (small.grouping == large.grouping and small.by_class <= large.by_class):
        raise DataError(
            "The second fit must have the first's groups, the terms in its bracket and its membership terms. Give the "
            "smaller model first, or compare the fits by bic."
        )
    return (large.classes - 1) * len(large.by_class - small.by_class)


def _added_covariances(smaller: FittedModel, larger: FittedModel) -> frozenset[frozenset[str]]:
    small, large = smaller.model.variation, larger.model.variation
    if small.covariances and large.covariances and small.grouping != large.grouping:
        raise DataError("The two fits' random terms have different groups, so neither contains the other. Use aic.")
    if not small.covariances <= large.covariances:
        raise DataError(
            "The first fit has a variance or correlation of random terms that the second lacks. Give the smaller "
            "model first, or compare the fits by aic."
        )
    # A fixed coefficient is a lognormal one without variance, if it has the same sign.
    fixed = {
        (name, np.sign(value)) for name, value in smaller.params.items() if frozenset([name]) not in small.covariances
    }
    if not small.lognormal <= large.lognormal <= small.lognormal | fixed:
        raise DataError(
            "The first model is not a special case of the second, as their lognormal coefficients differ. Compare the "
            "fits by aic."
        )
    return large.covariances - small.covariances


def have_same_rows(a: FittedModel, b: FittedModel) -> bool:
    """Whether two fits' likelihoods are of one kind and of the same outcomes, so that their heights compare."""
    shared = [
        name
        for name in a.design.coefficient_names
        if name in b.design.coefficient_names and None not in (a.design.formula, b.design.formula)
    ]
    return a.method == b.method and a.words.model == b.words.model and _same_rows(a, b, shared)


def _same_rows(a: FittedModel, b: FittedModel, shared: list[str]) -> bool:
    in_a, in_b = ([fit.design.coefficient_names.index(name) for name in shared] for fit in (a, b))
    first, second = a.model.height.fingerprint, b.model.height.fingerprint
    assert first is not None and second is not None
    return a.nobs == b.nobs and _agree_at_zero(first, in_a, second, in_b)


def _require_nested(smaller: FittedModel, larger: FittedModel) -> None:
    """For models that are written differently, such as a line and a spline."""
    small, large = (fit.model.rows("Checking that these models are nested") for fit in (smaller, larger))
    if not _lies_within(small.problem, large.problem, larger.df_model, large.options.thread_count):
        raise DataError(
            "The first model is not a special case of the second on the same rows in the same order, so the test does "
            "not apply. Add its terms and offset to the second, or compare the fits by aic."
        )


def _agree_at_zero(first: Evaluation, in_a: list[int], second: Evaluation, in_b: list[int]) -> bool:
    """Whether the given columns have the same likelihood, score and information at zero, as on the same rows they must.

    This needs no rows, and does not depend on their order or labels.
    """
    information = first.information[np.ix_(in_a, in_a)]
    spread, size = np.sqrt(information.diagonal()), abs(first.loglik)
    return bool(
        abs(first.loglik - second.loglik) <= _SAME * size
        and (np.abs(first.score[in_a] - second.score[in_b]) <= _SAME * spread * np.sqrt(size)).all()
        and (np.abs(information - second.information[np.ix_(in_b, in_b)]) <= _SAME * np.outer(spread, spread)).all()
    )


def _lies_within(smaller: Problem, larger: Problem, larger_rank: int, threads: int) -> bool:
    """Whether the larger design reproduces the smaller's columns and offset, row for row."""
    small, large = smaller.strata.informative_rows(), larger.strata.informative_rows()
    small_groups, large_groups = (
        pd.factorize(smaller.strata.of_row[small])[0],
        pd.factorize(larger.strata.of_row[large])[0],
    )
    if not (
        np.array_equal(smaller.response.y[small], larger.response.y[large])
        and np.array_equal(small_groups, large_groups)
    ):
        return False
    added = np.zeros((len(smaller.columns) + 1, len(large)))
    for target, column in zip(added, smaller.columns, strict=False):
        target[large] = column[small]
    if smaller.offset is not None:
        added[-1, large] = smaller.offset[small]
    if larger.offset is not None:
        added[-1, large] -= larger.offset[large]
    together = pack(Problem(larger.response, [*larger.columns, *added], (), None, larger.stratum_weights), threads)
    return len(identify(together).kept) == larger_rank
