"""A fit's estimates under their names: their table, their intervals and the tests of its terms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.inference.combinations import INDEPENDENT_COUNTS, Combinations, Inference, IntervalMethod, TestMethod
from clogit.inference.model import Model
from clogit.inference.trends import term_test
from clogit.inference.variance import FTest, Test
from clogit.progress import Progress
from clogit.sample.account import Account, LevelCounts
from clogit.sample.family import Vocabulary


@lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> pd.Index[str]:
    """Building an index of text takes as long as fitting a small study."""
    return pd.Index(names)


def table_of_tests(tests: dict[str, Test]) -> pd.DataFrame:
    table = pd.DataFrame(list(map(tuple, tests.values())), index=list(tests), columns=["statistic", "df", "p_value"])
    if f_tests := [test for test in tests.values() if isinstance(test, FTest)]:
        table["f_statistic"] = [test.f_statistic for test in f_tests]
        table["df_denominator"] = [test.df_denominator for test in f_tests]
    if note := max((test.note for test in tests.values()), default=""):
        table.attrs["note"] = note
    return table


class FittedModel:
    """A `Model` under the names that statsmodels uses."""

    converged = True

    def __init__(self, model: Model) -> None:
        self.model, self.estimates, self.design = model, model.estimates, model.design

    @property
    def inference(self) -> Inference:
        return self.model.inference

    @property
    def words(self) -> Vocabulary:
        return self.estimates.options.family.words

    @property
    def account(self) -> Account:
        """What became of the data's rows and strata."""
        return self.estimates.facts.account

    @property
    def sample(self) -> Account:
        """The same as `account`."""
        return self.estimates.facts.account

    def _by_term(self, values: Any) -> pd.Series:
        return pd.Series(values, _index(self.design.coefficient_names).view(), copy=False)

    @property
    def endog_names(self) -> str:
        """The outcome's name, where tools for statsmodels' results, such as maketables, look for it."""
        return self.design.outcome

    @property
    def method(self) -> str:
        """The `method` that the fit was made with."""
        return self.estimates.options.method

    @property
    def estimator(self) -> str:
        """The likelihood that was maximised, in words."""
        return self.model.describe().estimator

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
        return self.inference.tests(self._terms, np.zeros(len(self.design.coefficient_names)), None)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided Wald p-values, or for Firth's fit the penalised likelihood ratio's. NaN if unconditional."""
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
        return self.model.height.loglik

    @property
    def llnull(self) -> float:
        """`llf` with every coefficient 0 and the offset and any absorbed effects kept."""
        return self.model.null_loglik

    def _criterion(self, penalty: float) -> float:
        self.estimates.options.require("comparison")
        return self.model.height.criterion(penalty)

    @property
    def aic(self) -> float:
        """Akaike's criterion. An unconditional fit's counts the intercepts."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with log(`nobs`) for each parameter, or with latent classes log(groups)."""
        return self._criterion(math.log(self.model.height.units or self.nobs))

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
        finite, names = np.isfinite(self.estimates.coefficients.params), list(self.design.coefficient_names)
        return pd.DataFrame(
            np.where(np.outer(finite, finite), self.estimates.variance.covariance, np.nan), names, names
        )

    def conf_int(self, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """Confidence limits for `params`.

        Args:
            alpha: One minus the confidence level.
            method: "wald" or "profile". By default Wald's, but profile limits for Firth's fit, and the one-sided
                profile bound for an infinite term. Where many coefficients bias an estimate by over half a standard
                error, the default limits allow for that. An unconditional fit has no default limits.

        Returns:
            A row for each term, with the limits in columns 0 and 1.

        Examples:
            >>> fit.conf_int().loc["induced"].round(3).tolist()
            [0.702, 2.116]

        References:
            Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals. Applied
            Statistics 37, 87.
        """
        limits = self.inference.limits(self._terms, alpha, method)
        return self._noted(pd.DataFrame(limits, list(self.design.coefficient_names)), method)

    def _noted(self, table: pd.DataFrame, method: str | None) -> pd.DataFrame:
        if method in ("profile", "lr") and self.estimates.variance.clusters:
            table.attrs["note"] = INDEPENDENT_COUNTS
        return table

    def tidy(self, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """The table of coefficients.

        Beside profile intervals the test is the likelihood ratio's, and the statistic its signed root.

        Args:
            alpha: One minus the confidence level.
            method: As in `conf_int`.

        Returns:
            A row for each term: term, estimate, std_error, statistic, p_value, conf_low, conf_high and status. Where
            the variance is estimated a last column, df, has the degrees of freedom of t. Pooled fits add fmi, the
            fraction of missing information.

        Examples:
            >>> fit.tidy()["std_error"].round(3).tolist()
            [0.352, 0.361]

        References:
            Cox and Hinkley (1974). Theoretical Statistics, chapter 9. Chapman and Hall.
        """
        numbers = self.inference.table(self._terms, alpha, method)
        table = {
            "term": list(self.design.coefficient_names),
            **{
                name: numbers[name]
                for name in ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
            },
            "status": self.estimates.coefficients.status,
            **({"df": numbers["df"]} if "df" in numbers else {}),
        }
        return self._noted(pd.DataFrame(table | self.model.more_columns(self._terms)), method)

    def global_tests(self) -> pd.DataFrame:
        """Tests that every coefficient is 0. Clustered, survey, mixed and pooled fits have only "wald".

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
        return table_of_tests(self.inference.global_tests())

    def term_tests(self, method: TestMethod = None) -> pd.DataFrame:
        """A test of each formula term as a whole, with all other terms kept.

        Args:
            method: "lr" refits without the term, on the same rows. It is the default, except in clustered, survey,
                mixed and pooled fits, where the default is "wald". Where many coefficients bias the estimates, the
                default p-values allow for that.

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
        tests = {}
        with Progress("Testing", "terms", len(self.design.terms)) as progress:
            for term in self.design.terms:
                tests[term] = term_test(self.model, term, method)
                progress.advance()
        return table_of_tests(tests)

    @property
    def notes(self) -> list[str]:
        """What a reader must know: separation, why terms are aliased, and the like. The summary prints them."""
        return self.model.notes()

    @property
    def level_counts(self) -> Mapping[str, LevelCounts]:
        """Cases and controls at each level of each factor, by term."""
        return self.model.level_counts

    def __copy__(self) -> Self:
        return self  # a result never changes, and a copy made as a pickle is would lose the rows

    def __deepcopy__(self, memo: object) -> Self:
        return self
