"""The plot that compares the classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clogit.errors import DataError
from clogit.formula.names import columns_shown
from clogit.latent.result import LatentClassResult
from clogit.messages import listed
from clogit.report.labels import LabelTexts
from clogit.report.plots.figures import GUIDE, Axes, axes_for, detached_axes, wrapped
from clogit.report.plots.methods import FitPlots
from clogit.report.tables import confidence
from clogit.report.wording import DisplayNames

_HEIGHT = 0.7  # of a term's band, where terms are 1 apart
_MARKERS = "osD^vPX"  # so that the classes differ without colour


@dataclass(frozen=True)
class LatentClassPlots(FitPlots):
    """What `LatentClassResult.plot` gives. `forest` and `dose_response` show the population's means.

    Examples:
        >>> formula = "choice ~ brand + zoom + (price | id) + strata(id, task)"
        >>> fit = clogit.fit(formula, "examples/data/camera.csv", classes=2)
    """

    def _for_report(self, alpha: float, labels: LabelTexts | None) -> Iterator[tuple[Axes, str]]:
        yield self.classes(alpha=alpha, labels=labels, ax=detached_axes()), "Each class's coefficients."

    def classes(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        alpha: float = 0.05,
        labels: LabelTexts | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Each class's coefficients, with their intervals. An infinite estimate is an arrow at the edge.

        Args:
            terms: Terms that differ between classes, in the order wanted. By default all. They share one axis.
            alpha: One minus the confidence level.
            labels: What to call variables or terms, as in `odds_ratios`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = fit.plot.classes()
        """
        fit = self._fit
        assert isinstance(fit, LatentClassResult)
        classes, names = fit.classes, DisplayNames(fit.design, labels)
        chosen = (
            list(classes.terms) if terms is None else [fit.design.names[j] for j in columns_shown(fit.design, terms)]
        )
        if not chosen or not set(chosen) <= set(classes.terms):
            raise DataError(f"Only the terms in the bracket differ by class. Choose among: {listed(classes.terms)}.")
        table = classes.tidy(alpha).query("kind == 'coefficient'").set_index("term")
        ax = axes_for(ax, (6.4, min(1.6 + (0.25 + 0.12 * len(classes)) * len(chosen), 12)))
        for k, share in enumerate(classes.shares):
            values, low, high = (
                table[table["class"] == k + 1].loc[chosen, ["estimate", "conf_low", "conf_high"]].to_numpy().T
            )
            y, colour = np.arange(len(chosen)) + _HEIGHT * ((k + 0.5) / len(classes) - 0.5), f"C{k}"
            label = f"Class {k + 1}" + (f" ({share:.0%})" if np.isfinite(share) else "")
            ax.hlines(y, low, high, colour, linewidth=1.2)
            finite = np.where(np.isfinite(values), values, np.nan)
            ax.plot(finite, y, _MARKERS[k % len(_MARKERS)], color=colour, markersize=4.5, label=label)
            for edge, arrow, at in ((0, "<", y[values == -np.inf]), (1, ">", y[values == np.inf])):
                if len(at):
                    ax.plot(
                        [edge] * len(at), at, arrow, color=colour, transform=ax.get_yaxis_transform(), clip_on=False
                    )
        ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--", zorder=1)
        ax.set_yticks(range(len(chosen)), [wrapped(names.column(term), 24) for term in chosen])
        ax.set(ylim=(len(chosen) - 0.5, -0.5), xlabel=f"Log {fit.words.ratio}, with {confidence(alpha)} intervals")
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return ax
