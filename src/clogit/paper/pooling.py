"""`pool`: the fits to several imputations of a study, as one result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.evaluation import State
from clogit.formula.transforms import spread_of
from clogit.inference.combinations import Inference, IntervalMethod, TestMethod
from clogit.inference.fitted import FitState
from clogit.inference.imputation import PooledVariance, pool_estimates
from clogit.inference.trends import trend_refit
from clogit.inference.variance import Test
from clogit.io.paths import PathLike
from clogit.messages import listed
from clogit.report.ratios import RatioTable, ratio_table
from clogit.report.result import FitResult
from clogit.report.summary import Summary, SummaryOptions
from clogit.sample.account import LevelCounts


def pool(fits: Iterable[FitResult]) -> PooledResult:
    """Combine the fits of one model to several imputations of a study, by Rubin's rules.

    Args:
        fits: Two or more, with the same terms, levels, knots, cut points and options. They may have been pickled.

    Returns:
        The pooled estimates, with their tables, contrasts, joint tests and curves.

    Raises:
        DataError: The fits differ in their model or their study, or one has an infinite estimate or Firth's penalty.

    Examples:
        >>> women = pd.read_csv("examples/data/bdendo.csv")
        >>> both_ways = [women.fillna({"ob": value}) for value in ("No", "Yes")]  # stand-ins for proper imputations
        >>> clogit.pool(clogit.fit("d ~ est + ob + strata(set)", data) for data in both_ways).imputations
        2

    References:
        Rubin (1987). Multiple Imputation for Nonresponse in Surveys, chapter 3. Wiley.

        Barnard and Rubin (1999). Small-sample degrees of freedom with multiple imputation. Biometrika 86, 948.

        Li, Raghunathan and Rubin (1991). Large-sample significance levels from multiply imputed data using moment-based
        statistics and an F reference distribution. Journal of the American Statistical Association 86, 1065.
    """
    given = list(fits.values() if isinstance(fits, Mapping) else fits) if isinstance(fits, Iterable) else [fits]
    for number, fit in enumerate(given, 1):
        if not isinstance(fit, FitResult) or isinstance(fit, PooledResult):
            raise DataError(f"pool takes a list of results of clogit.fit, but item {number} is a {type(fit).__name__}.")
        if fit.method == "firth":
            raise DataError(
                "Rubin's rules take each estimate to be normal, which Firth's, with its profile intervals, is not. "
                "Fit without the penalty, merging rare categories if need be."
            )
        if "random" in fit.estimates.options.features:
            raise DataError("pool takes no random terms. Fit without them, and pass their groups as cluster=.")
        _require_alike(given[0], fit, f"Fits 1 and {number}")
    if len(given) < 2:
        raise DataError(f"pool needs a fit for each of at least 2 imputations, not {len(given)}. Use 20 or more.")
    return PooledResult(given)


def _require_alike(first: FitResult, other: FitResult, which: str) -> None:
    for what, ours, theirs in zip(_SHARED, _model(first), _model(other), strict=True):
        if ours != theirs:
            raise DataError(
                f"{which} differ in their {what}: {listed(ours) or 'none'} against {listed(theirs) or 'none'}. "
                "Fit one model to each completed copy of one study."
            )
    for term, covariate in first.design.covariates.items():
        states = covariate.state, other.design.covariates[term].state
        if not _same(*(state and (state.learnt, state.summaries) for state in states)):
            raise DataError(
                f"{which} learnt different knots, cut points or scales for {term}, so their coefficients mean "
                "different things. Fix them in the formula, as in ns(x, knots=[2, 3], Boundary.knots=[1, 6]), "
                "cut(x, [-np.inf, 2, 3, np.inf]) or I(x / 1.5)."
            )
    if (ours := _columns(first.design)) != (theirs := _columns(other.design)):
        raise DataError(
            f"{which} differ in their levels or reference levels: {listed(ours)} against {listed(theirs)}. "
            "Every level must occur in every imputation, so merge rare ones."
        )


_SHARED = ("terms", "outcome and strata", "offsets", "family and options", "numbers of rows and strata")


def _model(fit: FitResult) -> list[list[Any]]:
    """What `_SHARED` names."""
    design, options = fit.design, fit.estimates.options
    return [
        list(design.terms),
        [design.outcome, *design.strata],
        [offset.expression.name for offset in design.offsets],
        [options.family.name, options.method, *map(options.title, options.weighting)],
        [fit.account.rows, fit.account.strata],
    ]


def _columns(design: Design) -> list[str]:
    return [*design.names, *(f"{factor.term}[{factor.reference}]" for factor in design.factors)]


def _same(a: Any, b: Any) -> bool:
    """For what transforms learn, in any nesting. Sums over rows in another order may differ by rounding.

    The medians of quantile groups are only scores for a trend, and do not change what a coefficient means.
    """
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a if key != "medians")
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    a, b = np.asarray(a), np.asarray(b)
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        return bool(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True))
    return bool(np.array_equal(a, b))


class PooledResult(FitResult):
    """What `clogit.pool` returns: a `FitResult` whose tests and intervals are all Wald's, on t and F.

    Its summary shows each term's degrees of freedom and fraction of missing information (FMI). It has no likelihood
    and no rows of its own. For residuals, influence and the like, use one of `fits`.

    Attributes:
        fits: The fit to each imputation.

    Examples:
        >>> women = pd.read_csv("examples/data/bdendo.csv")
        >>> both_ways = [women.fillna({"ob": value}) for value in ("No", "Yes")]  # stand-ins for proper imputations
        >>> pooled = clogit.pool(clogit.fit("d ~ est + ob + strata(set)", data) for data in both_ways)
    """

    def __init__(self, fits: Sequence[FitResult]) -> None:
        self.fits = tuple(fits)
        counts = {term: _mean_counts([fit.level_counts[term] for fit in fits]) for term in fits[0].level_counts}
        estimates = replace(pool_estimates([fit.estimates for fit in fits]), level_counts=counts)
        super().__init__(estimates, _with_spreads(fits[0]))

    @property
    def imputations(self) -> int:
        """The number of fits."""
        return len(self.fits)

    @property
    def _variance(self) -> PooledVariance:
        assert isinstance(self.estimates.variance, PooledVariance)
        return self.estimates.variance

    @property
    def missing_information(self) -> pd.Series:
        """By term, the fraction of the information that the missing values cost."""
        fractions = self._variance.missing_information(np.eye(len(self.design.names)))
        return self._by_term(np.where(np.isfinite(self.params), fractions, np.nan))

    def tidy(self, alpha: float = 0.05, method: IntervalMethod = None) -> pd.DataFrame:
        """The table of pooled coefficients.

        Args:
            alpha: One minus the confidence level.
            method: Only "wald".

        Returns:
            The columns of a fit's, then df, the degrees of freedom of t, and fmi, the fraction of missing information.

        Examples:
            >>> pooled.tidy().columns[-2:].tolist()
            ['df', 'fmi']
        """
        return super().tidy(alpha, method).assign(fmi=self.missing_information.to_numpy())

    def global_tests(self) -> pd.DataFrame:
        """The test that every coefficient is 0.

        Returns:
            The row "wald", with the columns statistic, df, p_value, f_statistic and df_denominator.

        Examples:
            >>> pooled.global_tests()["df"].to_dict()
            {'wald': 2}
        """
        return self._global_wald_test()

    def _summary(self, options: SummaryOptions) -> Summary:
        summary = super()._summary(options)
        return replace(summary, title=f"{summary.title}, pooled over {self.imputations} imputations")

    def trend_test(self, variable: str, method: TestMethod = None, *, scores: Sequence[float] | None = None) -> Test:
        """The test for trend across a factor's levels, from the slope in each imputation, pooled.

        Args:
            variable: The factor's variable or term.
            method: Only "wald".
            scores: As for a fit. By default each imputation has its own.

        Returns:
            An `FTest`.

        Examples:
            >>> pooled.trend_test("ob").df
            1
        """
        slopes = Inference(pool_estimates([trend_refit(fit, variable, scores).estimates for fit in self.fits]), None)
        return slopes.test(slopes.identified(np.eye(len(slopes.estimates.names))[-1:]), np.zeros(1), method)

    def rate_ratios(
        self, alpha: float = 0.05, method: IntervalMethod = None, *, labels: Mapping[str, str] | None = None
    ) -> RatioTable:
        """For fits of counts, what `odds_ratios` is for the others.

        Args:
            alpha: One minus the confidence level.
            method: Only "wald".
            labels: As in `odds_ratios`.

        Returns:
            A frame with a row for each coefficient and reference level, which can be saved as a finished table.

        Examples:
            >>> days = [{"deaths": [2, 6, 1, 3], "heat": [0, 1, 0, x], "month": [1, 1, 2, 2]} for x in (0.9, 1.1)]
            >>> fits = [clogit.fit("deaths ~ heat + strata(month)", data, family="poisson") for data in days]
            >>> clogit.pool(fits).rate_ratios()["rate_ratio"].round(1).tolist()
            [3.0]
        """
        if not hasattr(self.fits[0], "rate_ratios"):
            raise DataError(f"These fits give {self.words.ratio}s, not rate ratios. Use odds_ratios().")
        return ratio_table(self, alpha, method, labels)

    def report(
        self,
        path: PathLike,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Always refused, as the page's methods paragraph could not say how the values were imputed.

        Args:
            path: As for a fit.
            alpha: As for a fit.
            method: As for a fit.
            labels: As for a fit.

        Examples:
            >>> clogit.table(pooled).save("pooled.html")  # instead
        """
        raise DataError("Pooled fits have no report. Use summary(), and clogit.table(pooled).save(path).")

    @cached_property
    def conditional(self) -> FitResult:
        """For unconditional fits, the conditional ones pooled."""
        fits: list[Any] = [fit.conditional for fit in self.fits]
        return PooledResult(fits)

    @property
    def notes(self) -> list[str]:
        """What a reader must know, of the pooled estimates and of the first fit's data."""
        notes = super().notes
        if not self._variance.deviations.any():
            notes.append("The fits are all the same, so no value that this model uses differs between the imputations.")
        if any(fit.account != self.account for fit in self.fits):
            notes.append("The imputations differ in their cases or rows kept. The account is that of the first.")
        return notes

    def need_rows(self, purpose: str) -> FitState:
        raise DataError(f"{purpose} needs one data set's rows, and pooled fits have several. Use one of pooled.fits.")


def _with_spreads(fit: FitResult) -> Design:
    """The design, knowing where its plain columns lie as it does for calculated terms, so that curves need no rows."""
    if fit.state is None:
        return fit.design
    screened, covariates = fit.state.sample.screened, dict(fit.design.covariates)
    individuals = screened.weights.individuals(screened.labels.codes)
    for name, covariate in covariates.items():
        if covariate.state is None and covariate.coding is None:
            spread = spread_of(screened.source.variables[name], individuals)
            covariates[name] = replace(covariate, state=State(spread=spread))
    return replace(fit.design, covariates=covariates)


def _mean_counts(counts: Sequence[LevelCounts]) -> LevelCounts:
    means = np.mean([(each.cases, each.controls) for each in counts], axis=0).round().astype(int)
    return LevelCounts(*map(tuple, means.tolist()))
