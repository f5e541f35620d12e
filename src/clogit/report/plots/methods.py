"""The plots of a fit. Each works out its numbers first, so that a refusal leaves no empty figure behind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import pandas as pd

from clogit.errors import DataError
from clogit.formula.names import columns_shown
from clogit.inference.combinations import IntervalMethod
from clogit.inference.curves import curve_table, exposure_and_reference, surface_table
from clogit.inference.effects import Where, effects, refuse_unused
from clogit.inference.fitted import FittedModel
from clogit.report import wording
from clogit.report.effect_rows import effect_rows, without_bases
from clogit.report.labels import LabelTexts
from clogit.report.plots.diagnostics import draw_influence, draw_profile, find_profile, measure_by_stratum
from clogit.report.plots.dose_response import draw_curve, find_curve
from clogit.report.plots.figures import Axes, axes_for
from clogit.report.plots.forest import draw_forest, forest_rows, forest_size
from clogit.report.plots.lags import all_lags, draw_lag_curve, draw_surface, surface_of
from clogit.report.wording import DisplayNames


@dataclass(frozen=True)
class FitPlots:
    """What `FitResult.plot` gives. Each method draws on `ax`, or on new pyplot axes, and returns the axes.

    Examples:
        >>> fit = clogit.fit("case ~ spontaneous + induced + strata(stratum)", "examples/data/infert.csv")
    """

    _fit: FittedModel = field(repr=False)

    def forest(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        labels: LabelTexts | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        per: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Odds ratios and their intervals. An arrow marks an interval that is infinite, or runs off the plot.

        Args:
            terms: Formula terms, variables or coefficients, in the order wanted. By default all.
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            labels: What to call variables or terms, as in `odds_ratios`.
            at: As in `odds_ratios`.
            reference: Likewise.
            per: Likewise.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = fit.plot.forest()
        """
        model, where = self._fit.model, Where(at, reference, per)
        found = effects(model, where, columns_shown(model.design, terms))
        refuse_unused(where, found)
        rows = effect_rows(model, found, alpha, method, DisplayNames(model.design, labels))
        rows = forest_rows(without_bases(rows, model.design))
        return draw_forest(axes_for(ax, forest_size(rows)), rows, wording.ratio_label(self._fit.model, alpha, method))

    def dose_response(
        self,
        variable: str,
        reference: Any = None,
        *,
        values: Any = None,
        lag: int | None = None,
        over: tuple[int, int] | None = None,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        labels: LabelTexts | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The odds ratio along a variable, through all the terms that use it, with a pointwise band. It draws `curve`.

        Args:
            variable: A data column, such as "dose" for `bs(dose, df=4)`.
            reference: The value whose odds ratio is 1, as in `curve`. "minimum" is drawn with its interval.
            values: Where to evaluate. By default, over the range observed.
            lag: One lag. By default the curve is cumulative over the variable's lags.
            over: A first and a last lag, as in `curve`.
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            labels: What to call variables or terms, as in `odds_ratios`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = fit.plot.dose_response("induced", reference=0)
        """
        names = DisplayNames(self._fit.design, labels)
        curve = find_curve(self._fit.model, variable, reference, values, lag, alpha, method, over)
        return draw_curve(axes_for(ax), curve, wording.ratio_label(self._fit.model, alpha, method), names)

    def lag_curve(
        self,
        variable: str,
        at: Any,
        reference: Any = None,
        *,
        alpha: float = 0.05,
        method: IntervalMethod = None,
        labels: LabelTexts | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The ratio at each lag, for one value of a variable against the reference.

        Args:
            variable: A data column whose lags are in the model.
            at: Its value.
            reference: As in `curve`.
            alpha: One minus the confidence level.
            method: As in `conf_int`.
            labels: What to call variables or terms, as in `odds_ratios`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> daily = clogit.add_lags("examples/data/chicago.csv", {"temp": 3})
            >>> formula = "death ~ crossbasis(temp, lags=3) + strata(year, month, weekday)"
            >>> ax = clogit.fit(formula, daily, family="poisson").plot.lag_curve("temp", at=30)

        References:
            Gasparrini, Armstrong and Kenward (2010). Distributed lag non-linear models. Statistics in Medicine 29,
            2224.
        """
        self._fit.estimates.options.require("lag_plots")
        if not pd.api.types.is_scalar(at) or at is None:
            raise DataError(f"at= takes one value of {variable}. For another, draw again or use surface().")
        names = DisplayNames(self._fit.design, labels)
        exposure, reference = exposure_and_reference(self._fit.model, variable, reference)
        table = curve_table(exposure, reference, [at], all_lags(exposure), alpha, method)
        return draw_lag_curve(axes_for(ax), table, exposure, wording.ratio_label(self._fit.model, alpha, method), names)

    def surface(
        self,
        variable: str,
        reference: Any = None,
        *,
        values: Any = None,
        labels: LabelTexts | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The ratio over a variable and its lags, as filled contours with a colour bar.

        Args:
            variable: A data column whose lags are in the model.
            reference: As in `curve`.
            values: Where to evaluate. By default, over the range observed.
            labels: What to call variables or terms, as in `odds_ratios`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> daily = clogit.add_lags("examples/data/chicago.csv", {"temp": 3})
            >>> formula = "death ~ crossbasis(ns(temp, df=3), lags=3) + strata(year, month, weekday)"
            >>> ax = clogit.fit(formula, daily, family="poisson").plot.surface("temp", reference=20)

        References:
            Gasparrini, Armstrong and Kenward (2010). Distributed lag non-linear models. Statistics in Medicine 29,
            2224.
        """
        self._fit.estimates.options.require("lag_plots")
        name = DisplayNames(self._fit.design, labels).variable(variable)
        exposure, reference = exposure_and_reference(self._fit.model, variable, reference)
        table = surface_table(exposure, reference, values, all_lags(exposure))
        surface = surface_of(exposure.without_outliers(table) if values is None else table, exposure)
        return draw_surface(axes_for(ax), surface, table["reference"].iloc[0], name, self._fit.words.ratio)

    def influence(self, measure: str = "cooks_distance", *, label: int = 3, ax: Axes | None = None) -> Axes:
        """A spike for each stratum.

        Args:
            measure: "cooks_distance", "leverage", or a coefficient, named as for `profile`, for its dfbeta.
            label: How many of the most influential strata to name.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = fit.plot.influence("leverage")

        References:
            Pregibon (1984). Data analytic methods for matched case-control studies. Biometrics 40, 639.
        """
        if not isinstance(label, Integral) or label < 0:
            raise DataError(f"label is the number of strata to name, such as 3 or 0, not {label!r}.")
        values = measure_by_stratum(self._fit, measure)
        return draw_influence(axes_for(ax), values, label)

    def profile(
        self, term: str, *, alpha: float = 0.05, labels: LabelTexts | None = None, ax: Axes | None = None
    ) -> Axes:
        """A coefficient's profile likelihood and limits, beside the parabola that Wald's interval assumes.

        Args:
            term: A name in `params`, or a variable that has one coefficient. Its estimate may be infinite.
            alpha: One minus the confidence level.
            labels: What to call variables or terms, as in `odds_ratios`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = fit.plot.profile("induced")

        References:
            Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals. Applied
            Statistics 37, 87.
        """
        names = DisplayNames(self._fit.design, labels)
        profile = find_profile(self._fit, term, alpha)
        return draw_profile(axes_for(ax), profile._replace(term=names.column(profile.term)), alpha, self._fit.words)

    def _for_report(self, alpha: float, labels: LabelTexts | None) -> Iterator[tuple[Axes, str]]:
        """The plots that a kind of model adds to the report, each with its caption."""
        yield from ()
