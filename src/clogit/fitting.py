"""Fitting a model from a formula or from arrays, and the likelihood as a function."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from clogit.engine.objective import Evaluation, PackedLikelihood
from clogit.engine.packing import pack
from clogit.errors import DataError, SeparationWarning, import_extra
from clogit.families import FamilyName, family_named
from clogit.formula.parser import parse_formula
from clogit.io.columns import library_of
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.report.result import FitResult, fit_sample, result_of
from clogit.sample.default_clusters import warn_of_lone_clusters
from clogit.sample.family import Method
from clogit.sample.options import Options, RowFilter, RowValues, StudyKind, Survey, refuse_weights
from clogit.sample.sample import prepare
from clogit.sample.source import from_arrays, from_formula


def fit(
    formula: str,
    data: Data,
    *,
    family: FamilyName = "logit",
    method: Method = "conditional",
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: RowValues | None = None,
    survey: Survey | None = None,
    study: StudyKind | None = None,
    lognormal: Mapping[str, Literal["positive", "negative"]] | None = None,
    reml: bool | None = None,
    classes: int | None = None,
    membership: str | None = None,
    threads: int | None = None,
    file_options: FileOptions | None = None,
    weights: None = None,
) -> FitResult:
    """Fit a conditional logistic, Poisson, rank-ordered, ordered or multinomial regression by its exact likelihood.

    Args:
        formula: Such as "case ~ dose + C(smoking) + offset(z) + strata(centre, set)". A bracket such as
            "(dose + age | centre)" lets coefficients vary between groups, and with "||" they vary independently.
            "absorb(firm)" adds an effect for each of a factor's levels, however many, and does not report them.
            Counts without strata() are one stratum.
        data: A pandas, Polars, Arrow or Dask table, a dict of columns, or a file's path. It is not modified.
            A Dask frame is fitted where it lies, on the current client if there is one.
        family: "logit" for cases and controls. "poisson" for counts of events, or "quasipoisson" for counts or other
            amounts. "ranked" for ranks, of which 1 is the best. "ordered" for a number or an ordered categorical.
            "multinomial" for categories in no order, of which the first is the reference.
        method: "conditional", "firth" for the penalised likelihood, or "unconditional" for stratum intercepts.
        subset: The rows to analyse: a condition such as "age >= 18 & site != 'pilot'", or true or false for each row.
            Under `survey` it is a domain, which keeps all PSUs.
        counts: The individuals that each row stands for: a column's name, an array or one whole number.
        stratum_counts: The times that each whole stratum occurred, given by row in the same ways.
        cluster: A column's name or an array, for sandwich standard errors. Clusters must hold whole strata, except for
            counts. Counts are clustered by default, on their strata or on the calendar months of a daily series' column
            `date`, and so is a table from `case_crossover`. False turns that off. An ordered fit is always clustered,
            by default on its strata.
        survey: Sampling weights and design.
        study: Whose words the output uses: "matched", "nested", "case-crossover", "choice", "panel" or "stratified".
            By default the strata and the columns' names decide. It changes no number.
        lognormal: The random coefficients that have one sign in every group, such as {"price": "negative"}.
        reml: Estimate the variances of random coefficients by restricted likelihood. By default that is done with
            fewer than 50 groups, where maximum likelihood underestimates them.
        classes: The number of latent classes. The coefficients in the bracket then take one of that many sets of
            values, and are not normal.
        membership: The traits of the groups on which the chances of those classes depend, such as "age + sex".
        threads: Threads to use. The default is all cores; the results are the same for any number.
        file_options: What settles an ambiguous file.
        weights: Always refused, with a message that explains the three kinds of weight.

    Returns:
        The estimates, with their tests, intervals, predictions, tables and plots. For counts, a `PoissonResult`.
        For several categories, a `MultinomialResult`. With random terms, a `MixedResult`, and with `classes` a
        `LatentClassResult`.

    Raises:
        DataError: The data, formula or options cannot be used.
        ConvergenceError: The maximum was not reached.

    Warns:
        SeparationWarning: Some coefficients have no finite estimate.
        StudyWarning: A covariate is a lagged outcome, which biases the estimates. Or one of the default clusters of
            counts alone informs a term, which then has no interval. Or an offset of counts seems to lack its log. Or
            a latent class is empty or equal to another, or few starts reached the highest maximum.

    Examples:
        >>> fit = clogit.fit("case ~ spontaneous + induced + strata(stratum)", "examples/data/infert.csv")
        >>> fit.params.round(3).to_dict()
        {'spontaneous': 1.986, 'induced': 1.409}

    References:
        Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapter 7. IARC.

        Heinze and Puhr (2010). Bias-reduced and separation-proof conditional logistic regression with small or sparse
        data sets. Statistics in Medicine 29, 770.

        Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples.
        Survey Methodology 28, 169.
    """
    refuse_weights(weights)
    options = Options(
        family_named(family),
        method,
        counts,
        stratum_counts,
        cluster,
        survey,
        file_options,
        threads,
        subset=subset,
        study=study,
    )
    _check_random_options(formula, lognormal, reml, classes, membership)
    if library_of(data) == "dask":
        import_extra("distributed", "dask", "Fitting a Dask frame")
        if not isinstance(subset, str | None):
            raise DataError('With a Dask frame, subset= takes a condition such as "age >= 18", not an array.')
        from clogit.distributed.fit import fit_dask

        return _warned(fit_dask(formula, data, options))
    if classes is not None:
        from clogit.latent.fit import fit_classes

        return _warned(result_of(fit_classes(formula, data, options, classes, membership)))
    sample = prepare(from_formula(formula, data, options, takes_random=True), takes_sparse=True)
    if sample.design.model.absorbed:
        from clogit.absorbed.model import fit_absorbed

        return _warned(result_of(fit_absorbed(sample)))
    if sample.options.group is None:
        return _warned(fit_sample(sample))
    from clogit.mixed.fit import fit_mixed

    return _warned(result_of(fit_mixed(sample, lognormal, reml)))


def _check_random_options(formula: str, lognormal: object, reml: object, classes: object, membership: object) -> None:
    if not isinstance(reml, bool | np.bool_ | None):
        raise DataError(f"reml= is True, False or None, not {reml!r}.")
    of_normal = "reml=True" if reml else "lognormal=" if lognormal is not None else ""
    if of_normal and classes is not None:
        raise DataError(f"{of_normal} is for normal random terms, which classes= replaces. Leave out one of the two.")
    if membership is not None and classes in (None, 1):
        raise DataError("membership= gives the chances of latent classes, so it needs classes= of 2 or more.")
    if (given := of_normal if classes is None else "classes=") and parse_formula(formula).group is None:
        raise DataError(
            f"{given} is for random terms, and the formula has none. Add some, as in (dose | centre), or leave it out."
        )


def fit_arrays(
    y: ArrayLike,
    X: ArrayLike,
    strata: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    *,
    family: FamilyName = "logit",
    method: Method = "conditional",
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: RowValues | None = None,
    survey: Survey | None = None,
    study: StudyKind | None = None,
    threads: int | None = None,
    weights: None = None,
) -> FitResult:
    """`fit`, from arrays with a row for each observation. Options take arrays in place of columns' names.

    Args:
        y: The outcome.
        X: The covariates, without an intercept. The zeros of a large SciPy sparse matrix are never stored.
        strata: Labels of any type, in one or several columns. Counts without them are one stratum.
        offset: A known part of the predictor.
        names: The columns' names. The default is a frame's own, or x1, x2, ...
        family: As in `fit`.
        method: As in `fit`.
        subset: True or false for each row.
        counts: As in `fit`.
        stratum_counts: As in `fit`.
        cluster: As in `fit`.
        survey: As in `fit`.
        study: As in `fit`.
        threads: As in `fit`.
        weights: As in `fit`.

    Returns:
        As `fit` does.

    Examples:
        >>> case, dose, pair = [1, 0, 1, 0, 1, 0], [1, 0, 1, 0, 0, 1], [1, 1, 2, 2, 3, 3]
        >>> clogit.fit_arrays(case, dose, pair, names=["dose"]).params.round(3).to_dict()
        {'dose': 0.693}

    References:
        Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapter 7. IARC.
    """
    refuse_weights(weights)
    options = Options(
        family_named(family),
        method,
        counts,
        stratum_counts,
        cluster,
        survey,
        threads=threads,
        subset=subset,
        study=study,
    )
    return _warned(fit_sample(prepare(from_arrays(y, X, strata, offset, names, options), takes_sparse=True)))


def _warned(result: FitResult) -> FitResult:
    if result.estimates.options.study is not None:
        _ = result.model.study  # refuses a kind that the strata contradict
    if result.estimates.coefficients.limits is not None:
        warnings.warn(result.notes[0], SeparationWarning, stacklevel=3)
    if (estimates := result.estimates).options.has_default_clusters:
        is_lost = np.isfinite(estimates.coefficients.params) & estimates.variance.lone_coefficients()
        warn_of_lone_clusters(list(compress(estimates.names, is_lost)), estimates.options, stacklevel=4)
    return result


class Likelihood:
    """The exact conditional log-likelihood of a study. Call it with `beta` for `loglik`, `score` and `information`.

    The data are checked and copied once. No column is dropped, even one that is constant within strata.

    Args:
        y: The outcome of each row.
        X: The covariates, a row for each outcome.
        strata: Each row's stratum label.
        offset: A known part of each row's predictor.
        counts: The individuals that each row stands for, or one number for all rows.
        subset: True for each row to use.
        threads: Threads to use. The default is all cores.

    Attributes:
        sample (Account): The account of the data, which says how many rows were left out as missing.

    Examples:
        >>> likelihood = clogit.Likelihood([1, 0, 0], [2.0, 0.0, 1.0], ["a", "a", "a"])

    References:
        He and Ouyang. An asymptotic result of conditional logistic regression estimator.
    """

    def __init__(
        self,
        y: ArrayLike,
        X: ArrayLike,
        strata: ArrayLike,
        offset: ArrayLike | None = None,
        counts: RowValues | None = None,
        *,
        subset: ArrayLike | None = None,
        threads: int | None = None,
    ) -> None:
        options = Options(family_named("logit"), counts=counts, threads=threads, subset=subset)
        sample = prepare(from_arrays(y, X, strata, offset, None, options), takes_sparse=True)
        self.sample = sample.account
        self._columns = len(sample.design.names)
        self._likelihood = PackedLikelihood(pack(sample.problem, options.thread_count))

    def __call__(self, beta: ArrayLike) -> Evaluation:
        """Evaluate the likelihood.

        Args:
            beta: A coefficient for each column of `X`.

        Returns:
            The `loglik`, `score` and `information` there.

        Examples:
            >>> likelihood([0.0]).score.round(6).tolist()
            [1.0]
        """
        try:
            point = np.array(beta, dtype=np.float64, ndmin=1)
        except (TypeError, ValueError) as error:
            raise DataError(f"beta must be numbers, one for each column of X, not {beta!r}.") from error
        if point.shape != (self._columns,):
            raise DataError(
                f"beta has shape {point.shape}, but X has {self._columns} columns. Give one value for each."
            )
        if not np.isfinite(point).all():
            raise DataError(
                f"beta holds {point[~np.isfinite(point)][0]}. Give finite values; use 0 for an aliased term."
            )
        return self._likelihood(point)
