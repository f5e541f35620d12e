"""What `meta` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import Seed, check_alpha
from clogit.display import Summarised
from clogit.errors import DataError
from clogit.inference.delta import Quantity
from clogit.inference.fitted import table_of_tests
from clogit.inference.variance import Test, t_p_values
from clogit.report.labels import LabelTexts
from clogit.report.ratios import RatioTable
from clogit.report.summary import Summary
from clogit.sites import wording
from clogit.sites.attributable import attributable_table
from clogit.sites.plots import MetaPlots
from clogit.sites.pooled import SecondStage


class MetaResult(Summarised):
    """What `clogit.meta` returns.

    If the sites have their own knots, the pooled curve is that of a site whose percentiles are the means of theirs.
    Its tables then give the percentile of each value.

    Examples:
        >>> daily = clogit.add_lags("examples/data/chicago.csv", {"temp": 3})
        >>> formula = "death ~ crossbasis(ns(temp, df=3), lags=3) + strata(month, weekday)"
        >>> years = daily.groupby("year")  # they stand in for cities
        >>> fits = {year: clogit.fit(formula, days, family="quasipoisson", cluster=False) for year, days in years}
        >>> pooled = clogit.meta(fits, "temp", years[["o3"]].mean())
    """

    def __init__(self, stage: SecondStage) -> None:
        self._stage = stage

    @property
    def sites(self) -> list[Any]:
        """Their names, in the order of the fits."""
        return list(self._stage.sites.tolist())

    @property
    def scale(self) -> str:
        """The word "percentiles" if the sites have their own knots, and otherwise "values"."""
        return "percentiles" if self._stage.bases.on_percentiles else "values"

    @property
    def heterogeneity(self) -> Test:
        """Cochran's Q: the test that the sites share one curve, apart from what the moderators explain."""
        return self._stage.heterogeneity[0]

    @property
    def i_squared(self) -> float:
        """The share of the variation between the sites' curves, from 0 to 1, that is more than chance."""
        return self._stage.i_squared

    @property
    def notes(self) -> list[str]:
        """What a reader must know. The summary prints them."""
        return wording.notes(self._stage)

    @property
    def between_covariance(self) -> pd.DataFrame:
        """The covariance between sites of the curve's coefficients, which are the first terms of `tidy`."""
        effects, names = self._stage.effects, wording.coefficient_names(self._stage)
        return pd.DataFrame(effects.unit @ effects.fit.between @ effects.unit.T, names, names)

    @cached_property
    def plot(self) -> MetaPlots:
        """Plots, each returning Matplotlib axes: see `MetaPlots`."""
        return MetaPlots(self._stage)

    def curve(
        self,
        at: Any = None,
        reference: Any = None,
        *,
        site: Any = None,
        moderators: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        seed: Seed = 0,
    ) -> pd.DataFrame:
        """The pooled cumulative ratio along the variable, or one site's.

        Args:
            at: Values, or percentiles such as "p99". By default, a grid over those observed.
            reference: The value whose ratio is 1: by default the median, or a factor's reference level. It may be a
                percentile, or "minimum" as in a fit's `curve`.
            site: Gives that site's best linear unbiased prediction, at its own values and percentiles.
            moderators: Gives the mean curve of sites with these values, such as `{"latitude": 40}`. By default each
                moderator is at its mean over the sites.
            alpha: One minus the confidence level.
            seed: Decides the draws from which the minimum gets its interval.

        Returns:
            The columns of a fit's `curve`. On the scale of percentiles, also percentile and reference_percentile.

        Examples:
            >>> pooled.curve(at=["p1", "p99"], reference="p50")["percentile"].round().tolist()
            [1.0, 99.0]
            >>> len(pooled.curve(at=30, reference="minimum", site=1995))
            1

        References:
            Gasparrini, Armstrong and Kenward (2012). Multivariate meta-analysis for non-linear and other
            multi-parameter associations. Statistics in Medicine 31, 3821.

            Prasad and Rao (1990). The estimation of the mean squared error of small-area estimators. Journal of the
            American Statistical Association 85, 163.
        """
        return self._stage.curve(self._stage.chosen(site, moderators), at, reference, alpha, seed)

    def ratios(
        self,
        at: Any = None,
        reference: Any = None,
        *,
        site: Any = None,
        moderators: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        labels: LabelTexts | None = None,
    ) -> RatioTable:
        """The curve as a table for a paper, like a fit's `odds_ratios` or `rate_ratios`.

        Args:
            at: As in `curve`. By default six percentiles, a factor's levels, or a rise of 1 in a straight line.
            reference: As in `curve`.
            site: Likewise.
            moderators: Likewise.
            alpha: One minus the confidence level.
            labels: What to call the variable, as in `odds_ratios`.

        Returns:
            A frame with a row for each value, which can be saved as a finished table.

        Examples:
            >>> pooled.ratios(labels={"temp": "Temperature"}).save("pooled.md")
        """
        check_alpha(alpha)
        return wording.ratio_table(self._stage, site, moderators, at, reference, alpha, labels)

    def moderator_tests(self) -> pd.DataFrame:
        """For each moderator, Wald's test that it changes no part of the curve, with the other moderators kept.

        Returns:
            A row for each moderator: statistic, df, p_value, f_statistic and df_denominator. The p-value is NaN where
            the sites are too few for a curve with so many coefficients.

        Examples:
            >>> pooled.moderator_tests()["df"].to_dict()
            {'o3': 3}

        References:
            McKeon (1974). F approximations to the distribution of Hotelling's T-squared. Biometrika 61, 381.
        """
        if not (tests := self._stage.moderator_tests()):
            raise DataError("There are no moderators to test. Give them to meta as moderators=.")
        return table_of_tests(tests)

    def attributable_fraction(
        self, reference: Any = None, *, range: Sequence[Any] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The share of each site's cases that is attributable to the variable, by its predicted curve, and the total.

        It is the forward fraction, which needs only the cumulative curve. The limits are for the cases that occurred,
        and for the reference in the table.

        Args:
            reference: A value, or each site's own percentile or "minimum". It may be left out for a factor, or a
                variable of 0 and 1.
            range: Count only exposures from one value to another, as in a fit's `attributable_fraction`.
            alpha: One minus the confidence level.

        Returns:
            A row for each site, and a last one named "total". The fraction is in estimate, conf_low and conf_high, and
            the attributable number in number, number_low and number_high. Then come the cases or events, and reference.

        Examples:
            >>> heat = pooled.attributable_fraction("p75", range=("p75", None))
            >>> heat.index[-1]
            'total'

        References:
            Gasparrini and Leone (2014). Attributable risk from distributed lag models. BMC Medical Research
            Methodology 14, 55.
        """
        check_alpha(alpha)
        return attributable_table(self._stage, reference, range, alpha)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The pooled coefficients, then each moderator's effect on them.

        A straight line's coefficient is its slope. A curve's are its log ratios at a few values, against a reference.

        Args:
            alpha: One minus the confidence level.

        Returns:
            A row for each: term, estimate, std_error, statistic, p_value, conf_low, conf_high and df.

        Examples:
            >>> len(pooled.tidy())
            6
        """
        stage, own = self._stage, wording.coefficient_names(self._stage)
        values, variance = stage.parameters()
        _, errors, low, high = Quantity(values, np.eye(len(values))).table(variance, alpha).T
        return pd.DataFrame(
            {
                "term": [*own, *(f"{name}:{column}" for column in stage.moderators.names for name in own)],
                "estimate": values,
                "std_error": errors,
                "statistic": values / errors,
                "p_value": t_p_values(values / errors, np.array(variance.df)),
                "conf_low": low,
                "conf_high": high,
                "df": float(variance.df),
            }
        )

    def to_dict(self, alpha: float = 0.05) -> dict[str, Any]:
        """The result as plain values.

        Args:
            alpha: One minus the confidence level.

        Returns:
            The rows of `tidy` as terms, then sites, scale, heterogeneity, i_squared, moderator_tests and notes.

        Examples:
            >>> pooled.to_dict()["scale"]
            'percentiles'
        """
        return {
            "terms": self.tidy(alpha).to_dict("records"),
            "sites": self.sites,
            "scale": self.scale,
            "heterogeneity": dict(zip(("statistic", "df", "p_value"), self.heterogeneity, strict=True)),
            "i_squared": self.i_squared,
            "moderator_tests": table_of_tests(self._stage.moderator_tests()).to_dict("index"),
            "notes": self.notes,
        }

    def summary(self, alpha: float = 0.05, *, at: Any = None, reference: Any = None) -> Summary:
        """The pooled ratios, the heterogeneity and the tests.

        Args:
            alpha: One minus the confidence level.
            at: As in `ratios`.
            reference: Likewise.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> pooled.summary().facts["Moderators"]
            'o3'
        """
        check_alpha(alpha)
        return wording.summary(self._stage, at, reference, alpha)
