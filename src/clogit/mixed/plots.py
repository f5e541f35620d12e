"""The plot of each group's coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clogit.errors import DataError
from clogit.formula.names import columns_shown
from clogit.inference.variance import critical_values
from clogit.messages import listed
from clogit.mixed.random import RandomCoefficients
from clogit.mixed.result import MixedResult
from clogit.report.labels import LabelTexts
from clogit.report.plots.figures import GUIDE, INK, Axes, axes_for, detached_axes, plain, wrapped
from clogit.report.plots.methods import FitPlots
from clogit.report.tables import confidence
from clogit.report.wording import DisplayNames

_MOST_NAMED = 10  # groups, which is as many as Matplotlib has colours
_HEIGHT = 0.6  # of a term's band, where terms are 1 apart


@dataclass(frozen=True)
class MixedPlots(FitPlots):
    """What `MixedResult.plot` gives. `forest` and `dose_response` show the population's means.

    Examples:
        >>> formula = "case ~ forest + (forest | animal) + strata(animal, step)"
        >>> fit = clogit.fit(formula, "examples/data/fisher_steps.csv")
    """

    @property
    def _random(self) -> RandomCoefficients:
        assert isinstance(self._fit, MixedResult)
        return self._fit.random

    def _for_report(self, alpha: float, labels: LabelTexts | None) -> Iterator[tuple[Axes, str]]:
        # A group's label is often a person's identifier, and a report gets passed around.
        ax = self.groups(alpha=alpha, labels=labels, legend=False, ax=detached_axes())
        yield ax, "Each group's coefficients, in order of size, beside the population's mean."

    def groups(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        alpha: float = 0.05,
        labels: LabelTexts | None = None,
        legend: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """Each group's coefficients, with normal intervals from their posterior SDs, beside the population's means.

        Args:
            terms: Random terms, in the order wanted. By default all. They share one axis.
            alpha: One minus the confidence level.
            labels: What to call variables or terms, as in `odds_ratios`.
            legend: Whether to name the groups, if there are up to ten. Otherwise they are in order of size.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = fit.plot.groups()
        """
        fit, random, chosen = self._fit, self._random, self._chosen(terms)
        names, limits = DisplayNames(fit.design, labels), fit.conf_int(alpha)
        margins = critical_values(alpha, np.array(np.inf)) * random.posteriors.sd
        count, is_named = len(random.groups), legend and len(random.groups) <= _MOST_NAMED
        ax, heights = axes_for(ax, (6.4, min(1.6 + 1.2 * len(chosen), 12))), np.linspace(-0.5, 0.5, count) * _HEIGHT
        colours = [f"C{g}" for g in range(count)] if is_named else [INK] * count
        for row, term in enumerate(chosen):
            k, band = random.terms.index(term), (row - _HEIGHT * 0.7, row + _HEIGHT * 0.7)
            means = random.posteriors.mean[:, k]
            y = row + (heights if is_named else heights[means.argsort().argsort()])
            ax.fill_betweenx(band, *limits.loc[term], color=GUIDE, alpha=0.2, linewidth=0)
            ax.plot([fit.params[term]] * 2, band, color="black", label="Population" if row == 0 else None)
            ax.hlines(y, means - margins[:, k], means + margins[:, k], colours, linewidth=min(1.2, 40 / count))
            ax.scatter(means, y, min(20, 600 / count), colours, zorder=3)
        for colour, group in zip(colours, random.groups if is_named else (), strict=False):
            ax.plot([], [], "o", color=colour, label=f" {plain(group)}")  # a label that starts with _ is hidden
        ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--", zorder=1)
        ax.set_yticks(range(len(chosen)), [wrapped(names.column(term), 24) for term in chosen])
        ax.set(ylim=(len(chosen) - 0.5, -0.5), xlabel=f"Log {fit.words.ratio}, with {confidence(alpha)} intervals")
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    def _chosen(self, terms: str | Sequence[str] | None) -> list[str]:
        design, random = self._fit.design, self._random.terms
        chosen = list(random) if terms is None else [design.names[j] for j in columns_shown(design, terms)]
        if not chosen or not set(chosen) <= set(random):
            raise DataError(f"Only random terms differ by group. Choose among: {listed(random)}.")
        return chosen
