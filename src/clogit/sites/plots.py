"""The plots of a meta-analysis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.formula.transforms import FEW_VALUES
from clogit.inference.exposure import is_number
from clogit.report.labels import LabelTexts
from clogit.report.plots.dose_response import DoseResponse, draw_curve
from clogit.report.plots.figures import GUIDE, Axes, axes_for, wrapped
from clogit.report.plots.forest import MAX_ROWS, draw_forest, forest_rows, forest_size
from clogit.report.tables import confidence
from clogit.report.wording import DisplayNames, level_words
from clogit.sites.pooled import SecondStage
from clogit.sites.wording import curve_rows


@dataclass(frozen=True)
class MetaPlots:
    """What `MetaResult.plot` gives. Each method draws on `ax`, or on new pyplot axes, and returns the axes.

    Examples:
        >>> years = pd.read_csv("examples/data/chicago.csv").groupby("year")  # they stand in for cities
        >>> formula = "death ~ ns(temp, df=3) + strata(month, weekday)"
        >>> pooled = clogit.meta({year: clogit.fit(formula, days, family="poisson") for year, days in years}, "temp")
    """

    _stage: SecondStage = field(repr=False)

    def dose_response(
        self,
        reference: Any = None,
        *,
        site: Any = None,
        moderators: Mapping[str, Any] | None = None,
        sites: bool = False,
        alpha: float = 0.05,
        labels: LabelTexts | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The pooled curve, or one site's, with a pointwise band. It draws `curve`.

        Args:
            reference: As in `curve`.
            site: Likewise.
            moderators: Likewise.
            sites: Also draw every site's predicted curve, as a thin line.
            alpha: One minus the confidence level.
            labels: What to call the variable, as in `odds_ratios`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = pooled.plot.dose_response("minimum", sites=True)
        """
        stage, exposure = self._stage, self._stage.chosen(site, moderators)
        names, table = DisplayNames(exposure.design, labels), stage.curve(exposure, None, reference, alpha)
        is_joined = is_number(table["value"]) and len(table) > FEW_VALUES and exposure.spread is not None
        if sites and not is_joined:
            raise DataError(
                f"{exposure.variable} has only a few values, so it has no lines. For the sites, use forest()."
            )
        marks = exposure.spread.percentiles if is_joined and exposure.spread else ()
        lines = [self._line(place, table.iloc[0], np.array(marks)) for place in range(len(stage.sites) if sites else 0)]
        label = f"{exposure.model.options.family.words.ratio.capitalize()}, with {confidence(alpha)}"
        ax = draw_curve(axes_for(ax), DoseResponse(exposure, table, is_joined, marks), label, names)
        for x, ratios in lines:
            ax.plot(x, ratios, color=GUIDE, linewidth=0.5, alpha=0.5, zorder=1)
        if stage.bases.on_percentiles and site is None and marks:
            shares, top = [1, 10, 50, 90, 99], ax.secondary_xaxis("top")
            top.set_ticks([marks[share] for share in shares], list(map(str, shares)))
            top.set_xlabel("Percentile")
        return ax

    def _line(self, place: int, first: pd.Series, marks: Any) -> tuple[Any, Any]:
        """A site's curve over its own range. On the scale of percentiles it is drawn at the `marks` of those."""
        exposure, reference = self._stage.predicted(place), first["reference"]
        assert exposure.spread is not None
        x = values = np.array(exposure.spread.percentiles).clip(*exposure.spread.compared[::2])
        if self._stage.bases.on_percentiles:
            x, reference = marks, float(np.interp(first["reference_percentile"], np.arange(101.0), values))
        return x, np.exp(exposure.weights(values.tolist(), reference) @ exposure.model.estimates.coefficients.beta)

    def forest(
        self,
        at: Any = None,
        reference: Any = None,
        *,
        predicted: bool = False,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Each site's ratio at one value against the reference, above the pooled ratio.

        Args:
            at: One value, or a percentile such as "p99", which is each site's own. It may be left out for a straight
                line, whose ratio is then for a rise of 1, and for a variable with two values.
            reference: As in `curve`.
            predicted: Show the sites' best linear unbiased predictions, in place of their own estimates.
            alpha: One minus the confidence level.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = pooled.plot.forest("p99", "p50")
        """
        stage, parts = self._stage, []
        if len(stage.sites) >= MAX_ROWS:
            raise DataError(f"A forest plot takes under {MAX_ROWS} sites. Use dose_response(sites=True).")
        of_site = stage.predicted if predicted else stage.alone
        for exposure in (stage.pooled(), *map(of_site, range(len(stage.sites)))):
            rows = curve_rows(stage, exposure, at, reference, alpha, DisplayNames(exposure.design))
            if (~rows["is_reference"]).sum() != 1:
                raise DataError(f'at= takes one value of {exposure.variable} besides the reference, such as "p99".')
            parts.append(rows)
        compared = " against ".join(parts[0]["level"][::-1])
        rows = pd.concat([each.iloc[-1:] for each in (*parts[1:], parts[0])])
        rows = forest_rows(rows.assign(variable=[*map(level_words, stage.sites), "Pooled"], level=""))
        ratio = stage.exposures[0].model.options.family.words.ratio.capitalize()
        ax = draw_forest(axes_for(ax, forest_size(rows)), rows, f"{ratio}, with {confidence(alpha)}")
        ax.axhline(len(rows) - 1.5, color=GUIDE, linewidth=0.8)
        ax.set_title(wrapped(f"{parts[0]['variable'].iloc[0]}: {compared}", 70), fontsize="medium")
        return ax
