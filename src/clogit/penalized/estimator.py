"""Conditional logistic regression as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from clogit.arguments import is_number
from clogit.arrays import Floats, Ints
from clogit.engine.columns import MAX_COLUMNS
from clogit.engine.problem import Strata
from clogit.errors import DataError, SeparationWarning, import_extra
from clogit.families.logit.family import LOGIT
from clogit.inference.prediction import expected_outcomes, predict_linear
from clogit.io.columns import refuse_dask
from clogit.penalized.cross_validation import mean_loglik
from clogit.penalized.path import check_penalty, unpenalised_columns
from clogit.penalized.result import divergence_note
from clogit.penalized.scaling import MAX_CANDIDATES, elastic_net
from clogit.penalized.solver import PathSolver
from clogit.report.result import fit_sample
from clogit.sample.matching import label_keys
from clogit.sample.new_data import NewData, counts_needed, new_rows, new_sample, with_totals
from clogit.sample.options import Options, refuse_weights
from clogit.sample.sample import Sample, prepare
from clogit.sample.source import from_arrays
from clogit.solve.solution import Coefficients

_base: Any = import_extra("sklearn.base", "sklearn", "clogit.ConditionalLogit")
_validation = import_extra("sklearn.utils.validation", "sklearn", "clogit.ConditionalLogit")

_NOT_STATSMODELS = (
    "clogit.ConditionalLogit is a scikit-learn estimator, which takes the data in fit(X, y, groups). For statsmodels' "
    "ConditionalLogit(y, X, groups=groups).fit(), write clogit.fit_arrays(y, X, groups)."
)
_NEEDS_GROUPS = (
    "groups is needed: each row's stratum. In a Pipeline, a search or cross_validate, first call "
    "sklearn.set_config(enable_metadata_routing=True), which lets groups reach the estimator."
)


class ConditionalLogit(_base.BaseEstimator):  # type: ignore[misc]
    """Exact conditional logistic regression for scikit-learn, with an optional elastic-net penalty.

    It minimises `-loglik / n + alpha * sum(l1_ratio * |beta| + (1 - l1_ratio) / 2 * beta**2)`, where n counts the
    individuals in informative strata. Under metadata routing, its methods request `groups` and their other arrays.

    Args:
        alpha: The penalty. With 0 the fit is that of `fit_arrays`.
        l1_ratio: 1 for the lasso, 0 for ridge, or between for a mixture.
        unpenalized: Columns that are never shrunk, by name or by position from 0.
        standardize: Penalise each coefficient times its column's standard deviation within strata, as
            `penalized_path` does by default. `coef_` is in the columns' own units either way.
        threads: Threads to use. The default is all cores; the results are the same for any number.

    Attributes:
        coef_ (ndarray): (features,) log odds ratios. Without a penalty, NaN if aliased and infinite if diverging.
        result_ (FitResult | None): With `alpha=0`, the whole fit, with standard errors and tests.
        classes_ (ndarray): 0 and 1, for control and case: the columns of `predict_proba`.
        n_features_in_ (int): The number of columns.
        feature_names_in_ (ndarray): Their names, if `X` was a frame with names of text.

    Examples:
        >>> study = clogit.simulate.matched_sets(200, beta=[1.0, 0.0, 0.0])
        >>> X, y, groups = study[["x1", "x2", "x3"]], study["y"], study["stratum"]
        >>> model = clogit.ConditionalLogit(alpha=0.05).fit(X, y, groups)

    References:
        Reid and Tibshirani (2014). Regularization paths for conditional logistic regression: the clogitL1 package.
        Journal of Statistical Software 58(12).
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(("groups", "offset", "counts", "stratum_counts"), True)
    __metadata_request__score: ClassVar = dict.fromkeys(("groups", "offset", "counts", "stratum_counts"), True)
    __metadata_request__predict_proba: ClassVar = dict.fromkeys(("groups", "cases", "offset", "counts"), True)
    __metadata_request__predict: ClassVar = dict.fromkeys(("groups", "cases", "offset"), True)
    __metadata_request__decision_function: ClassVar = {"offset": True}

    def __init__(
        self,
        alpha: float = 0.0,
        l1_ratio: float = 1.0,
        *,
        unpenalized: Any = None,
        standardize: bool = False,
        threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.unpenalized = unpenalized
        self.standardize = standardize
        self.threads = threads

    # help() and scikit-learn read the signature here.
    @wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        """statsmodels has a class of this name, which takes the data here."""
        if {"endog", "exog", "groups"} & options.keys() or len(arguments) > 2 or any(map(np.ndim, arguments)):
            raise DataError(_NOT_STATSMODELS)
        estimator: Self = super().__new__(cls)
        return estimator

    def fit(
        self, X: Any, y: Any, groups: Any = None, *, offset: Any = None, counts: Any = None, stratum_counts: Any = None
    ) -> Self:
        """Fit the model.

        Args:
            X: The covariates, a row for each observation.
            y: The outcome.
            groups: Each row's stratum.
            offset: A known part of each row's predictor.
            counts: As in `fit`.
            stratum_counts: As in `fit`.

        Returns:
            The estimator itself.

        Examples:
            >>> model.fit(X, y, groups).coef_.round(1).tolist()
            [0.6, 0.0, 0.0]
        """
        if not (is_number(self.alpha) and self.alpha >= 0):
            raise DataError(f"alpha must be a number of 0 or more, not {self.alpha!r}.")
        check_penalty(self.l1_ratio, self.standardize)
        options = Options(LOGIT, "conditional", counts, stratum_counts, threads=self.threads)
        width = MAX_CANDIDATES if self.alpha else MAX_COLUMNS
        sample = prepare(from_arrays(y, X, _needed(groups), offset, None, options, width), max_columns=width)
        free = unpenalised_columns(sample.design, self.unpenalized)  # a misspelling must not wait for another alpha
        result = None if self.alpha else fit_sample(sample)
        coefficients = self._penalised(sample, free) if result is None else result.estimates.coefficients
        if coefficients.limits is not None:
            note = divergence_note(coefficients, sample.design.names) if result is None else result.notes[0]
            warnings.warn(note, SeparationWarning, stacklevel=2)
        _validation.validate_data(self, X, skip_check_array=True)
        self._design, self._coefficients, self._strata = sample.design, coefficients, _strata_of(sample)
        self._options, self._account = options.without_arrays, sample.account
        self.coef_, self.result_, self.classes_ = coefficients.params, result, np.array([0, 1])
        self.n_features_in_ = len(sample.design.names)
        return self

    def _penalised(self, sample: Sample, free: Ints) -> Coefficients:
        threads = sample.options.thread_count
        net = elastic_net(sample.problem, free, self.standardize, threads)
        (step,) = PathSolver(net, self.l1_ratio, threads).follow(np.array([self.alpha], np.float64))
        return net.confounders.coefficients(step.beta)

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The linear predictor, x'beta + offset.

        Args:
            X: The covariates, a row for each observation.
            offset: A known part of each row's predictor.

        Returns:
            A value for each row. Only differences within a stratum have meaning.

        Examples:
            >>> model.decision_function(X).shape
            (1000,)
        """
        self._check_new(X, offset)
        return predict_linear(self._coefficients, new_rows(self._design, NewData(X, offset=offset)))

    def predict_proba(
        self, X: Any, groups: Any = None, cases: Any = None, *, offset: Any = None, counts: Any = None
    ) -> Floats:
        """Each row's chances, given the number of cases in its stratum.

        Args:
            X: The covariates. A row with a missing value gets NaN.
            groups: Each row's stratum.
            cases: The cases in each stratum: one number, or one for each row. It may be left out, and is then 1, if
                every fitted stratum had one case.
            offset: Needed if the fit had one.
            counts: Needed if the fit had them.

        Returns:
            (rows, 2) the chances of being a control and a case.

        Examples:
            >>> model.predict_proba(X, groups)[:, 1].sum().round(6).item()
            200.0
        """
        chances = self._chances(X, groups, cases, offset, counts)[1]
        return np.column_stack([1 - chances, chances])

    def predict(self, X: Any, groups: Any = None, cases: Any = None, *, offset: Any = None) -> Floats:
        """Mark the likeliest `cases` rows of each stratum, taking each as one individual. A tie goes to the earlier.

        Args:
            X: The covariates, a row for each observation.
            groups: Each row's stratum.
            cases: As in `predict_proba`.
            offset: A known part of each row's predictor.

        Returns:
            1 for those rows and 0 for the rest, and NaN where `predict_proba` has it.

        Examples:
            >>> model.predict(X, groups).sum().item()
            200.0
        """
        strata, chances = self._chances(X, groups, cases, offset, counts=1)
        ranks = pd.Series(chances).groupby(strata.of_row).rank(method="first", ascending=False).to_numpy()
        return np.where(np.isnan(chances), np.nan, ranks <= strata.cases[strata.of_row])

    def _chances(self, X: Any, groups: Any, cases: Any, offset: Any, counts: Any) -> tuple[Strata, Floats]:
        self._check_new(X, offset)
        new = NewData(X, cases, counts, _needed(groups), offset)
        sample = new_sample(self._design, replace(self._options, threads=self.threads), self._account, new)
        problem = with_totals(sample, cases, self._account)
        return problem.strata, expected_outcomes(self._coefficients, problem, sample.options)

    def score(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        offset: Any = None,
        counts: Any = None,
        stratum_counts: Any = None,
        sample_weight: None = None,
    ) -> float:
        """The conditional log-likelihood, averaged over the informative strata. Higher is better.

        Args:
            X: The covariates, a row for each observation.
            y: The outcome.
            groups: Each row's stratum.
            offset: A known part of each row's predictor.
            counts: As in `fit`.
            stratum_counts: As in `fit`.
            sample_weight: Must be None. A `Pipeline` passes it along.

        Returns:
            The average, or minus infinity if a diverging coefficient rules out an outcome.

        Examples:
            >>> round(model.score(X, y, groups), 1)
            -1.3
        """
        refuse_weights(sample_weight)
        self._check_new(X, offset)
        if self._options.counts is not None and counts is None:
            raise counts_needed()
        options = Options(LOGIT, "conditional", counts, stratum_counts, threads=self.threads)
        source = from_arrays(y, X, _needed(groups), offset, None, options, MAX_CANDIDATES)
        sample = prepare(source, max_columns=MAX_CANDIDATES)
        self._refuse_split_strata(sample)
        return mean_loglik(self._coefficients, sample)

    def _refuse_split_strata(self, sample: Sample) -> None:
        """Part of a stratum is easier to predict than the whole. The fitted strata themselves may be scored."""
        fitted, scored = self._strata.align(_strata_of(sample), join="inner", axis=0)
        differs = (fitted != scored).any(axis=1)
        if differs.any():
            raise DataError(
                f"{differs.sum():,} of the strata to score also had other rows in the fit, so they were split between "
                "training and testing. Keep strata whole, as with cv=GroupKFold(). If these are new strata, give them "
                "labels of their own."
            )

    def _check_new(self, X: Any, offset: Any) -> None:
        _validation.check_is_fitted(self, "coef_")
        refuse_dask(X, "X")
        _validation.validate_data(
            self, np.reshape(X, (-1, 1)) if _is_vector(X) else X, reset=False, skip_check_array=True
        )
        if bool(self._design.offsets) != (offset is not None):
            raise DataError(f"The model was fitted {'with' if offset is None else 'without'} an offset. Do likewise.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _strata_of(sample: Sample) -> pd.DataFrame:
    """Each stratum's rows and cases, by a digest of its label."""
    strata, digests = sample.problem.strata, pd.util.hash_array(label_keys(sample.stratum_labels()).to_numpy())
    return pd.DataFrame({"rows": strata.sizes, "cases": strata.cases}, digests)


def _is_vector(X: Any) -> bool:
    return len(np.shape(X)) == 1


def _needed(groups: Any) -> Any:
    if groups is None:
        raise DataError(_NEEDS_GROUPS)
    return groups
