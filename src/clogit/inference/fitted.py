"""A fit's estimates under their names: their table, their intervals and the tests of its terms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.arrays import Bools, Floats
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.inference.combinations import Combinations, Inference, IntervalMethod, TestMethod
from clogit.inference.estimates import Estimates
from clogit.inference.hypotheses import term_constraints
from clogit.inference.notes import notes_of, refit_notes
from clogit.inference.variance import FTest, Test
from clogit.progress import Progress
from clogit.sample.account import Account, LevelCounts
from clogit.sample.family import Vocabulary
from clogit.sample.sample import Sample
from clogit.solve.solution import Solution


@lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> pd.Index[str]:
    """Building an index of text takes as long as fitting a small study."""
    return pd.Index(names)


def table_of_tests(tests: dict[str, Test]) -> pd.DataFrame:
    table = pd.DataFrame(list(map(tuple, tests.values())), index=list(tests), columns=["statistic", "df", "p_value"])
    if f_tests := [test for test in tests.values() if isinstance(test, FTest)]:
        table["f_statistic"] = [test.f_statistic for test in f_tests]
        table["df_denominator"] = [test.df_denominator for test in f_tests]
    return table


class FitState(NamedTuple):
    """What a fit keeps of the study, for refits and for results by row."""

    sample: Sample
    solution: Solution


class Variation(NamedTuple):
    """Which coefficients vary between groups, as far as comparing two fits needs to know.

    Attributes:
        covariances: The pairs of names whose covariance is estimated. One name alone stands for its variance.
        lognormal: The names of the coefficients that have one sign, each with that sign.
    """

    covariances: frozenset[frozenset[str]] = frozenset()
    lognormal: frozenset[tuple[str, float]] = frozenset()


class FittedModel:
    """Estimates, their design and, unless it was pickled or made on a cluster, the rows. Names follow statsmodels."""

    converged = True

    def __init__(self, estimates: Estimates, design: Design, state: FitState | None = None) -> None:
        self.estimates, self.design, self.state = estimates, design, state
        self._limits: dict[tuple[float, IntervalMethod], Floats] = {}

    @property
    def inference(self) -> Inference:
        return Inference(self.estimates, None if self.state is None else self.state.solution)

    @property
    def words(self) -> Vocabulary:
        return self.estimates.options.family.words

    def need_rows(self, purpose: str) -> FitState:
        if self.state is None:
            raise self.inference.lacks_rows(purpose)
        return self.state

    @property
    def account(self) -> Account:
        """What became of the data's rows and strata."""
        return self.estimates.account

    @property
    def sample(self) -> Account:
        """The same as `account`."""
        return self.estimates.account

    def _by_term(self, values: Any) -> pd.Series:
        return pd.Series(values, _index(self.design.names).view(), copy=False)

    @property
    def method(self) -> str:
        """The `method` that the fit was made with."""
        return self.estimates.options.method

    @property
    def estimator(self) -> str:
        """The likelihood that was maximised, in words."""
        return self.estimates.options.family.estimator(self.estimates.options.features)

    @property
    def params(self) -> pd.Series:
        """Log odds or rate ratios. A term that diverges is infinite; an aliased or undetermined one is NaN."""
        return self._by_term(self.estimates.coefficients.params)

    @property
    def term_status(self) -> pd.Series:
        """By term: finite, aliased, infinite or undetermined."""
        return self._by_term(self.estimates.coefficients.status)

    @property
    def bse(self) -> pd.Series:
        """Standard errors: sandwich ones under `cluster=` or `survey=`. NaN unless the term is finite."""
        return self._by_term(self.estimates.errors())

    @property
    def tvalues(self) -> pd.Series:
        """The statistics of `pvalues`: `params / bse`, or for Firth's fit the signed root of the deviance."""
        return self._by_term(self._tests[0].copy())

    @cached_property
    def _terms(self) -> Combinations:
        return self.inference.terms()

    @cached_property
    def _tests(self) -> tuple[Floats, Floats]:
        return self.inference.tests(self._terms, np.zeros(len(self.design.names)), None)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided Wald p-values, or penalised likelihood-ratio ones for Firth's fit."""
        return self._by_term(self._tests[1].copy())

    @property
    def df_model(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.estimates.rank

    @property
    def df_inference(self) -> float:
        """The clusters or PSUs less the design strata, else infinity. Each term's own, in `tidy()`, are fewer."""
        return self.estimates.variance.df

    @property
    def nobs(self) -> int:
        """Individuals in informative strata."""
        return self.sample.individuals

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, or its supremum under separation.

        Firth's includes the penalty. Under `survey=` it is the weighted objective, which supports no test.
        """
        return self.estimates.loglik

    @property
    def llnull(self) -> float:
        """`llf` with every coefficient 0 and the offset kept."""
        return self.estimates.null_loglik

    @property
    def _variation(self) -> Variation:
        return Variation()

    def _spreads(self, alpha: float) -> pd.DataFrame | None:
        """The SDs and correlations of random coefficients, as `RandomCoefficients.tidy` has them."""
        return None

    @cached_property
    def _grouping(self) -> object:
        """Equal for two fits whose random terms have the same groups."""
        return None

    def _criterion(self, penalty: float) -> float:
        self.estimates.options.require("comparison")
        intercepts = self.sample.informative_strata if self.method == "unconditional" else 0
        return -2 * self.llf + penalty * (self.df_model + intercepts + len(self._variation.covariances))

    @property
    def aic(self) -> float:
        """Akaike's criterion. An unconditional fit's counts the intercepts."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with log(`nobs`) for each parameter."""
        return self._criterion(math.log(self.nobs))

    @property
    def prsquared(self) -> float:
        """McFadden's R-squared, 1 - `llf` / `llnull`."""
        self.estimates.options.require("comparison")
        return 1 - self.llf / self.llnull if self.llnull else math.nan

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`: the inverse information, or the sandwich under `cluster=` or `survey=`.

        Returns:
            A frame of terms by terms, NaN for terms that are not finite.

        Examples:
            >>> fit.cov_params().round(3).to_numpy().tolist()
            [[0.124, 0.093], [0.093, 0.13]]

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.

            Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples.
            Survey Methodology 28, 169.
        """
        finite, names = np.isfinite(self.estimates.coefficients.params), list(self.design.names)
        return pd.DataFrame(
            np.where(np.outer(finite, finite), self.estimates.variance.covariance, np.nan), names, names
        )

    def conf_int(self, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """Confidence limits for `params`.

        Args:
            alpha: One minus the confidence level.
            method: "wald" or "profile". By default Wald's, but profile limits for Firth's fit, and the one-sided
                profile bound for an infinite term.

        Returns:
            A row for each term, with the limits in columns 0 and 1.

        Examples:
            >>> fit.conf_int().loc["induced"].round(3).tolist()
            [0.702, 2.116]

        References:
            Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals. Applied
            Statistics 37, 87.
        """
        check_alpha(alpha)
        if (alpha, method) not in self._limits:
            limits = self.inference.limits(self._terms, alpha, method)
            if method == "profile":
                limits[np.array(self.estimates.coefficients.status, str) == "undetermined"] = -np.inf, np.inf
            self._limits[alpha, method] = limits
        return pd.DataFrame(self._limits[alpha, method].copy(), list(self.design.names))

    def tidy(self, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """The table of coefficients.

        Beside profile intervals the test is the likelihood ratio's, and the statistic its signed root.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.

        Returns:
            A row for each term: term, estimate, std_error, statistic, p_value, conf_low, conf_high and status. Where
            the variance is estimated a last column, df, has the degrees of freedom of t.

        Examples:
            >>> fit.tidy()["std_error"].round(3).tolist()
            [0.352, 0.361]

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.
        """
        limits = self.conf_int(alpha, method).to_numpy()
        terms = self._terms
        statistics, p_values = (
            self._tests if method is None else self.inference.tests(terms, np.zeros(len(limits)), method)
        )
        return pd.DataFrame(
            {
                "term": list(self.design.names),
                "estimate": terms.estimates,
                "std_error": terms.errors,
                "statistic": statistics,
                "p_value": p_values,
                "conf_low": limits[:, 0],
                "conf_high": limits[:, 1],
                "status": self.estimates.coefficients.status,
            }
            | ({"df": terms.df} if self.estimates.variance.is_estimated else {})
        )

    def global_tests(self) -> pd.DataFrame:
        """Tests that every coefficient is 0. Under `cluster=` or `survey=` there is only "wald".

        Returns:
            Rows "lr", "wald" and "score", and columns statistic, df and p_value. Where the variance is estimated, also
            f_statistic and df_denominator.

        Examples:
            >>> fit.global_tests()["statistic"].round(2).to_dict()
            {'lr': 53.15, 'wald': 31.84, 'score': 48.44}

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.

            Tipton and Pustejovsky (2015). Small-sample adjustments for tests of moderators and model fit using robust
            variance estimation in meta-regression. Journal of Educational and Behavioral Statistics 40, 604.
        """
        return table_of_tests(self.estimates.global_tests())

    def _global_wald_test(self) -> pd.DataFrame:
        """`global_tests` for estimates that are not the solver's own maximum."""
        weights = np.delete(np.eye(len(self.design.names)), self.estimates.coefficients.aliased, axis=0)
        return table_of_tests({"wald": self.inference.test(weights, np.zeros(len(weights)), "wald")})

    def term_tests(self, method: TestMethod = None) -> pd.DataFrame:
        """A test of each formula term as a whole, with all other terms kept.

        Args:
            method: "lr" refits without the term, on the same rows. It is the default, except under `cluster=` or
                `survey=`, which have only "wald".

        Returns:
            A row for each term, and columns statistic, df and p_value. Where the variance is estimated, also
            f_statistic and df_denominator.

        Examples:
            >>> fit.term_tests()["statistic"].round(2).to_dict()
            {'spontaneous': 53.03, 'induced': 19.39}

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.

            Tipton and Pustejovsky (2015). Small-sample adjustments for tests of moderators and model fit using robust
            variance estimation in meta-regression. Journal of Educational and Behavioral Statistics 40, 604.
        """
        tests, inference = {}, self.inference
        with Progress("Testing", "terms", len(self.design.terms)) as progress:
            for term, columns in self.design.terms.items():
                constraints = term_constraints(self.estimates.coefficients, columns)
                tests[term] = inference.test(constraints, np.zeros(len(constraints)), method)
                progress.advance()
        return table_of_tests(tests)

    @property
    def conditional(self) -> FittedModel:
        """For an unconditional fit, the conditional fit to the same rows."""
        raise only_unconditional("a conditional fit beside it")

    @property
    def notes(self) -> list[str]:
        """What a reader must know: separation, why terms are aliased, and the like. The summary prints them."""
        return notes_of(self.estimates) + refit_notes(self.design.names, self._lacks_refit())

    def more_measures(self) -> list[str]:
        """What a family adds to the summary's line on the likelihood."""
        return []

    def _lacks_refit(self) -> Bools:
        """The terms with an estimate for which a profile limit or p-value, of those computed so far, is missing."""
        is_profiled = self.inference.is_profiled
        results = [limits for (_, method), limits in self._limits.items() if is_profiled(method)]
        if is_profiled(None) and "_tests" in vars(self):
            results.append(self._tests[1])
        has_estimate = ~np.isnan(self.estimates.coefficients.params)
        return np.asarray(has_estimate & np.isnan(np.column_stack([has_estimate, *results])).any(axis=1))

    @cached_property
    def level_counts(self) -> Mapping[str, LevelCounts]:
        """Cases and controls at each level of each factor, by term."""
        counts = self.estimates.level_counts
        return self.need_rows("Counting cases by level").sample.level_counts() if counts is None else counts

    def _settle(self) -> None:
        """Compute, while the rows are at hand, what the default summary and tables need."""
        _ = self.level_counts, self._tests, self.conf_int(), self._grouping

    def __copy__(self) -> Self:
        return self  # a result never changes, and a copy made as a pickle is would lose the rows

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        if self.state is not None:
            self._settle()
        return {**self.__dict__, "state": None}


def only_unconditional(what: str) -> DataError:
    return DataError(f'Only a fit with method="unconditional" has {what}: conditioning removes the intercepts.')
